"""The offsets that `stream --state` commits, and the positions in the event stream that stand for them."""

from collections import deque
from collections.abc import Iterable
from copy import copy
from pathlib import Path

import msgspec

from tailrace.records.tracking.cursor import Cursor, FormatOneOffset
from tailrace.records.tracking.file_set import FileSet
from tailrace.records.tracking.scan import FileScan, scan_files

_MAX_REPLACED_FILES = 1000


class SourceOffsets(msgspec.Struct, omit_defaults=True):
    """The source's part of the state's manifest."""

    cursors: dict[str, bytes] = {}
    """Each file's encoded cursor, by its id."""
    arrival_ms: int | None = None
    """Set from a run's first record until its last tick, so that a rerun after a kill finishes the same run."""
    rejects: int = 0
    open_sources: list[str] = []
    """The sources that may be open in the checkpoint. A run ends those that it does not keep open itself."""
    files: dict[str, FormatOneOffset] = {}
    rotated: list[tuple[str, FormatOneOffset]] = []
    """Only format 1 has `files` and `rotated`. Decoding turns both into cursors."""

    def __post_init__(self) -> None:
        # Decoding the cursors here makes a damaged one an error in the manifest.
        cursors = [*map(Cursor.decode, self.cursors.values())]
        cursors += (offset.to_cursor(name) for name, offset in [*self.files.items(), *self.rotated])
        self.cursors, self.files, self.rotated = _encoded(cursors), {}, []

    def copy(self) -> "SourceOffsets":
        snapshot = copy(self)
        snapshot.cursors = dict(self.cursors)
        return snapshot


class ProgressTracker:
    """Gives each event a position, and updates `progress` as the sink commits positions."""

    def __init__(self, progress: SourceOffsets, now_ms: int) -> None:
        self.progress = progress
        self.was_interrupted = progress.arrival_ms is not None
        self.arrival_ms = progress.arrival_ms or now_ms
        if not self.was_interrupted:
            progress.rejects = 0
        self._cursors = [*map(Cursor.decode, progress.cursors.values())]
        self.is_rerun = any(cursor.offset for cursor in self._cursors)
        self._open_at_end: list[str] = []
        self.position = 0
        """The latest position. Input that cannot be read again uses it as it is, having no offset to commit."""
        self._uncommitted: deque[tuple[int, dict[str, bytes]]] = deque()

    def scan(self, paths: Iterable[Path]) -> FileScan:
        """Find a cursor for each file. That moves no offset past a record, so the result needs no commit."""
        files = FileSet(self._cursors, [path.resolve() for path in paths])
        scan = scan_files(files)
        # A cursor outlives its file, which a later run may name in a new place. Each rotation of a log that is not
        # kept would leave one for ever, so only the newest of those stay.
        gone = sorted((cursor for cursor in scan.gone if cursor.offset), key=lambda cursor: -cursor.mtime_ns)
        origins = {cursor.origin for cursor in scan.files}
        replaced = [cursor for cursor in gone if cursor.origin in origins][:_MAX_REPLACED_FILES]
        absent = [cursor for cursor in gone if cursor.origin not in origins]
        self.progress.cursors = _encoded([*scan.files, *replaced, *absent])
        return scan

    def position_at(self, cursor: Cursor) -> int:
        """Return a new position, whose commit stores the cursor as it is now."""
        return self._add(_encoded([cursor]))

    def position_at_end(self, open_sources: Iterable[str]) -> int:
        """Return a new position, whose commit completes the run."""
        self._open_at_end = sorted(open_sources)
        return self._add({})

    def commit(self, position: int) -> None:
        while self._uncommitted and self._uncommitted[0][0] <= position:
            _, cursors = self._uncommitted.popleft()
            self.progress.arrival_ms = self.arrival_ms if cursors else None
            self.progress.cursors |= cursors
            if not cursors:
                self.progress.open_sources = self._open_at_end

    def _add(self, cursors: dict[str, bytes]) -> int:
        self.position += 1
        self._uncommitted.append((self.position, cursors))
        return self.position


def _encoded(cursors: Iterable[Cursor]) -> dict[str, bytes]:
    return {cursor.id: cursor.encode() for cursor in cursors}
