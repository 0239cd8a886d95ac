"""Reading Parquet files by row group, in batches that fit in memory."""

import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import polars as pl

from tailrace.collect.plan import TablePlan
from tailrace.collect.readers.records import RecordFrame, RecordList, spellings
from tailrace.collect.readers.values import clock_text, date_text, shortest_float32, timestamp_text
from tailrace.fs import AnyPath, RemotePath
from tailrace.fs.local import DamagedFile
from tailrace.records.formats import is_compressed, open_input

_BATCH_ROWS = 32_768
_BATCH_BYTES = 32 << 20
_PROBE_ROWS = 1024
_PLAIN_TYPE = re.compile(r"(large_)?string|u?int|float|double|bool|timestamp|date|dictionary<values=(large_)?string")
_INEXACT_IN_PYTHON = re.compile(r"\[ns\b|\bfloat\b")
_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}
_DAYS_OF_YEARS_1_TO_9999 = range(-719_162, 2_932_897)


class RowGroups(NamedTuple):
    path: AnyPath
    groups: range | None = None
    """`None` is all of them."""
    first_record: int = 1


def cut_row_groups(path: AnyPath, size: int) -> Iterator[RowGroups]:
    with _opened(path) as (file, _):
        groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
    start, first, total_bytes = 0, 1, 0
    for stop, group in enumerate(groups, 1):
        total_bytes += group.total_byte_size
        if total_bytes >= size or stop == len(groups):
            yield RowGroups(path, range(start, stop), first)
            start, first, total_bytes = stop, first + sum(group.num_rows for group in groups[start:stop]), 0


def read_row_groups(part: RowGroups, table: TablePlan) -> Iterator[RecordFrame | RecordList]:
    names = {field.from_ for field in table.fields}
    wanted = {path[0] for name in names for path in spellings(name)}
    first = part.first_record
    with _opened(part.path) as (file, reopen):
        present = file.schema_arrow.names
        columns = [name for name in present if name in wanted] or present[:1]
        groups = part.groups or range(file.num_row_groups)
        stored = max((_stored_row_bytes(file.metadata.row_group(group)) for group in groups), default=0)
        repeated = max((_repeated_row_bytes(file, reopen, group, columns, stored) for group in groups), default=0)
        for batch in file.iter_batches(_rows_at_once(stored + repeated), part.groups, columns, use_threads=False):
            yield _records(batch, names, str(part.path), first, max(batch.nbytes, batch.num_rows * repeated))
            first += batch.num_rows


def _rows_at_once(row_bytes: int) -> int:
    return max(1, min(_BATCH_ROWS, _BATCH_BYTES // max(row_bytes, 1)))


def _stored_row_bytes(group: Any) -> int:
    return int(group.total_byte_size // max(group.num_rows, 1))


def _repeated_row_bytes(file: Any, reopen: Callable[..., Any], group: int, columns: list[str], stored: int) -> int:
    """Estimate how much a row grows when decoded. A dictionary stores a value once, however often it is used."""
    metadata, total = file.metadata.row_group(group), 0
    for index, (top, *_) in enumerate(file.reader.column_paths):
        if top not in columns or not (chunk := metadata.column(index)).has_dictionary_page:
            continue
        longest = file.schema.column(index).length
        if chunk.physical_type == "BYTE_ARRAY" and chunk.total_uncompressed_size * chunk.num_values > _BATCH_BYTES:
            probe, rows = reopen(read_dictionary=[index]).reader, min(_rows_at_once(stored), _PROBE_ROWS)
            longest = _longest_in_dictionary(probe.iter_batches(rows, [group], [index], use_threads=False))
        total += longest * chunk.num_values
    return int(total // max(metadata.num_rows, 1))


def _longest_in_dictionary(batches: Iterator[Any]) -> int:
    """Measure the longest value of a column's dictionary, which Arrow gives whole with the first value."""
    import pyarrow as pa
    import pyarrow.compute as pc

    for batch in batches:
        values = batch.column(0)
        while values.type.num_fields:
            values = values.field(0) if pa.types.is_struct(values.type) else values.values
        if not pa.types.is_dictionary(values.type):
            break
        if len(values.dictionary):
            return int(pc.max(pc.binary_length(values.dictionary)).as_py())
    return 0


def _records(batch: Any, names: set[str], source: str, first: int, size: int) -> RecordFrame | RecordList:
    import pyarrow as pa

    def as_list() -> RecordList:
        keys, rows = batch.schema.names, zip(*map(_python_values, batch.columns), strict=True)
        records = [dict(zip(keys, row, strict=True)) for row in rows]
        return RecordList(source, range(first, first + batch.num_rows), records, size=size)

    flat = pa.Table.from_batches([batch])
    while (nested := {field.name for field in flat.schema if pa.types.is_struct(field.type)}) and not nested & names:
        flat = flat.flatten()
    is_plain = all(_PLAIN_TYPE.match(str(kind)) for kind in flat.schema.types)
    if not is_plain or len(set(flat.column_names)) < flat.num_columns or any(map(_has_far_dates, flat.columns)):
        return as_list()
    batch.validate(full=True)
    return RecordFrame(source, pl.DataFrame(flat), as_list, size=size)


def _has_far_dates(column: Any) -> bool:
    """Whether a column has a year outside 1 to 9999, such as Java's `Long.MAX_VALUE`. Polars may panic on those."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if not pa.types.is_temporal(column.type):
        return False
    per_day = 86_400 * 10 ** _DIGITS[column.type.unit] if pa.types.is_timestamp(column.type) else 1
    return any(
        end.is_valid and end.value // per_day not in _DAYS_OF_YEARS_1_TO_9999 for end in pc.min_max(column).values()
    )


def _python_values(column: Any) -> list[Any]:
    if not _INEXACT_IN_PYTHON.search(str(column.type)):
        with suppress(OverflowError):
            return list(column.to_pylist(maps_as_pydicts="lossy"))
    return list(map(_python_value, column))


def _python_value(scalar: Any) -> Any:
    """Like Arrow's `as_py`, but with text for the times that `datetime` cannot hold."""
    import pyarrow as pa

    match scalar:
        case _ if not scalar.is_valid:
            return None
        case pa.FloatScalar():
            return shortest_float32(scalar.as_py())
        case pa.TimestampScalar():
            return timestamp_text(scalar.value, _DIGITS[scalar.type.unit], is_utc=scalar.type.tz is not None)
        case pa.Date32Scalar():
            return date_text(scalar.value)
        case pa.Time64Scalar() | pa.DurationScalar() if scalar.value >= 0:
            return clock_text(scalar.value, _DIGITS[scalar.type.unit])
        case pa.DurationScalar():
            return f"-{clock_text(-scalar.value, _DIGITS[scalar.type.unit])}"
        case pa.MapScalar():
            return {_python_value(entry[0]): _python_value(entry[1]) for entry in scalar.values}
        case pa.ListScalar():
            return list(map(_python_value, scalar.values))
        case pa.StructScalar():
            return {field.name: _python_value(scalar[index]) for index, field in enumerate(scalar.type)}
    return scalar.as_py()


@contextmanager
def _opened(path: AnyPath) -> Iterator[tuple[Any, Callable[..., Any]]]:
    """Yield the open file, and a function that opens it again with other options."""
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    try:
        with ExitStack() as stack:
            options = {"page_checksum_verification": True, "buffer_size": 1 << 20, "pre_buffer": False}
            # Spark's default timestamps are INT96. As nanoseconds, they would wrap around after the year 2262.
            open_file = partial(ParquetFile, _seekable(path, stack), coerce_int96_timestamp_unit="us", **options)
            file = stack.enter_context(open_file())
            yield file, partial(open_file, metadata=file.metadata)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        if isinstance(error, OSError) and error.errno is not None:
            raise
        raise DamagedFile(f"{path}: the Parquet file is damaged or cut short ({str(error).strip()})") from error


def _seekable(path: AnyPath, stack: ExitStack) -> Path | IO[bytes]:
    """Parquet is read from its end, so a compressed file is first decompressed to a temporary file."""
    if not is_compressed(path):
        return stack.enter_context(path.open("rb")) if isinstance(path, RemotePath) else path
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    with open_input(path) as file:
        shutil.copyfileobj(file, copy)
    return copy
