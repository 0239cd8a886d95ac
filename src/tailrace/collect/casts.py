"""Casting text to a column's type. A value that does not fit becomes null, and the caller rejects its record."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Context, Decimal, Inexact
from functools import cache, partial
from importlib.resources import files

import polars as pl

from tailrace.collect.collection import Column, ColumnType

# Times are in UTC and carry no zone, so that no library can bring in the machine's.
DTYPES: dict[ColumnType, pl.DataType] = {
    "text": pl.String(),
    "int": pl.Int64(),
    "float": pl.Float64(),
    "bool": pl.Boolean(),
    "time": pl.Datetime("us"),
}
TIME_TEXT = "%Y-%m-%dT%H:%M:%S%.fZ"
EXPECTED = {
    "int": "a whole number of at most 64 bits",
    "float": "a number",
    "bool": "true or false",
    "time": "a time",
}

_Parser = Callable[[pl.Series], pl.Series]
_TRUTH = dict.fromkeys(["true", "t", "yes", "y", "1"], True) | dict.fromkeys(["false", "f", "no", "n", "0"], False)
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_EXACT = Context(traps=[Inexact])
_KNOWN = json.loads(files("tailrace.records").joinpath("time_formats.json").read_bytes())
_MONTH_NUMBERS = {text: f"{number}" for number, name in enumerate(_KNOWN["months"], 1) for text in (name, name[:3])}
# The commonest of the known formats, which Polars reads faster without a regular expression.
_FAST_FORMATS = ("%Y-%m-%dT%H:%M:%S%.f%#z", "%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%d %H:%M:%S%.f", "%d/%b/%Y:%H:%M:%S %z")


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


def is_time_format(format: str) -> bool:
    """Whether a time that is written in a format can be read back from it."""
    try:
        written = pl.Series([datetime(2001, 2, 3, 4, 5, 6, tzinfo=UTC)]).dt.to_string(format.replace("%#z", "%z"))
        return not _time_in(format)(written).has_nulls()
    except pl.exceptions.PolarsError:
        return False


def _parsers(column: Column) -> list[_Parser]:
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
        case "time" if column.format:
            return [_time_in(column.format)] * 2
        case "time":
            return [partial(_epoch, unit=column.unit), *map(_fast_time_in, _FAST_FORMATS), *_known_time_parsers()]


def _one_by_one(parse: Callable[[str], object], dtype: pl.DataType) -> _Parser:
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


def _time_in(format: str) -> _Parser:
    def parser(text: pl.Series) -> pl.Series:
        times = text.str.to_datetime(format, time_unit="us", strict=False).dt.replace_time_zone(None)
        return times.set(~times.dt.year().is_between(1000, 9999).fill_null(True), None)

    return parser


def _fast_time_in(format: str) -> _Parser:
    """Polars would move a leap second into the next minute, so those are left to the slower parsers."""
    parse = _time_in(format)

    def parser(text: pl.Series) -> pl.Series:
        times = parse(text)
        suspects = (times.to_physical() % 60_000_000 < 1_000_000).arg_true()
        leaps = suspects.filter(text.gather(suspects).str.contains(":60", literal=True)) if len(suspects) else suspects
        return times.scatter(leaps, None) if len(leaps) else times

    return parser


@cache
def _known_time_parsers() -> list[_Parser]:
    """A table's records have no time of arrival that could supply a year, so formats without one are left out."""
    patterns = (
        re.sub(r"\{([a-zA-Z]+)\}", lambda part: _KNOWN["parts"][part[1]], each) for each in _KNOWN["formats"].values()
    )
    return [_time_matching(pattern.replace(" ", r"(?:\s+)")) for pattern in patterns if "<year>" in pattern]


def _time_matching(pattern: str) -> _Parser:
    time = _time_of_groups(set(re.findall(r"\(\?<(\w+)>", pattern)))

    def parser(text: pl.Series) -> pl.Series:
        groups = text.str.extract_groups(f"(?i-u)^{pattern}$").struct.unnest()
        return groups.select(time).to_series() if groups["year"].count() else _no_times(len(text))

    return parser


def _time_of_groups(names: set[str]) -> pl.Expr:
    """The time that a pattern's named groups spell. This mirrors `timeOf` in parse_time.js."""
    if "week" in names:
        day = pl.format("{}-{}-{}", "year", "week", pl.col("dayOfWeek").fill_null("1")).str.to_date(
            "%G-%V-%u", strict=False
        )
    else:
        month = (
            pl.col("month")
            if "month" in names
            else pl.col("monthName").str.to_lowercase().replace_strict(_MONTH_NUMBERS, default=None)
        )
        day = pl.format("{}-{}-{}", "year", month.str.zfill(2), pl.col("day").str.zfill(2)).str.to_date(
            "%F", strict=False
        )
    hour, minute, second = (_number(pl.col(name)) for name in ("hour", "minute", "second"))
    offset = pl.col("zone").str.replace(":", "").str.extract(r"^([+-]\d+)").str.pad_end(5, "0")
    zone_hours, zone_minutes = _number(offset.str.slice(1, 2)), _number(offset.str.slice(3))
    is_valid = (hour < 24) & (minute < 60) & (second <= 60) & (zone_hours < 24) & (zone_minutes < 60)
    is_valid &= offset.is_null() | pl.col("hour").is_not_null()  # in 2017-04-12-05:00 it may be the time of day
    if "half" in names:
        half = pl.col("half").str.to_lowercase()
        is_valid &= half.is_null() | hour.is_between(1, 12)
        hour = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * (half == "p").cast(pl.Int64))
    minutes = hour * 60 + minute - _number(offset).sign() * (zone_hours * 60 + zone_minutes)
    fraction = _number(pl.col("fraction").str.slice(0, 6).str.pad_end(6, "0"))
    time = day.cast(DTYPES["time"]) + pl.duration(minutes=minutes, seconds=second.clip(0, 59), microseconds=fraction)
    return pl.when(is_valid & time.dt.year().is_between(1, 9999)).then(time)


def _number(digits: pl.Expr) -> pl.Expr:
    return digits.cast(pl.Int64).fill_null(0)


def _no_times(count: int) -> pl.Series:
    return pl.repeat(None, count, dtype=DTYPES["time"], eager=True)


def _epoch(text: pl.Series, unit: str | None) -> pl.Series:
    """With no unit, a number's size tells it: only one unit puts it between the years 1973 and 2286."""
    numbers = text.cast(pl.Float64, strict=False)
    lowest, highest = numbers.min(), numbers.max()
    low, high = (-3e10, 2.5e11) if unit else (1e8, 1e10)
    steps = [_NANOSECONDS[unit]] if unit else list(_NANOSECONDS.values())
    if isinstance(lowest, float) and isinstance(highest, float):  # as a rule, one unit is left
        steps = [step for step in steps if lowest * (step / 1e9) <= high and highest * (step / 1e9) >= low]
    if not (steps and numbers.count()):
        return _no_times(len(text))
    times = pl.coalesce(_microseconds(step, low, high) for step in steps)
    times = times.cast(pl.Int64, strict=False).cast(DTYPES["time"])
    if not unit:  # 201704121100 is hardly milliseconds in 1976
        times = pl.when(~pl.col("text").str.contains(_KNOWN["notEpoch"])).then(times)
    return pl.DataFrame({"text": text, "number": numbers}).select(times).to_series()


@cache
def _microseconds(step: int, low: float, high: float) -> pl.Expr:
    """Convert numbers whose unit is `step` nanoseconds. Those outside `low` to `high` seconds become null."""
    number = pl.col("number")
    whole = pl.col("text").cast(pl.Int64, strict=False).cast(pl.Int128) * step // 1000
    microseconds = pl.coalesce(whole, (number * (step / 1000)).round().cast(pl.Int128, strict=False))
    return pl.when((number * (step / 1e9)).is_between(low, high)).then(microseconds)
