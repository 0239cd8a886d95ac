"""Reading CSV. Polars parses the blocks that are clearly well formed, and `RowParser` parses the others."""

import io
import mmap
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

import polars as pl

from tailrace.collect.plan import KEY, TablePlan
from tailrace.collect.readers.json_lines import read_chunk
from tailrace.collect.readers.records import RecordFrame, RecordList, TypedDecoder
from tailrace.errors import TailraceError, did_you_mean
from tailrace.records.batch import MAX_RECORD_BYTES, Batch, Reject
from tailrace.records.builder import BatchBuilder
from tailrace.records.formats import require_text, without_holes
from tailrace.records.rows import RowParser
from tailrace.records.splits import InputSplit
from tailrace.records.table import Layout, sniff_table

BLOCK_BYTES = 4 << 20
_OVER_THE_LIMIT = MAX_RECORD_BYTES + 2
_HEAD_BYTES = 256 << 10
_RETRY_BYTES = 256 << 10
_MIN_NATIVE_BYTES = 32 << 10
_LINE_END = re.compile(rb"\r\n?|\n")
_LINE = re.compile(rb"[^\r\n]*+(?:\r\n?|\n|$)")
# Polars takes these for a byte order mark, or for the start of zlib, gzip or zstd.
_MISREAD_STARTS = (b"\xef\xbb\xbf", b"x\x01", b"x^", b"x\x9c", b"x\xda", b"\x1f\x8b", b"(\xb5/\xfd")


class CsvBlock(NamedTuple):
    """Whole rows of a table."""

    source: str
    layout: Layout
    first_line: int
    data: bytes


def read_layout(file: BinaryIO, source: str, table: TablePlan) -> tuple[Layout, int, bytes]:
    """Return a table's layout, the offset of its first row, and the bytes that were already read from there on."""
    hole, head = 0, file.read(_HEAD_BYTES)
    while head.startswith(b"\0"):
        hole += (length := len(head) - len(head.lstrip(b"\0")))
        head = head[length:] + file.read(length)
    require_text(source, head)
    start = 3 if head.startswith(b"\xef\xbb\xbf") else 0
    names = tuple(field.from_ for field in table.fields)
    if not table.settings.header:
        width = max(map(int, names), default=0) + 1
        return Layout(table.settings.delimiter, list(map(str, range(width))), 0), hole + start, head[start:]
    first_line = head[start : head.find(b"\n") + 1]
    if layout := _plain_header(first_line, names):
        return layout, hole + start + len(first_line), head[start + len(first_line) :]
    parser = RowParser(names)
    sample = head[start:] + b"\n" if len(head) < _HEAD_BYTES else head[start:]
    parser.parse(sample, BatchBuilder(source), final=True, quiet=True)
    layout = parser.layout or Layout(",", [], 0)
    _check_header(layout, source, table)
    for _, line in zip(range(layout.skip_lines), _LINE.finditer(head, start), strict=False):
        start = line.end()
    return layout, hole + start, head[start:]


@lru_cache(maxsize=16)
def _plain_header(line: bytes, names: tuple[str, ...]) -> Layout | None:
    """Take the first line as the header if it has every wanted name. The cache helps with many small files."""
    layout = sniff_table(line.decode(errors="replace"), names)
    is_whole = line.count(b'"') % 2 == 0 and b"\r" not in line[:-2] and len(set(layout.header)) == len(layout.header)
    return layout if is_whole and len(set(names)) > 1 and set(names) <= set(layout.header) else None


def _check_header(layout: Layout, source: str, table: TablePlan) -> None:
    """A file may lack some columns, since others may have them. It must have a catalogue's key, or any column."""
    needed = (table.columns[KEY].from_ or ()) if table.is_catalogue else table.fields
    wanted = [field.from_ for field in needed]
    if layout.header and wanted and set(wanted).isdisjoint(layout.header):
        name = next(name for name, column in table.columns.items() if needed[0] in (column.from_ or ()))
        problem = missing_from_header(KEY if table.is_catalogue else name, wanted[0], layout.header)
        raise TailraceError(f"{source}:{layout.skip_lines}: {problem}")


def missing_from_header(column: str, field: str, header: Sequence[str]) -> str:
    hint = did_you_mean(field, header) or f" It has {', '.join(header)[:200]}."
    purpose = "the key" if column == KEY else f'the column "{column}"'
    return f'the header has no "{field}" for {purpose}.{hint}'


def cut_blocks(file: BinaryIO, pending: CsvBlock, size: int = BLOCK_BYTES) -> Iterator[CsvBlock]:
    """Cut a file into blocks of whole rows. `pending` has the bytes that were already read, and their line number."""
    while more := file.read(size):
        data = pending.data + more
        end = _end_of_rows(data, 0, pending.layout)
        rows, rest = data[:end], data[end:]
        if _ends_mid_line(rows):
            rows, rest = rows + b"\n", _skip_rest_of_line(file)
        yield pending._replace(data=rows)
        pending = pending._replace(first_line=pending.first_line + count_lines(rows), data=rest)
    yield pending


def split_rows(path: Path, layout: Layout, start: int, length: int) -> Iterator[InputSplit]:
    size = _OVER_THE_LIMIT  # so that each window has an end of rows in it
    with path.open("rb") as file:
        while start + size < length:
            offset = start - start % mmap.ALLOCATIONGRANULARITY
            with mmap.mmap(file.fileno(), start + size - offset, offset=offset, access=mmap.ACCESS_READ) as window:
                stop = offset + _end_of_rows(window, start - offset, layout)
            yield InputSplit(str(path), start, stop)
            file.seek(stop - 1)
            rest = _skip_rest_of_line(file) if _ends_mid_line(file.read(1)) else b""
            start = file.tell() - len(rest)
    if start < length:
        yield InputSplit(str(path), start, length)


def _ends_mid_line(rows: bytes) -> bool:
    return rows[-1:] not in (b"", b"\n", b"\r")


def _skip_rest_of_line(file: BinaryIO) -> bytes:
    """Skip the rest of an oversize line, which would look like a row. Return the bytes that were read after it."""
    while data := file.read(_RETRY_BYTES):
        if end := _LINE_END.search(data):
            return data[end.end() :]
    return b""


def count_lines(data: bytes) -> int:
    return data.count(b"\n") or data.count(b"\r")


def _end_of_rows(data: bytes | mmap.mmap, start: int, layout: Layout) -> int:
    """Find where the last whole row ends. If no row ends within the size limit, a quote is unclosed: cut at a line."""
    if data.find(b'"', start) < 0:
        end = max(data.rfind(b"\n", start) + 1 or data.rfind(b"\r", start) + 1, start)
    else:
        end = _end_of(_whole_rows(layout.delimiter, layout.is_spaced), data, start)
    return end if end > start or len(data) - start < _OVER_THE_LIMIT else _end_of(_LINE, data, start)


def _end_of(pattern: re.Pattern[bytes], data: bytes | mmap.mmap, start: int) -> int:
    return match.end() if (match := pattern.match(data, start)) else start


@lru_cache(maxsize=16)
def _whole_rows(delimiter: str, is_spaced: bool) -> re.Pattern[bytes]:
    """Rows as `RowParser` sees them: a quote opens only at a value's start, and a broken row costs only one line."""
    first, *others = (rf"\x{byte:02x}" for byte in delimiter.encode())
    comma, spaces = first + "".join(others), " *+" * is_spaced
    # Before Python 3.11.5, a group under *+ keeps what a failed try consumed, unless the group is atomic.
    quoted = r'"[^"]*+(?>""[^"]*+)*+"'
    bare = rf"(?>(?!{comma})[^\r\n])*+" if others else rf"[^{comma}\r\n]*+"
    cell = rf'{spaces}(?:{quoted}|(?!"){bare})'
    row = rf"{cell}(?>{comma}{cell})*+"
    broken = rf"(?=(?>{cell}{comma})*+{spaces}{quoted}(?!{comma})[^\r\n]++[\r\n])[^\r\n]*+"
    return re.compile(rf'(?>[^"]*\n|(?:{row}|{broken})(?:\r?\n|\r(?=.)))*+'.encode())


def read_block(
    block: CsvBlock, table: TablePlan, decoder: TypedDecoder, *, may_cut: bool = True
) -> Iterator[RecordFrame | RecordList | Reject]:
    def as_list() -> RecordList:
        batch = _read_with_row_parser(block, table)
        return RecordList(block.source, batch.lines, (), batch.data)

    block = block._replace(data=without_holes(block.data))
    suits_polars = len(block.data) >= _MIN_NATIVE_BYTES and not _has_long_line(block.data)
    frame = _read_with_polars(block, table) if suits_polars else None
    if frame is not None:
        yield RecordFrame(block.source, frame, as_list, block.layout, size=len(block.data))
    elif may_cut and len(block.data) > 4 * _RETRY_BYTES and count_lines(block.data) > 1:
        # One broken row should slow down only its neighbours.
        for part in cut_blocks(io.BytesIO(block.data), block._replace(data=b""), _RETRY_BYTES):
            yield from read_block(part, table, decoder, may_cut=False)
    else:
        for item in read_chunk(_read_with_row_parser(block, table), decoder):
            yield replace(item, layout=block.layout) if isinstance(item, RecordList) else item


def _has_long_line(data: bytes) -> bool:
    """Whether the first line is oversize. Blocks are cut so that no other line can be."""
    return len(data) >= _OVER_THE_LIMIT and data.find(b"\n", 0, MAX_RECORD_BYTES) < 0


def _read_with_row_parser(block: CsvBlock, table: TablePlan) -> Batch:
    out = BatchBuilder(block.source)
    parser = RowParser((), block.first_line, block.layout, ignores_extra=not table.settings.header)
    parser.parse(block.data + b"\n", out, final=True, quiet=True)
    return out.build()


def _read_with_polars(block: CsvBlock, table: TablePlan) -> pl.DataFrame | None:
    """Polars pads short rows and guesses at stray quotes in silence, so it gets only blocks that have neither."""
    header, names = block.layout.header, {field.from_ for field in table.fields}
    indexes = [index for index, name in enumerate(header) if name in names]
    is_plain = bool(indexes) and block.layout.delimiter.isascii() and not block.layout.is_spaced
    is_bare = not table.settings.header and b'"' not in block.data and b"\r" not in block.data
    try:
        if not is_plain or block.data.startswith(_MISREAD_STARTS) or not (is_bare or _is_well_formed(block, table)):
            return None
        frame = pl.read_csv(
            block.data,
            has_header=False,
            separator=block.layout.delimiter,
            quote_char=None if is_bare else '"',
            columns=indexes,
            infer_schema=False,
            truncate_ragged_lines=True,
            empty_string_is_null=False,
        )
        # Where the last field is empty, the row may be short or blank.
        if frame[:, -1].has_nulls():
            return None
        frame.columns = [header[index] for index in indexes]
        no_values = [_holds_no_value(position, name, table) for position, name in enumerate(frame.columns)]
        if frame.select(no_values[-1].any()).item():
            has_row_to_skip = frame.select(pl.all_horizontal(no_values).any()).item()
            if has_row_to_skip or (is_bare and not _is_well_formed(block, table)):
                return None
    except (pl.exceptions.PolarsError, UnicodeDecodeError):
        return None
    return frame


def _holds_no_value(position: int, name: str, table: TablePlan) -> pl.Expr:
    """Whether a cell is blank or repeats its column's name, as in the rows that `RowParser` skips."""
    if not table.settings.header:
        return pl.nth(position).str.strip_chars() == ""
    return pl.nth(position).str.contains(rf"(?i)^[\s\x{{feff}}]*(?:{pl.escape_regex(name)}\s*)?$")


def _is_well_formed(block: CsvBlock, table: TablePlan) -> bool:
    delimiter = rf"\x{ord(block.layout.delimiter):02x}"
    quoted = r'[^"\t]' if block.layout.delimiter == "\t" else '[^"]'  # a tab in quotes may mean a stray quote
    cell = rf'(?:"(?:{quoted}|"")*"|[^"\r\n{delimiter}]*)'
    row = rf"{cell}(?:{delimiter}{cell}){{{len(block.layout.header) - 1}{'' if table.settings.header else ','}}}"
    text = pl.Series([block.data.decode()])
    return bool(text.str.contains(rf"^(?:{row}\r?\n)*(?:{row})?$").item())
