"""The workers that one driver has leased, and the routing of events to them.

Any worker can map a batch. The first is the stateful worker: it holds all state and sees every event in order, so
results cannot depend on the number of workers. It also maps batches when it is the least loaded.
"""

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from tailrace.records.splits import InputSplit
from tailrace.stream.engine.events import EndOfInput, Event, KernelCall, RecordsArrived, SourceEnded, SourceOpened, Tick
from tailrace.stream.engine.pool import WorkerPool
from tailrace.stream.engine.workers.handle import CrashHistory, Worker, WorkerLost
from tailrace.stream.script.definition import DayPartitioning, Script
from tailrace.stream.script.output import KernelOutput

_BATCHES_PER_WORKER = 4
_SCALE_OUT_BYTES = 32 << 10


@dataclass(frozen=True)
class TakeCheckpoint:
    """A checkpoint barrier: the checkpoint covers exactly the events submitted before it."""

    is_full: bool


@dataclass(frozen=True)
class StateQuery:
    """A call, without arguments, to the stateful worker's kernel."""

    method: Literal["validate_state", "summary"]


@dataclass
class PendingEvent:
    event: Event | TakeCheckpoint | StateQuery
    crashes: CrashHistory = field(default_factory=CrashHistory)
    reply: "asyncio.Task[Any]" = field(init=False)


class WorkerGroup:
    def __init__(self, script: Script, partitioning: DayPartitioning | None, pool: WorkerPool) -> None:
        self._script, self._partitioning, self._pool = script, partitioning, pool
        self._max_workers = 1 if script.traits.single_worker_reason else script.settings.workers or pool.size
        self._workers: list[Worker] = []
        self._load = Counter[Worker]()
        self._last_sent: asyncio.Future[bool] | None = None
        """Resolves to whether the latest event reached the stateful worker. The next event waits, which keeps order."""

    @property
    def capacity(self) -> int:
        """How many events must be in flight to keep every worker busy."""
        return _BATCHES_PER_WORKER * len(self._workers)

    async def start(self, checkpoints: Sequence[bytes]) -> None:
        """Replace dead workers, and restore the checkpoints in the stateful worker. No event may be in flight."""
        workers = self._workers or [await self._pool.lease()]
        self._workers = [worker if worker.is_alive else self._pool.replace(worker) for worker in workers]
        self._last_sent, self._load = None, Counter()
        for stateless in self._workers[1:]:
            stateless.request("start", self._script, self._partitioning, ())
        await self._workers[0].request("start", self._script, self._partitioning, checkpoints)

    def release(self) -> None:
        while self._workers:
            self._pool.release(self._workers.pop())

    def submit(self, pending: PendingEvent) -> None:
        worker = self._least_loaded(pending.event) if isinstance(pending.event, RecordsArrived) else None
        previous, self._last_sent = self._last_sent, asyncio.get_running_loop().create_future()
        pending.reply = asyncio.create_task(self._run(pending, worker, previous, self._last_sent))

    def _least_loaded(self, event: RecordsArrived) -> Worker:
        """Choose the worker to map a batch. Lease another if all are busy and the batch is large."""
        worker = min(reversed(self._workers), key=self._load.__getitem__)
        is_large = isinstance(event.records, InputSplit) or len(event.records.data) >= _SCALE_OUT_BYTES
        may_scale_out = is_large and len(self._workers) < self._max_workers
        if self._load[worker] and may_scale_out and (free := self._pool.lease_if_free()):
            free.request("start", self._script, self._partitioning, ())
            self._workers.append(worker := free)
        self._load[worker] += 1
        return worker

    async def _run(
        self,
        pending: PendingEvent,
        worker: Worker | None,
        previous: "asyncio.Future[bool] | None",
        sent: "asyncio.Future[bool]",
    ) -> Any:
        event, skipped, stateful = pending.event, pending.crashes.skipped, self._workers[0]
        try:
            mapped = None
            if worker and isinstance(event, RecordsArrived) and worker is not stateful:
                mapped = await self._send_batch(worker, "map", event, skipped)
                if not self._script.traits.keeps_state:
                    return mapped
            if self._script.traits.keeps_state and previous and not await previous:
                raise WorkerLost
            if not isinstance(event, RecordsArrived):
                reply = stateful.request("call", *_kernel_call(event, skipped))
            elif mapped is None:
                reply = self._send_batch(stateful, "process", event, skipped)
            else:
                source = event.records.path if isinstance(event.records, InputSplit) else event.records.source
                reply = stateful.request("call", "fold", mapped.mapped, source, event.arrival_ms, skipped)
            sent.set_result(True)
            return mapped.followed_by(await reply) if mapped else await reply
        except WorkerLost as loss:
            pending.crashes.record(loss, self._script)
            raise
        finally:
            if not sent.done():
                sent.set_result(False)

    def _send_batch(
        self, worker: Worker, method: str, event: RecordsArrived, skipped: object
    ) -> "asyncio.Future[KernelOutput]":
        reply = worker.request("run_batch", method, event.records, event.format, event.arrival_ms, skipped)
        reply.add_done_callback(lambda _: self._load.subtract([worker]))
        return reply


def _kernel_call(
    event: SourceOpened | SourceEnded | Tick | EndOfInput | KernelCall | TakeCheckpoint | StateQuery, skipped: object
) -> tuple[object, ...]:
    match event:
        case SourceOpened():
            return "opened", event.source, event.now_ms, skipped
        case SourceEnded():
            return "ended", event.source, skipped
        case Tick():
            return "tick", event.now_ms, dict(event.quiet_until_ms), skipped
        case EndOfInput():
            return "finish", event.now_ms, event.close_windows, skipped
        case KernelCall():
            return event.method, *event.arguments, skipped
        case TakeCheckpoint():
            return "checkpoint", event.is_full
        case StateQuery():
            return (event.method,)
