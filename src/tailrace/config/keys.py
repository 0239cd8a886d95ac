"""The keys that a settings class declares. The reference page and the JSON Schemas are both made from this."""

import ast
import dataclasses
import inspect
from datetime import timedelta
from itertools import pairwise
from typing import Any, NamedTuple, get_type_hints

from tailrace.config.values import format_duration

_GB = 1 << 30


class Key(NamedTuple):
    name: str
    hint: Any
    meaning: str
    is_required: bool
    default: str | int | bool | None
    """The default as a user would write it; `None` where it is empty."""


def keys_of(kind: type) -> list[Key]:
    hints, meanings = get_type_hints(kind, include_extras=True), _docstrings(kind)
    return [
        Key(
            field.name.removesuffix("_"),
            hints[field.name],
            " ".join(meanings[field.name].split()),
            field.default is field.default_factory is dataclasses.MISSING,
            _as_written(field.default),
        )
        for field in dataclasses.fields(kind)
    ]


def _docstrings(kind: type) -> dict[str, str]:
    """Python keeps no docstring of a field, so they are read from the source."""
    found = {}
    for base in reversed(kind.__mro__[:-1]):
        for statements in pairwise(ast.iter_child_nodes(ast.parse(inspect.getsource(base)).body[0])):
            match statements:
                case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    found[name] = text
    return found


def _as_written(default: object) -> str | int | bool | None:
    match default:
        case dataclasses.MISSING | None | () | "":
            return None
        case timedelta():
            return format_duration(default)
        case int():
            return f"{default // _GB}GB" if default and default % _GB == 0 else default
    return None if dataclasses.is_dataclass(default) else str(default)
