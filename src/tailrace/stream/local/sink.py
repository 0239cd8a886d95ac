"""Where a filter's records and rejects go."""

import asyncio
import os
import stat
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

from tailrace.errors import InvalidInput, Problem
from tailrace.records.batch import encode_rejects
from tailrace.stream.engine.events import Checkpoint, OutputBatch
from tailrace.stream.local.progress import Tracker
from tailrace.stream.local.state import StateFolder

OutputFile = Path | BinaryIO


class LocalSink:
    """Output is written as it comes. After a kill, a rerun cuts each file back to what was committed."""

    def __init__(
        self,
        stack: ExitStack,
        targets: tuple[OutputFile, OutputFile],
        log: Callable[[str], None],
        tracker: Tracker,
        state: StateFolder | None,
    ) -> None:
        self._log, self._tracker, self._state = log, tracker, state
        self._files: dict[str, BinaryIO] = {}
        self._output, self._rejects = (self._open(target, stack) for target in targets)
        self._starts: dict[str, int] | None = {name: self._start_of(name) for name in self._files}
        """Where to cut each file. That waits until the script and the state have been found good."""
        self._saving: asyncio.Future[None] | None = None
        self.written = 0
        self.counts = Counter[str]()

    async def restore(self) -> Sequence[bytes]:
        return self._state.checkpoints() if self._state else ()

    async def write(self, output: OutputBatch) -> None:
        await self._begin()
        for message in output.log:
            self._log(message)
        for lines in output.results or output.records:
            self._output.write(lines.data)
            self.written += lines.records
        self._output.flush()
        if output.rejects:
            self._rejects.write(encode_rejects(output.rejects))
            self._rejects.flush()
            self._tracker.progress.rejects += len(output.rejects)
        self.counts.update(output.counts)

    async def commit(self, position: int | None, checkpoint: Checkpoint | None) -> None:
        """Syncing goes on behind the stream's back. Nothing outside hears of a commit, so nothing need wait for it."""
        await self._begin()
        self._tracker.commit(position or 0)
        await self._save(checkpoint, is_running=True)

    async def finish(self) -> None:
        await self._begin()
        await self._save(None, is_running=False)
        await self.settle()

    async def settle(self) -> None:
        if saving := self._saving:
            self._saving = None
            await saving

    async def _begin(self) -> None:
        if self._starts is not None:
            starts, self._starts = self._starts, None
            for name, start in starts.items():
                if (
                    self._files[name].seek(0, os.SEEK_END) != start
                ):  # ext4 flushes a file that was cut, when it is closed
                    self._files[name].truncate(self._files[name].seek(start))
            await self._save(None, is_running=True)
            await self.settle()

    async def _save(self, checkpoint: Checkpoint | None, *, is_running: bool) -> None:
        if not (state := self._state):
            return
        progress = self._tracker.progress.copy()
        lengths = {name: file.tell() for name, file in self._files.items()}

        def save() -> None:
            for file in self._files.values():
                os.fsync(file.fileno())
            state.commit(progress, lengths, checkpoint, is_running=is_running)

        await self.settle()
        self._saving = asyncio.get_running_loop().run_in_executor(None, save)

    def _open(self, target: OutputFile, stack: ExitStack) -> BinaryIO:
        if not isinstance(target, Path):
            return target
        try:
            file = stack.enter_context(os.fdopen(os.open(target, os.O_WRONLY | os.O_CREAT, 0o666), "wb"))
        except OSError as error:
            raise InvalidInput(Problem(f"cannot be written: {error.strerror}.", str(target))) from None
        if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            self._files[str(target.resolve())] = file
        return file

    def _start_of(self, name: str) -> int:
        """A file that the state knows is added to, and any other is replaced."""
        if not self._state or name not in self._state.manifest.lengths:
            return 0
        size, committed = os.fstat(self._files[name].fileno()).st_size, self._state.manifest.lengths[name]
        if not self._state.manifest.is_running:
            return size
        if size < committed:
            raise InvalidInput(
                f"{name} is shorter than the interrupted run left it. Put it back, or start afresh with --reset-state."
            )
        return committed
