"""CSV: a native parse of blocks that are plainly well formed, and the general reader for the others."""

import mmap
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import polars as pl

from tailrace.collect.plan import KEY, Table
from tailrace.collect.reading.json_lines import read_piece
from tailrace.collect.reading.records import Columns, Run, Shape
from tailrace.errors import TailraceError, did_you_mean
from tailrace.records.batch import Batch, Reject, Span
from tailrace.records.builder import BatchBuilder
from tailrace.records.rows import RowParser
from tailrace.records.table import Layout

BLOCK_BYTES = 4 << 20
_HEAD_BYTES = 256 << 10
_WORTH_NATIVE_BYTES = 32 << 10
_LINE = re.compile(rb"[^\r\n]*+(?:\r\n?|\n|$)")


class Block(NamedTuple):
    """Whole rows of a table."""

    source: str
    layout: Layout
    first_line: int
    data: bytes


def read_layout(file: BinaryIO, source: str, table: Table) -> tuple[Layout, int, bytes]:
    """A table's layout, the size of what stands above its rows, and the bytes that were read beyond that."""
    head = file.read(_HEAD_BYTES)
    start = 3 if head.startswith(b"\xef\xbb\xbf") else 0
    names = tuple(field.from_ for field in table.fields)
    if not table.settings.header:
        width = max(map(int, names), default=0) + 1
        return Layout(table.settings.delimiter, list(map(str, range(width))), 0), start, head[start:]
    parser = RowParser(names)
    sample = head[start:] + b"\n" if len(head) < _HEAD_BYTES else head[start:]
    parser.parse(sample, BatchBuilder(source), final=True, quiet=True)
    layout = parser.layout or Layout(",", [], 0)
    _check_header(layout, source, table)
    for _, line in zip(range(layout.skip_lines), _LINE.finditer(head, start), strict=False):
        start = line.end()
    return layout, start, head[start:]


def _check_header(layout: Layout, source: str, table: Table) -> None:
    for name, column in table.columns.items():
        wanted = [field.from_ for field in column.from_ or ()]
        if layout.header and wanted and not set(wanted) & set(layout.header):
            hint = did_you_mean(wanted[0], layout.header) or f" It has {', '.join(layout.header)[:200]}."
            purpose = "the key" if name == KEY else f'the column "{name}"'
            raise TailraceError(f'{source}:{layout.skip_lines}: the header has no "{wanted[0]}" for {purpose}.{hint}')


def cut_blocks(file: BinaryIO, source: str, layout: Layout, head: bytes, line: int) -> Iterator[Block]:
    while data := file.read(BLOCK_BYTES):
        data = head + data
        end = _end_of_rows(data, 0)
        block, head = data[:end], data[end:]
        yield Block(source, layout, line, block)
        line += count_lines(block)
    yield Block(source, layout, line, head)


def cut_spans(path: Path, start: int, length: int, size: int) -> Iterator[Span]:
    with path.open("rb") as file:
        while start + size < length:
            offset = start - start % mmap.ALLOCATIONGRANULARITY
            with mmap.mmap(file.fileno(), start + size - offset, offset=offset, access=mmap.ACCESS_READ) as window:
                stop = offset + _end_of_rows(window, start - offset)
            yield Span(str(path), start, stop)
            start = stop
    yield Span(str(path), start, length)


def count_lines(data: bytes) -> int:
    return data.count(b"\n") or data.count(b"\r")


def _end_of_rows(data: bytes | mmap.mmap, start: int) -> int:
    """The last line end outside quotes. If a stray quote leaves none near, any line end will do."""
    newline = b"\n" if data.find(b"\n", start) >= 0 else b"\r"
    last = end = data.rfind(newline, start) + 1
    quotes = data[start:end].count(b'"') if data.find(b'"', start) >= 0 else 0
    while quotes % 2 and end > max(start, last - BLOCK_BYTES // 2):
        earlier = max(data.rfind(newline, start, max(data.rfind(b'"', start, end), start)) + 1, start)
        quotes -= data[earlier:end].count(b'"')
        end = earlier
    return (last if quotes % 2 or end <= start else end) or len(data)


def read_block(block: Block, table: Table, shape: Shape) -> Iterator[Columns | Run | Reject]:
    def as_run() -> Run:
        batch = _read_generally(block, table)
        return Run(block.source, batch.lines, (), batch.data)

    frame = _read_natively(block, table) if len(block.data) >= _WORTH_NATIVE_BYTES else None
    if frame is None:
        yield from read_piece(_read_generally(block, table), shape)
    else:
        yield Columns(frame, as_run)


def _read_generally(block: Block, table: Table) -> Batch:
    out = BatchBuilder(block.source)
    parser = RowParser((), block.first_line, block.layout, ignores_extra=not table.settings.header)
    parser.parse(block.data + b"\n", out, final=True, quiet=True)
    return out.build()


def _read_natively(block: Block, table: Table) -> pl.DataFrame | None:
    """Polars pads short rows and guesses at stray quotes in silence, so it gets only blocks that have neither."""
    header, names = block.layout.header, {field.from_ for field in table.fields}
    places = [place for place, name in enumerate(header) if name in names]
    is_bare = not table.settings.header and b'"' not in block.data and b"\r" not in block.data
    try:
        if not places or not (is_bare or _is_well_formed(block, table)):
            return None
        frame = pl.read_csv(
            block.data,
            has_header=False,
            separator=block.layout.delimiter,
            quote_char=None if is_bare else '"',
            columns=places,
            infer_schema=False,
            truncate_ragged_lines=True,
            empty_string_is_null=False,
        )
        # Where the last field is empty, the row may be short or blank.
        if (frame[:, -1].str.strip_chars() == "").any():
            has_blank_row = frame.select(pl.all_horizontal(pl.all().str.strip_chars() == "").any()).item()
            if has_blank_row or (is_bare and not _is_well_formed(block, table)):
                return None
    except (pl.exceptions.PolarsError, UnicodeDecodeError):
        return None
    frame.columns = [header[place] for place in places]
    return frame


def _is_well_formed(block: Block, table: Table) -> bool:
    delimiter = rf"\x{ord(block.layout.delimiter):02x}"
    cell = rf'(?:"(?:[^"]|"")*"|[^"\r\n{delimiter}]*)'
    row = rf"{cell}(?:{delimiter}{cell}){{{len(block.layout.header) - 1}{'' if table.settings.header else ','}}}"
    text = pl.Series([block.data.decode()])
    return bool(text.str.contains(rf"^(?:{row}\r?\n)*(?:{row})?$").item())
