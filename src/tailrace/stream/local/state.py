"""The folder that `--state` names: an append-only file of checkpoints, and a manifest of what is committed."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from tailrace.errors import InvalidInput, TailraceError
from tailrace.fs.local import make_folders, sync_file
from tailrace.fs.state_file import StateFormat
from tailrace.stream.engine.events import Checkpoint
from tailrace.stream.episodes import alerts_for_reset
from tailrace.stream.local.progress import SourceOffsets

FORMAT = 2
OR_RESET = "or start afresh with --reset-state."

T = TypeVar("T")


def state_format(struct: type[T], version: int = 1) -> StateFormat[T]:
    """The format of a JSON file in a `--state` folder, on either engine."""
    return StateFormat(struct, version, remedy=f"Restore the folder, {OR_RESET}", error=InvalidInput)


class StateManifest(msgspec.Struct):
    format: int = FORMAT
    progress: SourceOffsets = msgspec.field(default_factory=SourceOffsets)
    lengths: dict[str, int] = {}
    """The committed length of each output file."""
    is_running: bool = False
    """Still true after a kill, when the output files may hold uncommitted bytes."""
    generation: int = 0
    """Numbers the checkpoint file. Each full checkpoint starts a new file, and incremental ones are appended."""
    checkpoint_sizes: list[int] = []


_MANIFEST = state_format(StateManifest, FORMAT)


class StateFolder:
    """Replacing the manifest is the commit. Checkpoint bytes that the manifest does not list are ignored."""

    def __init__(self, folder: Path, *, reset: bool) -> None:
        self._folder = folder
        self._manifest_path = folder / "manifest.json"
        self.reset_alerts = self._alerts_for_reset() if reset else []
        """A `resolved` line for each alert that was open in the state that a reset drops."""
        self.manifest = (None if reset else _MANIFEST.read(self._manifest_path)) or StateManifest()

    def checkpoints(self) -> list[bytes]:
        sizes = self.manifest.checkpoint_sizes
        if not sizes:
            return []
        with self._checkpoint_path().open("rb") as file:
            checkpoints = [file.read(size) for size in sizes]
        if list(map(len, checkpoints)) != sizes:
            raise _MANIFEST.damaged(self._checkpoint_path(), "it is cut short")
        return checkpoints

    def commit(
        self, progress: SourceOffsets, lengths: dict[str, int], checkpoint: Checkpoint | None, *, is_running: bool
    ) -> None:
        manifest = self.manifest
        manifest.format = FORMAT  # it may have been read in an older format
        manifest.progress, manifest.lengths, manifest.is_running = progress, lengths, is_running
        if checkpoint:
            self._append(checkpoint)
        _MANIFEST.write(self._manifest_path, manifest)
        if checkpoint and checkpoint.is_full:
            for path in set(self._folder.glob("checkpoints-*.jsonl")) - {self._checkpoint_path()}:
                path.unlink()

    def _alerts_for_reset(self) -> list[bytes]:
        with suppress(TailraceError, OSError, ValueError, LookupError):  # a reset is also the remedy for damage
            return alerts_for_reset(StateFolder(self._folder, reset=False).checkpoints())
        return []

    def _append(self, checkpoint: Checkpoint) -> None:
        if checkpoint.is_full:
            self.manifest.generation += 1
            self.manifest.checkpoint_sizes = []
        with self._checkpoint_path().open("ab") as file:
            file.truncate(sum(self.manifest.checkpoint_sizes))
            file.write(checkpoint.data)
            file.flush()
            sync_file(file.fileno())
        self.manifest.checkpoint_sizes.append(len(checkpoint.data))

    def _checkpoint_path(self) -> Path:
        return self._folder / f"checkpoints-{self.manifest.generation}.jsonl"


@contextmanager
def lock_state(folder: Path, *, reset: bool) -> Iterator[StateFolder]:
    """Open a state folder, which only one run may use at a time."""
    make_folders(folder, 0o700)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InvalidInput(f"{folder} is in use by another tailrace stream.") from None
        yield StateFolder(folder, reset=reset)
    finally:
        os.close(descriptor)
