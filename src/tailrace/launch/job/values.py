"""The values and settings that a job definition is made of, in any of its languages."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from tailrace.errors import Problem


class Keyword(str):
    """Clojure's `:name`. As a key it equals its name, and as an argument it keeps its colon."""

    __slots__ = ()


class SourceLocation(NamedTuple):
    file: str | None = None
    line: int | None = None

    def problem(self, message: str) -> Problem:
        return Problem(message, self.file, self.line)

    def __str__(self) -> str:
        return ":".join(str(part) for part in self if part)


UNKNOWN_LOCATION = SourceLocation()


class Setting(NamedTuple):
    key: Any
    value: Any
    location: SourceLocation = UNKNOWN_LOCATION


class SettingsMap(dict[Any, Any]):
    """A dict that remembers where each key was written."""

    def __init__(self, settings: Iterable[Setting] = ()) -> None:
        self.locations: dict[Any, SourceLocation] = {}
        for setting in settings:
            self.put(*setting)

    def put(self, key: Any, value: Any, location: SourceLocation) -> None:
        self[key] = value
        self.locations[key] = location


def settings_of(mapping: Mapping[Any, Any]) -> list[Setting]:
    locations = mapping.locations if isinstance(mapping, SettingsMap) else {}
    return [Setting(key, value, locations.get(key, UNKNOWN_LOCATION)) for key, value in mapping.items()]


def nested_settings(mapping: Mapping[Any, Any]) -> Iterator[Setting]:
    """The settings of a map and of the maps in it, such as its profiles."""
    for setting in settings_of(mapping):
        yield setting
        if isinstance(setting.value, Mapping):
            yield from nested_settings(setting.value)


def is_set(value: Any) -> bool:
    """Clojure's truth test: only nil and false are false, so 0 and "" are set."""
    return value is not None and value is not False


def as_list(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return list(value)
    return [] if value is None else [value]


def flatten(value: Any) -> Iterator[Any]:
    """The items of nested lists, without nil."""
    for item in as_list(value):
        if isinstance(item, list | tuple):
            yield from flatten(item)
        elif item is not None:
            yield item


def to_strings(value: Any) -> tuple[str, ...]:
    return tuple(map(to_text, flatten(value)))


def to_text(value: Any) -> str:
    """Format a value as Clojure's `str` does, because the programs that Lemur started expect that form."""
    match value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case Keyword():
            return ":" + value
        case float():
            return _java_double(value)
        case list() | tuple():
            return f"({' '.join(map(_literal, value))})"
        case Mapping():
            return "{" + ", ".join(f"{_literal(key)} {_literal(item)}" for key, item in value.items()) + "}"
    return str(value)


def _literal(value: Any) -> str:
    if isinstance(value, str) and not isinstance(value, Keyword):
        return '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'
    return "nil" if value is None else to_text(value)


def _java_double(number: float) -> str:
    if not math.isfinite(number):
        return repr(number).replace("inf", "Infinity").replace("nan", "NaN")
    if number == 0 or 1e-3 <= abs(number) < 1e7:
        return repr(number)
    shortest = next(written for digits in range(1, 17) if float(written := f"{number:.{digits}e}") == number)
    mantissa, exponent = shortest.split("e")
    return f"{mantissa}E{int(exponent)}"
