"""Commits to one bucket, by the one process that holds its lock.

Frames are appended to segments and synced. Then one SQLite transaction records them, with the positions and the state
that belong to them, and the commit log gets a copy of that transaction.
"""

import os
import sqlite3
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import msgspec

from tailrace.clock import iso_time, now_ms
from tailrace.errors import TailraceError
from tailrace.fs.local import DamagedFile, make_folders, take_lock
from tailrace.processes.tree import remove_tree
from tailrace.store import commit_log
from tailrace.store.change import Change, Frame, make_frame
from tailrace.store.damage import Damage, DamageReport
from tailrace.store.episodes import record_episodes
from tailrace.store.epochs import epoch_entries, new_epoch_name
from tailrace.store.extents import Extent
from tailrace.store.index import (
    COMMIT_LOG_FILE,
    COMMITS,
    DiskFull,
    Index,
    IndexDamaged,
    Statement,
    checksum,
    clear_write_ahead_log,
    commit_number,
    connect,
    create,
    execute_for_all,
    segment_path,
    store_errors,
)
from tailrace.store.integrity import check_index, connect_checked
from tailrace.store.log import LogEntry
from tailrace.store.names import MANAGED, PRIVATE, bucket_folder
from tailrace.store.reading import Segment, StoreView, is_stored
from tailrace.store.recovery import recover, remove_segment
from tailrace.store.sealing import compact, finish_open_segments, finished_segments, is_fragmented
from tailrace.store.segments import Appends, append_frames, file_size, seal_in_place

_MAX_OPEN_INDEXES = 96
_ADD_TO_COUNTER = "INSERT INTO counters VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = value + excluded.value"
_open_indexes: dict["Store", None] = {}
"""The stores whose index is open, oldest first. Each costs four descriptors and a quarter of a megabyte."""


def lock_store(name: str, folder: Path) -> BinaryIO:
    return take_lock(folder / "lock", f"{name} is running already, in another process. Stop that one first.")


def purge(name: str) -> None:
    """Remove a store, even a damaged one or on a full disk. It is first renamed, to a name that no bucket can have."""
    folder = bucket_folder(name) / MANAGED
    remove_tree(trash := folder.with_name(f"{MANAGED};purged"))
    if folder.exists():
        with lock_store(name, folder):
            folder.rename(trash)
        remove_tree(trash)


class Store:
    """The only writer of one bucket's data. It holds the bucket's lock file, and is thread-safe.

    An existing store also opens on a full disk. It can then be read, and its recovery waits until there is room.
    """

    def __init__(self, name: str, home: Path | None = None) -> None:
        self.name = name
        self.folder = bucket_folder(name, home) / MANAGED
        self.notices: list[str | Damage] = []
        """What the store has found or done that the bucket's log should say. The journal takes them from here."""
        make_folders(self.folder, PRIVATE)
        self._lock_file = lock_store(name, self.folder)
        self._lock = threading.RLock()
        self.epoch = new_epoch_name()
        self._streams_in_epoch: set[str] = set()
        self._open: tuple[Index, commit_log.CommitLog] | None = None
        self._left_at: tuple[int, int] | None = None
        """The commit number and the commit log's size when the index was closed. Other values call for recovery."""
        try:
            if not is_stored(name, home):
                create(self.folder)
            with self.view():
                pass
        except BaseException:
            self.close()
            raise

    @contextmanager
    def view(self) -> Iterator[StoreView]:
        with self._lock, store_errors(self.folder), ExitStack() as stack:
            try:
                index, _ = self._connect()
            except DiskFull:
                damage = DamageReport()
                index = stack.enter_context(closing(connect_checked(self.folder, damage.append)))
                damage.raise_any()
            yield StoreView(self.folder, index)

    def commit(self, change: Change) -> dict[str, int]:
        """Returns the counters as they now stand; a stream's counter is the position of its next record."""
        with self._lock, store_errors(self.folder):
            index, log = self._connect()
            view = StoreView(self.folder, index)
            if change.seals:
                with self._transaction():
                    finish_open_segments(index)
            for segment in finished_segments(index):
                if segment not in change.drops_segments:
                    self._seal(index, segment)
            with self._transaction(drops=change.drops_segments) as appends:
                added = append_frames(self.folder, index, change, appends)
                if added.keys() - self._streams_in_epoch:
                    change = replace(change, metadata=change.metadata | epoch_entries(self.epoch, view, added))
                record(index, change, added)
            self._streams_in_epoch.update(+added)
            counters = view.counters()
            if change.drops_segments or log.is_long:
                self._forget_history(counters)
            return counters

    def mark_lost(self, segment: Segment, extents: Iterable[Extent]) -> None:
        """Seal a repaired segment, and make readers skip the frames that were set aside."""
        with self._lock, store_errors(self.folder), self._transaction():
            seal_in_place(index := self._connect()[0], segment.id)
            lost = [(segment.stream, extent.first) for extent in extents]
            index.executemany("UPDATE extents SET size = 0 WHERE stream = ? AND first = ?", lost)

    def free_space(self, segments: Iterable[Segment]) -> None:
        """Remove expired segments' files ahead of the commit that drops them, on a disk with no room for it."""
        for segment in segments:
            remove_segment(segment.path)

    def close_index(self) -> None:
        """Close the index until it is needed again. An idle bucket holds only its lock."""
        with self._lock:
            if self._open:
                (index, log), self._open, self._left_at = self._open, None, None
                with suppress(sqlite3.Error):
                    self._left_at = (commit_number(index), log.size)
                index.close()
                log.close()
            _open_indexes.pop(self, None)

    def close(self) -> None:
        """Notices that no journal has taken, as in a replay or a repair, go into the log now."""
        if notices := [notice for notice in self.notices if isinstance(notice, str)]:
            self.notices.clear()
            with suppress(TailraceError, OSError):
                self.commit(Change([_log_frame(notices)]))
        self.close_index()
        self._lock_file.close()

    def _close_index_unless_busy(self) -> None:
        if self._lock.acquire(blocking=False):
            try:
                self.close_index()
            finally:
                self._lock.release()

    def _connect(self) -> tuple[Index, commit_log.CommitLog]:
        if not self._open:
            with store_errors(self.folder), ExitStack() as on_error:
                on_error.callback((index := connect(self.folder, writes=True)).close)
                if self._left_at != (commit_number(index), file_size(self.folder / COMMIT_LOG_FILE)):
                    recover(self.folder, index, self.notices)
                self._open = index, commit_log.CommitLog(self.folder, index)
                on_error.pop_all()
            _open_indexes[self] = None
            for oldest in list(_open_indexes)[:-_MAX_OPEN_INDEXES]:
                oldest._close_index_unless_busy()
        return self._open

    @contextmanager
    def _transaction(self, *, drops: Sequence[int] = ()) -> Iterator[Appends]:
        """The segments in `drops` leave the index with the commit. Their files go once the commit is durable."""
        (index, log), appends = self._connect(), Appends()
        log_size, changes = log.size, index.total_changes
        try:
            index.execute("BEGIN IMMEDIATE")
            index.statements = statements = list[Statement]()
            for segment in drops:
                seal_in_place(index, segment)  # or new frames could be appended to it, and be dropped too
            yield appends
            dropped = [self._drop(index, segment) for segment in drops]
            if index.total_changes > changes:
                index.execute(_ADD_TO_COUNTER, (COMMITS, 1))
                counters = dict(index.execute("SELECT name, value FROM counters"))
                log.append(counters.pop(COMMITS), counters, statements)
            index.commit()
        except BaseException:
            index.rollback()
            log.take_back(log_size)
            _take_back(appends)
            raise
        finally:
            index.statements = None
        self.notices += appends.damage
        # The commit stands, so nothing below may fail it. The next start sets aside any file that stays.
        for path in dropped:
            with suppress(OSError):
                remove_segment(path)

    def _seal(self, index: Index, segment: int) -> None:
        if is_fragmented(index, segment):
            # Compaction only saves space, so its failure must not stop a commit.
            with (
                suppress(DiskFull, DamagedFile, OSError),
                store_errors(self.folder),
                self._transaction(drops=[segment]) as appends,
            ):
                compact(self.folder, index, segment, appends)
        with self._transaction():
            seal_in_place(index, segment)

    def _drop(self, index: sqlite3.Connection, segment: int) -> Path:
        stream, day = index.execute("SELECT stream, day FROM segments WHERE id = ?", [segment]).fetchone()
        index.execute("DELETE FROM segments WHERE id = ?", [segment])
        index.execute("DELETE FROM extents WHERE segment = ?", [segment])
        return segment_path(self.folder, stream, day, segment)

    def _forget_history(self, counters: dict[str, int]) -> None:
        """Start both logs anew, so that they stay short and keep nothing deleted. This never fails the commit."""
        index, log = self._connect()
        log.postpone()
        try:
            with store_errors(self.folder):
                check_index(self.folder, index, thoroughly=True)  # or damage would spread to the only other copy
                commit_log.rewrite(self.folder, index, counters)
                self._open = index, commit_log.CommitLog(self.folder, index)
                log.close()
                clear_write_ahead_log(index)
        except IndexDamaged as error:
            self.notices.append(error.damage)
        except (TailraceError, OSError):
            pass  # as on a full disk; the old log is still whole


def _log_frame(messages: list[str]) -> Frame:
    now = now_ms()
    entries = [LogEntry(iso_time(now), "WARN", "Store", text.encode(errors="replace").decode()) for text in messages]
    return make_frame("log", msgspec.json.Encoder().encode_lines(entries), len(entries), now)


def _take_back(appends: Appends) -> None:
    """Cut off what a failed transaction wrote. Its caller still has those records."""
    for path, start in appends.starts.items():
        if not start:
            remove_segment(path)
        elif (file_size(path) or 0) > start:
            os.truncate(path, start)


def record(index: sqlite3.Connection, change: Change, added: Counter[str]) -> None:
    """Write all of a change but its frames into the open transaction."""
    index.executemany(_ADD_TO_COUNTER, (added + change.counts).items())
    for name, value in change.metadata.items():
        if value is None:
            index.execute("DELETE FROM marks WHERE name = ?", [name])
        else:
            index.execute("REPLACE INTO marks VALUES (?, ?, ?)", (name, value, checksum(name, value)))
    if change.drops_checkpoints:
        index.execute("DELETE FROM checkpoints")
    for data in change.checkpoints:
        index.execute("INSERT INTO checkpoints (data, checksum) VALUES (?, ?)", (data, checksum("", data)))
    record_episodes(index, change.episodes, change.forgets_episodes_before_ms)
    if change.forgets_seen_before_ms:
        index.execute("DELETE FROM seen WHERE arrival_ms < ?", [change.forgets_seen_before_ms])
    remember = f"REPLACE INTO seen SELECT column1, {change.seen_at_ms:d} FROM (VALUES {{rows}})"
    execute_for_all(index, remember, 1, sorted(change.seen))
