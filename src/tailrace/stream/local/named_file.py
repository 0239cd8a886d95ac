"""A named file as the pump's events, from wherever a saved state left off in it."""

import asyncio
import os
import re
from collections.abc import AsyncGenerator, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, cast

from msgspec.structs import replace

from tailrace.fs.local import is_compressed
from tailrace.records.batch import BATCH_BYTES, MAX_RECORD_BYTES, Batch, Chunk, LineFormat, Span, concatenated
from tailrace.records.lines import ends_between_records
from tailrace.records.reader import Reader, ReadOptions, decode
from tailrace.records.splits import split_file
from tailrace.stream.engine.events import RecordsArrived
from tailrace.stream.engine.program import Program
from tailrace.stream.local.bundle import SMALL_FILE_BYTES
from tailrace.stream.local.marks import SAMPLE_BYTES, FileMark, digest, is_spent, open_content
from tailrace.stream.local.progress import Tracker

_ENDS_AS_JSON = re.compile(rb"(?:\s*+\[?\s*+\{.*)?[]}]\s*+")
_LAST_LOOK = 64 << 10


@dataclass
class NamedFile:
    path: Path
    options: ReadOptions
    program: Program
    tracker: Tracker
    has_state: bool
    may_grow: bool
    """Whether a later run can read on in it, so that a record that may be half written is left for that one."""

    def __post_init__(self) -> None:
        self._status = self.path.stat()
        self.is_small = self._status.st_size < SMALL_FILE_BYTES
        """A small file gives its records themselves, and never spans."""

    async def events(self) -> AsyncGenerator[RecordsArrived]:
        self._start = self.tracker.start_of(self.path) if self.has_state else None
        self._offset = self._start.offset if self._start else 0
        if self._start and is_spent(self.path, self._start):
            return
        spans = None if self.is_small or (self._start and self._start.reader) else self._spans()
        events = self._through_reader() if spans is None else self._in_spans(spans)
        is_slow = spans is None and not self.is_small
        while arrived := await asyncio.to_thread(next, events, None) if is_slow else next(events, None):
            yield arrived

    def _spans(self) -> list[Span] | None:
        spans = split_file(self.path, self.options, _span_size(self._status.st_size, has_map=self.program.has_map))
        if spans and max(span.stop - span.start for span in spans) > 2 * MAX_RECORD_BYTES:
            return None  # a large document, which no worker should hold whole
        if not spans or not self.may_grow:
            return spans
        lines, newline, rest = self._before(spans[-1].stop, _LAST_LOOK).rpartition(b"\n")
        is_past_record = newline and ends_between_records(lines + newline, cast(LineFormat, self.options.format))
        if not is_past_record:
            return None  # only a reader can tell where the last whole record ends
        if rest and not (self._is_json(rest) and not decode(Chunk("", rest + b"\n", 1, "json")).rejects):
            self._note_unfinished()
            spans[-1] = replace(spans[-1], stop=spans[-1].stop - len(rest))
        return spans

    def _in_spans(self, spans: list[Span]) -> Iterator[RecordsArrived]:
        for span in spans:
            unread = replace(span, start=max(span.start, self._offset))
            if unread.start < unread.stop:
                yield self._arrived(unread, self._span_mark(span.stop) if self.has_state else None)

    def _span_mark(self, offset: int) -> FileMark:
        head, tail = (self._before(end, SAMPLE_BYTES) for end in (min(offset, SAMPLE_BYTES), offset))
        return self._mark(offset, head, tail)

    def _through_reader(self) -> Iterator[RecordsArrived]:
        is_packed = self.has_state and is_compressed(self.path)
        reader = Reader(str(self.path), self.options, self._start.reader if self._start else None)
        offset, head, tail = 0, b"", b""

        def mark() -> FileMark | None:
            return replace(self._mark(offset, head, tail), reader=reader.save()) if self.has_state else None

        with open_content(self.path) as file:
            if self._start and self._start.reader:
                head, tail = _skip(file, offset := self._offset)
            # Where spans were read before, the reader goes over them again for the sake of line numbers.
            while data := file.read(min(self._offset - offset, BATCH_BYTES) if offset < self._offset else BATCH_BYTES):
                offset += len(data)
                head += data[: SAMPLE_BYTES - len(head)]
                tail = (tail + data[-SAMPLE_BYTES:])[-SAMPLE_BYTES:]
                if (pieces := reader.feed(data)) and offset > self._offset:
                    yield self._arrived(self._as_one(pieces), mark())
                elif offset == self._offset and not reader.is_between_records:
                    reader.finish()  # a last line that was taken without its newline
        pieces = reader.finish() if is_packed or not self.may_grow else self._whole_records(reader, offset)
        end = mark()
        if end and is_packed:
            end = replace(end, spent_size=self._status.st_size)
        if pieces or (end and offset and (offset > self._offset or is_packed)):
            yield self._arrived(self._as_one(pieces), end)

    def _whole_records(self, reader: Reader, offset: int) -> list[Batch | Chunk]:
        """What the reader still holds, as far as it cannot be the start of something longer."""
        lines, _, rest = self._before(offset, _LAST_LOOK).rpartition(b"\n")
        if self._is_json(rest if lines or offset <= _LAST_LOOK else b"{" + rest):
            trial = Reader(reader.source, self.options, reader.save()).finish()
            if not any(decode(piece).rejects for piece in trial):
                return reader.finish()
        pieces = [] if self.options.multiline else reader.flush()
        if not reader.is_between_records:
            self._note_unfinished()
        return pieces

    def _is_json(self, line: bytes) -> bool:
        return self.options.format_of(str(self.path)) in ("auto", "json") and bool(_ENDS_AS_JSON.fullmatch(line))

    def _note_unfinished(self) -> None:
        self.program.notes.append(
            f"{self.path}: the last record may be unfinished, and is left for the next run. --final reads it."
        )

    def _before(self, end: int, size: int) -> bytes:
        with self.path.open("rb", buffering=0) as file:
            return os.pread(file.fileno(), min(size, end), max(end - size, 0))

    def _mark(self, offset: int, head: bytes, tail: bytes) -> FileMark:
        return FileMark(self._status.st_ino, offset, digest(head), digest(tail) if offset > SAMPLE_BYTES else "")

    def _as_one(self, pieces: list[Batch | Chunk]) -> Batch | Chunk:
        """A commit may follow any event, and there is no place in the file between the pieces of one read."""
        if len(pieces) == 1:
            return pieces[0]
        return concatenated([Batch(str(self.path), b"", []), *map(decode, pieces)])

    def _arrived(self, piece: Batch | Chunk | Span, mark: FileMark | None) -> RecordsArrived:
        position = self.tracker.position_in(self.path, mark) if mark else self.tracker.live_position()
        return RecordsArrived(piece, self.tracker.arrival_ms, position, cast(LineFormat, self.options.format))


def _skip(file: BinaryIO, offset: int) -> tuple[bytes, bytes]:
    """Go to a place, and give the samples that a mark is made of."""
    head = file.read(min(offset, SAMPLE_BYTES))
    file.seek(offset - len(head))
    return head, file.read(len(head))


def _span_size(file_size: int, *, has_map: bool) -> int:
    """Folding starts each batch with cold caches, so it likes them large. Enriched lines come back from V8 too, and a
    string of over 960 KB costs mini-racer fresh pages. A small file is cut finer, so that it is still shared."""
    return min(max(file_size // 32, 256 << 10), 3 << 20 if has_map else 720 << 10)
