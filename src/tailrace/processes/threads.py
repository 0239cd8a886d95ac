"""Blocking calls that can hang on a server or a mount. They stay out of asyncio's thread pool, which commits need."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


class SerialExecutor:
    """Runs calls one at a time. It has no thread while idle, and a hung call cannot keep the process from exiting."""

    def __init__(self) -> None:
        self._lock = threading.Lock()

    def call(self, work: Callable[[], T]) -> asyncio.Future[T]:
        return asyncio.wrap_future(self.start(work))

    def start(self, work: Callable[[], T]) -> Future[T]:
        """Start work that nobody awaits, such as closing what a cancelled call may still be using."""
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()

        def run() -> None:
            with self._lock:
                try:
                    future.set_result(work())
                except Exception as error:
                    future.set_exception(error)

        threading.Thread(target=run, name="connector", daemon=True).start()
        return future
