"""Cutting a table's input into pieces of work, and reading a piece whatever its format."""

import codecs
import io
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple, cast

from tailrace.collect.plan import TablePlan
from tailrace.collect.readers import avro, json_lines, parquet, tables
from tailrace.collect.readers.records import Columns, Objects, RecordFrame, Records, Run, Shape
from tailrace.errors import TailraceError
from tailrace.fs import AnyPath, RemotePath, parse_path
from tailrace.fs.download import fetching_ahead, pinned
from tailrace.fs.local import is_compressed, open_input, plain_suffix
from tailrace.records.batch import Batch, Chunk, Reject, Span
from tailrace.records.reader import ReadOptions
from tailrace.records.splits import split_file
from tailrace.records.table import Layout
from tailrace.store.reading import Extent

SPAN_BYTES = 16 << 20
_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
_BATCH_RECORDS = 8192
_BATCH_BYTES = 12 << 20

_Format = Literal["json", "text", "csv", "avro", "parquet"]
_SUFFIXES: dict[str, _Format] = {".csv": "csv", ".tsv": "csv", ".avro": "avro", ".parquet": "parquet"}


class Stretch(NamedTuple):
    """A part of a plain file. Its lines are numbered from 1, since nobody has counted those above it."""

    path: AnyPath
    span: Span
    format: _Format
    layout: Layout | None = None


class StoredExtent(NamedTuple):
    bucket: str
    extent: Extent


Piece = AnyPath | Stretch | StoredExtent | Batch | Chunk | tables.Block | avro.Blocks | parquet.RowGroups


def cut_in_place(path: AnyPath, size: int, table: TablePlan) -> Iterator[Piece] | None:
    """Pieces that workers can read from the file by themselves, or `None` if it can only be read from its start."""
    if isinstance(path, RemotePath):
        if parse_path(str(path)) != path:
            return None  # a reject's line is counted in the file that its text names, and a//b would lead to a/b
        path = pinned(path)
    format = _format_of(path, table)
    if format == "avro" or is_compressed(path) or table.settings.encoding != "utf-8":
        return None
    if format == "parquet":
        return parquet.cut_row_groups(path, SPAN_BYTES)
    if format == "csv":
        if isinstance(path, RemotePath):
            return None  # only its quotes show where a row ends, so cutting it would mean fetching it twice
        with path.open("rb") as file:
            if _marked_encoding(file):
                return None
            layout, start, _ = tables.read_layout(file, str(path), table)
        return (Stretch(path, span, format, layout) for span in tables.cut_spans(path, layout, start, size))
    spans = split_file(path, ReadOptions(format), SPAN_BYTES) or []
    is_even = spans and all(span.stop - span.start <= 2 * SPAN_BYTES for span in spans)
    return (Stretch(path, span, format) for span in spans) if is_even else None


def cut_by_reading(path: AnyPath, table: TablePlan) -> Iterator[Piece]:
    """Pieces that carry their bytes, so that one process can unpack a file while others parse it."""
    format, source = _format_of(path, table), str(path)
    if format == "parquet":
        yield parquet.RowGroups(path)
        return
    with _opened(path, format, table) as file:
        if format == "avro":
            yield from avro.cut_blocks(file, source)
        elif format == "csv":
            layout, _, head = tables.read_layout(file, source, table)
            yield from tables.cut_blocks(file, tables.Block(source, layout, layout.skip_lines + 1, head))
        else:
            yield from json_lines.cut_lines(file, source, format)


def bytes_carried(piece: Piece) -> int:
    if isinstance(piece, avro.Blocks):
        return sum(map(len, piece.bodies))
    return len(piece.data) if isinstance(piece, Batch | Chunk | tables.Block) else 0


def read_pieces(pieces: Iterable[Piece], table: TablePlan) -> Iterator[Records | Reject]:
    """Small runs of records are put together, since the column rules cost the same for one record as for hundreds."""
    shape = Shape(table.fields)
    runs: list[Run] = []
    frames: list[RecordFrame] = []
    records = size = 0

    def batch() -> Iterator[Records]:
        nonlocal runs, frames, records, size
        if records:
            yield Objects(runs, shape) if runs else Columns(frames)
        runs, frames, records, size = [], [], 0, 0

    for item in (item for piece in fetching_ahead(pieces) for item in _read(piece, table, shape)):
        if isinstance(item, Reject):
            yield item
            continue
        if isinstance(item, Run):
            if frames or (runs and runs[0].is_csv != item.is_csv):
                yield from batch()
            runs.append(item)
            size += len(item.data)
        else:
            if runs or (frames and not frames[0].is_like(item)):
                yield from batch()
            frames.append(item)
        records, size = records + item.height, size + item.size
        if records >= _BATCH_RECORDS or size >= _BATCH_BYTES:
            yield from batch()
    yield from batch()


def _read(piece: Piece, table: TablePlan, shape: Shape) -> Iterator[RecordFrame | Run | Reject]:
    match piece:
        case Path() | RemotePath() if (format := _format_of(piece, table)) in ("json", "text"):
            with _opened(piece, format, table) as file:
                yield from json_lines.read_lines(file, str(piece), format, shape)
        case Path() | RemotePath():
            for part in cut_by_reading(piece, table):
                yield from _read(part, table, shape)
        case Stretch(path, span, kind, layout):
            with path.open("rb") as file:
                file.seek(span.start)
                data = file.read(span.stop - span.start)
            if layout:
                yield from tables.read_block(tables.Block(span.path, layout, 1, data), table, shape)
            else:
                yield from json_lines.read_lines(io.BytesIO(data), span.path, kind, shape)
        case StoredExtent(bucket, extent):
            yield from json_lines.read_piece(Chunk(bucket, extent.read(), extent.first + 1, "json"), shape)
        case Batch() | Chunk():
            yield from json_lines.read_piece(piece, shape)
        case tables.Block():
            yield from tables.read_block(piece, table, shape)
        case avro.Blocks():
            yield from avro.read_blocks(piece, table)
        case parquet.RowGroups():
            yield from parquet.read_row_groups(piece, table)


def _format_of(path: AnyPath, table: TablePlan) -> _Format:
    if not table.settings.header:
        return "csv"
    if table.settings.format != "auto":
        return table.settings.format
    if by_suffix := _SUFFIXES.get(plain_suffix(path.name)):
        return by_suffix
    with path.open("rb") as file:
        start = file.read(4)
    return "avro" if start == avro.MAGIC else "parquet" if start == parquet.MAGIC else "json"


@contextmanager
def _opened(path: AnyPath, format: _Format, table: TablePlan) -> Iterator[BinaryIO]:
    """Text comes out as UTF-8."""
    with open_input(path) as file:
        encoding = _marked_encoding(file) or table.settings.encoding
        if format == "avro" or encoding == "utf-8":
            yield file
            return
        try:
            yield cast(BinaryIO, codecs.EncodedFile(file, "utf-8", encoding))
        except UnicodeError as error:
            raise TailraceError(f"{path}: the text is not {encoding}: {error}.") from None


def _marked_encoding(file: BinaryIO) -> str | None:
    """Excel and PowerShell save UTF-16 with a byte-order mark."""
    start = cast(io.BufferedReader, file).peek(4)[:4]
    return json.detect_encoding(start) if start.startswith(_WIDE_MARKS) else None
