"""A source's bytes as plain text: UTF-8, with no byte-order mark and with an LF at the end of each line."""

import codecs
from typing import Literal

import msgspec

from tailrace.records.formats import BYTE_ORDER_MARKS, byte_order_mark, is_partial_signature, require_text


def needs_converting(first_line: bytes) -> bool:
    """Whether a source with this first line can be read only from its start, which says how to read the rest."""
    is_marked = bool(byte_order_mark(first_line.removeprefix(codecs.BOM_UTF8)))
    return is_marked or b"\r" in first_line.removesuffix(b"\r\n")


class TextState(msgspec.Struct):
    at_start: bool = True
    start: bytes = b""
    """The first bytes, for as long as they may be part of a byte-order mark."""
    marked_as: str | None = None
    """The encoding that a byte-order mark declared. It counts for more than a setting."""
    decoder: tuple[bytes, int] | None = None
    line_end: Literal["lf", "cr"] | None = None
    """That of the first line. Where it is an LF, a CR inside a line stays text and cannot start a false record."""
    is_after_cr: bool = False


class TextConverter:
    """Converts a source however it is cut. In a table, a bad byte is an error, and line ends are left to its parser."""

    def __init__(self, state: TextState, source: str, encoding: str, *, is_table: bool) -> None:
        self._state, self._source, self._encoding = state, source, encoding
        self._is_table = is_table
        self._decoder = self._decoder_for(state.marked_as or encoding)
        if self._decoder and state.decoder:
            self._decoder.setstate(state.decoder)

    def convert(self, data: bytes, *, final: bool) -> bytes:
        """Raises `UnicodeError`."""
        if self._state.at_start:
            data = self._check_start(self._state.start + data, final=final)
        if self._decoder:
            data = self._decoder.decode(data, final).encode(errors="replace")
        self._state.decoder = self._decoder.getstate() if self._decoder else None
        return data if self._is_table or self._state.line_end == "lf" else self._with_line_feeds(data, final=final)

    def reconvert(self, held: bytes) -> bytes:
        """Bytes that came out as UTF-8 before an encoding was set, in that encoding."""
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
        if mark := byte_order_mark(data):
            self._state.marked_as = BYTE_ORDER_MARKS[mark]
            self._decoder = self._decoder_for(BYTE_ORDER_MARKS[mark])
        return data.removeprefix(mark)

    def _with_line_feeds(self, data: bytes, *, final: bool) -> bytes:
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
