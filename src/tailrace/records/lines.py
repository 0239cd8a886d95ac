"""Parsing logs of JSON or text lines. The general parsers come first, then the fast paths for uniform chunks."""

import io
import re
from codecs import BOM_UTF8
from collections.abc import Callable
from typing import TypeVar

import msgspec

from tailrace.config.patterns import limited_search, too_slow
from tailrace.errors import TailraceError
from tailrace.records.batch import MAX_RECORD_BYTES, Batch, Chunk, LineFormat
from tailrace.records.builder import (
    BETWEEN_OBJECTS,
    NOT_A_RECORD,
    SURELY_SHALLOW_BYTES,
    BatchBuilder,
    Message,
    check_object,
    is_too_deep,
)
from tailrace.records.documents import ONLY_TOKENS, OPENING, UNDECIDED, OpenDocument

T = TypeVar("T")

STARTS_AS_JSON = re.compile(rb'\s*\{\s*(?:"|\}\s*$)')
_LINE_STARTING_WITH_BRACKET = re.compile(rb"\n[ \t]*+(?=\[|\{[ \t\r]*\n)")
_BLANK = re.compile(rb"\n\s*?\n")
_BLANK_OR_JSON = re.compile(rb"\n[^\S\n]*+(?:[\n{]|\[\s*[]{])")


def add_line(text: bytes, line: int, format: LineFormat, out: BatchBuilder) -> None:
    if text[:2] == b'{"' and format != "text":
        return out.add_json(text, line)
    text = text.removeprefix(BOM_UTF8)  # files that were joined with `cat` each bring their own
    if not text or text.isspace():
        return None
    if format == "json" or (format == "auto" and STARTS_AS_JSON.match(text)):
        return out.add_json(text, line)
    return out.add_message(text, line)


def ends_between_records(data: bytes, format: LineFormat) -> bool:
    """Whether whole lines surely end outside any document, judged by the last two alone."""
    if format == "text":
        return True
    start = data.rfind(b"\n", 0, -1) + 1
    if data.startswith(b'{"', start) and (start == 0 or data.endswith((b"}\n", b"}\r\n"), 0, start)):
        return True  # inside a document, a comma would stand between the two
    return not ONLY_TOKENS.fullmatch(data, start)


class LineParser(msgspec.Struct, tag="lines"):
    """Parses a log with one record on each line, and hands JSON documents among the lines to `OpenDocument`."""

    format: LineFormat
    line: int = 1
    document: OpenDocument | None = None

    def parse(self, data: bytes, out: BatchBuilder, *, final: bool, quiet: bool) -> bytes:
        """Add the records that are complete, and return the rest."""
        position = 0
        while True:
            if self.document:
                position, is_over = self.document.scan(data, position, out, final=final)
                self.line = self.document.line
                if not is_over:
                    return self.document.hold(data[position:])
                self.document = None
            end = self._end_of_plain_lines(data, position, final=final)
            self._add_lines(data[position:end], out)
            if self.format == "text" or not (opening := OPENING.match(data, end)):
                return self._without_whole_objects(data[end:], out)
            position = data.index(opening[0].lstrip()[:1], end)
            self.document = OpenDocument(self.line)

    def _end_of_plain_lines(self, data: bytes, position: int, *, final: bool) -> int:
        """Find where a document may start, or else where the last whole line ends."""
        if self.format != "text":
            start = position
            while not (OPENING.match(data, start) or (not final and UNDECIDED.fullmatch(data, start))):
                if not (bracket := _LINE_STARTING_WITH_BRACKET.search(data, start)):
                    break
                start = bracket.start() + 1
            else:
                return start
        return max(data.rfind(b"\n") + 1, position)

    def _add_lines(self, block: bytes, out: BatchBuilder) -> None:
        lines, format = without_crlf(block).split(b"\n")[:-1], self.format
        for line, text in enumerate(lines, self.line):
            add_line(text, line, format, out)
        self.line += len(lines)

    def _without_whole_objects(self, unfinished: bytes, out: BatchBuilder) -> bytes:
        """Add the finished objects of a very long line such as `{...}{...}{...`, and return the rest."""
        if len(unfinished) > MAX_RECORD_BYTES and self.format != "text" and STARTS_AS_JSON.match(unfinished):
            *objects, unfinished = BETWEEN_OBJECTS.split(unfinished)
            for start in objects:
                out.add_json(start + b"}", self.line)
        return unfinished


class MultilineParser(msgspec.Struct, tag="multiline"):
    """Parses a log whose records may take several lines, as a stack trace does."""

    format: LineFormat
    start: str
    """The pattern of a record's first line."""
    line: int = 1
    record: bytearray = msgspec.field(default_factory=bytearray)
    record_line: int = 0

    def parse(self, data: bytes, out: BatchBuilder, *, final: bool, quiet: bool) -> bytes:
        """Add the records that are known to be complete, and return the unfinished line."""
        end = data.rfind(b"\n") + 1
        block = without_crlf(data[:end])
        lines, first = block.split(b"\n")[:-1], 0
        for start in self._starts(block, lines, out.source):
            self._close(self._joined(lines, first, start), out)
            first = start
        self.record += self._joined(lines, first, len(lines))
        del self.record[MAX_RECORD_BYTES + 1 :]  # a longer record is a reject, so its rest is not needed
        if final or quiet:
            self._close(b"", out)
        self.line += len(lines)
        return data[end:]

    def _starts(self, block: bytes, lines: list[bytes], source: str) -> list[int]:
        """Return the indexes of the lines that start a record. A line of JSON is always a record by itself."""
        search, starts = limited_search(self.start), set()
        for index, text in enumerate(block.decode(errors="replace").split("\n")[:-1]):
            try:
                if search(text):
                    starts.add(index)
            except TimeoutError:
                raise TailraceError(f"{source}:{self.line + index}: multiline: {too_slow(self.start)}") from None
            if "{" in text and self.format != "text" and STARTS_AS_JSON.match(lines[index]):
                starts |= {index, index + 1}
        return sorted(starts)

    def _joined(self, lines: list[bytes], first: int, stop: int) -> bytes:
        """Join some lines for appending to the open record. If no record is open, they start one."""
        if self.record:
            return b"\n".join([b"", *lines[first:stop]])
        while first < stop and not lines[first]:
            first += 1
        self.record_line = self.line + first
        return b"\n".join(lines[first:stop])

    def _close(self, ending: bytes, out: BatchBuilder) -> None:
        text = bytes(self.record) + ending if self.record else ending
        add_line(text if len(text) > MAX_RECORD_BYTES else text.rstrip(b"\n"), self.record_line, self.format, out)
        self.record.clear()


def decode(chunk: Batch | Chunk) -> Batch:
    """Parse a chunk into a batch. Every faster parser must give the same result as this function."""
    if isinstance(chunk, Batch):
        return chunk
    if batch := plain_lines(chunk):
        return batch
    out = BatchBuilder(chunk.source)
    LineParser(chunk.format, chunk.first_line).parse(chunk.data, out, final=True, quiet=True)
    return out.build()


def plain_lines(chunk: Chunk) -> Batch | None:
    """Parse a chunk whose lines are all valid JSON objects, or all plain text. Otherwise return `None`."""
    found = json_lines(chunk, check_object)
    return found[0] if found else _text_lines(chunk)


def json_lines(chunk: Chunk, check: Callable[[bytes], T]) -> tuple[Batch, list[bytes], list[T]] | None:
    """The fast path for a chunk in which every line is a valid record, so that its bytes can stay as they are.

    `check` is a msgspec decoder of objects. Returns the batch, its lines, and what `check` returned for each line.
    """
    if chunk.format == "text":
        return None
    data = without_crlf(chunk.data)
    lines = io.BytesIO(data).readlines()  # twice as fast as split
    try:
        if not data.isascii():
            data.decode()
        checked = list(map(check, lines))
    except NOT_A_RECORD:
        return None
    longest = len(max(lines, key=len, default=b""))
    if longest > MAX_RECORD_BYTES or (longest > SURELY_SHALLOW_BYTES and any(map(is_too_deep, lines))):
        return None
    return Batch(chunk.source, data, range(chunk.first_line, chunk.first_line + len(lines))), lines, checked


def _text_lines(chunk: Chunk) -> Batch | None:
    """The fast path for a chunk in which every line is plain text."""
    data = without_crlf(chunk.data)
    needs_parser = _BLANK if chunk.format == "text" else _BLANK_OR_JSON
    if chunk.format == "json" or len(data) > MAX_RECORD_BYTES or needs_parser.search(b"\n" + data):
        return None
    try:
        text = data.decode()
    except UnicodeDecodeError:
        return None
    if "\ufeff" in text:
        return None
    lines = text.split("\n")[:-1]
    data = msgspec.json.Encoder().encode_lines(map(Message, lines))
    return Batch(chunk.source, data, range(chunk.first_line, chunk.first_line + len(lines)))


def without_crlf(data: bytes) -> bytes:
    if b"\r" not in data:
        return data
    # Replacing one byte is many times faster than replacing two, even with the check that the result is equal.
    plain = data.replace(b"\r", b"")
    return plain if plain.replace(b"\n", b"\r\n") == data else data.replace(b"\r\n", b"\n")
