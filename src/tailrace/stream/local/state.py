"""The folder that `--state` names: checkpoints in a file that only grows, and a manifest that says what counts."""

import fcntl
import os
from pathlib import Path

import msgspec

from tailrace.errors import InvalidInput
from tailrace.fs.local import make_folders, write_atomically
from tailrace.stream.engine.events import Checkpoint
from tailrace.stream.local.progress import SourceOffsets

FORMAT = 1


class StateManifest(msgspec.Struct):
    format: int = FORMAT
    progress: SourceOffsets = msgspec.field(default_factory=SourceOffsets)
    lengths: dict[str, int] = {}
    """How much of each output file is committed."""
    is_running: bool = False
    generation: int = 0
    """Each full checkpoint starts a new file."""
    checkpoint_sizes: list[int] = []


class _Versioned(msgspec.Struct):
    format: int


class StateFolder:
    def __init__(self, folder: Path, *, reset: bool) -> None:
        make_folders(folder, 0o700)
        self._folder = folder
        self._manifest_path = folder / "manifest.json"
        self._lock = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self.manifest = StateManifest() if reset or not self._manifest_path.exists() else self._read_manifest()
        except BlockingIOError:
            self.close()
            raise InvalidInput(f"{folder} is in use by another tailrace stream.") from None
        except InvalidInput:
            self.close()
            raise

    def close(self) -> None:
        os.close(self._lock)

    def checkpoints(self) -> list[bytes]:
        sizes = self.manifest.checkpoint_sizes
        if not sizes:
            return []
        with self._checkpoint_path().open("rb") as file:
            checkpoints = [file.read(size) for size in sizes]
        if list(map(len, checkpoints)) != sizes:
            raise self._damaged(self._checkpoint_path())
        return checkpoints

    def commit(
        self, progress: SourceOffsets, lengths: dict[str, int], checkpoint: Checkpoint | None, *, is_running: bool
    ) -> None:
        manifest = self.manifest
        manifest.progress, manifest.lengths, manifest.is_running = progress, lengths, is_running
        if checkpoint:
            self._append(checkpoint)
        write_atomically(self._manifest_path, msgspec.json.encode(manifest))
        if checkpoint and checkpoint.is_full:
            for path in set(self._folder.glob("checkpoints-*.jsonl")) - {self._checkpoint_path()}:
                path.unlink()

    def _append(self, checkpoint: Checkpoint) -> None:
        if checkpoint.is_full:
            self.manifest.generation += 1
            self.manifest.checkpoint_sizes = []
        with self._checkpoint_path().open("ab") as file:
            file.truncate(sum(self.manifest.checkpoint_sizes))
            file.write(checkpoint.data)
            file.flush()
            os.fsync(file.fileno())
        self.manifest.checkpoint_sizes.append(len(checkpoint.data))

    def _checkpoint_path(self) -> Path:
        return self._folder / f"checkpoints-{self.manifest.generation}.jsonl"

    def _read_manifest(self) -> StateManifest:
        data = self._manifest_path.read_bytes()
        try:
            if msgspec.json.decode(data, type=_Versioned).format > FORMAT:
                raise InvalidInput(f"{self._folder} was written by a later Tailrace. Upgrade to use it.")
            return msgspec.json.decode(data, type=StateManifest)
        except msgspec.DecodeError:
            raise self._damaged(self._manifest_path) from None

    def _damaged(self, path: Path) -> InvalidInput:
        return InvalidInput(f"{path} is damaged. Restore the folder, or start afresh with --reset-state.")
