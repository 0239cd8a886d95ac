"""Worker processes that run functions.

They are plain children, not `multiprocessing`'s: those would import the caller's script again, or fork its threads.
"""

import os
import pickle
import socket
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from queue import SimpleQueue
from typing import Any, Self, TypeVar

from tailrace.collect.operators.workers import TUNING
from tailrace.errors import TailraceError
from tailrace.processes.child import core_count

T = TypeVar("T")

LEAST_WORKER_BYTES = 160 << 20


class ProcessPool:
    def __init__(self, memory: int, workers: int | None = None) -> None:
        self.size = workers or max(1, min(core_count(), memory // LEAST_WORKER_BYTES))
        self.worker_bytes = memory // self.size
        self._workers = [_Worker() for _ in range(self.size)]
        self._idle: SimpleQueue[_Worker] = SimpleQueue()
        for worker in self._workers:
            self._idle.put(worker)
        self._callers = ThreadPoolExecutor(self.size)
        self._is_closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Calls that are under way fail at once."""
        self._is_closed = True
        for worker in self._workers:
            worker.stop()
        self._callers.shutdown()
        for worker in self._workers:
            worker.channel.close()

    def run(self, call: Callable[[], T]) -> T:
        return self._callers.submit(self._run, call).result()

    def run_all(self, calls: Iterable[Callable[[], T]]) -> Iterator[T]:
        """Results in order. Calls are drawn only as workers are ready for them, and none outlives a failure."""
        running: deque[Future[T]] = deque()
        try:
            for call in calls:
                running.append(self._callers.submit(self._run, call))
                if len(running) > self.size:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
        finally:
            wait([future for future in running if not future.cancel()])

    def _run(self, call: Callable[[], T]) -> T:
        worker = self._idle.get()
        try:
            is_done, result = worker.exchange(call)
        except (OSError, EOFError, pickle.UnpicklingError):
            status = worker.stop()
            if not self._is_closed:
                self._workers.append(worker := _Worker())
            raise TailraceError(f"a worker died with status {status}. If memory ran out, lower --memory.") from None
        finally:
            self._idle.put(worker)
        if not is_done:
            raise result
        value: T = result
        return value


class _Worker:
    def __init__(self) -> None:
        self.channel, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "tailrace.collect.local.worker", str(theirs.fileno())],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                env=os.environ | TUNING | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                start_new_session=True,
            )

    def exchange(self, call: Callable[[], object]) -> Any:
        with self.channel.makefile("rwb") as stream:
            pickle.dump(call, stream, pickle.HIGHEST_PROTOCOL)
            stream.flush()
            return pickle.load(stream)

    def stop(self) -> int:
        with self._process as process:
            process.kill()
        return process.returncode
