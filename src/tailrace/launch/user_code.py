"""Calling the functions in a job definition: its computed values, validators and hooks."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from tailrace.errors import InvalidInput, TailraceError
from tailrace.launch.values import NOWHERE, Place


class Uncatchable(BaseException):
    """Carries the end of a job past any `catch` in its code, as Lemur's exit went past it."""


def arities(function: Callable[..., Any]) -> frozenset[int]:
    """How many arguments a function asks for. One from Clojure says so itself, and may have several answers."""
    if isinstance(declared := getattr(function, "arities", None), frozenset):
        return declared
    parameters = inspect.signature(function).parameters.values()
    required = [p for p in parameters if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    return frozenset({len(required)})


def place_of(function: Callable[..., Any]) -> Place:
    code = getattr(function, "__code__", None)
    return Place(code.co_filename, code.co_firstlineno) if code else getattr(function, "place", NOWHERE)


def call(function: Callable[..., Any], *arguments: Any) -> Any:
    with blamed_on(place_of(function)):
        return function(*arguments)


def call_with(function: Callable[..., Any], options: Mapping[str, Any]) -> Any:
    """Call a function of the options, which is free to do without them."""
    return call(function) if 0 in arities(function) else call(function, options)


@contextmanager
def blamed_on(place: Place) -> Iterator[None]:
    """Turn what a definition's code throws into a problem at its line."""
    try:
        yield
    except Uncatchable as carrier:
        raise carrier.args[0] from None
    except (TailraceError, BrokenPipeError):
        raise
    except Exception as error:
        import traceback

        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if frame.filename == place.file or frame.filename.endswith(".clj")]
        # Line 1 is also where Basilisp puts the code that it has no line for.
        lines = [Place(frame.filename, frame.lineno) for frame in own if frame.lineno != 1]
        cause = getattr(error, "message", None) or f"{type(error).__name__}: {error}"
        raise InvalidInput((lines[-1] if lines else place).problem(f"this code failed. {cause}")) from error
