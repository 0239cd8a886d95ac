"""What a job definition is made of, in whichever language it was written."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from tailrace.errors import Problem


class Keyword(str):
    """Clojure's `:name`. As a key it is the same as its name; as an argument it keeps its colon."""

    __slots__ = ()


class Place(NamedTuple):
    file: str | None = None
    line: int | None = None

    def problem(self, message: str) -> Problem:
        return Problem(message, self.file, self.line)

    def __str__(self) -> str:
        return ":".join(str(part) for part in self if part)


NOWHERE = Place()


class Setting(NamedTuple):
    key: Any
    value: Any
    place: Place = NOWHERE


class Table(dict[Any, Any]):
    """Keys with values that remember where they were written."""

    def __init__(self, settings: Iterable[Setting] = ()) -> None:
        self.places: dict[Any, Place] = {}
        for setting in settings:
            self.put(*setting)

    def put(self, key: Any, value: Any, place: Place) -> None:
        self[key] = value
        self.places[key] = place


def settings_of(mapping: Mapping[Any, Any]) -> list[Setting]:
    places = mapping.places if isinstance(mapping, Table) else {}
    return [Setting(key, value, places.get(key, NOWHERE)) for key, value in mapping.items()]


def nested_settings(mapping: Mapping[Any, Any]) -> Iterator[Setting]:
    """The settings of a map and of the maps in it, such as its profiles."""
    for setting in settings_of(mapping):
        yield setting
        if isinstance(setting.value, Mapping):
            yield from nested_settings(setting.value)


def is_set(value: Any) -> bool:
    """Clojure's truth, in which 0 and "" count."""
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


def words(value: Any) -> tuple[str, ...]:
    return tuple(map(text, flatten(value)))


def text(value: Any) -> str:
    """A value as Clojure's `str` spells it, which is what the programs that Lemur started have always been given."""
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
    return "nil" if value is None else text(value)


def _java_double(number: float) -> str:
    if not math.isfinite(number):
        return repr(number).replace("inf", "Infinity").replace("nan", "NaN")
    if number == 0 or 1e-3 <= abs(number) < 1e7:
        return repr(number)
    shortest = next(spelled for digits in range(1, 17) if float(spelled := f"{number:.{digits}e}") == number)
    mantissa, exponent = shortest.split("e")
    return f"{mantissa}E{int(exponent)}"
