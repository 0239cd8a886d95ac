"""Logs with a record on each line, and JSON documents among them."""

import io
import re
from codecs import BOM_UTF8
from collections.abc import Callable
from typing import TypeVar

import msgspec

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
        """A line of objects that run together may be of any length."""
        if len(unfinished) > MAX_RECORD_BYTES and self.format != "text" and STARTS_AS_JSON.match(unfinished):
            *objects, unfinished = BETWEEN_OBJECTS.split(unfinished)
            for start in objects:
                out.add_json(start + b"}", self.line)
        return unfinished


def decode(piece: Batch | Chunk) -> Batch:
    """Check a chunk's lines. This is the general path, which any faster one must agree with."""
    if isinstance(piece, Batch):
        return piece
    if batch := plain_lines(piece):
        return batch
    out = BatchBuilder(piece.source)
    LineParser(piece.format, piece.first_line).parse(piece.data, out, final=True, quiet=True)
    return out.build()


def plain_lines(chunk: Chunk) -> Batch | None:
    """A chunk's records, if each line is one and all are of one kind."""
    found = json_lines(chunk, check_object)
    return found[0] if found else _text_lines(chunk)


def json_lines(chunk: Chunk, check: Callable[[bytes], T]) -> tuple[Batch, list[bytes], list[T]] | None:
    """The usual case, in which every line is a good record and the bytes can stay as they are.

    `check` is a msgspec decoder of objects. Gives the batch, its lines with their ends, and what `check` made of each.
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
    """The other usual case, in which every line is plainly a message."""
    data = without_crlf(chunk.data)
    doubtful = _BLANK if chunk.format == "text" else _BLANK_OR_JSON
    if chunk.format == "json" or len(data) > MAX_RECORD_BYTES or doubtful.search(b"\n" + data):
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
    # Replacing one byte is many times faster than replacing two, even with the check that it came to the same.
    plain = data.replace(b"\r", b"")
    return plain if plain.replace(b"\n", b"\r\n") == data else data.replace(b"\r\n", b"\n")
