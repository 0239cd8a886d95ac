"""A bounded pool of worker processes, shared by all the buckets of one supervisor."""

import asyncio
import time
from collections import deque
from typing import Self

from tailrace.processes.child import core_count
from tailrace.stream.engine.workers.handle import Worker

IDLE_SECONDS = 5.0
STALLED_SECONDS = 1.0
"""A worker is overdue once others wait and a single request has taken this long."""
OVERDUE_SECONDS = 2.5
"""Any worker is overdue once others have waited this long for it."""
_MIN_OVERDUE_LIMIT = 16
_POLL_SECONDS = 0.1


class WorkerPool:
    """Workers start on demand, and stop after a few idle seconds.

    A driver gives its workers back soon after others start to wait, but only between batches, and a slow or endless
    script can hold a batch for hours. Such an overdue worker stops counting towards `size`. Whoever waits then gets a
    new worker, and the operating system shares the processors between the two.

    To avoid deadlock, only a caller that holds no worker may wait in `lease`. Others use `lease_if_free`.
    """

    def __init__(self, size: int | None = None) -> None:
        self.size = size or core_count()
        self._leased: dict[Worker, float] = {}
        """Each leased worker, with the monotonic time at which its lease began or, if later, others began to wait."""
        self._overdue: set[Worker] = set()
        self._poll: asyncio.TimerHandle | None = None
        self._idle: dict[Worker, asyncio.TimerHandle] = {}
        self._waiters: deque[asyncio.Future[Worker]] = deque()
        self._stopping: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._poll:
            self._poll.cancel()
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
        if self._has_room:
            return self._take()
        if not self.is_contended:
            self._leased = dict.fromkeys(self._leased, time.monotonic())
        waiter: asyncio.Future[Worker] = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        if not self._poll:
            self._find_overdue()
        try:
            return await waiter
        except asyncio.CancelledError:
            if not waiter.cancelled():
                self.release(waiter.result())
            raise

    def lease_if_free(self) -> Worker | None:
        """Lease a worker only if a processor is free for it, so overdue workers count here."""
        return self._take() if len(self._leased) < self.size else None

    def replace(self, worker: Worker) -> Worker:
        """Stop a leased worker, and continue its lease with a new one."""
        replacement = Worker()
        self._leased[replacement] = self._leased.get(worker, time.monotonic())
        if worker in self._overdue:
            self._overdue.add(replacement)
        self._stop(worker)
        return replacement

    def release(self, worker: Worker) -> None:
        if worker not in self._leased:
            return
        if worker.is_alive and worker.is_idle:
            worker.request("close")
            self._make_idle(worker)
        else:
            self._stop(worker)  # a busy worker may be in an endless loop
        self._serve_waiters()

    @property
    def _has_room(self) -> bool:
        """The limit on overdue workers keeps an overloaded machine from starting a process for every bucket."""
        return len(self._leased) < self.size + min(len(self._overdue), max(2 * self.size, _MIN_OVERDUE_LIMIT))

    def _take(self) -> Worker:
        for worker in [worker for worker in self._idle if not worker.is_alive]:
            self._stop(worker)
        if self._idle:
            worker, timer = self._idle.popitem()
            timer.cancel()
        else:
            worker = Worker()
        self._leased[worker] = time.monotonic()
        return worker

    def _serve_waiters(self) -> None:
        while self._waiters and self._has_room:
            if not (waiter := self._waiters.popleft()).done():
                waiter.set_result(self._take())

    def _find_overdue(self) -> None:
        """Runs repeatedly while anyone waits."""
        self._poll = None
        if self.is_contended:
            self._poll = asyncio.get_running_loop().call_later(_POLL_SECONDS, self._find_overdue)
            now = time.monotonic()
            for worker, since in self._leased.items():
                if now - since > OVERDUE_SECONDS or worker.busy_seconds > STALLED_SECONDS:
                    self._overdue.add(worker)
            self._serve_waiters()

    def _end_lease(self, worker: Worker) -> None:
        self._leased.pop(worker, None)
        self._overdue.discard(worker)

    def _make_idle(self, worker: Worker) -> None:
        self._end_lease(worker)
        self._idle[worker] = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._stop, worker)

    def _stop(self, worker: Worker) -> None:
        self._end_lease(worker)
        if timer := self._idle.pop(worker, None):
            timer.cancel()
        worker.kill()
        self._stopping.add(task := asyncio.create_task(worker.close()))
        task.add_done_callback(self._stopping.discard)
