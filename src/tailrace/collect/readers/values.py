"""Values of Parquet and Avro that Python's own types cannot hold, or would spell wrongly."""

import struct
from datetime import date, timedelta

_DAYS_IN_400_YEARS = 146_097  # after which the calendar repeats
_FLOAT32 = struct.Struct("f")


def date_text(days: int) -> str:
    """Write days since 1970 as ISO 8601, in any year."""
    cycles, rest = divmod(days, _DAYS_IN_400_YEARS)
    day = date(1970, 1, 1) + timedelta(rest)
    year = day.year + 400 * cycles
    return f"{year:04}-{day:%m-%d}" if 0 <= year <= 9999 else f"{year:+05}-{day:%m-%d}"


def clock_text(ticks: int, digits: int) -> str:
    """Write a time of day. A tick is a second's fraction with that many digits: 3 means milliseconds."""
    seconds, fraction = divmod(ticks, 10**digits)
    decimals = f".{fraction:0{digits}}".ljust(10, "0").removesuffix("000") if fraction else ""
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{decimals}"


def timestamp_text(ticks: int, digits: int, *, is_utc: bool) -> str:
    days, rest = divmod(ticks, 86_400 * 10**digits)
    return f"{date_text(days)}T{clock_text(rest, digits)}{'Z' if is_utc else ''}"


def shortest_float32(value: float) -> float:
    """Return the shortest decimal that names the same 32-bit float: 0.1 for 0.10000000149011612."""
    for digits in range(6, 10):
        short = float(f"{value:.{digits}g}")
        if _FLOAT32.unpack(_FLOAT32.pack(short))[0] == value:
            return short
    return value
