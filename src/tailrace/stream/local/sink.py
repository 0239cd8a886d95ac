"""Writing the output and the rejects exactly once: a rerun after a kill truncates each file to its committed length."""

import asyncio
import os
import stat
from collections import Counter
from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

from tailrace.errors import InvalidInput, Problem
from tailrace.fs.local import sync_file
from tailrace.records.batch import encode_rejects
from tailrace.stream.engine.events import Checkpoint, OutputBatch
from tailrace.stream.local.progress import ProgressTracker
from tailrace.stream.local.state import OR_RESET, StateFolder

OutputFile = Path | BinaryIO


class OutputFiles:
    """The open output and rejects of a run, on either engine. Opening them changes no content.

    Only regular files can be resumed, and a state knows each by its resolved path. Pipes and streams are just written.
    """

    def __init__(self, stack: ExitStack, output: OutputFile, rejects: OutputFile) -> None:
        self._regular: dict[str, BinaryIO] = {}
        self.output, self.rejects = self._open(output, stack), self._open(rejects, stack)

    def resume_offsets(self, known: Container[str], rollback_to: Mapping[str, int]) -> dict[str, int]:
        """Decide where writing continues in each file.

        A file that the state knows is appended to, and any other file is replaced. `rollback_to` has the committed
        length of each file that an interrupted run may have written more to.
        """
        offsets = {}
        for name, size in self.lengths().items():
            offsets[name] = rollback_to.get(name, size) if name in known else 0
            if size < offsets[name]:
                raise InvalidInput(f"{name} is shorter than the interrupted run left it. Put it back, {OR_RESET}")
        return offsets

    def truncate(self, offsets: Mapping[str, int]) -> None:
        for name, size in self.lengths().items():
            if offsets[name] < size:  # a needless truncation would make ext4 flush the file when it is closed
                self._regular[name].truncate(offsets[name])

    def lengths(self) -> dict[str, int]:
        return {name: file.seek(0, os.SEEK_END) for name, file in self._regular.items()}

    def sync(self) -> None:
        for file in self._regular.values():
            sync_file(file.fileno())

    def _open(self, target: OutputFile, stack: ExitStack) -> BinaryIO:
        if not isinstance(target, Path):
            return target
        try:
            file = stack.enter_context(target.open("ab"))
        except OSError as error:
            raise InvalidInput(Problem(f"cannot be written: {error.strerror}.", str(target))) from None
        if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            self._regular[str(target.resolve())] = file
        return file


class LocalSink:
    """The driver loop's sink. It writes output as it comes, and commits the files' lengths with each checkpoint."""

    def __init__(
        self, files: OutputFiles, log: Callable[[str], None], tracker: ProgressTracker, state: StateFolder | None
    ) -> None:
        self._files, self._log, self._tracker, self._state = files, log, tracker, state
        committed = state.manifest.lengths if state else {}
        was_interrupted = state and state.manifest.is_running
        self._resume_offsets = files.resume_offsets(committed, committed if was_interrupted else {})
        self._has_begun = False
        self._pending_commit: asyncio.Future[None] | None = None
        self.written = 0
        self.counts = Counter[str]()

    async def restore(self) -> Sequence[bytes]:
        return self._state.checkpoints() if self._state else ()

    async def write(self, output: OutputBatch) -> None:
        await self._begin()
        for message in output.log:
            self._log(message)
        for lines in output.results or output.records:
            self._files.output.write(lines.data)
            self.written += lines.records
        self._files.output.flush()
        if output.rejects:
            self._files.rejects.write(encode_rejects(output.rejects))
            self._files.rejects.flush()
            self._tracker.progress.rejects += len(output.rejects)
        self.counts.update(output.counts)

    async def commit(self, position: int | None, checkpoint: Checkpoint | None) -> None:
        """Commit in the background. No commit is acknowledged to anyone, so the stream need not wait for the disk."""
        await self._begin()
        self._tracker.commit(position or 0)
        await self._start_commit(checkpoint, is_running=True)

    async def finish(self) -> None:
        await self._begin()
        await self._start_commit(None, is_running=False)
        await self.wait_for_commit()

    async def wait_for_commit(self) -> None:
        if pending := self._pending_commit:
            self._pending_commit = None
            await pending

    async def _begin(self) -> None:
        """Truncate the files on first use, when the script and the restored state are known to be good."""
        if not self._has_begun:
            self._has_begun = True
            self._files.truncate(self._resume_offsets)
            if self._state and self._state.reset_alerts:
                self._files.output.writelines(self._state.reset_alerts)
                self._files.output.flush()
                self.written += len(self._state.reset_alerts)
            await self._start_commit(None, is_running=True)
            await self.wait_for_commit()

    async def _start_commit(self, checkpoint: Checkpoint | None, *, is_running: bool) -> None:
        if not (state := self._state):
            return
        progress, lengths = self._tracker.progress.copy(), self._files.lengths()

        def commit() -> None:
            self._files.sync()
            state.commit(progress, lengths, checkpoint, is_running=is_running)

        await self.wait_for_commit()
        self._pending_commit = asyncio.get_running_loop().run_in_executor(None, commit)
