"""Storing a file's reader without the file's text, which must not outlive retention or escape redaction.

A reader holds an unfinished record, and a table's header. Both are still in the file, so only their place is stored.
"""

from hashlib import sha256

import msgspec

from tailrace.records.batch import MAX_RECORD_BYTES
from tailrace.records.formats import without_holes
from tailrace.records.lines import LineParser, MultilineParser, without_crlf
from tailrace.records.reader import ReaderState, ReadOptions
from tailrace.records.rows import MAX_HEAD_CHARACTERS, RowParser
from tailrace.records.table import header_of
from tailrace.records.text import TextConverter, TextState
from tailrace.records.tracking.fingerprint import FileContent

_MAX_CHARACTER_BYTES = 4
_MAX_SEARCHED_BYTES = 64 * MAX_RECORD_BYTES
_OVERSIZE_MARKER_BYTES = 3  # `OpenDocument.hold` puts these in place of the text that it drops


class TextReference(msgspec.Struct, frozen=True):
    """The sizes of the text that a reader held, which ends at the reader's offset, and a hash to check it by."""

    held_bytes: int
    record_bytes: int
    """The size of a multi-line record that may go on. It comes just before the held bytes."""
    digest: bytes

    @property
    def has_unfinished_record(self) -> bool:
        return bool(self.held_bytes or self.record_bytes)


def without_text(saved: bytes) -> tuple[bytes, TextReference | None]:
    """Take the text out of a result of `Reader.save`. The reference is `None` if there was no text."""
    state = msgspec.msgpack.decode(saved, type=ReaderState)
    parser, held, record, kept = state.parser, state.held, b"", 0
    match parser:
        case MultilineParser() if parser.record:
            record, parser.record = bytes(parser.record), bytearray()
        case RowParser() if parser.layout:
            parser.layout = msgspec.structs.replace(parser.layout, header=[])
        case LineParser() if parser.document and parser.document.oversize:
            parser.document.oversize, kept = (parser.document.oversize[0], b""), _OVERSIZE_MARKER_BYTES
        case _ if not held:
            return saved, None
    state.held, held = held[:kept], held[kept:]
    return msgspec.msgpack.encode(state), TextReference(len(held), len(record), _digest(record, held))


def with_text(saved: bytes, reference: TextReference, content: FileContent, options: ReadOptions) -> tuple[bytes, bool]:
    """Undo `without_text`, from a file that is open at the reader's offset.

    Also returns whether the unfinished record was found. If not, the reader goes on without that record's start.
    """
    state, offset = msgspec.msgpack.decode(saved, type=ReaderState), content.offset
    parser, is_found = state.parser, not reference.has_unfinished_record

    def text_between(start: int, stop: int) -> bytes:
        content.seek(start)
        return _convert(b"".join(content.blocks(stop)), state, options, at_start=not start)

    if isinstance(parser, RowParser) and parser.layout:
        head = text_between(0, min(offset, MAX_HEAD_CHARACTERS * _MAX_CHARACTER_BYTES)).decode(errors="replace")
        parser.layout = msgspec.structs.replace(parser.layout, header=header_of(head, parser.layout, parser.names))
    # The text may take more bytes in the file than in UTF-8, so look further back until the hash matches.
    size, start = reference.held_bytes + reference.record_bytes, offset
    while not is_found and start and size < _MAX_SEARCHED_BYTES:
        size *= 2
        start = max(offset - size, 0) // _MAX_CHARACTER_BYTES * _MAX_CHARACTER_BYTES
        is_found = _put_back(text_between(start, offset), reference, state)
    if not is_found and isinstance(parser, LineParser):
        parser.document, state.held = None, b""
    content.seek(offset)
    return msgspec.msgpack.encode(state), is_found


def _put_back(text: bytes, reference: TextReference, state: ReaderState) -> bool:
    """Give the state the end of `text`, if that is what the reference describes."""
    parser, split, record = state.parser, max(len(text) - reference.held_bytes, 0), b""
    if isinstance(parser, MultilineParser) and reference.record_bytes:
        lines = without_crlf(text[:split]).split(b"\n")[:-1]
        record = b"\n".join(lines[parser.record_line - parser.line :])[: reference.record_bytes]
    if _digest(record, text[split:]) != reference.digest:
        return False
    state.held += text[split:]
    if isinstance(parser, MultilineParser):
        parser.record = bytearray(record)
    return True


def _convert(data: bytes, state: ReaderState, options: ReadOptions, *, at_start: bool) -> bytes:
    """Turn a part of the file into text as the reader did."""
    line_end = "lf" if isinstance(state.parser, RowParser) else state.line_end
    fresh = TextState(at_start=at_start, marked_as=state.marked_as, line_end=line_end)
    converter = TextConverter(fresh, "", options.encoding if state.decoder else "utf-8", is_table=False)
    return without_holes(converter.convert(data, final=False))


def _digest(record: bytes, held: bytes) -> bytes:
    return sha256(record + held).digest()[:8]
