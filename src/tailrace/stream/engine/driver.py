"""The one loop behind `run`, `test`, `replay` and `stream`: events from a feed, through workers, to a sink."""

import asyncio
import time
from collections import deque
from dataclasses import dataclass
from typing import Any

import msgspec

from tailrace.clock import now_ms
from tailrace.records.batch import Reject, Span
from tailrace.records.reader import decode
from tailrace.records.spans import LineCounter, load
from tailrace.stream.engine.events import (
    Checkpoint,
    EndOfInput,
    Event,
    EventSource,
    KernelCall,
    OutputBatch,
    RecordsArrived,
    Sink,
    Tick,
)
from tailrace.stream.engine.limits import Blame
from tailrace.stream.engine.pool import WorkerPool
from tailrace.stream.engine.program import Program, prepare
from tailrace.stream.engine.worker_group import Ask, PendingEvent, Save, WorkerGroup
from tailrace.stream.engine.workers.handle import WorkerLost
from tailrace.stream.script.definition import DayPartitioning
from tailrace.stream.script.output import KernelOutput, rejects_among, rejects_of

__all__ = ["DayPartitioning", "DriverSummary", "Program", "prepare", "run_driver"]

COMMIT_SECONDS = 1.0
_PATIENCE_WITHOUT_STATE = 5
_MOST_UNCOMMITTED_BYTES = 64 << 20
_CHECKPOINT_BYTES_PER_SECOND = 4 << 20
_LEAST_CHECKPOINT_COST = 4 << 10
_LEAST_CHAIN_BYTES = 1 << 20


@dataclass(frozen=True)
class DriverSummary:
    open_windows: int = 0
    wake_at_ms: int | None = None
    """The earliest wall time at which a tick could give anything; `None` if only new records can."""


async def run_driver(
    program: Program,
    feed: EventSource,
    sink: Sink,
    pool: WorkerPool,
    *,
    partitioning: DayPartitioning | None = None,
    filing: DayPartitioning | None = None,  # TRANSITIONAL: filing -> partitioning
    is_durable: bool = True,
) -> DriverSummary:
    """Go on from the sink's last commit until the feed gives `None`.

    If the sink is not durable, checkpoints serve only to replace a lost worker, and few are taken.
    """
    crew = WorkerGroup(program.script, partitioning or filing, pool)
    try:
        return await _Pump(program, sink, crew, is_durable=is_durable).run(feed)
    finally:
        crew.release()


class _Pump:
    def __init__(self, program: Program, sink: Sink, crew: WorkerGroup, *, is_durable: bool) -> None:
        self._is_durable = is_durable
        self._program, self._sink, self._crew = program, sink, crew
        self._keeps_state = program.script.traits.keeps_state
        self._jobs: deque[PendingEvent] = deque()
        """Under way, oldest first. Their output goes to the sink in this order."""
        self._checkpoints: list[bytes] = []
        self._since_checkpoint: list[PendingEvent] = []
        """With the checkpoints, what it takes to bring a new keeper to where the lost one was."""
        self._position: int | None = None
        self._uncommitted_since: float | None = None
        self._uncommitted_bytes = 0
        self._latest_ms = 0
        self._lines = LineCounter()

    async def run(self, feed: EventSource) -> DriverSummary:
        self._checkpoints = list(await self._sink.restore()) if self._keeps_state else []
        await self._restore()
        coming = asyncio.ensure_future(feed.next())
        try:
            while (event := await self._await_event(coming)) is not None:
                coming = asyncio.ensure_future(feed.next())
                await self._accept(event)
            await self._commit()
            if not self._keeps_state:
                return DriverSummary()
            self._submit(Ask("summary"))
            return DriverSummary(*await self._answer())
        finally:
            waiting = [coming, *(job.answer for job in self._jobs)]
            for task in waiting:
                task.cancel()
            await asyncio.gather(*waiting, return_exceptions=True)

    async def _await_event(self, coming: "asyncio.Future[Event | None]") -> Event | None:
        """Deliver what is ready until there is both another event and room for it."""
        while True:
            while self._jobs and (self._jobs[0].answer.done() or len(self._jobs) >= self._crew.capacity):
                await self._deliver()
            if not coming.done():
                await asyncio.sleep(0)
            if coming.done():
                return coming.result()
            if self._jobs:
                await asyncio.wait([coming, self._jobs[0].answer], return_when=asyncio.FIRST_COMPLETED)
            else:
                await self._commit()
                return await coming

    async def _accept(self, event: Event) -> None:
        if isinstance(event, RecordsArrived):
            self._uncommitted_bytes += 0 if isinstance(event.piece, Span) else len(event.piece.data)
        elif isinstance(event, KernelCall):
            self._uncommitted_bytes += event.size
        elif not self._keeps_state and not isinstance(event, EndOfInput):
            return
        self._submit(event)
        self._uncommitted_since = self._uncommitted_since or time.monotonic()
        patience = _commit_seconds(self._checkpoints) * (1 if self._is_durable else _PATIENCE_WITHOUT_STATE)
        is_overdue = time.monotonic() - self._uncommitted_since >= patience
        if is_overdue or (self._keeps_state and self._uncommitted_bytes >= _MOST_UNCOMMITTED_BYTES):
            self._start_commit()

    def _submit(self, event: Event | Save | Ask) -> None:
        self._jobs.append(job := PendingEvent(event))
        self._crew.submit(job)

    def _start_commit(self) -> None:
        if self._keeps_state:
            self._submit(Ask("settle"))
        self._submit(Save(is_full=_is_full_due(self._checkpoints)))
        self._uncommitted_since, self._uncommitted_bytes = None, 0

    async def _commit(self) -> None:
        if self._uncommitted_since and self._is_durable:
            self._start_commit()
        while self._jobs:
            await self._deliver()

    async def _deliver(self) -> None:
        job = self._jobs[0]
        answer, event = await self._answer(), job.event
        if isinstance(event, Save):
            if self._keeps_state:
                self._checkpoints = [answer] if event.is_full else [*self._checkpoints, answer]
            position, self._position, self._since_checkpoint = self._position, None, []
            await self._sink.commit(position, Checkpoint(answer, event.is_full) if self._keeps_state else None)
            return
        if self._keeps_state:
            self._since_checkpoint.append(PendingEvent(event, job.blame))
        if isinstance(event, KernelCall):
            event.take(answer)
            return
        if isinstance(event, RecordsArrived | EndOfInput) and event.position is not None:
            self._position = event.position
        if isinstance(event, RecordsArrived | Tick | EndOfInput):
            self._latest_ms = event.arrival_ms if isinstance(event, RecordsArrived) else event.now_ms
        rejects = self._rejects(answer, event) if isinstance(event, RecordsArrived) else answer.rejects
        log = self._program.notes + answer.log
        self._program.notes.clear()
        if answer.records or answer.results or rejects or log or answer.counts:
            arrival_ms = self._latest_ms or now_ms()
            await self._sink.write(OutputBatch(answer.records, answer.results, rejects, log, answer.counts, arrival_ms))

    def _rejects(self, outcome: KernelOutput, event: RecordsArrived) -> list[Reject]:
        rejects = outcome.rejects
        if event.parts:
            return rejects + rejects_among(outcome.faults, event.parts)
        if outcome.faults:
            rejects = rejects + rejects_of(outcome.faults, decode(load(event.piece, event.format)))
        if rejects and isinstance(event.piece, Span):
            before = self._lines.lines_before(event.piece)
            rejects = [msgspec.structs.replace(bad, line=bad.line and bad.line + before) for bad in rejects]
        return sorted(rejects, key=lambda reject: reject.line or 0)

    async def _answer(self) -> Any:
        """The oldest job's answer. If a worker is lost, every job under way is done again."""
        while True:
            try:
                answer = await self._jobs[0].answer
            except WorkerLost:
                for ending in await asyncio.gather(*(job.answer for job in self._jobs), return_exceptions=True):
                    if isinstance(ending, Exception) and not isinstance(ending, WorkerLost):
                        raise ending from None
                self._program.notes.append(f"{self._program.script.name}: a worker was lost, and has been replaced.")
                await self._restore()
                for job in self._jobs:
                    self._crew.submit(job)
            else:
                self._jobs.popleft()
                return answer

    async def _restore(self) -> None:
        """Bring the keeper to where the sink is. The sink has the output of these jobs already."""
        blame = Blame()
        while True:
            try:
                await self._crew.start(self._checkpoints)
                for job in self._since_checkpoint:
                    self._crew.submit(job)
                    await job.answer
            except WorkerLost as loss:
                blame.note(WorkerLost(loss.was_running, verdict=loss.verdict), self._program.script)
            else:
                return


def _commit_seconds(checkpoints: list[bytes]) -> float:
    """Commit less often while much state changes, so that saving it stays a small part of the work."""
    return COMMIT_SECONDS * max(1, len(checkpoints[-1]) / _CHECKPOINT_BYTES_PER_SECOND if checkpoints else 1)


def _is_full_due(checkpoints: list[bytes]) -> bool:
    """Start afresh once the changes cost more to restore than the whole state would."""
    if not checkpoints:
        return True
    changes = sum(max(len(change), _LEAST_CHECKPOINT_COST) for change in checkpoints[1:])
    return changes > max(len(checkpoints[0]), _LEAST_CHAIN_BYTES)
