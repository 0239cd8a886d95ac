"""Text to typed values. What does not fit its type comes out as null, for the caller to reject."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Context, Decimal, Inexact
from functools import cache, partial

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
EXPECTED = {"int": "a whole number of at most 64 bits", "float": "a number", "bool": "true or false", "time": "a time"}

_Parser = Callable[[pl.Series], pl.Series]
_TRUTH = dict.fromkeys(["true", "t", "yes", "y", "1"], True) | dict.fromkeys(["false", "f", "no", "n", "0"], False)
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_TIME_FORMATS = ("%Y-%m-%dT%H:%M:%S%.f%#z", "%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%d %H:%M:%S%.f", "%d/%b/%Y:%H:%M:%S %z")
_YEAR_FIRST = re.compile(r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)")
_DAY_THEN_CLOCK = re.compile(r"[\dW-]{7,10}(?:[T _]|$)")  # Python would take even a zone's sign as the separator
_COMPACT_MINUTE = r"^\s*(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d[0-2]\d[0-5]\d\s*$"
_EXACT = Context(traps=[Inexact])
_DAYS_IN_WORDS = ("%d %B %Y", "%d-%b-%Y", "%B %d, %Y", "%a, %d %b %Y")
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S %z", " %I:%M %p", " %I:%M:%S %p")


def cast(text: pl.Series, column: Column) -> pl.Series:
    """Try each spelling of the type in turn, the commonest first, on the values that are still unread."""
    first, *others = _parsers(column)
    values = first(text)
    for parse in others:
        if values.null_count() == text.null_count():
            break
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
    """A value that is written in a collection file, or `None` if it is not of the type."""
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
            spellings = [*map(_time_in, _TIME_FORMATS), _one_by_one(_iso_time, DTYPES["time"]), _time_in_words]
            return [lambda text: _epoch(text, column.unit), *spellings]


def _one_by_one(parse: Callable[[str], object], dtype: pl.DataType) -> _Parser:
    def parser(text: pl.Series) -> pl.Series:
        different = text.unique()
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


def _time_in_words(text: pl.Series) -> pl.Series:
    bare = text.str.replace(" (UTC|GMT)$", "")
    formats = [day + clock for day in _DAYS_IN_WORDS for clock in _CLOCKS]
    return pl.select(pl.coalesce(_time_in(format)(bare) for format in formats)).to_series()


def _iso_time(text: str) -> datetime | None:
    text = _YEAR_FIRST.sub(_as_iso_day, text.upper().removesuffix(" UTC"))
    with suppress(ValueError, OverflowError):
        if _DAY_THEN_CLOCK.match(text):
            time = datetime.fromisoformat(text)
            return time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time
    return None


def _as_iso_day(day: re.Match[str]) -> str:
    return "{}-{:0>2}-{:0>2}".format(*day.groups())


def _epoch(text: pl.Series, unit: str | None) -> pl.Series:
    """With no unit, a number's size tells it: only one unit puts it between the years 1973 and 2286."""
    numbers = text.cast(pl.Float64, strict=False)
    least, most = numbers.min(), numbers.max()
    low, high = (-3e10, 2.5e11) if unit else (1e8, 1e10)
    steps = [_NANOSECONDS[unit]] if unit else list(_NANOSECONDS.values())
    if isinstance(least, float) and isinstance(most, float):  # as a rule, one unit is left
        steps = [step for step in steps if least * (step / 1e9) <= high and most * (step / 1e9) >= low]
    if not (steps and numbers.count()):
        return pl.repeat(None, len(text), dtype=DTYPES["time"], eager=True)
    times = pl.coalesce(_microseconds(step, low, high) for step in steps)
    times = times.cast(pl.Int64, strict=False).cast(DTYPES["time"])
    if not unit:  # 201704121100 is hardly milliseconds in 1976
        times = pl.when(~pl.col("text").str.contains(_COMPACT_MINUTE)).then(times)
    return pl.DataFrame({"text": text, "number": numbers}).select(times).to_series()


@cache
def _microseconds(step: int, low: float, high: float) -> pl.Expr:
    """For numbers that count steps of so many nanoseconds. Null unless they are from `low` to `high` seconds."""
    number = pl.col("number")
    whole = pl.col("text").cast(pl.Int64, strict=False).cast(pl.Int128) * step // 1000
    microseconds = pl.coalesce(whole, (number * (step / 1000)).round().cast(pl.Int128, strict=False))
    return pl.when((number * (step / 1e9)).is_between(low, high)).then(microseconds)
