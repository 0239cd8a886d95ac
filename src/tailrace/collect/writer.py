"""Writing rows as one part file of a day, in CSV, JSON lines or Parquet."""

import io
import os
from functools import lru_cache
from secrets import token_hex
from typing import BinaryIO, NamedTuple

import polars as pl

from tailrace.collect.casts import TIME_TEXT
from tailrace.collect.collection import Output, TableFormat
from tailrace.collect.folders import new_file
from tailrace.fs import AnyPath

_SLICE_ROWS = 131_072
_FORMULA_START = r"^[=+\-@\t\r]"
_NUMBER = r"^[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?$"


class Destination(NamedTuple):
    folder: AnyPath
    format: TableFormat
    output: Output


class Part(NamedTuple):
    name: str
    rows: int
    bytes: int
    escaped: int
    """How many cells got a leading ' so that a spreadsheet does not run them as formulas."""
    staged_name: str
    """The file's name until the commit. It is unique to the task attempt, so two attempts cannot collide.

    The name is hidden, because an abandoned attempt may still write its file during the commit.
    """


def part_name(index: int, format: TableFormat) -> str:
    return f"part-{index:05}.{format}"


def write_part(rows: pl.DataFrame, destination: Destination, index: int) -> Part:
    """Write the part under its staged name. The file is durable when this returns."""
    name = part_name(index, destination.format)
    staged_name, escaped = f".{name}.{token_hex(4)}", 0
    with new_file(destination.folder / staged_name) as file:
        if destination.format == "parquet":
            rows.with_columns(pl.col(pl.Datetime).dt.replace_time_zone("UTC")).write_parquet(file)
        elif destination.format == "json":
            for batch in rows.iter_slices(_SLICE_ROWS):
                _with_times_as_text(batch).write_ndjson(file)
        else:
            header, escaped = _header(tuple(rows.columns), destination.output)
            file.write(header)
            file.flush()  # Polars writes to the descriptor
            escaped += sum(_write_csv(batch, file, destination.output) for batch in rows.iter_slices(_SLICE_ROWS))
        size = file.seek(0, os.SEEK_END)
    return Part(name, rows.height, size, escaped, staged_name)


def _with_times_as_text(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(pl.col(pl.Datetime).dt.to_string(TIME_TEXT))


@lru_cache(maxsize=64)
def _header(names: tuple[str, ...], output: Output) -> tuple[bytes, int]:
    """Return (header line, number of escaped names). Cached, as it costs as much as a small day's rows."""
    escaped = _write_csv(pl.DataFrame({name: [name] for name in names}), line := io.BytesIO(), output)
    return line.getvalue(), escaped


def _write_csv(rows: pl.DataFrame, file: BinaryIO, output: Output) -> int:
    """Return the number of escaped formulas. Polars does not quote text that looks like null, so then we quote."""
    texts, escaped = [column for column in rows if column.dtype == pl.String], 0
    if output.escape_formulas:
        formulas = list(map(_formula_indexes, texts))
        texts = [_wrapped(text, indexes, "'", "") for text, indexes in zip(texts, formulas, strict=True)]
        escaped = sum(map(len, formulas))
    nulls = ["null", "NULL", "Null", "\\N", output.null_text or "null"]
    null_like = pl.DataFrame(texts).select(pl.all().is_in(nulls))
    is_quoted_here = any(cells.any() for cells in null_like)
    if is_quoted_here:
        texts = list(map(_quoted, texts, null_like))
    null = output.null_text or ('""' if rows.width == 1 else "")  # readers skip a blank line
    _with_times_as_text(rows.with_columns(texts)).write_csv(
        file, include_header=False, quote_style="never" if is_quoted_here else "necessary", null_value=null
    )
    return escaped


def _formula_indexes(text: pl.Series) -> pl.Series:
    # A comparison reads only the prefix that Polars stores inline, so it is much faster than a pattern.
    candidates = ((text < ".") | ((text >= "=") & (text < "A"))).arg_true()
    if candidates.is_empty():
        return candidates
    cells = text.gather(candidates)
    return candidates.filter(cells.str.contains(_FORMULA_START) & ~cells.str.contains(_NUMBER))


def _quoted(text: pl.Series, looks_null: pl.Series) -> pl.Series:
    indexes = (looks_null | text.str.contains(r'^$|[,"\r\n]')).arg_true()
    return _wrapped(text.str.replace_all('"', '""', literal=True), indexes, '"', '"')


def _wrapped(text: pl.Series, indexes: pl.Series, before: str, after: str) -> pl.Series:
    return text.clone().scatter(indexes, before + text.gather(indexes) + after) if len(indexes) else text
