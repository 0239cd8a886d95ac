"""Reprocessing the raw input of some days, and replacing their records, results and rejects in one commit."""

import asyncio
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from datetime import date
from itertools import groupby
from math import gcd
from typing import IO

import msgspec

from tailrace.bucket.load import Bucket
from tailrace.clock import day_of
from tailrace.errors import InvalidInput, TailraceError
from tailrace.pipeline.options import RunReport
from tailrace.pipeline.processing import OPEN_WINDOWS_KEY, frames_of, prepare_script
from tailrace.pipeline.rejects import Tally, commonest_cause, split_failed_checks
from tailrace.pipeline.source import DAY_END_PREFIX, SOURCES_KEY, ArrivalDays, DayEnd, RawBatch, raw_batches
from tailrace.store.change import Change, Frame
from tailrace.store.damage import DamageReport
from tailrace.store.journal import STREAM_POSITION
from tailrace.store.names import Stream
from tailrace.store.reading import Extent, Segment, StoreView, open_view
from tailrace.store.writer import Store
from tailrace.stream.engine.driver import DayPartitioning, Program, run_driver
from tailrace.stream.engine.events import Checkpoint, EndOfInput, Event, OutputBatch, SourceEnded, SourceOpened, Tick
from tailrace.stream.engine.pool import WorkerPool
from tailrace.stream.settings import Window


async def replay(bucket: Bucket, days: Sequence[date], *, send: bool, log: Callable[[str], None]) -> RunReport:
    with open_view(bucket.name):
        pass  # raises for an unknown bucket, which `Store` would create
    with closing(Store(bucket.name)) as store, tempfile.TemporaryFile(dir=store.folder) as spill_file:
        with store.view() as view:
            metadata = view.metadata()
            position = int(metadata.get(STREAM_POSITION, 0))
            processed = [extent for extent in view.after("raw", 0, limit=-1) if extent.end <= position]
        chosen = _of_days(processed, days, bucket.name)
        window = bucket.settings.stream.window if bucket.settings.stream else None
        replayed = [*_warm_up_input(processed, chosen[0], window), *chosen]
        _check_none_lost(replayed)
        # The rebuilt state replaces the live state only if it has seen all the input that the live state depends on.
        replaces_state = chosen[-1] is processed[-1] and (chosen[0] is processed[0] or bool(window))

        async with WorkerPool() as pool:
            program = await prepare_script(bucket, pool)
            source = _ReplaySource(replayed, metadata, _granularity_ms(program, window))
            chosen_days = {day_of(extent.arrival_ms) for extent in chosen}
            sink = _SpillSink(
                spill_file, source.days, chosen_days, log, has_check_emit=program.script.traits.has_check_emit
            )
            summary = await run_driver(
                program, source, sink, pool, partitioning=DayPartitioning(bucket.settings.time_field)
            )

        if source.damage:
            raise TailraceError(f"Some of the raw input cannot be read, so nothing was replaced.\n{source.damage}")
        counts = sink.counts + Counter(raw=sum(extent.records for extent in chosen))
        sink.check_most_succeeded(counts["raw"])
        with store.view() as view:
            old = [segment for segment in view.segments() if segment.is_derived and segment.arrival_day in sink.days]
            is_undelivered = _is_undelivered(view, old, bucket, "results" if program.has_map else "records")
        change = Change(
            sink.frames(), drops_segments=[segment.id for segment in old], is_muted=not (send or is_undelivered)
        )
        if replaces_state:
            change.checkpoints, change.drops_checkpoints = sink.checkpoints, True
            change.metadata[SOURCES_KEY] = msgspec.msgpack.encode(sorted({part.source for part in _parts(replayed)}))
            change.metadata[OPEN_WINDOWS_KEY] = b"%d" % summary.open_windows
        store.commit(change)
        for notice in store.notices:
            log(str(notice))
        return RunReport(bucket.name, counts, summary.open_windows if replaces_state else 0, [])


def _check_none_lost(raw: list[Extent]) -> None:
    """What was made of input that a repair has set aside may be the only copy, so it must not be replaced."""
    if days := sorted({day_of(extent.arrival_ms) for extent in raw if not extent.size}):
        raise TailraceError(
            f"Some raw input of {', '.join(days)} is lost to damage, so nothing was replaced. "
            "Days that do not need that input can be replayed by themselves."
        )


def _granularity_ms(program: Program, window: Window | None) -> int:
    """How coarsely arrival times can be rounded, to make larger batches, without changing a day or a window."""
    edges = filter(None, (window.size, window.slide) if window else ())
    return gcd(1000 if program.has_map else 60_000, *(round(edge.total_seconds() * 1000) for edge in edges))


def _parts(raw: Iterable[Extent]) -> Iterator[Extent]:
    return (part for extent in raw for part in extent.parts())


def _of_days(raw: list[Extent], days: Sequence[date], name: str) -> list[Extent]:
    wanted = set(map(str, days))
    if chosen := [extent for extent in raw if day_of(extent.arrival_ms) in wanted]:
        return chosen
    has = f" It has some from {day_of(raw[0].arrival_ms)} to {day_of(raw[-1].arrival_ms)}." if raw else ""
    raise InvalidInput(f"{name} has processed no input that arrived on those days.{has}")


def _warm_up_input(raw: list[Extent], first: Extent, window: Window | None) -> list[Extent]:
    """Return the earlier days' input that may be in windows that were still open. Its output is discarded."""
    earlier = [extent for extent in raw if extent.first < first.first]
    if not window or not earlier:
        return []
    since = day_of(earlier[-1].parts()[-1].arrival_ms - int((window.size + window.lateness).total_seconds() * 1000))
    return [extent for extent in earlier if day_of(extent.arrival_ms) >= since]


def _is_undelivered(view: StoreView, old: list[Segment], bucket: Bucket, stream: Stream) -> bool:
    """Whether an output has not yet sent all of the old data. If so, the replayed data is sent."""
    end = max((view.end_of(segment) for segment in old if segment.stream == stream), default=0)
    return any(int(view.metadata_value(output.offset_key(stream)) or 0) < end for output in bucket.settings.outputs)


class _ReplaySource:
    """Gives the driver loop stored raw input, and ends each day as the original run did."""

    def __init__(self, raw: list[Extent], metadata: dict[str, bytes], granularity_ms: int) -> None:
        self.days = ArrivalDays(None)
        self.damage = DamageReport()
        self._granularity_ms = granularity_ms
        self._events = self._plan(raw, metadata)

    async def next(self) -> Event | None:
        event = next(self._events, None)
        if isinstance(event, RawBatch):
            self.days.note_arrival(event.last.arrival_ms)
            return await event.read(self.damage.append)
        return event

    def _plan(self, raw: list[Extent], metadata: dict[str, bytes]) -> Iterator[Event | RawBatch]:
        open_sources: set[str] = set()
        for day, group in groupby(raw, lambda extent: day_of(extent.arrival_ms)):
            extents = list(_parts(group))
            last_of = {extent.source: extent for extent in extents}
            saved = metadata.get(DAY_END_PREFIX + day)
            last_ms = extents[-1].arrival_ms
            assumed = DayEnd(last_ms, [*last_of], {name: last.original_arrival_ms for name, last in last_of.items()})
            end = msgspec.msgpack.decode(saved, type=DayEnd) if saved else assumed
            yield from (SourceOpened(source, extents[0].arrival_ms) for source in sorted(last_of))
            yield from map(SourceEnded, sorted(open_sources - last_of.keys() - set(end.open_sources)))
            for batch in raw_batches(extents, self._granularity_ms):
                yield batch
                if batch.last is last_of[source := batch.last.source] and source not in end.open_sources:
                    yield SourceEnded(source)
            open_sources = set(end.open_sources)
            if end.closes_windows is None:
                yield Tick(end.now_ms, end.quiet_until_ms)
            else:
                yield EndOfInput(end.now_ms, end.closes_windows)


class _SpillSink:
    """Spills the rebuilt frames to an unnamed file, so a replay that is killed leaves nothing behind."""

    def __init__(
        self,
        file: IO[bytes],
        arrivals: ArrivalDays,
        days: set[str],
        log: Callable[[str], None],
        *,
        has_check_emit: bool,
    ) -> None:
        self.days = days
        self.counts: Counter[str] = Counter()
        self.checkpoints: list[bytes] = []
        self._has_check_emit = has_check_emit
        self._records, self._checks = Tally(), Tally()
        self._file = file
        self._arrivals = arrivals
        self._log = log
        self._sizes: list[int] = []

    async def restore(self) -> Sequence[bytes]:
        return []

    async def write(self, output: OutputBatch) -> None:
        arrival_ms = self._arrivals.input_arrival_ms(output.arrival_ms)
        if day_of(arrival_ms) in self.days:
            for frame in await asyncio.to_thread(frames_of, output, arrival_ms):
                self._sizes.append(self._file.write(msgspec.msgpack.encode(frame)))
                self.counts[frame.stream] += frame.records
            self.counts.update(output.counts)
            rejects = output.rejects
            if self._has_check_emit:
                rejects, failed_checks = split_failed_checks(rejects)
                self._checks.add(output.passed_checks + len(failed_checks), failed_checks)
            self._records.add(0, rejects)
            for line in output.log:
                self._log(line)

    async def commit(self, position: int | None, checkpoint: Checkpoint | None) -> None:
        if checkpoint:
            self.checkpoints = [*([] if checkpoint.is_full else self.checkpoints), checkpoint.data]

    def check_most_succeeded(self, raw_records: int) -> None:
        """Raise for a script that would make a running bucket `failing`."""
        self._records.records = max(self._records.records, raw_records)
        for tally, what_happened in [
            (self._records, "records were rejected"),
            (self._checks, "calls of checkEmit failed"),
        ]:
            if cause := commonest_cause(Tally(), tally):
                raise TailraceError(f"Most {what_happened}, so nothing was replaced. The commonest cause: {cause}")

    def frames(self) -> Iterator[Frame]:
        self._file.seek(0)
        return (msgspec.msgpack.decode(self._file.read(size), type=Frame) for size in self._sizes)
