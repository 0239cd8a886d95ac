"""The incremental reader. A source's bytes go in, in reads of any size, and batches of records come out."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import msgspec

from tailrace.errors import TailraceError
from tailrace.records.batch import MAX_RECORD_BYTES, Batch, Chunk, Format
from tailrace.records.builder import TOO_LARGE, BatchBuilder
from tailrace.records.formats import detect_format, without_holes
from tailrace.records.lines import LineParser, MultilineParser, decode, ends_between_records, plain_lines
from tailrace.records.rows import RowParser
from tailrace.records.text import TextConverter, TextState

__all__ = ["ReadOptions", "Reader", "ReaderState", "decode"]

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


class ReaderState(TextState, kw_only=True):
    """This struct and its parsers are stored with file offsets, so their field names and tags must not change."""

    parser: _Parser
    held: bytes = b""
    """Text that the parser has not used yet, such as half a line."""
    in_oversize_line: bool = False


class Reader:
    """Reads one source. Pass the result of `save` as `saved` to continue exactly where an earlier reader stopped."""

    def __init__(self, source: str, options: ReadOptions, saved: bytes | None = None) -> None:
        self.source = source
        earlier = msgspec.msgpack.decode(saved, type=ReaderState) if saved else None
        # A name cannot make a table of what was begun as lines, because the next line would pass for the header.
        began_as_lines = earlier and not isinstance(earlier.parser, RowParser) and earlier.parser.format == "auto"
        parser = _parser_for("" if began_as_lines else source, options)
        self._state = state = _resumed(earlier, parser) if earlier else ReaderState(parser=parser)
        self._text = TextConverter(state, source, options.encoding, is_table=isinstance(parser, RowParser))
        with self._reporting_bad_encoding():
            state.held = self._text.reconvert(state.held)

    def start_mid_file(self, line: int = 1) -> None:
        """Say that the first line to come is not the file's first, so it declares no encoding, format or line end."""
        self._state.at_start, self._state.line_end, self._state.parser.line = False, "lf", line

    def save(self) -> bytes:
        """Serialise the reader's state, including the bytes that were fed and are not yet records."""
        return msgspec.msgpack.encode(self._state)

    @property
    def is_waiting(self) -> bool:
        """Whether the reader holds whole lines that `flush` may turn into records."""
        match self._state.parser:
            case MultilineParser(record=record):
                return bool(record)
            case RowParser(layout=None):
                return bool(self._state.held)
        return False

    @property
    def is_between_records(self) -> bool:
        """Whether every byte that was fed has been returned."""
        return not (self._state.held or self._state.start or self.is_waiting)

    def feed(self, data: bytes) -> list[Batch | Chunk]:
        """Return the records that `data` completes. Whole lines stay unparsed, for a worker to `decode`."""
        chunk, rest = self._take_chunk(data)
        return [self._count_lines(chunk), *self._parse(rest)] if chunk else [*self._parse(rest)]

    def read(self, data: bytes) -> list[Batch]:
        """Like `feed`, but parse at once. That is faster than both steps, since parsing also counts the lines."""
        chunk, rest = self._take_chunk(data)
        if not chunk:
            return self._parse(rest)
        if batch := plain_lines(chunk):
            self._state.parser.line += batch.count
            return [batch, *self._parse(rest)]
        return self._parse(chunk.data + rest)

    def flush(self) -> list[Batch | Chunk]:
        """Return the records that were waiting for more lines. Call this when the source has been idle."""
        return [*self._parse(self._state.held, quiet=True)] if self.is_waiting else []

    def finish(self, *, cut_off: bool = False) -> list[Batch | Chunk]:
        """Return the last records of a source. If the source was `cut_off`, an unfinished last line is a reject."""
        data = b"".join(self._as_text(b"", final=True))
        end = data.rfind(b"\n") + 1
        if end < len(data) and not cut_off:
            batches = self._parse(data + b"\n", final=True)
            if isinstance(self._state.parser, LineParser):
                self._state.parser.line -= 1  # a source that grows later will supply the newline that was added here
            return [*batches]
        batches = self._parse(data[:end], final=True)
        out = BatchBuilder(self.source)
        if data[end:].strip():
            out.reject("the line is unfinished: its source was stopped", self._state.parser.line, data[end:])
        return [*batches, *_unless_empty(out)]

    def _take_chunk(self, data: bytes) -> tuple[Chunk | None, bytes]:
        """Split off the whole lines that can be parsed without the reader's state. Return them and the rest."""
        (held, data), parser = self._as_text(data, final=False), self._state.parser
        if isinstance(parser, LineParser) and not parser.document and (end := data.rfind(b"\n") + 1):
            lines = b"".join([held, memoryview(data)[:end]])  # one copy, where adding and slicing would make two
            if ends_between_records(lines, parser.format):
                return Chunk(self.source, lines, parser.line, parser.format), data[end:]
        return None, held + data

    def _count_lines(self, chunk: Chunk) -> Chunk:
        self._state.parser.line += len(chunk.data) - len(chunk.data.replace(b"\n", b""))  # twice as fast as count
        return chunk

    def _as_text(self, data: bytes, *, final: bool) -> tuple[bytes, bytes]:
        """Return the held bytes and the new bytes, both as UTF-8 without holes."""
        state = self._state
        with self._reporting_bad_encoding():
            data = self._text.convert(data, final=final)
        if state.in_oversize_line:
            _, newline, data = data.partition(b"\n")
            state.in_oversize_line = not newline
        held, state.held = state.held, b""
        return held, without_holes(data, at_line_start=held[-1:] in (b"", b"\n"))

    @contextmanager
    def _reporting_bad_encoding(self) -> Iterator[None]:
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


def _parser_for(source: str, options: ReadOptions) -> _Parser:
    format = options.format_of(source)
    if format == "csv":
        return RowParser(options.names)
    return MultilineParser(format, options.multiline.pattern) if options.multiline else LineParser(format)


def _resumed(state: ReaderState, wanted: _Parser) -> ReaderState:
    """Adapt a saved state to today's settings. If they ask for another parser, that parser gets the held text."""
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
