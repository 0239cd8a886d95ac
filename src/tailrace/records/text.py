"""Converting a source's bytes to UTF-8, with no byte-order mark and with an LF at the end of each line."""

import codecs
from typing import Literal

import msgspec

from tailrace.records.formats import BYTE_ORDER_MARKS, byte_order_mark, is_partial_signature, require_text


def needs_converting(first_line: bytes) -> bool:
    """Whether a file's first line shows another encoding or CR line endings. Such a file cannot be split."""
    has_bom = bool(byte_order_mark(first_line.removeprefix(codecs.BOM_UTF8)))
    return has_bom or b"\r" in first_line.removesuffix(b"\r\n")


class TextState(msgspec.Struct):
    at_start: bool = True
    start: bytes = b""
    """The first bytes, for as long as they may be part of a byte-order mark or a format's signature."""
    marked_as: str | None = None
    """The encoding that a byte-order mark declared, which overrides the setting."""
    decoder: tuple[bytes, int] | None = None
    line_end: Literal["lf", "cr"] | None = None
    """The first line's ending. If that is an LF, a later CR stays text and cannot start a forged record."""
    is_after_cr: bool = False


class TextConverter:
    """Converts a source read by read. In a table, a bad byte is an error, and line endings are left to the parser."""

    def __init__(self, state: TextState, source: str, encoding: str, *, is_table: bool) -> None:
        self._state, self._source, self._encoding = state, source, encoding
        self._is_table = is_table
        self._decoder = self._decoder_for(state.marked_as or encoding)
        if self._decoder and state.decoder:
            self._decoder.setstate(state.decoder)

    def convert(self, data: bytes, *, final: bool) -> bytes:
        """Convert the next bytes. Raises `UnicodeError`, or `TailraceError` if the source is not text."""
        if self._state.at_start:
            data = self._check_start(self._state.start + data, final=final)
        if self._decoder:
            data = self._decoder.decode(data, final).encode(errors="replace")
        self._state.decoder = self._decoder.getstate() if self._decoder else None
        return data if self._is_table or self._state.line_end == "lf" else self._with_line_feeds(data, final=final)

    def reconvert(self, held: bytes) -> bytes:
        """Decode held bytes that were taken for UTF-8 before the user set another encoding."""
        if not self._decoder or self._state.decoder:
            return held
        held = self._decoder.decode(held).encode(errors="replace")
        self._state.decoder = self._decoder.getstate()
        return held

    def _decoder_for(self, encoding: str) -> codecs.IncrementalDecoder | None:
        if codecs.lookup(encoding).name in ("utf-8", "utf-8-sig"):
            return None
        return codecs.getincrementaldecoder(encoding)("strict" if self._is_table else "replace")

    def _check_start(self, data: bytes, *, final: bool) -> bytes:
        """Refuse a source that is not text, and act on a byte-order mark and remove it."""
        if not final and is_partial_signature(data):
            self._state.start = data
            return b""
        require_text(self._source, data, self._encoding)
        self._state.at_start, self._state.start = False, b""
        if bom := byte_order_mark(data):
            self._state.marked_as = BYTE_ORDER_MARKS[bom]
            self._decoder = self._decoder_for(BYTE_ORDER_MARKS[bom])
        return data.removeprefix(bom)

    def _with_line_feeds(self, data: bytes, *, final: bool) -> bytes:
        """Replace CRs with LFs if the first line ends in a lone CR."""
        state = self._state
        if state.line_end is None:
            data, state.is_after_cr = b"\r" * state.is_after_cr + data, False
            first_line = data[: data.find(b"\n") + 1 or None]
            cr = first_line.removesuffix(b"\r\n").find(b"\r")
            if cr < 0:
                state.line_end = "lf" if first_line.endswith(b"\n") else None
                return data
            if cr == len(data) - 1 and not final:  # it may be half of a CRLF
                state.is_after_cr = True
                return data[:-1]
            state.line_end = "cr"
        if data:
            data, state.is_after_cr = data.removeprefix(b"\n" * state.is_after_cr), data.endswith(b"\r")
        return (data.replace(b"\r\n", b"\n") if b"\n" in data else data).replace(b"\r", b"\n")
