"""Logs with a record on each line, and JSON documents among them."""

import io
import re
from collections.abc import Callable
from typing import TypeVar

import msgspec

from tailrace.records.batch import MAX_RECORD_BYTES, MAX_RECORD_DEPTH, Batch, Chunk, LineFormat
from tailrace.records.builder import BatchBuilder, Message, check_object, is_too_deep
from tailrace.records.documents import ONLY_TOKENS, OPENING, UNDECIDED, OpenDocument

T = TypeVar("T")

STARTS_AS_JSON = re.compile(rb'\s*\{\s*(?:"|\}\s*$)')
_LINE_STARTING_WITH_BRACKET = re.compile(rb"\n[ \t]*+(?=\[|\{[ \t\r]*\n)")
_BLANK = re.compile(rb"\n\s*?\n")
_BLANK_OR_JSON = re.compile(rb"\n[^\S\n]*+(?:[\n{]|\[\s*[]{])")


def add_line(text: bytes, line: int, format: LineFormat, out: BatchBuilder) -> None:
    if not text or text.isspace():
        return
    if format == "json" or (format == "auto" and STARTS_AS_JSON.match(text)):
        out.add_json(text, line)
    else:
        out.add_message(text, line)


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
                return data[end:]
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
        for text in block.split(b"\n")[:-1]:
            add_line(text.removesuffix(b"\r"), self.line, self.format, out)
            self.line += 1


def decode(piece: Batch | Chunk) -> Batch:
    """Check a chunk's lines. This is the general path, which any faster one must agree with."""
    if isinstance(piece, Batch):
        return piece
    if found := json_lines(piece, check_object):
        return found[0]
    if batch := _text_lines(piece):
        return batch
    out = BatchBuilder(piece.source)
    LineParser(piece.format, piece.first_line).parse(piece.data, out, final=True, quiet=True)
    return out.build()


def json_lines(chunk: Chunk, check: Callable[[bytes], T]) -> tuple[Batch, list[bytes], list[T]] | None:
    """The usual case, in which every line is a good record and the bytes can stay as they are.

    `check` is a msgspec decoder of objects. Gives the batch, its lines with their ends, and what `check` made of each.
    """
    if chunk.format == "text":
        return None
    data = _without_crlf(chunk.data)
    lines = io.BytesIO(data).readlines()  # twice as fast as split
    try:
        if not data.isascii():
            data.decode()
        checked = list(map(check, lines))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    longest = max(map(len, lines), default=0)
    if longest > MAX_RECORD_BYTES or (longest > 2 * MAX_RECORD_DEPTH and any(map(is_too_deep, lines))):
        return None
    return Batch(chunk.source, data, range(chunk.first_line, chunk.first_line + len(lines))), lines, checked


def _text_lines(chunk: Chunk) -> Batch | None:
    """The other usual case, in which every line is plainly a message."""
    data = _without_crlf(chunk.data)
    doubtful = _BLANK if chunk.format == "text" else _BLANK_OR_JSON
    if chunk.format == "json" or len(data) > MAX_RECORD_BYTES or doubtful.search(b"\n" + data):
        return None
    try:
        lines = data.decode().split("\n")[:-1]
    except UnicodeDecodeError:
        return None
    data = msgspec.json.Encoder().encode_lines(map(Message, lines))
    return Batch(chunk.source, data, range(chunk.first_line, chunk.first_line + len(lines)))


def _without_crlf(data: bytes) -> bytes:
    return data.replace(b"\r\n", b"\n") if b"\r" in data else data
