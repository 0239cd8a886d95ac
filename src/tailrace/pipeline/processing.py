"""Raw input through the pump, whenever there is some or a deadline comes. In between, no worker is held."""

import asyncio
from contextlib import AsyncExitStack, suppress
from functools import partial

import msgspec

from tailrace.bucket.load import Bucket
from tailrace.clock import now_ms
from tailrace.connectors.retries import ConnectorUnavailable, RetryPolicy
from tailrace.errors import TailraceError
from tailrace.pipeline.sink import StoreSink
from tailrace.pipeline.source import SOURCES_MARK, Ending, RawLogSource
from tailrace.store.journal import STREAM_POSITION, Journal
from tailrace.stream.engine.driver import DayPartitioning, Program, prepare, run_driver
from tailrace.stream.engine.pool import WorkerPool
from tailrace.stream.settings import StreamSettings

OPEN_WINDOWS_MARK = "stream/open_windows"


def needs_workers(bucket: Bucket) -> bool:
    return bool(bucket.settings.stream or bucket.settings.time_field)


async def prepare_script(bucket: Bucket, pool: WorkerPool) -> Program:
    """A bucket without a script gets the one that changes nothing."""
    settings = bucket.settings.stream or StreamSettings()
    return await prepare(settings, pool, name=str(bucket.path), first_line=bucket.script_line)


class Processor:
    def __init__(self, bucket: Bucket, program: Program, journal: Journal, pool: WorkerPool, *, ticks: bool) -> None:
        self._program = program
        self._journal = journal
        self._filing = DayPartitioning(bucket.settings.time_field)
        tick_s = (bucket.settings.stream or StreamSettings()).tick.total_seconds() if ticks else None
        self._ticks = ticks
        self._wake_at_ms: int | None = None
        # A script's globals live only as long as its worker, so such a script has one that it never gives up.
        self._pool = WorkerPool(1) if program.keeps_globals else pool
        with journal.store.view() as view:
            marks = view.marks("stream/")
        self._has_state = SOURCES_MARK in marks
        self.saved_sources = msgspec.msgpack.decode(marks[SOURCES_MARK], type=list[str]) if self._has_state else []
        self.open_windows = int(marks.get(OPEN_WINDOWS_MARK, 0))
        self._feed_from_last_commit = partial(RawLogSource, journal, self._pool, tick_s, stays=program.keeps_globals)
        self._feed = self._feed_from_last_commit()

    async def check_state(self, pool: WorkerPool) -> None:
        """Restore the saved state, to learn its next deadline. Raises `InvalidInput` if the settings do not fit it."""
        if self._has_state:
            await self._pump(_NoInput(), pool)

    def finish(self, ending: Ending) -> None:
        self._feed.ending = ending
        self._journal.notify()

    async def run(self, trouble: RetryPolicy | None) -> None:
        """Given a `trouble`, it waits out any failure, such as workers that keep dying, while raw input gathers."""
        async with AsyncExitStack() as own_workers:
            if self._program.keeps_globals:
                await own_workers.enter_async_context(self._pool)
            while True:
                started_at = self._journal.positions[STREAM_POSITION]
                try:
                    return await self._follow_feed(trouble)
                except TailraceError as error:
                    if not trouble:
                        raise
                    if self._journal.positions[STREAM_POSITION] > started_at:
                        trouble.is_over()  # it has got further, so this failure is a new one
                    await trouble.wait_out(ConnectorUnavailable(str(error)), may_give_up=False)
                await self._go_back_to_last_commit()

    async def _follow_feed(self, trouble: RetryPolicy | None) -> None:
        feed = self._feed
        while not feed.is_over:
            is_due = await self._wait_for_work()
            if feed.ending and not feed.has_backlog and not (feed.ending.is_finite and self._has_pending_results):
                return
            feed.resume(is_due=is_due)
            await self._pump(feed, self._pool)
            if trouble:
                trouble.is_over()

    async def _go_back_to_last_commit(self) -> None:
        feed = await self._journal.patiently(self._feed_from_last_commit)
        feed.ending, self._feed = self._feed.ending, feed
        self._wake_at_ms = now_ms()  # the pump that failed did not say when its next deadline is

    @property
    def _has_pending_results(self) -> bool:
        return self._program.has_map and (self._has_state or self._feed.position > 0)

    async def _wait_for_work(self) -> bool:
        """True if a deadline ended the wait."""
        feed, sources = self._feed, dict(self._journal.sources)
        wait = None
        if self._ticks and self._wake_at_ms is not None:
            wait = max((self._wake_at_ms - now_ms()) / 1000, feed.until_tick)

        def has_news() -> bool:
            # A source that ends or proves quiet may let a window close.
            return bool(self._ticks and self.open_windows and self._journal.sources != sources)

        with suppress(TimeoutError):
            async with asyncio.timeout(wait):
                await self._journal.until(lambda: feed.has_backlog or feed.ending or has_news())
                return has_news()
        return True

    async def _pump(self, feed: "RawLogSource | _NoInput", pool: WorkerPool) -> None:
        summary = await run_driver(self._program, feed, StoreSink(self._journal, self._feed), pool, filing=self._filing)
        self._wake_at_ms = summary.wake_at_ms
        if summary.open_windows != self.open_windows:
            self.open_windows = summary.open_windows
            await self._journal.add([], {OPEN_WINDOWS_MARK: b"%d" % summary.open_windows})


class _NoInput:
    async def next(self) -> None:
        return None
