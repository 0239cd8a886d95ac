"""How far a filter has come through its named files."""

import hashlib
from collections import deque
from pathlib import Path

import msgspec

from tailrace.errors import InvalidInput

_HEAD_BYTES = 4 << 10


class FileMark(msgspec.Struct, frozen=True):
    inode: int
    """Which, with `head`, tells a log that has been rotated to another name."""
    size: int
    head: str
    """A digest of the file's start, which tells a log that has grown from one that has been replaced."""
    offset: int = 0
    """For a file that is read in spans."""
    pieces: int = 0
    """For one that can be read only from its start."""


class Progress(msgspec.Struct):
    files: dict[str, FileMark] = {}
    arrival_ms: int | None = None
    """Set from a run's first record until its last tick, so that a rerun after a kill finishes the same run."""
    rejects: int = 0


class Tracker:
    """Gives each event a position, and moves the progress on as positions are committed."""

    def __init__(self, progress: Progress, now_ms: int) -> None:
        self.progress = progress
        self.owes_last_tick = progress.arrival_ms is not None
        self.arrival_ms = progress.arrival_ms or now_ms
        if not self.owes_last_tick:
            progress.rejects = 0
        self._resumed = dict(progress.files)
        self._ahead: deque[tuple[int, str | None, FileMark | None]] = deque()
        self._positions = 0

    def start_of(self, path: Path, *, has_spans: bool) -> FileMark:
        """Where to go on from in a file."""
        inode, size = path.stat().st_ino, path.stat().st_size
        name = str(path.resolve())
        known = [mark for place, mark in self._resumed.items() if place == name or mark.inode == inode]
        fitting = (mark for mark in known if mark.size <= size and _head(path, mark.size) == mark.head)
        saved = max(fitting, key=lambda mark: (mark.offset, mark.pieces), default=None)
        if saved is None:
            return FileMark(inode, size, _head(path, size))
        if (saved.pieces or not has_spans) and size != saved.size:
            raise InvalidInput(
                f"{path} has changed since the saved state read it, and only a plain log can be read on from the "
                "middle. Give the new records a file of their own, or start afresh with --reset-state."
            )
        return FileMark(inode, size, _head(path, size), saved.offset, saved.pieces)

    def position_in(self, path: Path, mark: FileMark) -> int:
        return self._next(str(path.resolve()), mark)

    def position_of_end(self) -> int:
        return self._next(None, None)

    def live_position(self) -> int:
        """A pipe cannot be read again, so its positions mark nothing."""
        return self._positions

    def commit(self, position: int) -> None:
        while self._ahead and self._ahead[0][0] <= position:
            _, name, mark = self._ahead.popleft()
            self.progress.arrival_ms = self.arrival_ms if mark else None
            if name and mark:
                files = self.progress.files
                if name in files and files[name].inode != mark.inode:
                    files[f"{name} (rotated)"] = files[name]  # it may be named later, wherever it is now
                files[name] = mark

    def _next(self, name: str | None, mark: FileMark | None) -> int:
        self._positions += 1
        self._ahead.append((self._positions, name, mark))
        return self._positions


def _head(path: Path, size: int) -> str:
    with path.open("rb") as file:
        return hashlib.sha256(file.read(min(size, _HEAD_BYTES))).hexdigest()
