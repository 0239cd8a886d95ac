"""Call the functions in a job definition (computed values, validators and hooks), and locate their errors."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from tailrace.errors import InvalidInput, TailraceError
from tailrace.launch.job.values import UNKNOWN_LOCATION, SourceLocation


class Uncatchable(BaseException):
    """Wraps an error that ends the job, so that no `catch` in the job's code can stop it. Lemur exited the process."""


def arities(function: Callable[..., Any]) -> frozenset[int]:
    """The numbers of arguments that a function accepts. A Clojure function declares them, and may have several."""
    if isinstance(declared := getattr(function, "arities", None), frozenset):
        return declared
    parameters = inspect.signature(function).parameters.values()
    required = [p for p in parameters if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    return frozenset({len(required)})


def location_of(function: Callable[..., Any]) -> SourceLocation:
    code = getattr(function, "__code__", None)
    return (
        SourceLocation(code.co_filename, code.co_firstlineno)
        if code
        else getattr(function, "location", UNKNOWN_LOCATION)
    )


def call(function: Callable[..., Any], *arguments: Any) -> Any:
    with errors_reported_at(location_of(function)):
        return function(*arguments)


def call_with_options(function: Callable[..., Any], options: Mapping[str, Any]) -> Any:
    """Call a function with the options, or with no argument if it takes none."""
    return call(function) if 0 in arities(function) else call(function, options)


@contextmanager
def errors_reported_at(location: SourceLocation) -> Iterator[None]:
    """Report an exception from the definition's code as a problem at the line that raised it."""
    try:
        yield
    except Uncatchable as wrapper:
        raise wrapper.args[0] from None
    except (TailraceError, BrokenPipeError):
        raise
    except Exception as error:
        import traceback

        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if frame.filename == location.file or frame.filename.endswith(".clj")]
        # Line 1 is also where Basilisp puts the code that it has no line for.
        lines = [SourceLocation(frame.filename, frame.lineno) for frame in own if frame.lineno != 1]
        cause = getattr(error, "message", None) or f"{type(error).__name__}: {error}"
        raise InvalidInput((lines[-1] if lines else location).problem(f"this code failed. {cause}")) from error
