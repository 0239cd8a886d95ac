"""The one table writer: rows to a part of a day, as CSV, JSON lines or Parquet."""

import io
import os
from functools import lru_cache
from secrets import token_hex
from typing import BinaryIO, NamedTuple

import polars as pl

from tailrace.collect.collection import Output, TableFormat
from tailrace.collect.folders import new_file
from tailrace.collect.operators.casts import TIME_TEXT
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
    """How many cells gained a ' so that they are no formulas."""
    draft: str
    """Its name until it is published. Each attempt has its own, so a task may run twice, even at the same time.

    It is hidden, since an attempt that was given up may still write one while the day is swapped in.
    """


def part_name(index: int, format: TableFormat) -> str:
    return f"part-{index:05}.{format}"


def write_part(rows: pl.DataFrame, destination: Destination, index: int) -> Part:
    """The part is stored when this returns."""
    name = part_name(index, destination.format)
    draft, escaped = f".{name}.{token_hex(4)}", 0
    with new_file(destination.folder / draft) as file:
        if destination.format == "parquet":
            rows.with_columns(pl.col(pl.Datetime).dt.replace_time_zone("UTC")).write_parquet(file)
        elif destination.format == "json":
            for some in rows.iter_slices(_SLICE_ROWS):
                _with_times_as_text(some).write_ndjson(file)
        else:
            header, escaped = _header(tuple(rows.columns), destination.output)
            file.write(header)
            file.flush()  # Polars writes to the descriptor
            escaped += sum(_write_csv(some, file, destination.output) for some in rows.iter_slices(_SLICE_ROWS))
        size = file.seek(0, os.SEEK_END)
    return Part(name, rows.height, size, escaped, draft)


def _with_times_as_text(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(pl.col(pl.Datetime).dt.to_string(TIME_TEXT))


@lru_cache(maxsize=64)
def _header(names: tuple[str, ...], output: Output) -> tuple[bytes, int]:
    """The line, and how many names were escaped. It takes as long to write as a small day's rows."""
    escaped = _write_csv(pl.DataFrame({name: [name] for name in names}), line := io.BytesIO(), output)
    return line.getvalue(), escaped


def _write_csv(rows: pl.DataFrame, file: BinaryIO, output: Output) -> int:
    """Polars quotes all that RFC 4180 asks for, but not text that looks like null. Where there is any, we quote."""
    texts, escaped = [column for column in rows if column.dtype == pl.String], 0
    if output.escape_formulas:
        formulas = list(map(_formulas_in, texts))
        texts = [_wrapped(text, places, "'", "") for text, places in zip(texts, formulas, strict=True)]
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


def _formulas_in(text: pl.Series) -> pl.Series:
    # A comparison reads the first bytes, which Polars keeps at hand; a pattern would have to fetch every text.
    suspects = ((text < ".") | ((text >= "=") & (text < "A"))).arg_true()
    if suspects.is_empty():
        return suspects
    cells = text.gather(suspects)
    return suspects.filter(cells.str.contains(_FORMULA_START) & ~cells.str.contains(_NUMBER))


def _quoted(text: pl.Series, looks_null: pl.Series) -> pl.Series:
    places = (looks_null | text.str.contains(r'^$|[,"\r\n]')).arg_true()
    return _wrapped(text.str.replace_all('"', '""', literal=True), places, '"', '"')


def _wrapped(text: pl.Series, places: pl.Series, before: str, after: str) -> pl.Series:
    return text.clone().scatter(places, before + text.gather(places) + after) if len(places) else text
