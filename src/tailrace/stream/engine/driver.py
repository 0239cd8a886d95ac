"""The driver loop behind `run`, `test`, `replay` and `stream`: events from a source, through workers, to a sink."""

import asyncio
import time
from collections import deque
from dataclasses import dataclass
from typing import Any

import msgspec

from tailrace.clock import now_ms
from tailrace.records.batch import Reject
from tailrace.records.reader import decode
from tailrace.records.splits import InputSplit, LineCounter, load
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
from tailrace.stream.engine.pool import WorkerPool
from tailrace.stream.engine.program import Program, prepare
from tailrace.stream.engine.runaway import RunawayScript
from tailrace.stream.engine.worker_group import PendingEvent, StateQuery, TakeCheckpoint, WorkerGroup
from tailrace.stream.engine.workers.handle import CrashHistory, WorkerLost
from tailrace.stream.script.definition import DayPartitioning
from tailrace.stream.script.output import KernelOutput, rejects_among, rejects_of

__all__ = ["DayPartitioning", "DriverSummary", "Program", "RunawayScript", "prepare", "run_driver"]

COMMIT_SECONDS = 1.0
_NON_DURABLE_INTERVAL_FACTOR = 5
_MAX_UNCOMMITTED_BYTES = 64 << 20
_CHECKPOINT_BYTES_PER_SECOND = 4 << 20
_MIN_CHECKPOINT_COST = 4 << 10
_MIN_INCREMENTAL_BYTES = 1 << 20
_RECORDS_IN_A_LARGE_PIECE = 1000


@dataclass(frozen=True)
class DriverSummary:
    open_windows: int = 0
    wake_at_ms: int | None = None
    """The earliest wall time at which a tick could produce output, or `None` if only new records can."""


async def run_driver(
    program: Program,
    source: EventSource,
    sink: Sink,
    pool: WorkerPool,
    *,
    partitioning: DayPartitioning | None = None,
    is_durable: bool = True,
) -> DriverSummary:
    """Resume from the sink's last commit, and process events until the source returns `None`.

    If the sink is not durable, checkpoints are needed only to replace a lost worker, so fewer are taken.
    Raises `RunawayScript` if the script keeps exceeding a limit. The events since the last commit then have no effect.
    """
    workers = WorkerGroup(program.script, partitioning, pool)
    try:
        return await _Driver(program, sink, workers, is_durable=is_durable).run(source)
    finally:
        workers.release()


class _Driver:
    def __init__(self, program: Program, sink: Sink, workers: WorkerGroup, *, is_durable: bool) -> None:
        self._is_durable = is_durable
        self._program, self._sink, self._workers = program, sink, workers
        self._keeps_state = program.script.traits.keeps_state
        self._in_flight: deque[PendingEvent] = deque()
        """The events that workers are processing, oldest first. Their output reaches the sink in this order."""
        self._checkpoints: list[bytes] = []
        self._since_checkpoint: list[PendingEvent] = []
        """The events to replay on top of the checkpoints if the stateful worker is lost."""
        self._position: int | None = None
        self._uncommitted_since: float | None = None
        self._uncommitted_bytes = 0
        self._latest_ms = 0
        self._lines = LineCounter()

    async def run(self, source: EventSource) -> DriverSummary:
        self._checkpoints = list(await self._sink.restore()) if self._keeps_state else []
        await self._restore()
        next_event = asyncio.ensure_future(source.next())
        try:
            while (event := await self._await_event(next_event)) is not None:
                next_event = asyncio.ensure_future(source.next())
                await self._accept(event)
            await self._commit()
            if not self._keeps_state:
                return DriverSummary()
            self._submit(StateQuery("summary"))
            return DriverSummary(*await self._next_reply())
        finally:
            tasks = [next_event, *(pending.reply for pending in self._in_flight)]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _await_event(self, next_event: "asyncio.Future[Event | None]") -> Event | None:
        """Deliver finished output until there is a new event and the workers have room for it. Commit when idle."""
        in_flight = self._in_flight
        while True:
            while in_flight and (in_flight[0].reply.done() or len(in_flight) >= self._workers.capacity):
                await self._deliver()
            if not next_event.done():
                await asyncio.sleep(0)
            if next_event.done():
                return next_event.result()
            if in_flight:
                await asyncio.wait([next_event, in_flight[0].reply], return_when=asyncio.FIRST_COMPLETED)
            else:
                await self._commit()
                return await next_event

    async def _accept(self, event: Event) -> None:
        if isinstance(event, RecordsArrived):
            self._uncommitted_bytes += 0 if isinstance(event.records, InputSplit) else len(event.records.data)
        elif isinstance(event, KernelCall):
            self._uncommitted_bytes += event.size
        elif not self._keeps_state and not isinstance(event, EndOfInput):
            return
        self._submit(event)
        self._uncommitted_since = self._uncommitted_since or time.monotonic()
        interval = _commit_interval(self._checkpoints) * (1 if self._is_durable else _NON_DURABLE_INTERVAL_FACTOR)
        is_overdue = time.monotonic() - self._uncommitted_since >= interval
        if is_overdue or (self._keeps_state and self._uncommitted_bytes >= _MAX_UNCOMMITTED_BYTES):
            self._start_commit()

    def _submit(self, event: Event | TakeCheckpoint | StateQuery) -> None:
        self._in_flight.append(pending := PendingEvent(event))
        self._workers.submit(pending)

    def _start_commit(self) -> None:
        if self._keeps_state:
            self._submit(StateQuery("validate_state"))
        self._submit(TakeCheckpoint(is_full=_is_full_due(self._checkpoints)))
        self._uncommitted_since, self._uncommitted_bytes = None, 0

    async def _commit(self) -> None:
        if self._uncommitted_since and self._is_durable:
            self._start_commit()
        while self._in_flight:
            await self._deliver()

    async def _deliver(self) -> None:
        """Wait for the oldest event in flight, and pass its output or its checkpoint to the sink."""
        pending = self._in_flight[0]
        reply, event = await self._next_reply(), pending.event
        if isinstance(event, TakeCheckpoint):
            if self._keeps_state:
                self._checkpoints = [reply] if event.is_full else [*self._checkpoints, reply]
            position, self._position, self._since_checkpoint = self._position, None, []
            await self._sink.commit(position, Checkpoint(reply, event.is_full) if self._keeps_state else None)
            return
        if self._keeps_state:
            self._since_checkpoint.append(PendingEvent(event, pending.crashes))
        if isinstance(event, KernelCall):
            event.on_output(reply)
            return
        if isinstance(event, RecordsArrived | EndOfInput) and event.position is not None:
            self._position = event.position
        if isinstance(event, RecordsArrived | Tick | EndOfInput):
            self._latest_ms = event.stored_ms or event.arrival_ms if isinstance(event, RecordsArrived) else event.now_ms
        rejects = self._rejects(reply, event) if isinstance(event, RecordsArrived) else reply.rejects
        log = self._program.notes + reply.log
        self._program.notes.clear()
        if reply.records or reply.results or rejects or log or reply.counts or reply.episodes or reply.passed_checks:
            arrival_ms = self._latest_ms or now_ms()
            output = OutputBatch(reply.records, reply.results, rejects, log, reply.counts, arrival_ms)
            output.episodes, output.passed_checks = reply.episodes, reply.passed_checks
            if isinstance(event, RecordsArrived):
                output.source, output.first_arrival_ms = event.records.source, event.arrival_ms
            await self._sink.write(output)

    def _rejects(self, output: KernelOutput, event: RecordsArrived) -> list[Reject]:
        rejects = output.rejects
        if event.parts:
            return rejects + rejects_among(output.faults, event.parts)
        if output.faults:
            rejects = rejects + rejects_of(output.faults, decode(load(event.records, event.format)))
        if rejects and isinstance(event.records, InputSplit):
            before = self._lines.lines_before(event.records)
            rejects = [msgspec.structs.replace(reject, line=reject.line and reject.line + before) for reject in rejects]
        return sorted(rejects, key=lambda reject: reject.line or 0)

    async def _next_reply(self) -> Any:
        """The reply to the oldest event. If a worker is lost, restore the state and resubmit all events in flight.

        The oldest event is retried alone, so that an endless script burns one core and not every core.
        """
        is_retry = False
        while True:
            try:
                reply = await self._in_flight[0].reply
            except WorkerLost:
                replies = [pending.reply for pending in self._in_flight]
                for result in await asyncio.gather(*replies, return_exceptions=True):
                    if isinstance(result, Exception) and not isinstance(result, WorkerLost):
                        raise result from None
                self._program.strikes.check(self._in_flight[0].crashes.skipped)
                self._program.notes.append(f"{self._program.script.name}: a worker was lost, and has been replaced.")
                await self._restore()
                self._workers.submit(self._in_flight[0])
                is_retry = True
            else:
                done = self._in_flight.popleft()
                if done.crashes.skipped or self._program.strikes:
                    self._program.strikes.check(done.crashes.skipped)
                    self._program.strikes.add(done.crashes.skipped, _record_count(done.event))
                for pending in self._in_flight if is_retry else ():
                    self._workers.submit(pending)
                return reply

    async def _restore(self) -> None:
        """Restore the checkpoints and replay the events since. The sink already has the output of those events."""
        crashes = CrashHistory()
        while True:
            try:
                await self._workers.start(self._checkpoints)
                for pending in self._since_checkpoint:
                    self._workers.submit(pending)
                    await pending.reply
            except WorkerLost as loss:
                crashes.record(WorkerLost(loss.was_running, stop_reason=loss.stop_reason), self._program.script)
            else:
                return


def _record_count(event: object) -> int:
    """About how many records an event has. Input that only a worker reads comes in large pieces."""
    if isinstance(event, RecordsArrived) and not isinstance(event.records, InputSplit):
        return event.records.data.count(b"\n")
    return _RECORDS_IN_A_LARGE_PIECE if isinstance(event, RecordsArrived | KernelCall) else 0


def _commit_interval(checkpoints: list[bytes]) -> float:
    """Commit less often when checkpoints are large, so that checkpointing stays a small part of the work."""
    return COMMIT_SECONDS * max(1, len(checkpoints[-1]) / _CHECKPOINT_BYTES_PER_SECOND if checkpoints else 1)


def _is_full_due(checkpoints: list[bytes]) -> bool:
    """A full checkpoint is due once the incremental ones cost more to restore than the whole state would."""
    if not checkpoints:
        return True
    incremental = sum(max(len(checkpoint), _MIN_CHECKPOINT_COST) for checkpoint in checkpoints[1:])
    return incremental > max(len(checkpoints[0]), _MIN_INCREMENTAL_BYTES)
