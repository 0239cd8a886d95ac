"""Writing rows as one part file of a day, in CSV, JSON lines or Parquet."""

import io
import json
import os
from functools import lru_cache
from secrets import token_hex
from tempfile import TemporaryFile
from typing import BinaryIO, NamedTuple

import polars as pl

from tailrace.collect.casts import TIME_TEXT
from tailrace.collect.collection import Output, TableFormat
from tailrace.collect.folders import new_file
from tailrace.fs import AnyPath

_SLICE_ROWS = 131_072
_FORMULA_START = r"^[=+\-@\t\r]"
_NUMBER = r"^[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?$"
_HARMLESS = rf"{_NUMBER}|^[+-][0-9 ]*$"  # a lone sign and a telephone number cannot call a function either


class Destination(NamedTuple):
    folder: AnyPath | None
    """`None` for a dry run, which only counts."""
    format: TableFormat
    output: Output


class Part(NamedTuple):
    name: str
    rows: int
    bytes: int
    escaped: int
    """How many cells got a leading ' so that a spreadsheet does not run them as formulas."""
    nulls: dict[str, int]
    staged_name: str
    """The file's name until the commit. It is unique to the task attempt, so two attempts cannot collide.

    The name is hidden, because an abandoned attempt may still write its file during the commit.
    """


def part_name(index: int, format: TableFormat) -> str:
    return f"part-{index:05}.{'jsonl' if format == 'json' else format}"


def write_part(rows: pl.DataFrame, destination: Destination, index: int) -> Part:
    """Write the part under its staged name. The file is durable when this returns."""
    name = part_name(index, destination.format)
    staged_name, escaped = f".{name}.{token_hex(4)}", 0
    with new_file(destination.folder / staged_name) if destination.folder else TemporaryFile() as file:
        if destination.format == "parquet":
            rows.with_columns(pl.col(pl.Datetime).dt.replace_time_zone("UTC")).write_parquet(file)
        elif destination.format == "json":
            for batch in rows.iter_slices(_SLICE_ROWS):
                _write_json(batch, file)
        else:
            header, escaped = _header(tuple(rows.columns), destination.output)
            file.write(header)
            file.flush()  # Polars writes to the descriptor
            escaped += sum(_write_csv(batch, file, destination.output) for batch in rows.iter_slices(_SLICE_ROWS))
        size = file.seek(0, os.SEEK_END)
    return Part(name, rows.height, size, escaped, {column.name: column.null_count() for column in rows}, staged_name)


def as_written(rows: pl.DataFrame) -> pl.DataFrame:
    """Turn times and decimals into text. A decimal loses the zeros that pad it to 18 places."""
    decimals = pl.col(pl.Decimal).cast(pl.String).str.strip_chars_end("0").str.strip_suffix(".")
    return rows.with_columns(pl.col(pl.Datetime).dt.to_string(TIME_TEXT), decimals)


def _write_json(rows: pl.DataFrame, file: BinaryIO) -> None:
    if any(kind.is_decimal() for kind in rows.dtypes):
        as_json_lines(rows).to_frame().write_csv(file, include_header=False, quote_style="never")
    else:
        as_written(rows).write_ndjson(file)


def as_json_lines(rows: pl.DataFrame) -> pl.Series:
    """Each row as a JSON object. Polars would write a decimal as a string, so the members are joined here."""
    members = [
        pl.lit(f"{json.dumps(name, ensure_ascii=False)}:") + pl.col(name).fill_null("null")
        if kind.is_decimal()
        else pl.struct(name).struct.json_encode().str.slice(1).str.strip_suffix("}")
        for name, kind in rows.schema.items()
    ]
    return as_written(rows).select("{" + pl.concat_str(members, separator=",") + "}").to_series()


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
    as_written(rows.with_columns(texts)).write_csv(
        file, include_header=False, quote_style="never" if is_quoted_here else "necessary", null_value=null
    )
    return escaped


def _formula_indexes(text: pl.Series) -> pl.Series:
    # A comparison reads only the prefix that Polars stores inline, so it is much faster than a pattern.
    candidates = ((text < ".") | ((text >= "=") & (text < "A"))).arg_true()
    if candidates.is_empty():
        return candidates
    cells = text.gather(candidates)
    return candidates.filter(cells.str.contains(_FORMULA_START) & ~cells.str.contains(_HARMLESS))


def _quoted(text: pl.Series, looks_null: pl.Series) -> pl.Series:
    indexes = (looks_null | text.str.contains(r'^$|[,"\r\n]')).arg_true()
    return _wrapped(text.str.replace_all('"', '""', literal=True), indexes, '"', '"')


def _wrapped(text: pl.Series, indexes: pl.Series, before: str, after: str) -> pl.Series:
    return text.clone().scatter(indexes, before + text.gather(indexes) + after) if len(indexes) else text
