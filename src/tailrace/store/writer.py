"""Commits to one bucket, by the one process that holds its lock.

Frames are appended to segments and synced; then one SQLite transaction records them, with the positions and the state
that belong to them. Whatever lies in a segment beyond its recorded size was never committed, and is cut off.
"""

import os
import sqlite3
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from tailrace.errors import TailraceError
from tailrace.fs.local import DamagedFile, make_folders, take_lock
from tailrace.store.change import Change
from tailrace.store.episodes import record_episodes
from tailrace.store.index import INDEX_FILE, DiskFull, connect, execute_for_all, segment_path, store_errors
from tailrace.store.names import MANAGED, PRIVATE, STREAMS, bucket_folder
from tailrace.store.reading import Segment, StoreView
from tailrace.store.sealing import compact, finished_segments, is_fragmented, seal_in_place
from tailrace.store.segments import append_frames

_MAX_OPEN_INDEXES = 96
_open_indexes: dict["Store", None] = {}
"""The stores whose index is open, oldest first. Each costs three descriptors and a quarter of a megabyte."""


class Store:
    """The only writer of one bucket's data. It holds the bucket's lock file, and is thread-safe."""

    def __init__(self, name: str, home: Path | None = None) -> None:
        self.name = name
        self.folder = bucket_folder(name, home) / MANAGED
        make_folders(self.folder, PRIVATE)
        self._lock_file = take_lock(
            self.folder / "lock", f"{name} is running already, in another process. Stop that one first."
        )
        self._lock = threading.RLock()
        self._index: sqlite3.Connection | None = None
        try:
            self._truncate_uncommitted()
        except BaseException:
            self.close()
            raise

    @contextmanager
    def view(self) -> Iterator[StoreView]:
        with self._connected() as index:
            yield StoreView(self.folder, index)

    def commit(self, change: Change) -> dict[str, int]:
        """Returns the counters as they now stand; a stream's counter is the position of its next record."""
        with self._connected() as index:
            for segment in finished_segments(index, include_today=change.seals):
                if segment not in change.drops_segments:
                    self._seal(index, segment)
            with self._transaction(index, drops=change.drops_segments):
                _record(index, change, append_frames(self.folder, index, change))
            return StoreView(self.folder, index).counters()

    def close_index(self) -> None:
        """Close the index until it is needed again. An idle bucket holds only its lock."""
        with self._lock:
            if self._index:
                self._index.close()
            self._index = None
            _open_indexes.pop(self, None)

    def close(self) -> None:
        self.close_index()
        self._lock_file.close()

    def _close_index_unless_busy(self) -> None:
        if self._lock.acquire(blocking=False):
            try:
                self.close_index()
            finally:
                self._lock.release()

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        with self._lock, store_errors(self.folder):
            if not self._index:
                index = connect(self.folder, writes=True)
                index.execute("PRAGMA journal_mode = WAL")  # so that readers never wait for a commit
                self._index = index
                _open_indexes[self] = None
                for oldest in list(_open_indexes)[:-_MAX_OPEN_INDEXES]:
                    oldest._close_index_unless_busy()
            yield self._index

    @contextmanager
    def _transaction(self, index: sqlite3.Connection, *, drops: Sequence[int] = ()) -> Iterator[None]:
        """The segments in `drops` leave the index with the commit. Their files go once the commit is durable."""
        try:
            index.execute("BEGIN IMMEDIATE")
            for segment in drops:
                seal_in_place(index, segment)  # or new frames could be appended to it, and be dropped too
            yield
            dropped = [self._drop(index, segment) for segment in drops]
            index.execute("COMMIT")
        except BaseException:
            index.rollback()
            self._truncate_uncommitted()
            raise
        for path in dropped:
            _remove(path)

    def _seal(self, index: sqlite3.Connection, segment: int) -> None:
        if is_fragmented(index, segment):
            # Compaction only saves space, so its failure must not stop a commit.
            with (
                suppress(DiskFull, DamagedFile, OSError),
                store_errors(self.folder),
                self._transaction(index, drops=[segment]),
            ):
                compact(self.folder, index, segment)
        seal_in_place(index, segment)

    def _drop(self, index: sqlite3.Connection, segment: int) -> Path:
        stream, day = index.execute("SELECT stream, day FROM segments WHERE id = ?", [segment]).fetchone()
        index.execute("DELETE FROM segments WHERE id = ?", [segment])
        index.execute("DELETE FROM extents WHERE segment = ?", [segment])
        return segment_path(self.folder, stream, day, segment)

    def _truncate_uncommitted(self) -> None:
        found = [path for stream in STREAMS for path in self.folder.glob(f"{stream}/*/*/*/*.jsonl.zst")]
        if found and not (self.folder / INDEX_FILE).exists():
            # Without this, every segment would pass for uncommitted and be removed.
            raise TailraceError(f"{self.folder}: {INDEX_FILE} is missing. Restore it, or move the folder away.")
        with self.view() as view:
            segments = view.segments()
        _check_index_is_current(segments, set(found))
        sizes = {segment.path: segment.size for segment in segments}
        for path in found:
            if path not in sizes:
                _remove(path)
            elif path.stat().st_size > sizes[path]:
                os.truncate(path, sizes[path])


def _check_index_is_current(segments: list[Segment], found: set[Path]) -> None:
    """Refuse an index from before a compaction, which would treat the only copy of some records as uncommitted."""
    unlisted = {path.parent: path for path in found - {segment.path for segment in segments}}
    for segment in segments:
        if not segment.is_sealed and segment.path not in found and (copy := unlisted.get(segment.path.parent)):
            raise TailraceError(
                f"{segment.path} is missing, and {copy.name} may have its records, as in a store that was copied "
                f"while the bucket ran. Restore another backup, or move {copy.name} away to go on without them."
            )


def _record(index: sqlite3.Connection, change: Change, added: Counter[str]) -> None:
    index.executemany(
        "INSERT INTO counters VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = value + excluded.value",
        (added + change.counts).items(),
    )
    for name, value in change.metadata.items():
        if value is None:
            index.execute("DELETE FROM marks WHERE name = ?", [name])
        else:
            index.execute("REPLACE INTO marks VALUES (?, ?)", (name, value))
    if change.drops_checkpoints:
        index.execute("DELETE FROM checkpoints")
    for data in change.checkpoints:
        index.execute("INSERT INTO checkpoints (data) VALUES (?)", [data])
    record_episodes(index, change.episodes, change.forgets_episodes_before_ms)
    if change.forgets_seen_before_ms:
        index.execute("DELETE FROM seen WHERE arrival_ms < ?", [change.forgets_seen_before_ms])
    remember = f"REPLACE INTO seen SELECT column1, {change.seen_at_ms:d} FROM (VALUES {{rows}})"
    execute_for_all(index, remember, 1, sorted(change.seen))


def _remove(segment: Path) -> None:
    """Remove a segment, and the day, month and year folders that this leaves empty."""
    segment.unlink(missing_ok=True)
    for folder in segment.parents[:3]:
        if not folder.is_dir() or any(folder.iterdir()):
            break
        folder.rmdir()
