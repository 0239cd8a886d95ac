"""The one reader: a source's bytes go in, however they are cut, and batches come out."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import msgspec

from tailrace.errors import TailraceError
from tailrace.records.batch import MAX_RECORD_BYTES, Batch, Chunk, Format
from tailrace.records.builder import TOO_LARGE, BatchBuilder
from tailrace.records.formats import detect_format, without_holes
from tailrace.records.lines import LineParser, decode, ends_between_records, plain_lines
from tailrace.records.multiline import MultilineParser
from tailrace.records.rows import RowParser
from tailrace.records.text import TextConverter, TextState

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
        return "csv" if self.format == "auto" and detect_format(source) == "csv" else self.format


class _State(TextState, kw_only=True):
    parser: _Parser
    held: bytes = b""
    in_oversize_line: bool = False


class Reader:
    """Reads one source. With `saved`, it goes on exactly where the reader that gave it stood."""

    def __init__(self, source: str, options: ReadOptions, saved: bytes | None = None) -> None:
        self.source = source
        parser = _parser(source, options)
        self._state = _resumed(msgspec.msgpack.decode(saved, type=_State), parser) if saved else _State(parser=parser)
        state = self._state
        self._text = TextConverter(state, source, options.encoding, is_table=isinstance(parser, RowParser))
        with self._naming_bad_text():
            state.held = self._text.reconvert(state.held)

    def start_mid_file(self) -> None:
        """Say that the first line to come is not the file's first, so it declares no encoding, format or line end."""
        self._state.at_start, self._state.line_end = False, "lf"

    def save(self) -> bytes:
        """Everything that was fed and has not come out yet."""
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
        return not (self._state.held or self._state.start or self.is_waiting)

    def feed(self, data: bytes) -> list[Batch | Chunk]:
        """What is complete, with whole lines left unchecked for some other process to `decode`."""
        chunk, rest = self._cut(data)
        return [self._counted(chunk), *self._parse(rest)] if chunk else [*self._parse(rest)]

    def read(self, data: bytes) -> list[Batch]:
        """Like `feed`, for a caller that would decode at once. Checking the lines also counts them."""
        chunk, rest = self._cut(data)
        if not chunk:
            return self._parse(rest)
        if batch := plain_lines(chunk):
            self._state.parser.line += batch.count
            return [batch, *self._parse(rest)]
        return self._parse(chunk.data + rest)

    def flush(self) -> list[Batch | Chunk]:
        """The source has gone quiet: give what waits only to see whether more lines belong to it."""
        return [*self._parse(self._state.held, quiet=True)] if self.is_waiting else []

    def finish(self, *, cut_off: bool = False) -> list[Batch | Chunk]:
        """The source has ended. If it was `cut_off`, a last line without its newline is a reject."""
        data = b"".join(self._prepared(b"", final=True))
        end = data.rfind(b"\n") + 1
        if end < len(data) and not cut_off:
            batches = self._parse(data + b"\n", final=True)
            if isinstance(self._state.parser, LineParser):
                self._state.parser.line -= 1  # if the source grows after all, it brings that newline itself
            return [*batches]
        batches = self._parse(data[:end], final=True)
        out = BatchBuilder(self.source)
        if data[end:].strip():
            out.reject("the line is unfinished: its source was stopped", self._state.parser.line, data[end:])
        return [*batches, *_unless_empty(out)]

    def _cut(self, data: bytes) -> tuple[Chunk | None, bytes]:
        """The whole lines that can be checked on their own, and the rest."""
        (held, data), parser = self._prepared(data, final=False), self._state.parser
        if isinstance(parser, LineParser) and not parser.document and (end := data.rfind(b"\n") + 1):
            lines = b"".join([held, memoryview(data)[:end]])  # one copy, where adding and slicing would make two
            if ends_between_records(lines, parser.format):
                return Chunk(self.source, lines, parser.line, parser.format), data[end:]
        return None, held + data

    def _counted(self, chunk: Chunk) -> Chunk:
        self._state.parser.line += len(chunk.data) - len(chunk.data.replace(b"\n", b""))  # twice as fast as count
        return chunk

    def _prepared(self, data: bytes, *, final: bool) -> tuple[bytes, bytes]:
        """The held bytes and the new ones, as plain text."""
        state = self._state
        with self._naming_bad_text():
            data = self._text.convert(data, final=final)
        if state.in_oversize_line:
            _, newline, data = data.partition(b"\n")
            state.in_oversize_line = not newline
        held, state.held = state.held, b""
        return held, without_holes(data, at_line_start=held[-1:] in (b"", b"\n"))

    @contextmanager
    def _naming_bad_text(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError as error:
            raise TailraceError(f"{self.source}: the text does not fit its encoding: {error}.") from None

    def _parse(self, data: bytes, *, final: bool = False, quiet: bool = False) -> list[Batch]:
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


def _unless_empty(out: BatchBuilder) -> list[Batch]:
    batch = out.build()
    return [batch] if batch.count or batch.rejects else []
