"""The one reader: a source's bytes go in, however they are cut, and batches come out."""

import codecs
import re
from dataclasses import dataclass

import msgspec

from tailrace.errors import TailraceError
from tailrace.files import plain_suffix
from tailrace.records.batch import MAX_RECORD_BYTES, Batch, Chunk, Format
from tailrace.records.builder import TOO_LARGE, BatchBuilder
from tailrace.records.lines import LineParser, decode, ends_between_records
from tailrace.records.multiline import MultilineParser
from tailrace.records.rows import RowParser

__all__ = ["ReadOptions", "Reader", "decode"]

_Parser = LineParser | MultilineParser | RowParser


@dataclass(frozen=True)
class ReadOptions:
    format: Format = "auto"
    encoding: str = "utf-8"
    multiline: re.Pattern[str] | None = None
    """Matches the first line of a record; other lines join the one before."""
    names: tuple[str, ...] = ()
    """Field names that the user mentions, which a table's header may spell in another letter case."""

    def format_of(self, source: str) -> Format:
        return "csv" if self.format == "auto" and plain_suffix(source) in (".csv", ".tsv") else self.format


class _State(msgspec.Struct):
    parser: _Parser
    held: bytes = b""
    at_start: bool = True
    in_oversize_line: bool = False
    decoder: tuple[bytes, int] | None = None


class Reader:
    """Reads one source. With `saved`, it goes on exactly where the reader that gave it stood."""

    def __init__(self, source: str, options: ReadOptions, saved: bytes | None = None) -> None:
        self.source = source
        parser = _parser(source, options)
        self._state = _resumed(msgspec.msgpack.decode(saved, type=_State), parser) if saved else _State(parser)
        self._decoder = None
        if codecs.lookup(options.encoding).name not in ("utf-8", "utf-8-sig"):
            is_table = isinstance(self._state.parser, RowParser)
            self._decoder = codecs.getincrementaldecoder(options.encoding)("strict" if is_table else "replace")
            if self._state.decoder:
                self._decoder.setstate(self._state.decoder)
            else:  # the encoding was set after these bytes were held
                self._state.held = self._as_utf8(self._state.held, final=False)

    def save(self) -> bytes:
        """Everything that was fed and has not come out yet."""
        self._state.decoder = self._decoder.getstate() if self._decoder else None
        return msgspec.msgpack.encode(self._state)

    @property
    def is_waiting(self) -> bool:
        """Whether `flush` would have anything to decide."""
        match self._state.parser:
            case MultilineParser(record=record):
                return bool(record)
            case RowParser(layout=None):
                return bool(self._state.held)
        return False

    @property
    def is_between_records(self) -> bool:
        """Whether all that was fed has come out."""
        return not (self._state.held or self.is_waiting)

    def feed(self, data: bytes) -> list[Batch | Chunk]:
        state, parser = self._state, self._state.parser
        data = self._prepared(data, final=False)
        if state.at_start:
            return []
        if isinstance(parser, LineParser) and not parser.document:
            end = data.rfind(b"\n") + 1
            if end and ends_between_records(lines := data[:end], parser.format):
                chunk = Chunk(self.source, lines, parser.line, parser.format)
                parser.line += len(lines) - len(lines.replace(b"\n", b""))  # twice as fast as count
                return [chunk, *self._parse(data[end:])]
        return self._parse(data)

    def flush(self) -> list[Batch | Chunk]:
        """The source has gone quiet: give what waits only to see whether more lines belong to it."""
        return self._parse(self._state.held, quiet=True) if self.is_waiting else []

    def finish(self, *, cut_off: bool = False) -> list[Batch | Chunk]:
        """The source has ended. If it was `cut_off`, a last line without its newline is a reject."""
        data = self._prepared(b"", final=True)
        if not cut_off:
            return self._parse(data if data.endswith(b"\n") or not data else data + b"\n", final=True)
        end = data.rfind(b"\n") + 1
        batches = self._parse(data[:end], final=True)
        out = BatchBuilder(self.source)
        if data[end:].strip():
            out.reject("the line is unfinished: its source was stopped", self._state.parser.line, data[end:])
        return batches + _unless_empty(out)

    def _as_utf8(self, data: bytes, *, final: bool) -> bytes:
        try:
            return self._decoder.decode(data, final).encode(errors="replace") if self._decoder else data
        except UnicodeError as error:
            raise TailraceError(f"{self.source}: the text does not fit its encoding: {error}.") from None

    def _prepared(self, data: bytes, *, final: bool) -> bytes:
        """The held bytes and the new ones, as UTF-8 with no byte-order mark."""
        state = self._state
        data = self._as_utf8(data, final=final)
        if state.in_oversize_line:
            _, newline, data = data.partition(b"\n")
            state.in_oversize_line = not newline
        data, state.held = state.held + data, b""
        if state.at_start:
            if not final and codecs.BOM_UTF8.startswith(data):
                state.held = data
            else:
                data, state.at_start = data.removeprefix(codecs.BOM_UTF8), False
        return data

    def _parse(self, data: bytes, *, final: bool = False, quiet: bool = False) -> list[Batch | Chunk]:
        state, out = self._state, BatchBuilder(self.source)
        state.held = state.parser.parse(data, out, final=final, quiet=quiet)
        if len(state.held) > MAX_RECORD_BYTES + 1 and not state.held.endswith(b"\n"):
            start = state.held.rfind(b"\n") + 1
            if len(state.held) - start > MAX_RECORD_BYTES + 1:
                line = state.held[start:]
                state.parser.parse(state.held[:start], out, final=True, quiet=True)
                out.reject(TOO_LARGE, state.parser.line, line)
                state.parser.line += 1
                state.held, state.in_oversize_line = b"", True
        return _unless_empty(out)


def _parser(source: str, options: ReadOptions) -> _Parser:
    format = options.format_of(source)
    if format == "csv":
        return RowParser(options.names)
    return MultilineParser(format, options.multiline.pattern) if options.multiline else LineParser(format)


def _resumed(state: _State, wanted: _Parser) -> _State:
    """The settings may have changed since the state was saved. What it holds is then read the new way."""
    saved = state.parser
    if type(saved) is type(wanted) and all(
        getattr(saved, key, 0) == getattr(wanted, key, 0) for key in ("format", "start")
    ):
        return state
    wanted.line = saved.line
    if isinstance(saved, MultilineParser) and saved.record:
        state.held, wanted.line = bytes(saved.record) + b"\n" + state.held, saved.record_line
    state.parser = wanted
    return state


def _unless_empty(out: BatchBuilder) -> list[Batch | Chunk]:
    batch = out.build()
    return [batch] if batch.count or batch.rejects else []
