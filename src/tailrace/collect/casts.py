"""Casting text to a column's type. A value that does not fit becomes null, and the caller rejects its record."""

from collections.abc import Callable
from contextlib import suppress
from decimal import Context, Decimal, Inexact, InvalidOperation
from functools import partial

import polars as pl

from tailrace.collect.collection import Column, ColumnType
from tailrace.collect.times import TIME, Parser, time_parsers

# Times are in UTC and carry no zone, so that no library can bring in the machine's.
DTYPES: dict[ColumnType, pl.DataType] = {
    "text": pl.String(),
    "int": pl.Int64(),
    "float": pl.Float64(),
    "decimal": pl.Decimal(38, 18),
    "bool": pl.Boolean(),
    "time": TIME,
    "date": pl.Date(),
}
TIME_TEXT = "%Y-%m-%dT%H:%M:%S%.fZ"
EXPECTED = {
    "int": "a whole number of at most 64 bits",
    "float": "a number",
    "bool": "true or false",
    "time": "a time",
    "date": "a date",
    "decimal": "a number with at most 20 digits before the decimal mark and 18 after it",
}

_TRUTH = dict.fromkeys(["true", "t", "yes", "y", "1"], True) | dict.fromkeys(["false", "f", "no", "n", "0"], False)
_EXACT = Context(prec=38, traps=[Inexact, InvalidOperation])
_PLAIN_DECIMAL = r"^-?[0-9]{1,20}(?:\.[0-9]{1,18})?$"
_GROUPED_NUMBER = r"^[+-]?(?:[1-9][0-9]{{0,2}}(?:[{0}][0-9]{{3}})+|[0-9]*)(?:[{1}][0-9]*)?(?:[eE][+-]?[0-9]+)?$"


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
    if column.type == "date":
        return values.dt.replace_time_zone("UTC").dt.convert_time_zone(column.timezone or "UTC").dt.date()
    return values


def with_decimal_point(text: pl.Series, decimal_mark: str) -> pl.Series:
    """Rewrite `1.234,5` as `1234.5`. Text in which a separator is out of place, such as `1.5`, becomes null."""
    separators = ("." if decimal_mark == "," else ",") + " '’\u00a0\u202f"
    text = text.str.strip_chars()
    plain = text.str.replace_all(f"[{separators}]", "").str.replace(",", ".", literal=True)
    return plain.set(~text.str.contains(_GROUPED_NUMBER.format(separators, decimal_mark)).fill_null(True), None)


def scaled(values: pl.Series, column: Column) -> pl.Series:
    if column.scale == 1:
        return values
    if column.type == "float":
        return _finite(values * column.scale)
    return (values.cast(pl.Int128) * pl.Series([column.scale], dtype=pl.Int128)).cast(pl.Int64, strict=False)


def literal(text: str, column: Column) -> object:
    """Parse a value from a collection file, in the column's type and time zone. Return `None` if it does not fit."""
    return cast(pl.Series([text], dtype=pl.String), Column(type=column.type, timezone=column.timezone)).item()


def _parsers(column: Column) -> list[Parser]:
    match column.type:
        case "text":
            return [lambda text: text]
        case "int":
            exactly = _one_by_one(partial(_exact_int, scale=column.scale), pl.Int64())
            return [lambda text: scaled(text.cast(pl.Int64, strict=False), column), exactly]
        case "float":
            return [lambda text: scaled(_finite(text.cast(pl.Float64, strict=False)), column)] * 2
        case "decimal":
            return [_plain_decimal, _one_by_one(_exact_decimal, DTYPES["decimal"])]
        case "bool":
            return [lambda text: text.str.to_lowercase().replace_strict(_TRUTH, default=None)] * 2
        case "time" | "date":
            return time_parsers(column.format, column.unit, column.timezone)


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


def _plain_decimal(text: pl.Series) -> pl.Series:
    """Polars would round digits that do not fit, so it gets only numbers that do."""
    return text.set(~text.str.contains(_PLAIN_DECIMAL).fill_null(True), None).cast(DTYPES["decimal"])


def _exact_decimal(text: str) -> Decimal | None:
    with suppress(ArithmeticError):
        number = _EXACT.quantize(Decimal(text), Decimal("1e-18"))
        return number if number.is_finite() and "_" not in text else None
    return None


def _finite(values: pl.Series) -> pl.Series:
    return values.set(~values.is_finite().fill_null(True), None)
