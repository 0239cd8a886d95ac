"""A pool of worker processes that run pickled calls. Each worker runs this module as its main program.

`multiprocessing` does not fit: it would either import the caller's script again or fork the caller's threads.
"""

import gc
import os
import pickle
import socket
import subprocess
import sys
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from importlib import import_module
from queue import SimpleQueue
from typing import Any, Self, TypeVar, cast

from tailrace.collect.operators.workers import WORKER_ENVIRONMENT
from tailrace.errors import TailraceError
from tailrace.processes.child import core_count, end_with_parent

T = TypeVar("T")

MIN_WORKER_BYTES = 160 << 20


class ProcessPool:
    def __init__(self, memory: int, workers: int | None = None) -> None:
        self.size = workers or max(1, min(core_count(), memory // MIN_WORKER_BYTES))
        self.worker_bytes = memory // self.size
        self._workers = [_Worker() for _ in range(self.size)]
        self._idle: SimpleQueue[_Worker] = SimpleQueue()
        for worker in self._workers:
            self._idle.put(worker)
        self._threads = ThreadPoolExecutor(self.size)
        self._is_closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Kill the workers. Calls in progress fail at once."""
        self._is_closed = True
        for worker in self._workers:
            worker.stop()
        self._threads.shutdown()
        for worker in self._workers:
            worker.channel.close()

    def run(self, call: Callable[[], T]) -> T:
        return self._threads.submit(self._run, call).result()

    def run_all(self, calls: Iterable[Callable[[], T]]) -> Iterator[T]:
        """Yield results in order. `calls` is consumed lazily, and no call is still running after a failure."""
        running: deque[Future[T]] = deque()
        try:
            for call in calls:
                running.append(self._threads.submit(self._run, call))
                if len(running) > self.size:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
        finally:
            wait([future for future in running if not future.cancel()])

    def _run(self, call: Callable[[], T]) -> T:
        worker = self._idle.get()
        try:
            succeeded, result = worker.call(call)
        except (OSError, EOFError, pickle.UnpicklingError):
            status = worker.stop()
            if not self._is_closed:
                self._workers.append(worker := _Worker())
            raise TailraceError(f"a worker died with status {status}. If memory ran out, lower --memory.") from None
        finally:
            self._idle.put(worker)
        if not succeeded:
            raise result
        return cast(T, result)


class _Worker:
    def __init__(self) -> None:
        self.channel, child_end = socket.socketpair()
        with child_end:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "tailrace.collect.local.pool", str(child_end.fileno())],
                stdin=subprocess.PIPE,
                pass_fds=[child_end.fileno()],
                env=os.environ | WORKER_ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                start_new_session=True,
            )

    def call(self, function: Callable[[], object]) -> Any:
        with self.channel.makefile("rwb") as stream:
            pickle.dump(function, stream, pickle.HIGHEST_PROTOCOL)
            stream.flush()
            return pickle.load(stream)

    def stop(self) -> int:
        with self._process as process:
            process.kill()
        return process.returncode


def _serve_calls() -> None:
    end_with_parent()
    gc.disable()  # imports create many objects and no garbage
    for name in ("tailrace.collect.operators.passes", "tailrace.collect.operators.scan", "pyarrow"):
        import_module(name)  # while the parent is still reading the collection file
    gc.freeze()
    gc.set_threshold(100_000)
    gc.enable()
    with suppress(EOFError, OSError), socket.socket(fileno=int(sys.argv[1])).makefile("rwb") as stream:
        while True:
            pickle.dump(_execute(pickle.load(stream)), stream, pickle.HIGHEST_PROTOCOL)
            stream.flush()


def _execute(call: Callable[[], object]) -> tuple[bool, object]:
    try:
        return True, call()
    except (TailraceError, OSError) as error:
        return False, error
    except BaseException:  # Polars's panics are no Exception
        return False, RuntimeError(f"in a worker:\n{traceback.format_exc()}")


if __name__ == "__main__":
    _serve_calls()
