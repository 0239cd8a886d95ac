"""Blocking calls, kept out of asyncio's own pool: commits need that, and a server or a mount can hang for good."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


class SerialExecutor:
    """Runs one connector's calls, one at a time. It has no thread while idle, and a hung call cannot stop an exit."""

    def __init__(self) -> None:
        self._turn = threading.Lock()

    def call(self, work: Callable[[], T]) -> asyncio.Future[T]:
        return asyncio.wrap_future(self.start(work))

    def start(self, work: Callable[[], T]) -> Future[T]:
        """For work that nobody waits for, such as closing what a cancelled call may still be using."""
        outcome: Future[T] = Future()
        outcome.set_running_or_notify_cancel()

        def run() -> None:
            with self._turn:
                try:
                    outcome.set_result(work())
                except Exception as error:
                    outcome.set_exception(error)

        threading.Thread(target=run, name="connector", daemon=True).start()
        return outcome
