"""The raw log as the driver loop's source: batches of records, with ticks and source events between them."""

import asyncio
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from math import inf
from operator import methodcaller

import msgspec

from tailrace.clock import day_of, now_ms
from tailrace.store.damage import OnDamage
from tailrace.store.extents import Extent, batch_of
from tailrace.store.journal import STREAM_POSITION, Journal
from tailrace.stream.engine.events import EndOfInput, Event, RecordsArrived, SourceEnded, SourceOpened, Tick
from tailrace.stream.engine.pool import WorkerPool

SOURCES_KEY = "stream/sources"
DAY_END_PREFIX = "day/"

_TIME_SLICE_S = 1.0
"""How long a busy bucket keeps its workers while other buckets wait for them."""
_LINGER_S = 5.0
"""How long an idle bucket keeps its workers if no other bucket waits. A live source usually sends more soon."""
_POOL_POLL_S = 0.05
_EXTENTS_PER_BATCH = 3  # a call into V8 has a fixed cost, so 1.5 MB per call is faster than 512 KB
_SMALL_EXTENTS_PER_BATCH = 256
_SMALL_BYTES = 4 << 10


@dataclass(frozen=True)
class RawBatch:
    """Raw extents from one source, with one arrival time. Their data is read only when the driver asks for it."""

    extents: list[Extent]

    @property
    def last(self) -> Extent:
        return self.extents[-1]

    async def read(self, on_damage: OnDamage) -> RecordsArrived:
        batch = await asyncio.to_thread(batch_of, self.extents, on_damage)
        return RecordsArrived(batch, self.last.original_arrival_ms, self.last.end, stored_ms=self.last.arrival_ms)


def raw_batches(extents: Iterable[Extent], granularity_ms: int = 1) -> Iterator[RawBatch]:
    """Group consecutive extents into batches. Arrival times within one `granularity_ms` count as equal."""

    def likeness(extent: Extent) -> tuple[str, int, int, bool]:
        arrivals = extent.arrival_ms // granularity_ms, extent.original_arrival_ms // granularity_ms
        return extent.source, *arrivals, _is_small(extent)

    for (*_, is_small), group in groupby(extents, likeness):
        similar, size = list(group), _SMALL_EXTENTS_PER_BATCH if is_small else _EXTENTS_PER_BATCH
        yield from (RawBatch(similar[start : start + size]) for start in range(0, len(similar), size))


def _is_small(extent: Extent) -> bool:
    return extent.records < 100 and (extent.size < _SMALL_BYTES or extent.skips is not None)


class DayEnd(msgspec.Struct):
    """The last tick before the next day's first record. It is stored so that a replay ends the day in the same way.

    A window that is open at midnight is emitted on one of the two days, depending on when the ticks came. Without
    this record, a replay would lose such a window or emit it twice.
    """

    now_ms: int
    open_sources: list[str]
    quiet_until_ms: dict[str, int] = {}
    closes_windows: bool | None = None
    """`None` for a plain tick; otherwise a finite input ended here."""


class ArrivalDays:
    """Tracks the first and last arrival time of each day, and how each day ended."""

    def __init__(self, last_arrival_ms: int | None) -> None:
        self._ranges = [(0, last_arrival_ms)] if last_arrival_ms else []
        self._ends: dict[str, DayEnd] = {}

    def note_arrival(self, moment_ms: int) -> None:
        if self._ranges and day_of(self._ranges[-1][1]) == day_of(moment_ms):
            self._ranges[-1] = (self._ranges[-1][0], moment_ms)
        else:
            self._ranges.append((moment_ms, moment_ms))

    def note_end(self, end: DayEnd) -> None:
        if self._ranges:
            self._ends[day_of(self._ranges[-1][1])] = end

    def input_arrival_ms(self, moment_ms: int) -> int:
        """Return the arrival time to store output under. A tick's output belongs to the day of the input before it."""
        return next((min(moment_ms, last) for first, last in reversed(self._ranges) if first <= moment_ms), moment_ms)

    def take_metadata(self) -> dict[str, bytes]:
        ends, self._ends = self._ends, {}
        return {DAY_END_PREFIX + day: msgspec.msgpack.encode(end) for day, end in ends.items()}


@dataclass(frozen=True)
class Shutdown:
    """What is left to do once a bucket's sources have stopped."""

    is_finite: bool
    """Whether the input is complete rather than interrupted. Complete input gets an `EndOfInput` event."""
    closes_windows: bool
    deadline: float = inf
    """The monotonic time after which a backlog is left for the next run."""


class RawLogSource:
    """The source of successive driver loops. A loop ends when the bucket is idle, or others need the workers."""

    def __init__(self, journal: Journal, pool: WorkerPool, tick_s: float | None, *, holds_workers: bool) -> None:
        """Start at the last commit. With `tick_s` of `None`, there are no ticks."""
        with journal.store.view() as view:
            self.position = int(view.metadata_value(STREAM_POSITION) or 0)
            sources = view.metadata_value(SOURCES_KEY)
            last = view.after("raw", self.position - 1, limit=1) if self.position else []
        self.days = ArrivalDays(last[0].parts()[-1].arrival_ms if last and last[0].first < self.position else None)
        self.shutdown: Shutdown | None = None
        self.is_exhausted = False
        self._journal = journal
        self._pool = pool
        self._tick_s = tick_s
        self._holds_workers = holds_workers
        self._open = set(msgspec.msgpack.decode(sources, type=list[str])) if sources else set[str]()
        self._ended_at: dict[str, int] = {}
        self._events: deque[Event | RawBatch] = deque()
        self._seen_sources: set[str] | None = None
        self._last_record = self._last_tick = time.monotonic()
        self._slice_started = inf
        self._wall_ms = 0
        self._needs_tick = False

    @property
    def has_backlog(self) -> bool:
        return self._journal.counters["raw"] > self.position

    @property
    def next_tick_in_s(self) -> float:
        return inf if self._tick_s is None else self._last_tick + self._tick_s - time.monotonic()

    def resume(self, *, is_due: bool) -> None:
        """Prepare for the next driver loop. `is_due` says that a timer has expired, so the loop needs a tick."""
        self._slice_started = inf
        self._needs_tick = is_due and self._tick_s is not None

    def encode_open_sources(self, committed: int | None) -> bytes:
        """Encode the sources that may be open in the checkpoint. After a restart, those that are gone are ended."""
        self._ended_at = {source: at for source, at in self._ended_at.items() if at >= (committed or 0)}
        return msgspec.msgpack.encode(sorted(self._open | self._ended_at.keys()))

    async def next(self) -> Event | None:
        while not self._events:
            if self.is_exhausted or not await self._refill():
                return None
        event = self._events.popleft()
        if isinstance(event, RawBatch):
            self.days.note_arrival(event.last.arrival_ms)
            return await event.read(self._journal.report_damage)
        if isinstance(event, Tick):
            self.days.note_end(DayEnd(event.now_ms, sorted(self._open), dict(event.quiet_until_ms)))
        elif isinstance(event, EndOfInput):
            self.days.note_end(DayEnd(event.now_ms, sorted(self._open), closes_windows=event.close_windows))
        return event

    async def _refill(self) -> bool:
        """Queue more events, or wait briefly. Return `False` when the driver loop should release its workers."""
        now, shutdown = time.monotonic(), self.shutdown
        if shutdown and (not self.has_backlog or now > shutdown.deadline):
            self.is_exhausted = True
            if shutdown.is_finite and not self.has_backlog:
                self._events.append(EndOfInput(now_ms(), shutdown.closes_windows))
            return True
        next_tick_in_s = self.next_tick_in_s
        if self._pool.is_contended and now - self._slice_started > _TIME_SLICE_S:
            return False
        wall_ms, self._wall_ms = self._wall_ms, now_ms()
        if self._wall_ms < wall_ms:
            self._seen_sources = None  # opening the sources again tells the watermark that the clock went back
        if next_tick_in_s <= 0 or self._seen_sources != self._journal.sources.keys():
            await self._queue_source_events(with_tick=next_tick_in_s <= 0)
        if self.has_backlog:
            extents = await self._journal.read(methodcaller("after", "raw", self.position, 32))
            self._events += raw_batches(extents)
            self._open.update(extent.source for extent in extents)
            self.position, self._last_record = extents[-1].end, now
            self._slice_started = min(self._slice_started, now)  # waiting for a worker does not count
        if self._events:
            return True
        if self._needs_tick:
            await self._queue_source_events(with_tick=True)
        elif not self._holds_workers and (self._pool.is_contended or now - self._last_record > _LINGER_S):
            return False
        else:
            with suppress(TimeoutError):
                async with asyncio.timeout(min(next_tick_in_s, _POOL_POLL_S)):
                    await self._journal.until(lambda: self.has_backlog or self.shutdown)
        return True

    async def _queue_source_events(self, *, with_tick: bool) -> None:
        # Read the uncommitted sources first. A record that is committed between the two reads is then seen by one.
        now, live, uncommitted = now_ms(), dict(self._journal.sources), self._journal.uncommitted_sources
        behind = uncommitted | await self._journal.read(methodcaller("sources_after", self.position))
        open_now = behind | live.keys()
        opened = open_now if self._seen_sources is None else open_now - self._open
        self._events += (SourceOpened(source, now) for source in sorted(opened))
        self._events += map(SourceEnded, sorted(self._open - open_now))
        self._ended_at |= dict.fromkeys(self._open - open_now, self.position)
        self._open, self._seen_sources = open_now, set(live)
        if with_tick:
            quiet = {source: now if until is None else until for source, until in live.items() if source not in behind}
            self._events.append(Tick(now, {source: until for source, until in quiet.items() if until}))
            self._last_tick, self._needs_tick = time.monotonic(), False
