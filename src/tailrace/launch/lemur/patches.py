"""Patch Basilisp where it lacks a Clojure function, or would give a step other arguments than Clojure does."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from numbers import Number
from operator import methodcaller
from typing import Any

import immutables
from basilisp.lang import map as persistent_map
from basilisp.lang import runtime, vector
from basilisp.lang.interfaces import ISeq, ISequential
from basilisp.lang.seq import sequence
from basilisp.lang.symbol import symbol

from tailrace.launch.job.values import to_text
from tailrace.launch.lemur import java

_MAX_ORDERED_MAP_SIZE = 256  # each change copies it; Clojure promises no order beyond 8
# Python's operators accept text, and options are text: after `--n 5`, (* n 2) would give "55".
_ARITHMETIC = ("+", "*", "<", ">", "<=", ">=", "==", "max", "min", "mod", "zero?")


@cache
def patch_library(library: str) -> None:
    """Patch one library. Only job definitions see the patches, since compiled libraries call each other directly."""
    namespace = runtime.Namespace.get(symbol(library))
    functions = _PATCHES.get(library, {})
    if library == runtime.CORE_NS:
        functions = functions | {name: _numbers_only(name, namespace.find(symbol(name)).value) for name in _ARITHMETIC}
        functions["array-map"] = namespace.find(symbol("hash-map")).value
        persistent_map._Map = _OrderedEntries
        persistent_map.EMPTY._inner = _OrderedEntries()
    for name, function in functions.items():
        runtime.Var.intern(namespace, symbol(name), function)


class _OrderedEntries(dict[Any, Any]):
    """Replaces the `immutables.Map` inside each Basilisp map, whose order changes from run to run."""

    def mutate(self) -> Any:
        return _OrderedEntries(self) if len(self) < _MAX_ORDERED_MAP_SIZE else immutables.Map(self).mutate()

    def finish(self) -> "_OrderedEntries":
        return self

    def update(self, *others: Any) -> "_OrderedEntries":  # type: ignore[override]
        return _OrderedEntries(pair for pairs in (self.items(), *others) for pair in pairs)

    set = dict.__setitem__
    __enter__ = finish

    def __exit__(self, *_: object) -> None:
        pass

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(immutables.Map(self))


def _numbers_only(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def checked(*values: Any) -> Any:
        for value in values:
            if not isinstance(value, Number):
                shown = runtime.lrepr(value)
                raise TypeError(f"{name} takes numbers, not {shown}. For an option, use util/as-int or parse-double.")
        return function(*values)

    return checked


def _str(*parts: Any) -> str:
    return "".join(to_text(part) if isinstance(part, float | None) else runtime.lstr(part) for part in parts)


def _items(values: Any) -> Iterable[Any]:
    return runtime.to_seq(values) or ()


def _flatten(values: Any) -> Any:
    """Basilisp's own `flatten` drops strings, nil and maps."""
    return sequence(list(_leaves(values)))


def _leaves(values: Any) -> Iterator[Any]:
    for item in _items(values) if isinstance(values, ISequential | ISeq) else ():
        yield from _leaves(item) if isinstance(item, ISequential | ISeq) else [item]


def _groups(match: re.Match[str]) -> Any:
    return vector.v(match[0], *match.groups()) if match.re.groups else match[0]


def _re_seq(pattern: re.Pattern[str], whole: str) -> Any:
    return runtime.to_seq([_groups(match) for match in pattern.finditer(whole)])


def _line_seq(reader: Iterable[str]) -> Any:
    return runtime.to_seq([line.rstrip("\r\n") for line in reader])


def _join(*arguments: Any) -> str:
    *separator, values = arguments
    return _str(*separator).join(map(_str, _items(values)))


def _split(whole: str, pattern: re.Pattern[str] | str, limit: int = 0) -> Any:
    return vector.vector(java.split(whole, pattern, limit))


def _replace(whole: str, old: Any, new: Any, *, at_most: int = 0) -> str:
    replacement = new if isinstance(new, str) else lambda match: new(_groups(match))
    return java.replace(whole, old, replacement, at_most=at_most)


_PATCHES: dict[str, dict[str, Callable[..., Any]]] = {
    "basilisp.core": {
        "str": _str,
        "format": java.java_format,
        "flatten": _flatten,
        "line-seq": _line_seq,
        "re-seq": _re_seq,
    },
    "basilisp.string": {
        "join": _join,
        "split": _split,
        "split-lines": lambda whole: _split(whole, re.compile(r"\r?\n")),
        "replace": _replace,
        "replace-first": partial(_replace, at_most=1),
        "re-quote-replacement": lambda new: re.sub(r"[\\$]", r"\\\g<0>", new),
        "triml": str.lstrip,
        "trimr": str.rstrip,
        "trim-newline": methodcaller("rstrip", "\r\n"),
    },
    "basilisp.io": {"file": java.file_name, "as-file": java.file_name},
}
