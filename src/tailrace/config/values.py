"""The kinds of value that settings and flags share. Each parser raises `ValueError` with what to write instead."""

import re
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta, tzinfo
from pathlib import Path
from typing import Annotated, Any

from tailrace.config.document import missing_file, typed
from tailrace.config.patterns import parse_regex as parse_regex
from tailrace.config.settings import BesideFile, FromText, Parsed
from tailrace.errors import InvalidInput, did_you_mean

MAX_DAYS = 36_600
_MAX_DIGITS = 18  # fits 64 bits

_SECONDS = {
    name: seconds
    for names, seconds in [
        ("ms msec msecs millisecond milliseconds", 0.001),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours hourly", 3600),
        ("d day days daily", 86_400),
        ("w wk wks week weeks weekly", 604_800),
    ]
    for name in names.split()
}
_NUMBER = r"\d++(?:\.\d++)?"
_TERM = re.compile(rf"({_NUMBER})?\s*([a-z]++)\s*+")
_TERMS = re.compile(rf"(?>{_TERM.pattern})+")


def parse_duration(text: str) -> timedelta:
    """`30s`, `10min`, `2 hours`, `1h30m`, `hourly`, or a number of seconds."""
    if re.search(r"\d\s*M\b", text):
        raise ValueError(f'"{text}" could be minutes or months. Write it like 5min or 30d.')
    spelled = text.strip().lower()
    if re.fullmatch(_NUMBER, spelled):
        spelled += "s"
    terms = _TERM.findall(spelled) if _TERMS.fullmatch(spelled) else []
    if not terms or any(unit not in _SECONDS for _, unit in terms):
        raise ValueError(f'"{text}" is not a duration. Write it like 30s, 5m, 2 hours or 1h30m.')
    seconds = sum(float(count or 1) * _SECONDS[unit] for count, unit in terms)
    if seconds > MAX_DAYS * 86_400:
        raise ValueError(f'"{text}" is over a hundred years.')
    return timedelta(seconds=seconds)


def parse_positive_duration(text: str) -> timedelta:
    duration = parse_duration(text)
    if duration < timedelta(milliseconds=1):
        raise ValueError(f'"{text}" is too short; the minimum is 1ms.')
    return duration


def format_duration(duration: timedelta) -> str:
    """The shortest spelling that `parse_duration` reads back, to the millisecond."""
    left, terms = round(duration.total_seconds() * 1000), []
    for unit in ("d", "h", "m", "s", "ms"):
        count, left = divmod(left, round(_SECONDS[unit] * 1000))
        if count:
            terms.append(f"{count}{unit}")
    return "".join(terms) or "0s"


def parse_size(text: str) -> int:
    """A number of bytes: `512MB`, `1 GiB`, `2g`. The units count in 1,024s."""
    match = re.fullmatch(r"(\d{1,20}(?:\.\d+)?)\s*(?:([kmgt])i?)?b?", text.strip().lower())
    if not match:
        raise ValueError(f'"{text}" is not a size. Write it like 512MB or 2GB.')
    return int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " "))


def parse_count(text: str) -> int:
    """A whole number of at least one."""
    if not re.fullmatch(r"0*[1-9]\d*(_\d+)*", text.strip()):
        raise ValueError(f'"{text}" is not a whole number of at least 1.')
    if len(text.strip().replace("_", "")) > _MAX_DIGITS:
        raise ValueError(f'"{text}" has over {_MAX_DIGITS} digits.')
    return int(text)


def parse_day(text: str) -> date:
    """A UTC day, with its year first so that it has one meaning."""
    spelled, today = text.strip().lower(), datetime.now(UTC).date()
    if spelled in ("today", "yesterday"):
        return today - timedelta(days=spelled == "yesterday")
    match = re.fullmatch(r"(\d{4})(\d\d)(\d\d)", spelled) or re.fullmatch(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)", spelled)
    if not match:
        raise ValueError(f'"{text}" is not a day. Write the year first: 2017-04-12 or 20170412.')
    try:
        return date(*map(int, match.groups()))
    except ValueError as error:
        raise ValueError(f'"{text}" is not a day: {error}.') from None


def parse_days(text: str) -> list[date]:
    """One day, or `A..B` with both ends included."""
    start, dots, end = text.partition("..")
    first, last = parse_day(start), parse_day(end if dots else start)
    if last < first:
        raise ValueError(f'"{text}" ends before it starts.')
    if (last - first).days > MAX_DAYS:
        raise ValueError(f'"{text}" is over a hundred years.')
    return [first + timedelta(days=offset) for offset in range((last - first).days + 1)]


def as_days(days: str | date | Sequence[date]) -> list[date]:
    """Days as Python callers give them."""
    try:
        return parse_days(days) if isinstance(days, str) else [days] if isinstance(days, date) else list(days)
    except ValueError as error:
        raise InvalidInput(str(error)) from None


def parse_encoding(text: str) -> str:
    import codecs

    try:
        b"x".decode(text, "ignore")  # refuses codecs that are not text encodings, such as base64
    except (LookupError, ValueError):
        raise ValueError(f'"{text}" is not an encoding. Common ones are utf-8, cp1252 and utf-16.') from None
    return codecs.lookup(text).name


def parse_timezone(text: str) -> tzinfo:
    from zoneinfo import ZoneInfo, available_timezones

    names = {name.lower(): name for name in available_timezones()}
    if text.lower() not in names:
        raise ValueError(f'"{text}" is not a time zone.{did_you_mean(text, names.values()) or " One is Europe/Paris."}')
    return ZoneInfo(names[text.lower()])


def existing_file(path: Path) -> Path:
    if not path.is_file():
        raise ValueError(f"{path} {missing_file(path)}")
    return path


Duration = Annotated[timedelta, FromText(parse_duration)]
PositiveDuration = Annotated[timedelta, FromText(parse_positive_duration)]
Size = Annotated[int, FromText(parse_size)]
Count = Annotated[int, FromText(parse_count)]
Regex = Annotated[re.Pattern[str], FromText(parse_regex)]
Encoding = Annotated[str, FromText(parse_encoding)]
LocalPath = Annotated[Path, BesideFile()]
ExistingFile = Annotated[Path, BesideFile(existing_file)]
AnyValue = Annotated[Any, Parsed(typed)]
