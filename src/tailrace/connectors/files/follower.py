"""Reads a file input's files from their cursors. Every method blocks, so the input calls them in its thread."""

import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import psutil

from tailrace.clock import DAY_MS, now_ms
from tailrace.connectors.files.file_set import GlobFileSet
from tailrace.connectors.reading import BEHIND, CAUGHT_UP, ReadResult, ReadResults
from tailrace.errors import TailraceError
from tailrace.fs.local import DamagedFile
from tailrace.records.batch import Batch, Chunk
from tailrace.records.formats import has_compressed_suffix
from tailrace.records.reader import Reader, decode
from tailrace.records.settings import ReadSettings
from tailrace.records.tracking.cursor import Cursor
from tailrace.records.tracking.fingerprint import FileContent, FileReplaced, FileStat, open_content
from tailrace.records.tracking.rotation import is_rotated
from tailrace.records.tracking.saved_text import with_text
from tailrace.records.tracking.scan import scan_files

CURSOR_PREFIX = "input/file"
"""Starts the key of each cursor in the store's metadata."""
LAST_LINE_WAIT_S = 5.0
DELETED_WAIT_S = 60.0

_DAMAGE_WAIT_S = 5.0
_LAST_LINE_RECHECK_S = 60.0
_ABANDONED_AFTER_S = 3600
_FORGET_LOST_AFTER_MS = DAY_MS


class ReadFailure(NamedTuple):
    message: str
    file: FileStat | None
    """The file's state at the failure, if a retry is useless until the file changes."""
    report_at: float
    """A compressed file looks damaged while it is being written, so its failure is reported only after a delay."""


class FileFollower:
    """Turns the new bytes of an input's files into records, each batch with the cursor to commit beside it."""

    def __init__(self, files: GlobFileSet, reading: ReadSettings, field_names: tuple[str, ...]) -> None:
        self.followed: dict[Path, Cursor] = {}
        self.behind: list[Cursor] = []
        """The cursors whose files had unread bytes in the last scan, in reading order."""
        self.flush_at: dict[Cursor, float] = {}
        """For each cursor whose reader holds an unfinished record, when to stop waiting for the rest."""
        self.failures: dict[Cursor, ReadFailure] = {}
        self.needs_scan = False
        self.has_deferred_files = False
        self._files = files
        self._options = reading.read_options(field_names)
        self._multiline_timeout_s = reading.flush_timeout.total_seconds()
        self._sources: set[str] = set()
        for cursor in files.cursors:
            if not cursor.lost_ms:
                self._schedule_first_flush(cursor)

    def close(self) -> None:
        self._files.hold_open([])

    def scan(self) -> ReadResults:
        """Match cursors to files, and find out which files are behind."""
        files, scan = self._files, scan_files(self._files)
        self.needs_scan, self.has_deferred_files = False, bool(scan.deferred)
        self.followed = {cursor.path: cursor for cursor in scan.files}
        for cursor in (*scan.adopted, *(cursor for cursor, before in scan.changed.items() if before.lost_ms)):
            self._schedule_first_flush(cursor)

        files.deleted = {cursor: deadline for cursor, deadline in files.deleted.items() if cursor not in scan.files}
        files.deleted |= dict.fromkeys(scan.gone, time.monotonic() + DELETED_WAIT_S)
        self.behind = []
        yield from self._check_deleted()
        behind = [cursor for cursor, file in scan.files.items() if self._has_unread_bytes(cursor, file)]
        self.behind += sorted(behind, key=lambda cursor: _reading_order(scan.files[cursor]))
        newest_first = sorted(scan.files, key=lambda cursor: -scan.files[cursor].mtime_ns)
        files.hold_open([*dict.fromkeys([*files.deleted, *self.behind, *newest_first])])

        sources = {cursor.source for cursor in (*scan.files, *self.behind)}
        ended, self._sources = self._sources - sources, sources
        yield ReadResult(
            offsets=cursor_entries([*scan.new, *scan.changed]) | self._forget_lost(),
            sources=dict.fromkeys(sources, CAUGHT_UP) | {cursor.source: BEHIND for cursor in self.behind},
            ended=ended,
        )

    def read(self, cursors: list[Cursor]) -> ReadResults:
        """Read each cursor's file to its current end."""
        last_of_source = {cursor.source: cursor for cursor in cursors}
        rotated = set()
        for cursor in cursors:
            if cursor.source in rotated:
                continue  # a scan must find the source's older lines first
            try:
                with open_content(self._files.path_to_open(cursor)) as content:
                    yield from self._read_to_end(cursor, content)
                self.failures.pop(cursor, None)
            except (FileReplaced, FileNotFoundError):
                self.needs_scan = True
                rotated.add(cursor.source)
            except (OSError, TailraceError) as error:
                self._fail(cursor, error)
            is_done = last_of_source[cursor.source] is cursor and cursor.source not in rotated
            yield ReadResult(sources={cursor.source: CAUGHT_UP if is_done else BEHIND})

    def flush(self, *, at_end: bool) -> ReadResults:
        """Emit the unfinished records of files that have been quiet long enough. `at_end` ends the wait for all."""
        now, open_for_writing = time.monotonic(), cache(_files_open_for_writing)
        for cursor in [cursor for cursor, deadline in self.flush_at.items() if at_end or deadline <= now]:
            del self.flush_at[cursor]
            file = FileStat.at(self._files.path_to_open(cursor))
            if cursor in self.failures or not file or not cursor.is_at_end_of(file):
                self.needs_scan = True
                self.flush_at[cursor] = now + LAST_LINE_WAIT_S
                continue
            try:
                if cursor.reader_text:
                    with open_content(file.path) as content:
                        if not cursor.seek_in(content):
                            raise FileReplaced
                        yield from self._read_text_back(cursor, content)
                reader = self._reader(cursor)
                if reader.is_waiting and not at_end:
                    yield self._result(cursor, reader, reader.flush())
                    if reader.is_waiting:  # a CSV file that has only its header
                        del self.flush_at[cursor]
                elif cause := _why_last_line_waits(file, self._reader(cursor), open_for_writing):
                    yield self._result(cursor, reader, reader.flush())
                    self.flush_at[cursor] = now + _LAST_LINE_RECHECK_S
                    if at_end:
                        yield ReadResult(warnings=[f"{cursor.source}: its end is left for the next run, as {cause}."])
                else:
                    yield self._result(cursor, reader, reader.finish())
            except (FileReplaced, FileNotFoundError):
                self.needs_scan = True
                self.flush_at[cursor] = now + LAST_LINE_WAIT_S
            except (OSError, TailraceError) as error:
                self._fail(cursor, error)

    def _read_text_back(self, cursor: Cursor, content: FileContent) -> ReadResults:
        """A stored reader lacks its text. `content` must be at the cursor's offset."""
        if cursor.reader and cursor.reader_text:
            cursor.reader, is_whole = with_text(cursor.reader, cursor.reader_text, content, self._options)
            cursor.reader_text = None
            if not is_whole:
                cause = "the file no longer has the start of the record that was being read"
                yield ReadResult(warnings=[f"{cursor.source}: {cause}, so that start is lost."])

    def _read_to_end(self, cursor: Cursor, content: FileContent) -> ReadResults:
        if cursor.is_at_end_of(content.file):
            return
        cursor.resume(content)
        yield from self._read_text_back(cursor, content)
        reader = self._reader(cursor)
        for data in content.blocks():
            batches = reader.read(data)
            cursor.fingerprint = content.fingerprint()
            yield self._result(cursor, reader, batches, {cursor.source: BEHIND})
        last = reader.finish() if content.is_compressed else []
        cursor.size = content.file.size
        yield self._result(cursor, reader, last)

    def _check_deleted(self) -> ReadResults:
        """A deleted file is read through its descriptor, until it has not grown for a while."""
        for cursor, deadline in list(self._files.deleted.items()):
            file = self._files.held_file(cursor)
            if not file or not cursor.is_same_file(file):  # it was not held, or it was truncated
                if _may_have_had_more(cursor):
                    yield ReadResult(warnings=[self._describe_loss(cursor)])
                yield from self._give_up(cursor)
            elif self._has_unread_bytes(cursor, file):
                self.behind.append(cursor)
                self._files.deleted[cursor] = time.monotonic() + DELETED_WAIT_S
            elif deadline <= time.monotonic():
                yield from self._give_up(cursor)

    def _describe_loss(self, cursor: Cursor) -> str:
        path = self._files.setting.shown(os.path.normpath(cursor.path))
        return (
            f"{path} was deleted, truncated or moved away after {cursor.offset:,} bytes were read, and no copy was "
            "found. Any lines after those are not stored."
        )

    def _give_up(self, cursor: Cursor) -> ReadResults:
        """Record that a cursor's file is lost, and emit what its reader still holds."""
        del self._files.deleted[cursor]
        cursor.lost_ms, reader = now_ms(), self._reader(cursor)
        try:
            if cursor.reader_text:  # its text went with the file, and comes back if the file does
                yield ReadResult(offsets=cursor_entries([cursor]))
            else:
                yield self._result(cursor, reader, reader.finish())
        except TailraceError as error:
            yield ReadResult(offsets=cursor_entries([cursor]), warnings=[str(error)])
        self.flush_at.pop(cursor, None)
        self.failures.pop(cursor, None)

    def _forget_lost(self) -> dict[str, bytes | None]:
        """Drop the cursors whose file has been gone for a long time. Until then, a copy of the file may turn up."""
        inodes, cutoff_ms = {cursor.inode for cursor in self.followed.values()}, now_ms() - _FORGET_LOST_AFTER_MS
        lost = {cursor: cursor.lost_ms for cursor in self._files.cursors if cursor.lost_ms}
        forgotten = {cursor for cursor, lost_ms in lost.items() if lost_ms < cutoff_ms or not cursor.offset}
        self._files.cursors = [cursor for cursor in self._files.cursors if cursor not in forgotten]
        changed = [cursor for cursor in lost if cursor.inode in inodes]
        for cursor in changed:
            cursor.inode = 0
        # Without its cursor, a file that turns up would be read again, unless it counts as history.
        lost_ns = {
            cursor.origin: lost[cursor] * 1_000_000
            for cursor in sorted(forgotten, key=lost.__getitem__)
            if cursor.offset
        }
        for cursor in self.followed.values() if lost_ns else ():
            if cursor.known_until_ns < lost_ns.get(cursor.origin, 0):
                cursor.known_until_ns = lost_ns[cursor.origin]
                changed.append(cursor)
        return cursor_entries(changed) | dict.fromkeys(map(_key, forgotten))

    def _has_unread_bytes(self, cursor: Cursor, file: FileStat) -> bool:
        failure = self.failures.get(cursor)
        return not cursor.is_at_end_of(file) and not (failure and failure.file == file)

    def _fail(self, cursor: Cursor, error: OSError | TailraceError) -> None:
        if isinstance(error, OSError):
            self.failures[cursor] = ReadFailure(f"{cursor.source} cannot be read: {error.strerror}.", None, 0)
        else:
            report_at = time.monotonic() + _DAMAGE_WAIT_S if isinstance(error, DamagedFile) else 0
            message = self._files.setting.shown(str(error))
            self.failures[cursor] = ReadFailure(message, FileStat.at(self._files.path_to_open(cursor)), report_at)

    def _result(
        self, cursor: Cursor, reader: Reader, batches: Sequence[Batch | Chunk], sources: Mapping[str, int] = {}
    ) -> ReadResult:
        """Save the reader in the cursor, and pair the cursor with the records that it has moved past."""
        cursor.reader = reader.save()
        self._schedule_flush(cursor, reader)
        return ReadResult([*batches], cursor_entries([cursor]), dict(sources))

    def _schedule_first_flush(self, cursor: Cursor) -> None:
        if not (text := cursor.reader_text):
            self._schedule_flush(cursor, self._reader(cursor))
        elif text.has_unfinished_record:
            wait_s = self._multiline_timeout_s if text.record_bytes else LAST_LINE_WAIT_S
            self.flush_at[cursor] = time.monotonic() + wait_s

    def _schedule_flush(self, cursor: Cursor, reader: Reader) -> None:
        if reader.is_between_records:
            self.flush_at.pop(cursor, None)
        else:
            wait_s = self._multiline_timeout_s if reader.is_waiting else LAST_LINE_WAIT_S
            self.flush_at[cursor] = time.monotonic() + wait_s

    def _reader(self, cursor: Cursor) -> Reader:
        return Reader(cursor.source, self._options, cursor.reader)


def cursor_entries(cursors: Iterable[Cursor]) -> dict[str, bytes | None]:
    """The cursors as entries for the store's metadata."""
    return {_key(cursor): cursor.encode_without_text() for cursor in cursors}


def _may_have_had_more(cursor: Cursor) -> bool:
    """Rotation deletes each old file in the end. That is no loss if the file was finished under its rotated name."""
    is_finished = cursor.size is not None and not (cursor.reader_text and cursor.reader_text.has_unfinished_record)
    return not (is_finished and (cursor.path != cursor.origin or has_compressed_suffix(cursor.path.name)))


def _key(cursor: Cursor) -> str:
    return f"{CURSOR_PREFIX}/{cursor.id}"


def _reading_order(file: FileStat) -> tuple[bool, int]:
    """Rotated files go first whatever their time, since one may get its last line after its successor's first."""
    return not is_rotated(file.path), file.mtime_ns


def _why_last_line_waits(file: FileStat, trial: Reader, open_for_writing: Callable[[], set[str]]) -> str | None:
    """A last line with no newline is either complete or half written. Return the reason to think it half written.

    `trial` is a copy of the file's reader, and is consumed.
    """
    trial.flush()
    if trial.is_between_records:
        return None
    is_abandoned = time.time() - file.mtime_ns / 1e9 > _ABANDONED_AFTER_S
    if not is_abandoned and any(decode(batch).rejects for batch in trial.finish()):
        return "it is not a whole record yet"
    if str(file.path.resolve()) in open_for_writing():
        return "it has no newline yet, and a program has the file open"
    return None


def _files_open_for_writing() -> set[str]:
    """This covers the processes that the user may inspect. Only Linux tells a writer from a reader."""
    paths = set()
    for pid in psutil.pids():
        assumed = "r" if pid == os.getpid() else "w"
        with suppress(psutil.Error, OSError):
            paths |= {file.path for file in psutil.Process(pid).open_files() if getattr(file, "mode", assumed) != "r"}
    return paths
