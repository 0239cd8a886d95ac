"""What becomes of a script's output: records with their cursor, and lines of the log."""

import asyncio
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tailrace.errors import TailraceError
from tailrace.harvest.pipe import Pipe
from tailrace.records.batch import Batch, Chunk
from tailrace.records.reader import Reader
from tailrace.records.settings import ReadSettings
from tailrace.store.journal import Journal
from tailrace.store.log import Level

MAX_CURSOR_BYTES = 1 << 20
MAX_LOG_LINE_BYTES = 16 << 10
_FIRST_LOOK_S = 0.05
_IDLE_LOOK_S = 1.0


class ScriptCursor:
    """Decides when a value of the cursor file may be committed: with, or after, all that was printed before it."""

    def __init__(self, mark: str, path: Path, committed: bytes) -> None:
        self._mark = mark
        self._path = path
        self._committed = committed
        self._value = committed
        self._printed_before = 0
        self._awaits_record = False
        path.write_bytes(committed)

    def look(self, pipe: Pipe) -> None:
        """Read the file first and the pipe's fill after it: the other order could miss a line between the two."""
        if self._value == self._committed and (value := self._read()) and value != self._value:
            self._value, self._printed_before, self._awaits_record = value, pipe.bytes_written, False

    def due(self, bytes_fed: int, reader: Reader, gave_records: bool) -> dict[str, bytes]:
        """The mark to commit with what the reader has just given."""
        if self._value == self._committed or bytes_fed < self._printed_before:
            return {}
        # A record that the reader still holds may have been printed before the cursor. The next one out is that one.
        if not reader.is_between_records and not (self._awaits_record and gave_records):
            self._awaits_record = True
            return {}
        self._committed = self._value
        return {self._mark: self._value}

    def last(self) -> dict[str, bytes]:
        value = self._read() or self._value
        return {} if value == self._committed else {self._mark: value}

    def _read(self) -> bytes:
        """Empty counts as no news: it is what `echo x > file` leaves halfway, or on a full disk."""
        try:
            with open(self._path, "rb", opener=_as_it_is) as file:
                if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                    raise TailraceError("the cursor file is not a plain file")
                value = file.read(MAX_CURSOR_BYTES + 1)
        except FileNotFoundError:
            return b""
        if len(value) > MAX_CURSOR_BYTES:
            raise TailraceError(f"the cursor file is over the limit of {MAX_CURSOR_BYTES >> 20} MB")
        return value


def _as_it_is(path: str, flags: int) -> int:
    """A sandboxed script could leave a link to what it may not read, or a pipe that never opens."""
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)


class RecordCopier:
    """Stores what a script prints as records."""

    def __init__(self, journal: Journal, reader: Reader, settings: ReadSettings, cursor: ScriptCursor) -> None:
        self._journal = journal
        self._reader = reader
        self._settings = settings
        self._cursor = cursor
        self.count = 0
        self.failure = ""
        """Why the output cannot be read. The cursor then stays where it was, so the next run can try again."""
        self.has_failed = asyncio.Event()

    async def copy(self, pipe: Pipe) -> None:
        reader, patience = self._reader, self._settings.patience.total_seconds()
        wait = _IDLE_LOOK_S
        with self._noting_failure():
            while (data := await pipe.read(wait)) != b"":
                silence = pipe.silence
                pieces = reader.read(data) if data else reader.flush() if silence >= patience else []
                self._cursor.look(pipe)
                marks = self._cursor.due(pipe.bytes_read, reader, bool(pieces))
                if pieces or marks:
                    await self._add(pieces, marks)
                # A cursor usually follows output closely, so look often at first and then less.
                wait = min(max(silence, _FIRST_LOOK_S), patience - silence if reader.is_waiting else _IDLE_LOOK_S)
                wait = wait if wait > 0 else _IDLE_LOOK_S

    async def finish(self, *, was_cut_off: bool) -> None:
        if not self.failure:
            with self._noting_failure():
                await self._add(self._reader.finish(cut_off=was_cut_off), self._cursor.last())

    async def _add(self, pieces: Sequence[Batch | Chunk], marks: dict[str, bytes]) -> None:
        self.count += await self._journal.add(pieces, marks, source_field=self._settings.source_field)

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except (TailraceError, OSError) as error:
            self.failure = f"gave output that cannot be read: {str(error).rstrip('.')}"
            self.has_failed.set()


async def copy_to_log(pipe: Pipe, journal: Journal, level: Level, subsystem: str) -> str:
    """Returns the last line, which often says why a script failed. A long line becomes several entries."""
    held, last = b"", ""
    while (data := await pipe.read()) or held:
        *lines, held = (held + (data or b"\n")).split(b"\n")
        if len(held) > MAX_LOG_LINE_BYTES:
            lines, held = [*lines, held], b""
        for line in filter(bytes.strip, lines):
            last = line.rstrip(b"\r").decode(errors="replace")
            journal.log(level, subsystem, last)
        await journal.add([])  # waits while the store is behind
    return last
