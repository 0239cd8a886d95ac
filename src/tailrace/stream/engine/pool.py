"""A capped pool of worker processes, shared by all the buckets of one supervisor."""

import asyncio
from collections import deque
from typing import Self

from tailrace.processes.child import core_count
from tailrace.stream.engine.workers.handle import Worker

IDLE_SECONDS = 5.0


class WorkerPool:
    """Workers start when they are first needed, and end when they have been idle for a few seconds.

    Only a holder of no worker may wait for one, so leasing cannot deadlock.
    """

    def __init__(self, size: int | None = None) -> None:
        self.size = size or core_count()
        self._leased: set[Worker] = set()
        self._idle: dict[Worker, asyncio.TimerHandle] = {}
        self._waiting: deque[asyncio.Future[Worker]] = deque()
        self._ending: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for worker in [*self._leased, *self._idle]:
            self._end(worker)
        await asyncio.gather(*self._ending)

    @property
    def is_contended(self) -> bool:
        """Whether anyone is waiting for a worker."""
        return any(not waiter.done() for waiter in self._waiting)

    def warm(self, count: int) -> None:
        """Start workers ahead of need, so that they load while the supervisor does."""
        for worker in filter(None, [self.lease_if_free() for _ in range(count)]):
            self._rest(worker)

    async def lease(self) -> Worker:
        if worker := self.lease_if_free():
            return worker
        waiter: asyncio.Future[Worker] = asyncio.get_running_loop().create_future()
        self._waiting.append(waiter)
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
            self._end(worker)
        if self._idle:
            worker, timer = self._idle.popitem()
            timer.cancel()
        else:
            worker = Worker()
        self._leased.add(worker)
        return worker

    def replace(self, worker: Worker) -> Worker:
        """End a leased worker, and lease a new one in its place."""
        self._end(worker)
        self._leased.add(fresh := Worker())
        return fresh

    def release(self, worker: Worker) -> None:
        if worker not in self._leased:
            return
        if worker.is_alive and worker.is_idle:
            worker.ask("close")
            self._rest(worker)
        else:
            self._end(worker)  # it may be deep in an endless loop
        while self._waiting and len(self._leased) < self.size:
            if not (waiter := self._waiting.popleft()).done() and (free := self.lease_if_free()):
                waiter.set_result(free)

    def _rest(self, worker: Worker) -> None:
        self._leased.remove(worker)
        self._idle[worker] = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._end, worker)

    def _end(self, worker: Worker) -> None:
        self._leased.discard(worker)
        if timer := self._idle.pop(worker, None):
            timer.cancel()
        worker.kill()
        self._ending.add(task := asyncio.create_task(worker.end()))
        task.add_done_callback(self._ending.discard)
