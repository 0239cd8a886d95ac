"""Format, split and replace text by Java's rules. Jobs build arguments this way, and Python's rules differ."""

import re
from collections.abc import Callable
from decimal import ROUND_HALF_UP, Decimal, localcontext
from itertools import count
from typing import Any

from tailrace.launch.job.values import is_set, to_text

_FIELD = re.compile(r"%(?:(\d+)\$)?([-+ ,0]*)(\d*)(?:\.(\d+))?(.?)", re.DOTALL)
_IN_REPLACEMENT = re.compile(r"\\(.)|\$(\d)|\$\{(\w+)\}", re.DOTALL)


def java_format(template: str, *parts: Any) -> str:
    positions = count(1)

    def fill(match: re.Match[str]) -> str:
        position, flags, width, precision, kind = match.groups()
        if kind in ("n", "%"):
            return "\n" if kind == "n" else "%"
        index = int(position or next(positions))
        if not 0 < index <= len(parts):
            raise ValueError(f"format has no value for {match[0]}")
        formatted = _field(parts[index - 1], kind, flags, precision)
        if formatted is None:
            raise ValueError(f'format cannot write "{to_text(parts[index - 1])}" as {match[0]}')
        pad = str.ljust if "-" in flags else str.zfill if "0" in flags else str.rjust
        return pad(formatted, int(width or 0))

    return _FIELD.sub(fill, template)


def _field(value: Any, kind: str, flags: str, precision: str | None) -> str | None:
    options = "".join(flag for flag in "+ ," if flag in flags)
    match kind, value:
        case "S" | "X" | "B", _:
            return (lower := _field(value, kind.lower(), flags, precision)) and lower.upper()
        case "b", _:
            return to_text(is_set(value))
        case "s" | "c", _:
            return ("null" if value is None else to_text(value))[: int(precision) if precision else None]
        case "d" | "o" | "x", int():
            return format(value, options + kind)
        case "f", float() | Decimal():
            with localcontext(rounding=ROUND_HALF_UP):
                return format(Decimal(str(value)), f"{options}.{precision or 6}f")
        case "e", float():
            return format(value, f"{options}.{precision or 6}e")
    return None


def split(whole: str, pattern: re.Pattern[str] | str, limit: int = 0) -> list[str]:
    """Without a limit, empty parts at the end are dropped. Groups in the pattern add no parts."""
    parts, start = list[str](), 0
    for match in _as_pattern(pattern).finditer(whole):
        if len(parts) + 1 == limit:
            break
        if match.end():
            parts.append(whole[start : match.start()])
            start = match.end()
    parts.append(whole[start:])
    while start and not limit and parts and not parts[-1]:
        parts.pop()
    return parts


def replace(
    whole: str, old: re.Pattern[str] | str, new: str | Callable[[re.Match[str]], str], *, at_most: int = 0
) -> str:
    """If `old` is a pattern, `$1` in `new` is a group. If `old` is text, `new` is taken literally."""

    def replacement(found: re.Match[str]) -> str:
        if callable(new):
            return new(found)
        if isinstance(old, str):
            return new
        return _IN_REPLACEMENT.sub(lambda escape: escape[1] or found[escape[3] or int(escape[2])] or "", new)

    return _as_pattern(old).sub(replacement, whole, at_most)


def file_name(*parts: str) -> str:
    """What a `java.io.File` of these parts prints as."""
    return re.sub(r"/+", "/", "/".join(parts)).removesuffix("/") or "/"


def _as_pattern(pattern: re.Pattern[str] | str) -> re.Pattern[str]:
    return re.compile(re.escape(pattern)) if isinstance(pattern, str) else pattern
