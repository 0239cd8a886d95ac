"""How a launch ends early: the errors that have Lemur's exit codes, and SIGINT and SIGTERM."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tailrace.errors import InvalidInput, TailraceError


@contextmanager
def on_stop_signal(handle: Callable[[int], object]) -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()  # no other thread gets signals
    numbers = [signal.SIGINT, signal.SIGTERM] if is_main else []
    before = {number: signal.signal(number, lambda received, _: handle(received)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class ValidationFailed(InvalidInput):
    exit_code = 3


class MissingProgram(InvalidInput):
    exit_code = 12


class UnlistedArgument(InvalidInput):
    exit_code = 20


class InvalidProfile(InvalidInput):
    exit_code = 21


class JobEnded(TailraceError):
    """A step, a signal or the definition itself ended the job, and chose the exit code."""

    def __init__(self, message: str, exit_code: int = 1) -> None:
        super().__init__(message)
        self.exit_code = exit_code


@contextmanager
def stop_signals_deferred() -> Iterator[list[int]]:
    """Hold back stop signals during the block. The list collects them, for the caller to act on."""
    received: list[int] = []
    with on_stop_signal(received.append):
        yield received


class Stopped(KeyboardInterrupt):
    """An interrupt that knows its signal's number."""

    def __init__(self, number: int) -> None:
        self.number = number


def raise_stopped(number: int) -> None:
    raise Stopped(number)
