"""The raw log as the pump's input, with the ticks and the news of sources that go between its records."""

import asyncio
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from operator import methodcaller

import msgspec

from tailrace.clock import now_ms
from tailrace.pipeline.days import ArrivalDays, DayEnd
from tailrace.pipeline.pieces import Piece, pieces_of
from tailrace.store.journal import STREAM_POSITION, Journal
from tailrace.stream.engine.events import EndOfInput, Event, SourceEnded, SourceOpened, Tick
from tailrace.stream.engine.pool import WorkerPool

SOURCES_MARK = "stream/sources"

_TURN_S = 1.0
"""How long a busy bucket keeps its workers while others wait."""
_LINGER_S = 5.0
"""How long an idle one keeps them while nobody does: a live source usually has more to say."""
_LOOK_AT_POOL_S = 0.05


@dataclass(frozen=True)
class Ending:
    """What is left to do once a bucket's sources have stopped."""

    is_finite: bool
    """The input is over, and not merely interrupted, so it gets a last tick."""
    closes_windows: bool
    deadline: float = inf
    """The monotonic time after which a backlog is left for the next run."""


class RawLogSource:
    """Serves one call of the pump after another. Each ends when the bucket is idle or others need the workers."""

    def __init__(self, journal: Journal, pool: WorkerPool, tick_s: float | None, *, stays: bool) -> None:
        with journal.store.view() as view:
            self.position = int(view.mark(STREAM_POSITION) or 0)
            sources = view.mark(SOURCES_MARK)
            last = view.after("raw", self.position - 1, limit=1) if self.position else []
        self.days = ArrivalDays(last[0].parts()[-1].arrival_ms if last and last[0].first < self.position else None)
        self.ending: Ending | None = None
        self.is_over = False
        self._journal = journal
        self._pool = pool
        self._tick_s = tick_s
        self._stays = stays
        self._open = set(msgspec.msgpack.decode(sources, type=list[str])) if sources else set[str]()
        self._ended_at: dict[str, int] = {}
        self._events: deque[Event | Piece] = deque()
        self._seen_sources: set[str] | None = None
        self._last_record = self._last_tick = time.monotonic()
        self._turn_began = inf
        self._owes_tick = False

    @property
    def has_backlog(self) -> bool:
        return self._journal.counters["raw"] > self.position

    @property
    def until_tick(self) -> float:
        return inf if self._tick_s is None else self._last_tick + self._tick_s - time.monotonic()

    def resume(self, *, is_due: bool) -> None:
        """Prepare for the next call of the pump. With `is_due`, a tick has something to do."""
        self._turn_began = inf
        self._owes_tick = is_due and self._tick_s is not None

    def sources_to_remember(self, committed: int | None) -> bytes:
        """The sources that a checkpoint may hold open, so that a restart can end those that are gone."""
        self._ended_at = {source: at for source, at in self._ended_at.items() if at >= (committed or 0)}
        return msgspec.msgpack.encode(sorted(self._open | self._ended_at.keys()))

    async def next(self) -> Event | None:
        while not self._events:
            if self.is_over or not await self._refill():
                return None
        event = self._events.popleft()
        if isinstance(event, Piece):
            self.days.note_arrival(event.last.arrival_ms)
            return await event.read()
        if isinstance(event, Tick):
            self.days.note_end(DayEnd(event.now_ms, sorted(self._open), dict(event.quiet_until_ms)))
        elif isinstance(event, EndOfInput):
            self.days.note_end(DayEnd(event.now_ms, sorted(self._open), closes_windows=event.close_windows))
        return event

    async def _refill(self) -> bool:
        """Queue some events or wait a little. False when the pump should let go of its workers."""
        now, ending = time.monotonic(), self.ending
        if ending and (not self.has_backlog or now > ending.deadline):
            self.is_over = True
            if ending.is_finite and not self.has_backlog:
                self._events.append(EndOfInput(now_ms(), ending.closes_windows))
            return True
        until_tick = self.until_tick
        if self._pool.is_contended and now - self._turn_began > _TURN_S:
            return False
        if until_tick <= 0 or self._seen_sources != self._journal.sources.keys():
            await self._queue_news(with_tick=until_tick <= 0)
        if self.has_backlog:
            extents = await self._journal.read(methodcaller("after", "raw", self.position, 32))
            self._events += pieces_of(extents)
            self._open.update(extent.source for extent in extents)
            self.position, self._last_record = extents[-1].end, now
            self._turn_began = min(self._turn_began, now)  # not before: the wait for a worker is no part of the turn
        if self._events:
            return True
        if self._owes_tick:
            await self._queue_news(with_tick=True)
        elif not self._stays and (self._pool.is_contended or now - self._last_record > _LINGER_S):
            return False
        else:
            with suppress(TimeoutError):
                async with asyncio.timeout(min(until_tick, _LOOK_AT_POOL_S)):
                    await self._journal.until(lambda: self.has_backlog or self.ending)
        return True

    async def _queue_news(self, *, with_tick: bool) -> None:
        # In this order: a record that is committed between the two looks then shows in at least one of them.
        now, live, uncommitted = now_ms(), dict(self._journal.sources), self._journal.uncommitted_sources
        behind = uncommitted | await self._journal.read(methodcaller("sources_after", self.position))
        open_now = behind | live.keys()
        self._events += map(SourceOpened, sorted(open_now - self._open if self._seen_sources is not None else open_now))
        self._events += map(SourceEnded, sorted(self._open - open_now))
        self._ended_at |= dict.fromkeys(self._open - open_now, self.position)
        self._open, self._seen_sources = open_now, set(live)
        if with_tick:
            quiet = {source: now if until is None else until for source, until in live.items() if source not in behind}
            self._events.append(Tick(now, {source: until for source, until in quiet.items() if until}))
            self._last_tick, self._owes_tick = time.monotonic(), False
