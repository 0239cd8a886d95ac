"""Turning pydantic's validation errors into problems in the user's words, with line numbers."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from tailrace.config.document import Document, Location
from tailrace.errors import Problem, did_you_mean

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

_EXPECTED = {
    "string": "text",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "tuple": "a list",
    "list": "a list",
    "dict": "keys with values",
    "dataclass": "keys with values",
}


class Conflicts(ValueError):
    """Carries the result of `Settings.conflicts` out through pydantic."""


def is_unknown_key(details: "ErrorDetails") -> bool:
    return details["type"] == "unexpected_keyword_argument"


def explain(details: "ErrorDetails", document: Document) -> Iterator[Problem]:
    location, kind, given = details["loc"], details["type"], details["input"]
    cause = details.get("ctx", {}).get("error")
    if isinstance(cause, Conflicts):
        yield from (document.problem((*location, *key), message) for key, message in cause.args[0])
        return
    name = _dotted(document.locate(location)) or "the file"
    section = _dotted(document.locate(location[:-1]))
    within = f" in {section}" if section else ""
    if is_unknown_key(details):
        hint = did_you_mean(str(location[-1]), given) or f" The keys here are {', '.join(given)}."
        message = f'unknown key "{location[-1]}"{within}.{hint}'
    elif kind == "missing":
        message = f'"{location[-1]}" is missing{within}.'
    elif kind == "literal_error":
        choices = details["ctx"]["expected"]
        message = (
            f"{name} must be {choices}, not {_shown(given)}.{did_you_mean(str(given), choices.split(chr(39))[1::2])}"
        )
    elif expected := _EXPECTED.get(kind.split("_")[0]) if kind.endswith(("_type", "_parsing")) else None:
        message = f"{name} must be {expected}, not {_shown(given)}."
    else:
        message = (
            f"{name}: {cause or details['msg'].replace('Input should', 'must').replace('String should', 'must') + '.'}"
        )
    yield document.problem(location, message)


def _dotted(location: Location) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location).lstrip(".")


def _shown(value: object) -> str:
    match value:
        case None:
            return "empty"
        case dict():
            return "keys with values"
        case list():
            return "a list"
    text = str(value)
    return f'"{text}"' if len(text) <= 40 else f'"{text[:40]}…"'
