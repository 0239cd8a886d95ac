"""How far a filter has come through its named files."""

from collections import deque
from pathlib import Path

import msgspec

from tailrace.stream.local.marks import FileMark, KnownFiles

_MOST_ROTATED = 1000


class SourceOffsets(msgspec.Struct):
    files: dict[str, FileMark] = {}
    rotated: list[tuple[str, FileMark]] = []
    """The marks of files whose names others have taken. A later run may name them, wherever they are now."""
    arrival_ms: int | None = None
    """Set from a run's first record until its last tick, so that a rerun after a kill finishes the same run."""
    rejects: int = 0

    def copy(self) -> "SourceOffsets":
        return msgspec.structs.replace(self, files=dict(self.files), rotated=list(self.rotated))


class Tracker:
    """Gives each event a position, and moves the progress on as positions are committed."""

    def __init__(self, progress: SourceOffsets, now_ms: int) -> None:
        self.progress = progress
        self.owes_last_tick = progress.arrival_ms is not None
        self.arrival_ms = progress.arrival_ms or now_ms
        if not self.owes_last_tick:
            progress.rejects = 0
        self._known = KnownFiles([*progress.rotated, *progress.files.items()])
        self._ahead: deque[tuple[int, str | None, FileMark | None]] = deque()
        self._positions = 0

    def start_of(self, path: Path) -> FileMark | None:
        """Where to go on from in a file, if it has been read before under any name."""
        name, progress = str(path.resolve()), self.progress
        found = self._known.mark_of(name)
        if name in progress.files and progress.files[name] != found:
            progress.rotated = [*progress.rotated[-_MOST_ROTATED:], (name, progress.files.pop(name))]
        if found:
            progress.files[name] = found  # it may have nothing new, and so get no other mark
        return found

    def position_in(self, path: Path, mark: FileMark) -> int:
        return self._next(str(path.resolve()), mark)

    def position_of_end(self) -> int:
        return self._next(None, None)

    def live_position(self) -> int:
        """For input that will not be read again, whose positions mark nothing."""
        return self._positions

    def commit(self, position: int) -> None:
        while self._ahead and self._ahead[0][0] <= position:
            _, name, mark = self._ahead.popleft()
            self.progress.arrival_ms = self.arrival_ms if mark else None
            if name and mark:
                self.progress.files[name] = mark

    def _next(self, name: str | None, mark: FileMark | None) -> int:
        self._positions += 1
        self._ahead.append((self._positions, name, mark))
        return self._positions
