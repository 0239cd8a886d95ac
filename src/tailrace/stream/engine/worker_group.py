"""The workers that one pump holds, and how events are shared among them.

Any worker can map a batch. The first one, the keeper, holds all the state and sees every event in order, which is why
results cannot depend on the number of workers. It maps batches too, when it has the least to do.
"""

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from tailrace.records.batch import Span
from tailrace.stream.engine.events import EndOfInput, Event, KernelCall, RecordsArrived, SourceEnded, SourceOpened, Tick
from tailrace.stream.engine.limits import Blame
from tailrace.stream.engine.pool import WorkerPool
from tailrace.stream.engine.workers.handle import Worker, WorkerLost
from tailrace.stream.script.definition import DayPartitioning, Script
from tailrace.stream.script.output import KernelOutput

_BATCHES_PER_WORKER = 4
_WORTH_A_WORKER = 32 << 10


@dataclass(frozen=True)
class Save:
    """Take a checkpoint, in its turn among the events."""

    is_full: bool


@dataclass(frozen=True)
class Ask:
    """Call a method of the keeper's kernel that takes no arguments."""

    method: Literal["settle", "summary"]


@dataclass
class PendingEvent:
    event: Event | Save | Ask
    blame: Blame = field(default_factory=Blame)
    answer: "asyncio.Task[Any]" = field(init=False)


class WorkerGroup:
    def __init__(self, script: Script, filing: DayPartitioning | None, pool: WorkerPool) -> None:
        self._script, self._filing, self._pool = script, filing, pool
        self._most = 1 if script.traits.one_worker_because else min(script.settings.workers or pool.size, pool.size)
        self._workers: list[Worker] = []
        self._load = Counter[Worker]()
        self._turn: asyncio.Future[bool] | None = None
        """Done when the latest job has reached the keeper, or has failed to."""

    @property
    def capacity(self) -> int:
        """How many jobs it takes to keep every worker busy."""
        return _BATCHES_PER_WORKER * len(self._workers)

    async def start(self, checkpoints: Sequence[bytes]) -> None:
        """Give the keeper the state of some checkpoints. No job may be under way. Dead workers are replaced."""
        workers = self._workers or [await self._pool.lease()]
        self._workers = [worker if worker.is_alive else self._pool.replace(worker) for worker in workers]
        self._turn, self._load = None, Counter()
        for helper in self._workers[1:]:
            helper.ask("start", self._script, self._filing, ())
        await self._workers[0].ask("start", self._script, self._filing, checkpoints)

    def release(self) -> None:
        while self._workers:
            self._pool.release(self._workers.pop())

    def submit(self, job: PendingEvent) -> None:
        worker = self._least_loaded(job.event) if isinstance(job.event, RecordsArrived) else None
        previous, self._turn = self._turn, asyncio.get_running_loop().create_future()
        job.answer = asyncio.create_task(self._run(job, worker, previous, self._turn))

    def _least_loaded(self, event: RecordsArrived) -> Worker:
        worker = min(reversed(self._workers), key=self._load.__getitem__)
        is_large = isinstance(event.piece, Span) or len(event.piece.data) >= _WORTH_A_WORKER
        if self._load[worker] and is_large and len(self._workers) < self._most and (free := self._pool.lease_if_free()):
            free.ask("start", self._script, self._filing, ())
            self._workers.append(worker := free)
        self._load[worker] += 1
        return worker

    async def _run(
        self,
        job: PendingEvent,
        worker: Worker | None,
        previous: "asyncio.Future[bool] | None",
        turn: "asyncio.Future[bool]",
    ) -> Any:
        event, skipped, keeper = job.event, job.blame.skipped, self._workers[0]
        try:
            mapped = None
            if worker and isinstance(event, RecordsArrived) and worker is not keeper:
                mapped = await self._take(worker, "map", event, skipped)
                if not self._script.traits.keeps_state:
                    return mapped
            if self._script.traits.keeps_state and previous and not await previous:
                raise WorkerLost
            if not isinstance(event, RecordsArrived):
                answer = keeper.ask("call", *_request(event, skipped))
            elif mapped is None:
                answer = self._take(keeper, "process", event, skipped)
            else:
                source = event.piece.path if isinstance(event.piece, Span) else event.piece.source
                answer = keeper.ask("call", "fold", mapped.mapped, source, event.arrival_ms, skipped)
            turn.set_result(True)
            return mapped.followed_by(await answer) if mapped else await answer
        except WorkerLost as loss:
            job.blame.note(loss, self._script)
            raise
        finally:
            if not turn.done():
                turn.set_result(False)

    def _take(
        self, worker: Worker, method: str, event: RecordsArrived, skipped: object
    ) -> "asyncio.Future[KernelOutput]":
        answer = worker.ask("take", method, event.piece, event.format, event.arrival_ms, skipped)
        answer.add_done_callback(lambda _: self._load.subtract([worker]))
        return answer


def _request(
    event: SourceOpened | SourceEnded | Tick | EndOfInput | KernelCall | Save | Ask, skipped: object
) -> tuple[object, ...]:
    match event:
        case SourceOpened():
            return "opened", event.source, skipped
        case SourceEnded():
            return "ended", event.source, skipped
        case Tick():
            return "tick", event.now_ms, dict(event.quiet_until_ms), skipped
        case EndOfInput():
            return "finish", event.now_ms, event.close_windows, skipped
        case KernelCall():
            return event.method, *event.arguments, skipped
        case Save():
            return "checkpoint", event.is_full
        case Ask():
            return (event.method,)
