"""Cutting a table's files into parts for the workers, and reading a part whatever its format."""

import codecs
import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

from tailrace.collect.plan import TablePlan
from tailrace.collect.readers import avro, json_lines, parquet, tables
from tailrace.collect.readers.records import ColumnRecords, RecordFrame, RecordList, Records, RowRecords, TypedDecoder
from tailrace.errors import TailraceError
from tailrace.fs import AnyPath, RemotePath, parse_path
from tailrace.fs.download import fetching_ahead, pinned
from tailrace.records import formats
from tailrace.records.batch import Batch, Chunk, Reject
from tailrace.records.formats import FileFormat
from tailrace.records.reader import ReadOptions
from tailrace.records.splits import InputSplit, read_split, split_file
from tailrace.records.table import Layout
from tailrace.store.damage import OnDamage
from tailrace.store.extents import Extent, read_intact

SPLIT_BYTES = 16 << 20
_BATCH_RECORDS = 8192
_BATCH_BYTES = 12 << 20


class _SplitToParse(NamedTuple):
    """An input split, with what the start of its file says about parsing it. Its lines are numbered from 1."""

    split: InputSplit
    path: AnyPath
    """Unlike the split's own path, this one pins a remote file's version."""
    format: FileFormat
    layout: Layout | None = None


class StoredExtent(NamedTuple):
    bucket: str
    extent: Extent


InputPart = AnyPath | _SplitToParse | StoredExtent | Batch | Chunk | tables.CsvBlock | avro.Blocks | parquet.RowGroups
"""What a worker can be given to read: a whole file, a reference to some of one, or the bytes themselves."""


def cut_in_place(path: AnyPath, size: int, table: TablePlan) -> Iterator[InputPart] | None:
    """Cut a file into parts that workers read from it themselves. `None` if it can only be read from its start."""
    if isinstance(path, RemotePath):
        if parse_path(str(path)) != path:
            return None  # a reject's line is counted in the file that its text names, and a//b would lead to a/b
        path = pinned(path)
    with path.open("rb") as file:
        start = formats.peek(file)
        format = _format_of(path, start, table)
        if format == "avro" or formats.detect_compression(path.name, start) or _encoding_of(start, table) != "utf-8":
            return None
        if format == "parquet":
            return parquet.cut_row_groups(path, SPLIT_BYTES)
        if format == "csv":
            if isinstance(path, RemotePath):
                return None  # only the quotes show where a row ends, so cutting the file would mean fetching it twice
            layout, offset, _ = tables.read_layout(file, str(path), table)
            return (_SplitToParse(each, path, format, layout) for each in tables.split_rows(path, layout, offset, size))
    splits = split_file(path, ReadOptions(format), SPLIT_BYTES, 2 * SPLIT_BYTES)
    return (_SplitToParse(split, path, format) for split in splits) if splits else None


def cut_by_reading(path: AnyPath, table: TablePlan) -> Iterator[InputPart]:
    """Cut a file into parts that carry their bytes, so that one process can decompress it while others parse it."""
    with _opened(path, table) as (file, format):
        yield from _cut_open_file(path, file, format, table)


def _cut_open_file(path: AnyPath, file: BinaryIO, format: FileFormat, table: TablePlan) -> Iterator[InputPart]:
    source = str(path)
    if format == "parquet":
        yield parquet.RowGroups(path)
    elif format == "avro":
        yield from avro.cut_blocks(file, source)
    elif format == "csv":
        layout, _, head = tables.read_layout(file, source, table)
        yield from tables.cut_blocks(file, tables.CsvBlock(source, layout, layout.skip_lines + 1, head))
    else:
        yield from json_lines.cut_lines(file, source, format)


def bytes_carried(part: InputPart) -> int:
    if isinstance(part, avro.Blocks):
        return sum(map(len, part.bodies))
    return len(part.data) if isinstance(part, Batch | Chunk | tables.CsvBlock) else 0


def line_origin(part: InputPart) -> int:
    """Return the byte of its file from which a part's line numbers are counted."""
    return part.split.start if isinstance(part, _SplitToParse) else 0


def read_parts(parts: Iterable[InputPart], table: TablePlan, on_damage: OnDamage) -> Iterator[Records | Reject]:
    """Read parts into large batches, since the column rules cost the same for one record as for hundreds."""
    decoder = TypedDecoder(table.fields)
    lists: list[RecordList] = []
    frames: list[RecordFrame] = []
    records = size = 0

    def flush() -> Iterator[Records]:
        nonlocal lists, frames, records, size
        if records:
            yield RowRecords(lists, decoder) if lists else ColumnRecords(frames)
        lists, frames, records, size = [], [], 0, 0

    for item in (item for part in _intact(fetching_ahead(parts), on_damage) for item in _read(part, table, decoder)):
        if isinstance(item, Reject):
            yield item
            continue
        if isinstance(item, RecordList):
            if frames or (lists and lists[0].is_csv != item.is_csv):
                yield from flush()
            lists.append(item)
            size += len(item.data)
        else:
            if lists or (frames and not frames[0].is_like(item)):
                yield from flush()
            frames.append(item)
        records, size = records + item.height, size + item.size
        if records >= _BATCH_RECORDS or size >= _BATCH_BYTES:
            yield from flush()
    yield from flush()


def _intact(parts: Iterable[InputPart], on_damage: OnDamage) -> Iterator[InputPart]:
    """Replace each stored extent by the chunks of it that can be read."""
    for part in parts:
        if isinstance(part, StoredExtent):
            for piece, data in read_intact([part.extent], on_damage):
                yield Chunk(part.bucket, data, piece.first + 1, "json")
        else:
            yield part


def _read(part: InputPart, table: TablePlan, decoder: TypedDecoder) -> Iterator[RecordFrame | RecordList | Reject]:
    match part:
        case Path() | RemotePath():
            with _opened(part, table) as (file, format):
                if format in ("json", "text"):
                    yield from json_lines.read_lines(file, str(part), format, decoder)
                else:
                    for smaller in _cut_open_file(part, file, format, table):
                        yield from _read(smaller, table, decoder)
        case _SplitToParse(split, path, _, Layout() as layout):
            yield from tables.read_block(
                tables.CsvBlock(split.path, layout, 1, read_split(split, path)), table, decoder
            )
        case _SplitToParse(split, path, format):
            file = io.BytesIO(read_split(split, path))
            yield from json_lines.read_lines(file, split.path, format, decoder, is_mid_file=split.start > 0)
        case Batch() | Chunk():
            yield from json_lines.read_chunk(part, decoder)
        case tables.CsvBlock():
            yield from tables.read_block(part, table, decoder)
        case avro.Blocks():
            yield from avro.read_blocks(part, table)
        case parquet.RowGroups():
            yield from parquet.read_row_groups(part, table)


def _format_of(path: AnyPath, start: bytes, table: TablePlan) -> FileFormat:
    if not table.settings.header:
        return "csv"
    if table.settings.format != "auto":
        return table.settings.format
    return formats.detect_format(path.name, start) or "json"


def _encoding_of(start: bytes, table: TablePlan) -> str:
    """Excel and PowerShell save UTF-16 with a byte-order mark, which overrides the setting."""
    mark = formats.byte_order_mark(start)
    return table.settings.encoding if mark in (b"", codecs.BOM_UTF8) else formats.BYTE_ORDER_MARKS[mark]


@contextmanager
def _opened(path: AnyPath, table: TablePlan) -> Iterator[tuple[BinaryIO, FileFormat]]:
    """Open a file and tell its format. The file is decompressed, and text is converted to UTF-8."""
    with formats.open_input(path) as file:
        start = formats.peek(file)
        format, encoding = _format_of(path, start, table), _encoding_of(start, table)
        if format in ("avro", "parquet") or encoding == "utf-8":
            yield file, format
            return
        formats.require_text(str(path), start, encoding)
        try:
            yield cast(BinaryIO, codecs.EncodedFile(file, "utf-8", encoding)), format
        except UnicodeError as error:
            raise TailraceError(f"{path}: the text is not {encoding}: {error}.") from None
