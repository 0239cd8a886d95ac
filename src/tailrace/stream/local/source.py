"""The source of `tailrace stream` without Spark. It reads the inputs in order, and turns them into events."""

import asyncio
import os
import sys
import threading
from collections.abc import AsyncGenerator, Iterable, Iterator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import islice
from pathlib import Path
from typing import cast

from tailrace.clock import now_ms
from tailrace.errors import InvalidInput, TailraceError
from tailrace.fs import AnyPath, RemotePath
from tailrace.records.batch import BATCH_BYTES, Batch, Chunk
from tailrace.records.objects import as_lines
from tailrace.records.reader import Reader, ReadOptions, decode
from tailrace.records.splits import read_file
from tailrace.records.tracking.fingerprint import FileStat
from tailrace.records.tracking.rotation import is_rotated
from tailrace.stream.engine.events import EndOfInput, Event, RecordsArrived, SourceEnded, SourceOpened, Tick
from tailrace.stream.engine.program import Program
from tailrace.stream.local.file_reader import SMALL_FILE_BYTES, LocalFileReader, ResumingFileReader
from tailrace.stream.local.live import read_live
from tailrace.stream.local.progress import ProgressTracker

STDIN = Path("-")

Records = Iterable[Mapping[str, object] | str]
Input = AnyPath | Records

_RECORDS_PER_BATCH = 2000
_MAX_COMBINED_BATCHES = 500
_MAX_GROWING_FILES = 250
"""More files than this are taken for a batch of finished ones. Each open source has a cost in every checkpoint."""
_COMBINED_SOURCE = "small files"


def source_name(source: Input) -> str:
    return "stdin" if source == STDIN else str(source) if isinstance(source, Path | RemotePath) else "records"


def is_named_file(source: Input) -> bool:
    """Whether an input is a local or remote file, as opposed to a pipe or records from Python."""
    return isinstance(source, RemotePath) or _local_file(source) is not None


def _local_file(source: Input) -> FileStat | None:
    return FileStat.at(source) if isinstance(source, Path) and source != STDIN else None


@dataclass
class LocalSource:
    inputs: Sequence[Input]
    options: ReadOptions
    tracker: ProgressTracker
    program: Program
    stop: threading.Event
    final: bool
    """No later run will resume this one, even after a stop."""
    may_grow: bool
    """The inputs may get more records, which a later run will read."""
    has_state: bool
    failures: list[str] = field(default_factory=list)
    """The reason for each input that was not read to its end."""

    def __post_init__(self) -> None:
        self._stopped_early = False
        self._events = self._all_events()

    async def next(self) -> Event | None:
        return await anext(self._events, None)

    async def close(self) -> None:
        await self._events.aclose()

    async def _all_events(self) -> AsyncGenerator[Event]:
        has_windows = self.program.script.settings.window is not None
        has_only_files = all(map(is_named_file, self.inputs))
        # A rerun that finds nothing new in its files must write nothing, so it has no last tick.
        needs_last_tick = self.tracker.was_interrupted or not (self.tracker.is_rerun and has_only_files)
        growing, progress = self._growing_sources(), self.tracker.progress
        # The last input holds the watermark back until all the others are read.
        opened = growing | set(map(source_name, self.inputs[-1:]))
        left_over = set(progress.open_sources) - opened
        progress.open_sources = sorted(opened | left_over)
        for name in sorted(opened):
            yield SourceOpened(name, now_ms())
        async with aclosing(self._input_events(growing, left_over)) as events:
            async for event in events:
                needs_last_tick |= isinstance(event, RecordsArrived)
                yield event
        if self._stopped_early:
            self.failures.append("Stopped before the end of the input.")
            needs_last_tick = self.final  # otherwise the rerun does it
        if needs_last_tick or (self.final and has_windows):
            closes_windows = self.final or not (self.stop.is_set() or self.has_state)
            now = self.tracker.arrival_ms if has_only_files else now_ms()
            still_open = progress.open_sources if self.stop.is_set() else growing
            yield EndOfInput(now, closes_windows, self.tracker.position_at_end(still_open))

    def _growing_sources(self) -> set[str]:
        """The inputs that the next run is likely to continue. They stay open, and go on holding back the watermark."""
        settings = self.program.script.settings
        if self.final or not (self.has_state and (settings.window or settings.alerts or settings.ttl)):
            return set()
        if not all(map(is_named_file, self.inputs)):
            return {source_name(source) for source in self.inputs[-1:]}  # a file would never let a pipe's windows close
        logs = [file for file in map(_local_file, self.inputs) if file and not is_rotated(file.path)]
        margin = max(settings.window.lateness if settings.window else timedelta(), timedelta(minutes=1))
        since_ns = max((log.mtime_ns for log in logs), default=0) - margin.total_seconds() * 1e9
        growing = {source_name(log.path) for log in logs if log.mtime_ns >= since_ns}
        return growing if len(growing) <= _MAX_GROWING_FILES else set()

    async def _input_events(self, growing: set[str], left_over: set[str]) -> AsyncGenerator[Event]:
        """`growing` sources are not ended. `left_over` sources were left open by an earlier run, and are ended."""
        settings, combiner = self.program.script.settings, _SmallFileCombiner()
        needs_time_per_file = bool(settings.alerts or settings.ttl)  # these go by each file's own event time
        file_reader = await asyncio.to_thread(self._file_reader) if self.has_state else self._file_reader()
        for number, source in enumerate(self.inputs, 1):
            file = _local_file(source)
            is_small = file is not None and file.size < SMALL_FILE_BYTES
            is_last, is_growing = number == len(self.inputs), source_name(source) in growing
            combines = is_small and not (is_last or is_growing or needs_time_per_file)
            for combined in () if combines else combiner.flush():
                yield combined
            for name in sorted(left_over) if is_last else ():
                yield SourceEnded(name)
            reading = _iterate(file_reader.events(file.path, file.size), in_thread=not is_small) if file else None
            try:
                async with aclosing(reading or self._read_without_offsets(source)) as events:
                    async for event in events:
                        for ready in combiner.add(event) if combines and isinstance(event, RecordsArrived) else [event]:
                            yield ready
                        if self.stop.is_set() and is_named_file(source):
                            break
            except InvalidInput:
                raise
            except TailraceError as error:
                self.failures.append(str(error))
            if self.stop.is_set():
                self._stopped_early = any(map(is_named_file, self.inputs[number - 1 :]))
                break
            if not (combines or is_growing):
                yield SourceEnded(source_name(source))
        for combined in combiner.flush():
            yield combined

    def _file_reader(self) -> LocalFileReader:
        if not self.has_state:
            return LocalFileReader(self.options, self.program, self.tracker)
        paths = [file.path for file in map(_local_file, self.inputs) if file]
        return ResumingFileReader(self.options, self.program, self.tracker, paths, may_grow=self.may_grow)

    def _read_without_offsets(self, source: Input) -> AsyncGenerator[Event]:
        if isinstance(source, RemotePath):
            batches, tracker = read_file(source, self.options), self.tracker
            events = (RecordsArrived(batch, tracker.arrival_ms, tracker.position) for batch in batches)
            return _iterate(events, in_thread=True)
        return self._read_pipe(source) if isinstance(source, Path) else _iterate(self._read_records(source))

    async def _read_pipe(self, path: Path) -> AsyncGenerator[Event]:
        # Without O_NONBLOCK, opening a named pipe would wait for its writer and ignore signals meanwhile.
        descriptor = os.dup(sys.stdin.fileno()) if path == STDIN else os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            reader, tick = Reader(source_name(path), self.options), self.program.script.settings.tick
            now = now_ms()
            async for item in read_live(descriptor, reader, tick, self.stop):
                before, now = now, now_ms()
                if now < before:
                    yield SourceOpened(reader.source, now)  # tells the watermark that the clock went back
                yield item if isinstance(item, Tick) else RecordsArrived(item, now, self.tracker.position)
        finally:
            os.close(descriptor)

    def _read_records(self, records: Records) -> Iterator[Event]:
        reader = Reader(source_name(records), self.options)
        remaining, is_finished = iter(records), False
        while not is_finished:
            items = list(islice(remaining, _RECORDS_PER_BATCH))
            is_finished = not items
            for batch in reader.finish() if is_finished else reader.feed(as_lines(items)):
                yield RecordsArrived(batch, now_ms(), self.tracker.position)


async def _iterate(events: Iterator[Event], *, in_thread: bool = False) -> AsyncGenerator[Event]:
    """A thread keeps slow reads off the event loop, but costs more than reading a small file does."""
    while event := await asyncio.to_thread(next, events, None) if in_thread else next(events, None):
        yield event


class _SmallFileCombiner:
    """Joins small files into one event, since a round trip to the workers costs more than a few dozen records do."""

    def __init__(self) -> None:
        self._batches: list[Batch] = []
        self._size = 0
        self._last: RecordsArrived | None = None

    def add(self, event: RecordsArrived) -> Iterator[Event]:
        """Add a file's records, and yield the combined event once it is full."""
        self._batches.append(batch := decode(cast(Batch | Chunk, event.records)))
        self._size += len(batch.data) + sum(len(reject.text) for reject in batch.rejects)
        self._last = event
        if self._size >= BATCH_BYTES or len(self._batches) >= _MAX_COMBINED_BATCHES:
            yield from self.flush()

    def flush(self) -> Iterator[Event]:
        batches, self._batches, self._size = self._batches, [], 0
        if batches and self._last:
            data, count = b"".join(batch.data for batch in batches), sum(batch.count for batch in batches)
            joined = Batch(_COMBINED_SOURCE, data, range(count), repaired=sum(batch.repaired for batch in batches))
            yield RecordsArrived(joined, self._last.arrival_ms, self._last.position, parts=batches)
            yield SourceEnded(_COMBINED_SOURCE)
