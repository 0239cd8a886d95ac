"""Reading files from their cursors. All of this blocks."""

import time
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from tailrace.clock import DAY_MS, now_ms
from tailrace.connectors.files.compare import is_file_of
from tailrace.connectors.files.cursor import Content, Cursor, Found, Replaced, open_content
from tailrace.connectors.files.handles import Handles
from tailrace.connectors.files.last_line import files_being_written, why_last_line_waits
from tailrace.connectors.files.listing import Share
from tailrace.connectors.files.names import unrotated
from tailrace.connectors.files.survey import survey_at_rest
from tailrace.connectors.glob import Walk
from tailrace.connectors.inputs.steps import BEHIND, CAUGHT_UP, Step, Steps
from tailrace.errors import TailraceError
from tailrace.fs.local import DamagedFile
from tailrace.records.batch import Batch, Chunk
from tailrace.records.reader import Reader
from tailrace.records.settings import ReadSettings

MARKS = "input/file"
LAST_LINE_WAIT_S = 5.0
DELETED_WAIT_S = 60.0

_DAMAGE_WAIT_S = 5.0
_LAST_LINE_RECHECK_S = 60.0
_LOST_FOR_GOOD_MS = DAY_MS


class Failure(NamedTuple):
    message: str
    on: Found | None
    """The file as it stood, if reading it again is of no use until it changes."""
    is_sure_at: float
    """A compressed file looks damaged while it is being written."""


class Follower:
    def __init__(self, share: Share, reading: ReadSettings, names: tuple[str, ...]) -> None:
        self.followed: dict[Path, Cursor] = {}
        self.behind: list[Cursor] = []
        """The files in which the last survey found something new, in the order in which to read them."""
        self.due: dict[Cursor, float] = {}
        """When to give up waiting for more of what a quiet file's reader holds."""
        self.failures: dict[Cursor, Failure] = {}
        self.needs_survey = False
        self.has_copies = False
        self.walk = Walk()
        self._share = share
        self._options = reading.read_options(names)
        self._patience_s = reading.patience.total_seconds()
        self._handles = Handles()
        self._sources: set[str] = set()
        for cursor in share.cursors:
            if not cursor.lost_ms:
                self._schedule(cursor, self._reader(cursor))

    @property
    def has_deleted(self) -> bool:
        return bool(self._handles.deleted)

    def close(self) -> None:
        self._handles.hold_only([])

    def survey(self) -> Steps:
        share, handles = self._share, self._handles
        survey = survey_at_rest(share, handles)
        files = survey.claims.files
        self.needs_survey, self.has_copies, self.walk = False, survey.has_copies, survey.listing.walk
        self.followed = {cursor.path: cursor for cursor in files}
        adopted = [orphan for orphan in share.orphans if orphan in files]
        share.orphans = [orphan for orphan in share.orphans if orphan not in files]
        share.cursors = share.cursors + survey.new + adopted
        for cursor in adopted:
            self._schedule(cursor, self._reader(cursor))

        handles.deleted = {cursor: until for cursor, until in handles.deleted.items() if cursor not in files}
        handles.deleted |= dict.fromkeys(survey.gone, time.monotonic() + DELETED_WAIT_S)
        self.behind = []
        yield from self._look_at_deleted()
        behind = [cursor for cursor, found in files.items() if self._has_news(cursor, found)]
        self.behind += sorted(behind, key=lambda cursor: _oldest_first(files[cursor]))
        newest_first = sorted(files, key=lambda cursor: -files[cursor].mtime_ns)
        handles.hold_only([*dict.fromkeys([*handles.deleted, *self.behind, *newest_first])])

        sources = {cursor.source for cursor in (*files, *self.behind)}
        ended, self._sources = self._sources - sources, sources
        changed = (*survey.new, *survey.claims.moved)
        yield Step(
            marks={_mark(cursor): cursor.encode() for cursor in changed} | self._forget_lost(),
            sources=dict.fromkeys(sources, CAUGHT_UP) | {cursor.source: BEHIND for cursor in self.behind},
            ended=ended,
        )

    def read(self, cursors: list[Cursor]) -> Steps:
        """Read each file to where it ends now."""
        last_of_source = {cursor.source: cursor for cursor in cursors}
        rotated = set()
        for cursor in cursors:
            if cursor.source in rotated:
                continue  # until a survey has found the older lines
            try:
                with open_content(self._handles.way_to(cursor)) as content:
                    yield from self._read_to_end(cursor, content)
                self.failures.pop(cursor, None)
            except (Replaced, FileNotFoundError):
                self.needs_survey = True
                rotated.add(cursor.source)
            except (OSError, TailraceError) as error:
                self._fail(cursor, error)
            is_done = last_of_source[cursor.source] is cursor and cursor.source not in rotated
            yield Step(sources={cursor.source: CAUGHT_UP if is_done else BEHIND})

    def settle(self, *, at_end: bool) -> Steps:
        """Give what quiet files have held long enough; or `at_end`, all that looks complete."""
        now, being_written = time.monotonic(), cache(files_being_written)
        for cursor in [cursor for cursor, due in self.due.items() if at_end or due <= now]:
            del self.due[cursor]
            found = Found.at(self._handles.way_to(cursor))
            if cursor in self.failures or not found or not cursor.is_up_to(found):
                self.needs_survey = True
                self.due[cursor] = now + LAST_LINE_WAIT_S
                continue
            try:
                reader = self._reader(cursor)
                if reader.is_waiting and not at_end:
                    yield self._commit(cursor, reader, reader.flush())
                    if reader.is_waiting:  # a table with nothing but a header
                        del self.due[cursor]
                elif cause := why_last_line_waits(found, self._reader(cursor), being_written):
                    yield self._commit(cursor, reader, reader.flush())
                    self.due[cursor] = now + _LAST_LINE_RECHECK_S
                    if at_end:
                        yield Step(warnings=[f"{cursor.source}: its end is left for the next run, as {cause}."])
                else:
                    yield self._commit(cursor, reader, reader.finish())
            except TailraceError as error:
                self._fail(cursor, error)

    def _read_to_end(self, cursor: Cursor, content: Content) -> Steps:
        if not content.continues(cursor):
            raise Replaced
        if cursor.is_up_to(content.found):
            return
        reader = self._reader(cursor)
        cursor.generation, cursor.mtime_ns, cursor.size = content.generation, content.found.mtime_ns, None
        for data, trace in content.after(cursor.trace):
            # A writer that does not append leaves a hole of NULs at the start of a file that was truncated under it.
            is_in_hole = self._options.encoding == "utf-8" and not cursor.trace.tail.strip(b"\0")
            batches = reader.read(data.lstrip(b"\0") if is_in_hole else data)
            cursor.trace = trace
            yield self._commit(cursor, reader, batches, {cursor.source: BEHIND})
        pieces = reader.finish() if content.is_compressed else []
        cursor.size = content.found.size
        yield self._commit(cursor, reader, pieces)

    def _look_at_deleted(self) -> Steps:
        for cursor, deadline in list(self._handles.deleted.items()):
            found = self._handles.file_of(cursor)
            if not found or not is_file_of(cursor, found):  # it was not held, or it was truncated
                yield from self._lose(cursor)
            elif self._has_news(cursor, found):
                self.behind.append(cursor)
                self._handles.deleted[cursor] = time.monotonic() + DELETED_WAIT_S
            elif deadline <= time.monotonic():
                yield from self._lose(cursor)

    def _lose(self, cursor: Cursor) -> Steps:
        del self._handles.deleted[cursor]
        cursor.lost_ms, reader = now_ms(), self._reader(cursor)
        try:
            yield self._commit(cursor, reader, reader.finish())
        except TailraceError as error:
            yield Step(marks={_mark(cursor): cursor.encode()}, warnings=[str(error)])
        self.due.pop(cursor, None)
        self.failures.pop(cursor, None)

    def _forget_lost(self) -> dict[str, bytes | None]:
        """Drop the cursors whose file cannot come back, or has not for a long time."""
        inodes, long_ago_ms = {cursor.inode for cursor in self.followed.values()}, now_ms() - _LOST_FOR_GOOD_MS
        forgotten = {
            cursor
            for cursor in self._share.cursors
            if cursor.lost_ms and (cursor.lost_ms < long_ago_ms or cursor.inode in inodes or not cursor.trace.offset)
        }
        self._share.cursors = [cursor for cursor in self._share.cursors if cursor not in forgotten]
        return dict.fromkeys(map(_mark, forgotten))

    def _has_news(self, cursor: Cursor, found: Found) -> bool:
        failure = self.failures.get(cursor)
        return not cursor.is_up_to(found) and not (failure and failure.on == found)

    def _fail(self, cursor: Cursor, error: OSError | TailraceError) -> None:
        if isinstance(error, OSError):
            self.failures[cursor] = Failure(f"{cursor.source} cannot be read: {error.strerror}.", None, 0)
        else:
            is_sure_at = time.monotonic() + _DAMAGE_WAIT_S if isinstance(error, DamagedFile) else 0
            message = self._share.glob.setting.shown(str(error))
            self.failures[cursor] = Failure(message, Found.at(self._handles.way_to(cursor)), is_sure_at)

    def _commit(
        self, cursor: Cursor, reader: Reader, pieces: Sequence[Batch | Chunk], sources: Mapping[str, int] = {}
    ) -> Step:
        cursor.reader = reader.save()
        self._schedule(cursor, reader)
        return Step([*pieces], {_mark(cursor): cursor.encode()}, dict(sources))

    def _schedule(self, cursor: Cursor, reader: Reader) -> None:
        if reader.is_between_records:
            self.due.pop(cursor, None)
        else:
            self.due[cursor] = time.monotonic() + (self._patience_s if reader.is_waiting else LAST_LINE_WAIT_S)

    def _reader(self, cursor: Cursor) -> Reader:
        return Reader(cursor.source, self._options, cursor.reader)


def _mark(cursor: Cursor) -> str:
    return f"{MARKS}/{cursor.id}"


def _oldest_first(found: Found) -> tuple[bool, int]:
    """A rotated file may get a last line after its successor's first."""
    return unrotated(found.path.name) == found.path.name, found.mtime_ns
