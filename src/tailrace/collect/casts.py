"""Casting text to a column's type. A value that does not fit becomes null, and the caller rejects its record."""

from collections.abc import Callable
from contextlib import suppress
from decimal import Context, Decimal, Inexact
from functools import partial

import polars as pl

from tailrace.collect.collection import Column, ColumnType
from tailrace.collect.times import TIME, Parser, time_parsers

# Times are in UTC and carry no zone, so that no library can bring in the machine's.
DTYPES: dict[ColumnType, pl.DataType] = {
    "text": pl.String(),
    "int": pl.Int64(),
    "float": pl.Float64(),
    "bool": pl.Boolean(),
    "time": TIME,
}
TIME_TEXT = "%Y-%m-%dT%H:%M:%S%.fZ"
EXPECTED = {
    "int": "a whole number of at most 64 bits",
    "float": "a number",
    "bool": "true or false",
    "time": "a time",
}

_TRUTH = dict.fromkeys(["true", "t", "yes", "y", "1"], True) | dict.fromkeys(["false", "f", "no", "n", "0"], False)
_EXACT = Context(traps=[Inexact])


def cast(text: pl.Series, column: Column) -> pl.Series:
    """Try each spelling of the type in turn, the commonest first, on the values that are still unread."""
    first, *others = _parsers(column)
    values = first(text)
    for parse in others:
        if values.null_count() == text.null_count():
            break
        if not values.count():
            values = parse(text.str.strip_chars())
            continue
        unread = (values.is_null() & text.is_not_null()).arg_true()
        values = values.scatter(unread, parse(text.gather(unread).str.strip_chars()))
    return values


def scaled(values: pl.Series, column: Column) -> pl.Series:
    if column.scale == 1:
        return values
    if column.type == "float":
        return _finite(values * column.scale)
    return (values.cast(pl.Int128) * pl.Series([column.scale], dtype=pl.Int128)).cast(pl.Int64, strict=False)


def literal(text: str, type: ColumnType) -> object:
    """Parse a value from a collection file. Return `None` if the text does not fit the type."""
    return cast(pl.Series([text], dtype=pl.String), Column(type=type)).item()


def _parsers(column: Column) -> list[Parser]:
    match column.type:
        case "text":
            return [lambda text: text]
        case "int":
            exactly = _one_by_one(partial(_exact_int, scale=column.scale), pl.Int64())
            return [lambda text: scaled(text.cast(pl.Int64, strict=False), column), exactly]
        case "float":
            return [lambda text: scaled(_finite(text.cast(pl.Float64, strict=False)), column)] * 2
        case "bool":
            return [lambda text: text.str.to_lowercase().replace_strict(_TRUTH, default=None)] * 2
        case "time":
            return time_parsers(column.format, column.unit)


def _one_by_one(parse: Callable[[str], object], dtype: pl.DataType) -> Parser:
    def parser(text: pl.Series) -> pl.Series:
        different = text.drop_nulls().unique()
        return text.replace_strict(different, pl.Series(list(map(parse, different)), dtype=dtype), return_dtype=dtype)

    return parser


def _exact_int(text: str, scale: int) -> int | None:
    """`12.0` and `4.3E9` are whole numbers too, and so is `1.5` at a scale of 1000."""
    with suppress(ArithmeticError):
        number = _EXACT.multiply(Decimal(text), scale)
        if "_" not in text and -(1 << 63) <= number < 1 << 63 and number == number.to_integral_value():
            return int(number)
    return None


def _finite(values: pl.Series) -> pl.Series:
    return values.set(~values.is_finite().fill_null(True), None)
