"""Ctrl-C and `kill`, for the stretches in which a launch must tidy up before it goes."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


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


@contextmanager
def stop_signals_held() -> Iterator[list[int]]:
    """Gives the signals that arrive meanwhile, for the caller to act on."""
    received: list[int] = []
    with on_stop_signal(received.append):
        yield received


class Stopped(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        self.number = number


def stop(number: int) -> None:
    raise Stopped(number)
