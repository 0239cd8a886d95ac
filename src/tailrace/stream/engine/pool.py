"""A bounded pool of worker processes, shared by all the buckets of one supervisor."""

import asyncio
from collections import deque
from typing import Self

from tailrace.processes.child import core_count
from tailrace.stream.engine.workers.handle import Worker

IDLE_SECONDS = 5.0


class WorkerPool:
    """Workers start on demand, and stop after a few idle seconds.

    To avoid deadlock, only a caller that holds no worker may wait in `lease`. Others use `lease_if_free`.
    """

    def __init__(self, size: int | None = None) -> None:
        self.size = size or core_count()
        self._leased: set[Worker] = set()
        self._idle: dict[Worker, asyncio.TimerHandle] = {}
        self._waiters: deque[asyncio.Future[Worker]] = deque()
        self._stopping: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for worker in [*self._leased, *self._idle]:
            self._stop(worker)
        await asyncio.gather(*self._stopping)

    @property
    def is_contended(self) -> bool:
        """Whether anyone is waiting for a worker."""
        return any(not waiter.done() for waiter in self._waiters)

    def warm(self, count: int) -> None:
        """Start workers in advance, so that they load V8 while the supervisor is still starting."""
        for worker in filter(None, [self.lease_if_free() for _ in range(count)]):
            self._make_idle(worker)

    async def lease(self) -> Worker:
        if worker := self.lease_if_free():
            return worker
        waiter: asyncio.Future[Worker] = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        try:
            return await waiter
        except asyncio.CancelledError:
            if not waiter.cancelled():
                self.release(waiter.result())
            raise

    def lease_if_free(self) -> Worker | None:
        if len(self._leased) >= self.size:
            return None
        for worker in [worker for worker in self._idle if not worker.is_alive]:
            self._stop(worker)
        if self._idle:
            worker, timer = self._idle.popitem()
            timer.cancel()
        else:
            worker = Worker()
        self._leased.add(worker)
        return worker

    def replace(self, worker: Worker) -> Worker:
        """Stop a leased worker, and lease a new one instead."""
        self._stop(worker)
        self._leased.add(replacement := Worker())
        return replacement

    def release(self, worker: Worker) -> None:
        if worker not in self._leased:
            return
        if worker.is_alive and worker.is_idle:
            worker.request("close")
            self._make_idle(worker)
        else:
            self._stop(worker)  # a busy worker may be in an endless loop
        while self._waiters and len(self._leased) < self.size:
            if not (waiter := self._waiters.popleft()).done() and (free := self.lease_if_free()):
                waiter.set_result(free)

    def _make_idle(self, worker: Worker) -> None:
        self._leased.remove(worker)
        self._idle[worker] = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._stop, worker)

    def _stop(self, worker: Worker) -> None:
        self._leased.discard(worker)
        if timer := self._idle.pop(worker, None):
            timer.cancel()
        worker.kill()
        self._stopping.add(task := asyncio.create_task(worker.close()))
        task.add_done_callback(self._stopping.discard)
