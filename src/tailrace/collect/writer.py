"""The one table writer: rows to a part of a day, as CSV, JSON lines or Parquet."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

import polars as pl

from tailrace.collect.casts import TIME_TEXT
from tailrace.collect.collection import Output

TableFormat = Literal["csv", "json", "parquet"]

_SLICE_ROWS = 16_384
_FORMULA_START = r"^[=+\-@\t\r]"
_NUMBER = r"^[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?$"


class Destination(NamedTuple):
    folder: Path
    format: TableFormat
    output: Output


class Part(NamedTuple):
    name: str
    rows: int
    bytes: int
    escaped: int
    """How many cells gained a ' so that they are no formulas."""


def write_part(rows: pl.DataFrame, destination: Destination, index: int) -> Part:
    """The part is on the disk when this returns."""
    path = destination.folder / f"part-{index:05}.{destination.format}"
    escaped = 0
    with path.open("xb", buffering=0) as file:
        if destination.format == "parquet":
            rows.with_columns(pl.col(pl.Datetime).dt.replace_time_zone("UTC")).write_parquet(file)
        elif destination.format == "json":
            for some in rows.iter_slices(_SLICE_ROWS):
                _with_times_as_text(some).write_ndjson(file)
        else:
            header = pl.DataFrame([pl.Series(name, [name]) for name in rows.columns])
            escaped = _write_csv([header, *rows.iter_slices(_SLICE_ROWS)], file, destination.output)
        os.fsync(file.fileno())
    return Part(path.name, rows.height, path.stat().st_size, escaped)


def _with_times_as_text(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(pl.col(pl.Datetime).dt.to_string(TIME_TEXT))


def _write_csv(slices: Iterable[pl.DataFrame], file: BinaryIO, output: Output) -> int:
    escaped = 0
    for rows in slices:
        cells = []
        for column in rows:
            if column.dtype == pl.String:
                safe, count = _without_formulas(column) if output.escape_formulas else (column, 0)
                cells.append(_quoted(safe, output.null_text))
                escaped += count
        text = _with_times_as_text(rows.with_columns(cells))
        text.write_csv(file, include_header=False, quote_style="never", null_value=output.null_text)
    return escaped


def _without_formulas(text: pl.Series) -> tuple[pl.Series, int]:
    suspects = text.str.contains(_FORMULA_START).arg_true()
    formulas = suspects.filter(~text.gather(suspects).str.contains(_NUMBER))
    return _with_cells(text, formulas, "'" + text.gather(formulas)), len(formulas)


def _quoted(text: pl.Series, null_text: str) -> pl.Series:
    looks_null = text.is_in(["", "null", "NULL", "Null", "\\N", null_text])
    places = (looks_null | text.str.contains_any([",", '"', "\r", "\n"])).arg_true()
    return _with_cells(text, places, '"' + text.gather(places).str.replace_all('"', '""', literal=True) + '"')


def _with_cells(text: pl.Series, places: pl.Series, values: pl.Series) -> pl.Series:
    return text.clone().scatter(places, values) if len(places) else text
