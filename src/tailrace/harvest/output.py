"""Storing a script's output: stdout as records with their cursor, and stderr in the log."""

import asyncio
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tailrace.errors import TailraceError
from tailrace.harvest.pipe import Pipe
from tailrace.records.batch import MAX_REJECT_TEXT, Batch, Chunk
from tailrace.records.reader import Reader
from tailrace.records.settings import ReadSettings
from tailrace.store.journal import Journal
from tailrace.store.log import Level

MAX_CURSOR_BYTES = 1 << 20
MAX_LOG_LINE_BYTES = 16 << 10
_TOO_LONG_TO_REDACT = b"(a line of over %d MB was left out, as it is too long to redact)" % (MAX_REJECT_TEXT >> 20)
_MIN_POLL_S = 0.05
_IDLE_POLL_S = 1.0


class ScriptCursor:
    """Decides when a value of the cursor file may be committed: with, or after, all that was printed before it."""

    def __init__(self, key: str, path: Path, committed: bytes) -> None:
        self._key = key
        self._path = path
        self._committed = committed
        self._value = committed
        self._printed_before = 0
        self._awaits_record = False
        path.write_bytes(committed)

    def poll(self, pipe: Pipe) -> None:
        """Note a new cursor value. The file is read before the pipe's count, or a line could slip between the two."""
        if self._value == self._committed and (value := self._read()) and value != self._value:
            self._value, self._printed_before, self._awaits_record = value, pipe.bytes_written, False

    def ready_to_commit(self, bytes_fed: int, reader: Reader, gave_records: bool) -> dict[str, bytes]:
        """Return the cursor's metadata entry once all that was printed before it has left the reader."""
        if self._value == self._committed or bytes_fed < self._printed_before:
            return {}
        # A record that the reader still holds may have been printed before the cursor. So wait for the next record.
        if not reader.is_between_records and not (self._awaits_record and gave_records):
            self._awaits_record = True
            return {}
        self._committed = self._value
        return {self._key: self._value}

    def last(self) -> dict[str, bytes]:
        value = self._read() or self._value
        return {} if value == self._committed else {self._key: value}

    def _read(self) -> bytes:
        """Read the cursor file. Empty means unchanged: `echo x > file` leaves that halfway, or on a full disk."""
        try:
            with open(self._path, "rb", opener=_open_untrusted) as file:
                if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                    raise TailraceError("the cursor file is not a plain file")
                value = file.read(MAX_CURSOR_BYTES + 1)
        except FileNotFoundError:
            return b""
        if len(value) > MAX_CURSOR_BYTES:
            raise TailraceError(f"the cursor file is over the limit of {MAX_CURSOR_BYTES >> 20} MB")
        return value


def _open_untrusted(path: str, flags: int) -> int:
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
        reader, flush_timeout = self._reader, self._settings.flush_timeout.total_seconds()
        wait = _IDLE_POLL_S
        with self._recording_failure():
            while (data := await pipe.read(wait)) != b"":
                silence = pipe.silence
                batches = reader.read(data) if data else reader.flush() if silence >= flush_timeout else []
                self._cursor.poll(pipe)
                metadata = self._cursor.ready_to_commit(pipe.bytes_read, reader, bool(batches))
                if batches or metadata:
                    await self._add(batches, metadata)
                # A cursor usually follows output closely, so poll often at first and then less.
                wait = min(max(silence, _MIN_POLL_S), flush_timeout - silence if reader.is_waiting else _IDLE_POLL_S)
                wait = wait if wait > 0 else _IDLE_POLL_S

    async def finish(self, *, was_cut_off: bool) -> None:
        if not self.failure:
            with self._recording_failure():
                await self._add(self._reader.finish(cut_off=was_cut_off), self._cursor.last())

    async def _add(self, batches: Sequence[Batch | Chunk], metadata: dict[str, bytes]) -> None:
        self.count += await self._journal.add(batches, metadata, source_field=self._settings.source_field)

    @contextmanager
    def _recording_failure(self) -> Iterator[None]:
        try:
            yield
        except (TailraceError, OSError) as error:
            cause = str(error).rstrip(".")  # it may quote a table's header, and it is kept in the history of runs
            self.failure = f"gave output that cannot be read: {self._journal.redact(cause)}"
            self.has_failed.set()


async def copy_to_log(pipe: Pipe, journal: Journal, level: Level, subsystem: str) -> str:
    """Copy lines to the log, a long one as several entries. Return the last, which often says why a script failed.

    A cut could hide a secret from `redact`. So with `redact` a line stays whole, and a huge one is left out.
    """
    held, last, is_skipping = b"", "", False
    while (data := await pipe.read()) or held:
        *lines, held = (held + (data or b"\n")).split(b"\n")
        if is_skipping:
            lines, held, is_skipping = lines[1:], held if lines else b"", not lines
        if not journal.redactor and len(held) > MAX_LOG_LINE_BYTES:
            lines, held = [*lines, held], b""
        elif len(held) > MAX_REJECT_TEXT:
            lines, held, is_skipping = [*lines, _TOO_LONG_TO_REDACT], b"", True
        for line in filter(bytes.strip, lines):
            last = line.rstrip(b"\r").decode(errors="replace")
            journal.log(level, subsystem, last)
        await journal.add([])  # waits while the store is behind
    return journal.redact(last)
