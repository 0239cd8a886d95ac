"""Commits to one bucket, by the one process that holds its lock.

Frames are appended to segments and synced; then one SQLite transaction records them, with the positions and the state
that belong to them. Whatever lies in a segment beyond its recorded size was never committed, and is cut off.
"""

import fcntl
import os
import sqlite3
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tailrace.clock import day_of, now_ms
from tailrace.errors import TailraceError
from tailrace.files import make_folders, sync_folder
from tailrace.store.change import Change, Frame
from tailrace.store.index import INDEX_FILE, connect, explained, segment_path
from tailrace.store.names import MANAGED, STREAMS, bucket_folder
from tailrace.store.reading import View

SEGMENT_BYTES = 32 << 20
PRIVATE = 0o700


class Store:
    """Safe to use from several threads, which take turns."""

    def __init__(self, name: str, home: Path | None = None) -> None:
        self.name = name
        self.folder = bucket_folder(name, home) / MANAGED
        make_folders(self.folder, PRIVATE)
        self._lock_file = (self.folder / "lock").open("ab", buffering=0)
        self._turn = threading.RLock()
        self._index: sqlite3.Connection | None = None
        try:
            fcntl.flock(self._lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._cut_uncommitted()
        except BlockingIOError:
            self.close()
            raise TailraceError(f"{name} is running already, in another process. Stop that one first.") from None
        except BaseException:
            self.close()
            raise

    @contextmanager
    def view(self) -> Iterator[View]:
        with self._connected() as index:
            yield View(self.folder, index)

    def commit(self, change: Change) -> dict[str, int]:
        """Returns the counters as they now stand; a stream's counter is the position of its next record."""
        with self._connected() as index:
            try:
                index.execute("BEGIN IMMEDIATE")
                dropped = self._drop(index, change)
                added = self._append(index, change)
                _record(index, change, added)
                index.execute("COMMIT")
            except BaseException:
                index.rollback()
                self._cut_uncommitted()
                raise
            for path in dropped:
                _remove(path)
            return View(self.folder, index).counters()

    def rest(self) -> None:
        """Close the index until it is needed again. An idle bucket holds only its lock."""
        with self._turn:
            if self._index:
                self._index.close()
            self._index = None

    def close(self) -> None:
        self.rest()
        self._lock_file.close()

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        with self._turn, explained(self.folder):
            if not self._index:
                index = connect(self.folder, create=True)
                index.execute("PRAGMA journal_mode = WAL")  # so that readers never wait for a commit
                self._index = index
            yield self._index

    def _append(self, index: sqlite3.Connection, change: Change) -> Counter[str]:
        today = day_of(now_ms())
        index.execute("UPDATE segments SET is_sealed = 1 WHERE NOT is_sealed AND written_day != ?", [today])
        positions = Counter(View(self.folder, index).counters())
        added: Counter[str] = Counter()
        starts: dict[Path, int] = {}
        for frame in change.frames:
            segment, start = _open_segment(index, frame, today)
            path = segment_path(self.folder, frame.stream, frame.day, segment)
            starts.setdefault(path, start)
            _write_at(path, start, frame.packed)
            size, first = len(frame.packed), positions[frame.stream] + added[frame.stream]
            index.execute(
                "UPDATE segments SET size = ?, is_sealed = ?, last_arrival_ms = max(last_arrival_ms, ?) WHERE id = ?",
                (start + size, start + size >= SEGMENT_BYTES, frame.arrival_ms, segment),
            )
            place = (frame.stream, first, frame.records, segment, start, size)
            origin = (frame.source, frame.lines, frame.arrival_ms, change.is_muted)
            index.execute("INSERT INTO extents VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", place + origin)
            added[frame.stream] += frame.records
        for path, start in starts.items():
            with path.open("ab", buffering=0) as file:
                os.fsync(file.fileno())
            if start == 0:
                sync_folder(path.parent)
        return added

    def _drop(self, index: sqlite3.Connection, change: Change) -> list[Path]:
        paths = []
        for segment in change.drops_segments:
            stream, day = index.execute("SELECT stream, day FROM segments WHERE id = ?", [segment]).fetchone()
            index.execute("DELETE FROM segments WHERE id = ?", [segment])
            index.execute("DELETE FROM extents WHERE segment = ?", [segment])
            paths.append(segment_path(self.folder, stream, day, segment))
        return paths

    def _cut_uncommitted(self) -> None:
        found = [path for stream in STREAMS for path in self.folder.glob(f"{stream}/*/*/*/*.jsonl.zst")]
        if found and not (self.folder / INDEX_FILE).exists():
            # Without this, every segment would pass for uncommitted and be removed.
            raise TailraceError(f"{self.folder}: {INDEX_FILE} is missing. Restore it, or move the folder away.")
        with self.view() as view:
            sizes = {segment.path: segment.size for segment in view.segments()}
        for path in found:
            if path not in sizes:
                _remove(path)
            elif path.stat().st_size > sizes[path]:
                os.truncate(path, sizes[path])


def _open_segment(index: sqlite3.Connection, frame: Frame, today: str) -> tuple[int, int]:
    """The segment that takes a frame, and its size. Retention and replay remove whole segments, hence the grouping."""
    key = (frame.stream, frame.day, day_of(frame.arrival_ms), frame.is_derived)
    columns = "stream, day, arrival_day, is_derived"
    found = index.execute(f"SELECT id, size FROM segments WHERE NOT is_sealed AND ({columns}) = (?, ?, ?, ?)", key)
    if row := found.fetchone():
        return row[0], row[1]
    made = index.execute(f"INSERT INTO segments ({columns}, written_day) VALUES (?, ?, ?, ?, ?)", (*key, today))
    assert made.lastrowid
    return made.lastrowid, 0


def _write_at(path: Path, start: int, data: bytes) -> None:
    if start == 0:
        make_folders(path.parent, PRIVATE)
    with path.open("r+b" if start else "wb") as file:
        file.seek(start)
        file.write(data)


def _record(index: sqlite3.Connection, change: Change, added: Counter[str]) -> None:
    index.executemany(
        "INSERT INTO counters VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = value + excluded.value",
        (added + change.counts).items(),
    )
    for name, value in change.marks.items():
        if value is None:
            index.execute("DELETE FROM marks WHERE name = ?", [name])
        else:
            index.execute("REPLACE INTO marks VALUES (?, ?)", (name, value))
    if change.drops_checkpoints:
        index.execute("DELETE FROM checkpoints")
    index.executemany("INSERT INTO checkpoints (data) VALUES (?)", ([data] for data in change.checkpoints))
    if change.forgets_seen_before_ms:
        index.execute("DELETE FROM seen WHERE arrival_ms < ?", [change.forgets_seen_before_ms])
    index.executemany("REPLACE INTO seen VALUES (?, ?)", sorted(change.seen.items()))


def _remove(segment: Path) -> None:
    """Remove a segment, and the day, month and year folders that this leaves empty."""
    segment.unlink(missing_ok=True)
    for folder in segment.parents[:3]:
        if not folder.is_dir() or any(folder.iterdir()):
            break
        folder.rmdir()
