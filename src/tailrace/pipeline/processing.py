"""Runs a bucket's driver loop whenever there is raw input or a timer is due. In between, it holds no worker."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial

import msgspec

from tailrace.bucket.load import Bucket
from tailrace.clock import now_ms
from tailrace.connectors.retries import ConnectorUnavailable, RetryPolicy
from tailrace.errors import TailraceError
from tailrace.pipeline.alerts import CHANGES_COUNTER
from tailrace.pipeline.source import SOURCES_KEY, RawLogSource, Shutdown
from tailrace.records.batch import Reject
from tailrace.records.episodes import EpisodeChange
from tailrace.store.change import Change, Frame, make_frame, rejects_frame
from tailrace.store.journal import STREAM_POSITION, Journal
from tailrace.store.reading import StoreView
from tailrace.stream.engine.driver import DayPartitioning, Program, RunawayScript, prepare, run_driver
from tailrace.stream.engine.events import Checkpoint, OutputBatch
from tailrace.stream.engine.pool import WorkerPool
from tailrace.stream.settings import StreamSettings

SUBSYSTEM = "Stream"
OPEN_WINDOWS_KEY = "stream/open_windows"

_OnProcessed = Callable[[int, Sequence[Reject], int], None]


def needs_workers(bucket: Bucket) -> bool:
    return bool(bucket.settings.stream or bucket.settings.time_field)


async def prepare_script(bucket: Bucket, pool: WorkerPool) -> Program:
    """Compile a bucket's stream script. Without a script, the program passes records through unchanged."""
    settings = bucket.settings.stream or StreamSettings()
    return await prepare(settings, pool, name=str(bucket.path), first_line=bucket.script_line)


class Processor:
    """Turns one bucket's raw input into records and results. The running bucket owns it."""

    def __init__(self, bucket: Bucket, program: Program, journal: Journal, pool: WorkerPool, *, ticks: bool) -> None:
        self.on_processed: _OnProcessed = lambda records, rejects, passed_checks: None
        """Called after each commit with the number of raw records that it covers, its rejects and its passed checks."""
        self._program = program
        self._journal = journal
        self._partitioning = DayPartitioning(bucket.settings.time_field)
        tick_s = (bucket.settings.stream or StreamSettings()).tick.total_seconds() if ticks else None
        self._ticks = ticks
        self._wake_at_ms: int | None = None
        # A script's globals live only as long as its worker, so such a script gets a dedicated worker.
        self._pool = WorkerPool(1) if program.keeps_globals else pool
        with journal.store.view() as view:
            metadata = view.metadata("stream/")
        self._has_state = SOURCES_KEY in metadata
        self.saved_sources = msgspec.msgpack.decode(metadata[SOURCES_KEY], type=list[str]) if self._has_state else []
        self.open_windows = int(metadata.get(OPEN_WINDOWS_KEY, 0))
        self._open_source = partial(RawLogSource, journal, self._pool, tick_s, holds_workers=program.keeps_globals)
        self._source = self._open_source()

    async def check_state(self, pool: WorkerPool) -> None:
        """Restore the saved state, to learn its next deadline. Raises `InvalidInput` if the settings do not fit it."""
        if self._has_state:
            await self._run_driver(_EmptySource(), pool)

    def finish(self, shutdown: Shutdown) -> None:
        self._source.shutdown = shutdown
        self._journal.notify()

    async def run(self, retries: RetryPolicy | None) -> None:
        """Process until shutdown. With `retries`, restart from the last commit after a failure, such as a crash."""
        async with AsyncExitStack() as own_workers:
            if self._program.keeps_globals:
                await own_workers.enter_async_context(self._pool)
            while True:
                started_at = self._journal.positions[STREAM_POSITION]
                try:
                    return await self._process(retries)
                except TailraceError as error:
                    if not retries:
                        raise
                    if isinstance(error, RunawayScript):
                        return await self._pause(error, retries)
                    if self._journal.positions[STREAM_POSITION] > started_at:
                        retries.record_success()  # there was progress, so the backoff starts again
                    await retries.back_off(ConnectorUnavailable(str(error)), may_give_up=False)
                await self._rewind()

    async def _pause(self, error: RunawayScript, retries: RetryPolicy) -> None:
        """Leave the input in the raw log until the bucket is started again, as by an edit or `bucket resume`."""
        retries.health.fail(f"The stream is paused, and its input is kept. {error}")
        await self._journal.until(lambda: self._source.shutdown)

    async def _process(self, retries: RetryPolicy | None) -> None:
        source = self._source
        while not source.is_exhausted:
            is_due = await self._wait_for_work()
            if (
                source.shutdown
                and not source.has_backlog
                and not (source.shutdown.is_finite and self._has_pending_results)
            ):
                return
            source.resume(is_due=is_due)
            await self._run_driver(source, self._pool)
            if retries:
                retries.record_success()

    async def _rewind(self) -> None:
        source = await self._journal.run_with_retry(self._open_source)
        source.shutdown, self._source = self._source.shutdown, source
        self._wake_at_ms = now_ms()  # the failed loop did not report its next timer

    @property
    def _has_pending_results(self) -> bool:
        return self._program.has_map and (self._has_state or self._source.position > 0)

    async def _wait_for_work(self) -> bool:
        """Wait for raw input, a shutdown or a timer. Return whether a tick is due."""
        source, sources = self._source, dict(self._journal.sources)
        wait = None
        if self._ticks and self._wake_at_ms is not None:
            wait = max((self._wake_at_ms - now_ms()) / 1000, source.next_tick_in_s)

        def sources_changed() -> bool:
            # A source that ends or turns out to be idle may let a window close.
            return bool(self._ticks and self.open_windows and self._journal.sources != sources)

        with suppress(TimeoutError):
            async with asyncio.timeout(wait):
                await self._journal.until(lambda: source.has_backlog or source.shutdown or sources_changed())
                return sources_changed()
        return True

    async def _run_driver(self, source: "RawLogSource | _EmptySource", pool: WorkerPool) -> None:
        sink = StoreSink(self._journal, self._source, self.on_processed)
        summary = await run_driver(self._program, source, sink, pool, partitioning=self._partitioning)
        self._wake_at_ms = summary.wake_at_ms
        if summary.open_windows != self.open_windows:
            self.open_windows = summary.open_windows
            await self._journal.add([], {OPEN_WINDOWS_KEY: b"%d" % summary.open_windows})


class _EmptySource:
    async def next(self) -> None:
        return None


def frames_of(output: OutputBatch, arrival_ms: int) -> list[Frame]:
    keep_origin = partial(msgspec.structs.replace, source=output.source, first_arrival_ms=output.first_arrival_ms)
    records = (make_frame("records", data, count, arrival_ms, day) for day, data, count in output.records if count)
    frames: list[Frame] = [*map(keep_origin, records)]
    frames += [make_frame("results", data, count, arrival_ms, day) for day, data, count in output.results if count]
    if output.rejects:
        frames.append(rejects_frame(output.rejects, arrival_ms))
    return [msgspec.structs.replace(frame, is_derived=True) for frame in frames]


class StoreSink:
    """The driver loop's sink. It commits the output, the raw offset and the checkpoint in one transaction."""

    def __init__(self, journal: Journal, source: RawLogSource, on_commit: _OnProcessed) -> None:
        self._on_commit = on_commit
        self._rejects: list[Reject] = []
        self._passed_checks = 0
        self._journal = journal
        self._source = source
        self._frames: list[Frame] = []
        self._counts: Counter[str] = Counter()
        self._episodes: list[EpisodeChange] = []

    async def restore(self) -> Sequence[bytes]:
        return await self._journal.read(StoreView.checkpoints)

    async def write(self, output: OutputBatch) -> None:
        if output.records or output.results or output.rejects:
            self._frames += await asyncio.to_thread(
                frames_of, output, self._source.days.input_arrival_ms(output.arrival_ms)
            )
        self._counts.update(output.counts)
        self._rejects += (Reject(each.cause, "", each.line, "") for each in output.rejects)  # texts may be large
        self._passed_checks += output.passed_checks
        if output.episodes:
            self._episodes += output.episodes
            self._counts[CHANGES_COUNTER] += len(output.episodes)
        for line in output.log:
            self._journal.log("INFO", SUBSYSTEM, line)

    async def commit(self, position: int | None, checkpoint: Checkpoint | None) -> None:
        change = Change(self._frames, counts=self._counts, episodes=self._episodes)
        self._frames, self._counts, self._episodes = [], Counter(), []
        if position is not None:
            change.metadata[STREAM_POSITION] = b"%d" % position
        if checkpoint:
            change.checkpoints, change.drops_checkpoints = [checkpoint.data], checkpoint.is_full
            change.metadata[SOURCES_KEY] = self._source.encode_open_sources(position)
        if change.frames or change.metadata or change.counts:
            change.metadata |= self._source.days.take_metadata()
            before, rejects, self._rejects = self._journal.positions[STREAM_POSITION], self._rejects, []
            passed_checks, self._passed_checks = self._passed_checks, 0
            await self._journal.commit(change)
            self._on_commit(self._journal.positions[STREAM_POSITION] - before, rejects, passed_checks)
