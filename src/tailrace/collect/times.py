"""Parsing timestamps in Polars, by the formats and directives of records/time_formats.json."""

import json
import re
from collections.abc import Callable
from datetime import timedelta
from functools import cache, partial
from importlib.resources import files

import polars as pl

Parser = Callable[[pl.Series], pl.Series]
TIME = pl.Datetime("us")

_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_KNOWN = json.loads(files("tailrace.records").joinpath("time_formats.json").read_bytes())
_MONTH_NUMBERS = {text: f"{number}" for number, name in enumerate(_KNOWN["months"], 1) for text in (name, name[:3])}
# The commonest of the known formats, which Polars reads faster without a regular expression.
_FAST_FORMATS = ("%Y-%m-%dT%H:%M:%S%.f%#z", "%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%d %H:%M:%S%.f", "%d/%b/%Y:%H:%M:%S %z")
_FAST_DIRECTIVES = re.compile(r"(?:%[YmdHMSbzFT]|%\.f|[^%])*")
"""Polars reads these directives as the shared list does, or gives null."""
_DAY = timedelta(days=1)
_ZONE_MEANINGS = [
    f"{name} {hours * 60:.0f}" for name, offsets in _KNOWN["zoneAbbreviations"].items() for hours in offsets
]
_GROUP = re.compile(r"\(\?<(\w+)>")
_ALL_GROUPS = set(_GROUP.findall("".join(_KNOWN["directives"].values())))
_WEEK_FORMATS = {"week": "%G-%V-%w", "sundayWeek": "%Y-%U-%w", "mondayWeek": "%Y-%W-%w"}
_WEEKDAY_NUMBERS = {name: f"{number}" for number, name in enumerate(("sun", "mon", "tue", "wed", "thu", "fri", "sat"))}


def time_parsers(format: str | None, unit: str | None, zone: str | None) -> list[Parser]:
    """The parsers to try in turn for a column, the fastest first. `zone` applies to times that name none."""
    if not format:
        return [
            partial(_epoch, unit=unit),
            *(_fast_time_in(each, zone) for each in _FAST_FORMATS),
            *_known_time_parsers(zone),
        ]
    general = _time_matching(_pattern_of(format), zone)
    has_whole_clock = ("%H" in format) == ("%M" in format)  # Polars refuses an hour without its minute
    return [_fast_time_in(format, zone) if has_whole_clock and _FAST_DIRECTIVES.fullmatch(format) else general, general]


def is_time_format(format: str) -> bool:
    """Whether a format has only known directives, and names a whole day."""
    try:
        names = set(_GROUP.findall(_pattern_of(format)))
    except KeyError:
        return False
    has_day = bool(names & {"month", "monthName"}) if "day" in names else bool(names & {"dayOfYear", *_WEEK_FORMATS})
    return "epoch" in names or (has_day and bool(names & {"year", "shortYear"}))


def _time_in(format: str) -> Parser:
    def parser(text: pl.Series) -> pl.Series:
        times = text.str.to_datetime(format, time_unit="us", strict=False).dt.replace_time_zone(None)
        return times.set(~times.dt.year().is_between(1000, 9999).fill_null(True), None)

    return parser


def _fast_time_in(format: str, zone: str | None) -> Parser:
    """Polars would move a leap second into the next minute, so those are left to the slower parsers."""
    parse = _time_in(format)

    def parser(text: pl.Series) -> pl.Series:
        times = parse(text)
        suspects = (times.to_physical() % 60_000_000 < 1_000_000).arg_true()
        leaps = suspects.filter(text.gather(suspects).str.contains(":60", literal=True)) if len(suspects) else suspects
        times = times.scatter(leaps, None) if len(leaps) else times
        return (
            pl.select(_from_zone(pl.lit(times), zone)).to_series() if zone and not re.search("%#?z", format) else times
        )

    return parser


@cache
def _known_time_parsers(zone: str | None) -> list[Parser]:
    """A table's records have no time of arrival that could supply a year, so formats without one are left out."""
    patterns = (
        re.sub(r"\{([a-zA-Z]+)\}", lambda part: _KNOWN["parts"][part[1]], each) for each in _KNOWN["formats"].values()
    )
    return [_time_matching(pattern.replace(" ", r"(?:\s+)"), zone) for pattern in patterns if "<year>" in pattern]


def _pattern_of(format: str) -> str:
    """Raises `KeyError` for an unknown directive. A format may name a part twice, and the first one counts."""

    def translate(token: re.Match[str]) -> str:
        if token[1] is not None:
            return str(_KNOWN["directives"][token[1]])
        return r"\s+" if token[0].isspace() else rf"(?u:\x{{{ord(token[0]):x}}})"

    spelled_out = re.sub(_KNOWN["directive"], lambda code: _KNOWN["aliases"].get(code[1], code[0]), format.strip())
    pattern = re.sub(rf"{_KNOWN['directive']}|\s+|.", translate, spelled_out)
    return _GROUP.sub(lambda group: "(?:" if pattern.index(group[0]) < group.start() else group[0], pattern)


def _time_matching(pattern: str, zone: str | None) -> Parser:
    names = set(_GROUP.findall(pattern))
    absent = [pl.lit(None, pl.String).alias(name) for name in _ALL_GROUPS - names]
    time = _epoch_of_groups() if "epoch" in names else _time_of_groups(names, zone)

    def parser(text: pl.Series) -> pl.Series:
        groups = text.str.extract_groups(f"(?i-u)^(?<whole>{pattern})$").struct.unnest()
        return groups.with_columns(absent).select(time).to_series() if groups["whole"].count() else _no_times(len(text))

    return parser


def _epoch_of_groups() -> pl.Expr:
    digits = pl.concat_str("epoch", pl.coalesce("fraction", "decimals"), separator=".", ignore_nulls=True)
    return digits.map_batches(lambda text: _epoch(text, "s").fill_null(_epoch(text, None)), TIME)


def _day_of_groups(names: set[str]) -> pl.Expr:
    """Null if the groups do not name one day."""
    short_year = pl.col("shortYear").cast(pl.Int64)
    century = pl.col("century").cast(pl.Int64).fill_null(20 - (short_year >= 69).cast(pl.Int64))
    year = pl.col("year") if "year" in names else (century * 100 + short_year).cast(pl.String)
    if "day" in names:
        named = pl.col("monthName").str.to_lowercase().replace_strict(_MONTH_NUMBERS, default=None)
        month = pl.col("month") if "month" in names else named
        return pl.format("{}-{}-{}", year, month.str.zfill(2), pl.col("day").str.zfill(2)).str.to_date(
            "%F", strict=False
        )
    if "dayOfYear" in names:
        return pl.format("{}-{}", year, "dayOfYear").str.to_date("%Y-%j", strict=False)
    week = next((name for name in _WEEK_FORMATS if name in names), "week")
    named = pl.col("weekday").str.to_lowercase().replace_strict(_WEEKDAY_NUMBERS, default=None)
    weekday = pl.coalesce(named, pl.col("dayOfWeek").replace("7", "0"), pl.lit("0" if week == "sundayWeek" else "1"))
    return pl.format("{}-{}-{}", year, week, weekday).str.to_date(_WEEK_FORMATS[week], strict=False)


def _time_of_groups(names: set[str], zone: str | None) -> pl.Expr:
    """The time that a pattern's named groups spell. This mirrors `timeOf` in parse_time.js."""
    day = _day_of_groups(names)
    hour, minute, second = (_number(pl.col(name)) for name in ("hour", "minute", "second"))
    offset = pl.col("offset").str.replace(":", "").str.pad_end(5, "0")
    zone_hours, zone_minutes = _number(offset.str.slice(1, 2)), _number(offset.str.slice(3))
    is_valid = (hour < 24) & (minute < 60) & (second <= 60) & (zone_hours < 24) & (zone_minutes < 60)
    is_valid &= offset.is_null() | pl.col("hour").is_not_null()  # in 2017-04-12-05:00 it may be the time of day
    if "half" in names:
        half = pl.col("half").str.to_lowercase()
        is_valid &= half.is_null() | hour.is_between(1, 12)
        hour = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * (half == "p").cast(pl.Int64))
    minutes = hour * 60 + minute - _number(offset).sign() * (zone_hours * 60 + zone_minutes)
    fraction = _number(pl.coalesce("fraction", "decimals").str.slice(0, 6).str.pad_end(6, "0"))
    time = day.cast(TIME) + pl.duration(minutes=minutes, seconds=second.clip(0, 59), microseconds=fraction)
    time = pl.when(offset.is_not_null()).then(time).otherwise(_from_zone_name(time, pl.col("zone"), zone))
    return pl.when(is_valid & time.dt.year().is_between(1, 9999)).then(time)


def _from_zone(wall: pl.Expr, zone: str | None) -> pl.Expr:
    """An hour that a change of clocks repeats or skips is read with the offset from before the change."""

    def in_utc(local: pl.Expr) -> pl.Expr:
        zoned = local.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
        return zoned.dt.convert_time_zone("UTC").dt.replace_time_zone(None)

    return pl.coalesce(in_utc(wall), in_utc(wall - _DAY) + _DAY) if zone else wall


def _from_zone_name(wall: pl.Expr, name: pl.Expr, zone: str | None) -> pl.Expr:
    """An abbreviation such as CST has several meanings. `zone` settles it, if that zone has one of them that year."""
    name = name.str.to_uppercase()
    time = pl.when(name.is_null()).then(_from_zone(wall, zone)).when(name.is_in(["Z", "UT", "UTC", "GMT"])).then(wall)
    for moment in (wall, wall + _DAY, wall + 182 * _DAY) if zone else ():
        offset = moment - _from_zone(moment, zone)
        time = time.when(pl.format("{} {}", name, offset.dt.total_minutes()).is_in(_ZONE_MEANINGS)).then(wall - offset)
    return time


def _number(digits: pl.Expr) -> pl.Expr:
    return digits.cast(pl.Int64).fill_null(0)


def _no_times(count: int) -> pl.Series:
    return pl.repeat(None, count, dtype=TIME, eager=True)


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
    times = times.cast(pl.Int64, strict=False).cast(TIME)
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
