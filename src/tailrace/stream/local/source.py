"""The source of `tailrace stream` without Spark. It reads the inputs in order, and turns them into events."""

import asyncio
import os
import sys
import threading
from collections.abc import AsyncGenerator, Iterable, Iterator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import cast

import msgspec

from tailrace.clock import now_ms
from tailrace.errors import InvalidInput, TailraceError
from tailrace.fs import AnyPath, RemotePath
from tailrace.records.batch import BATCH_BYTES, Batch, Chunk
from tailrace.records.reader import Reader, ReadOptions, decode
from tailrace.records.splits import read_file
from tailrace.records.tracking.fingerprint import FileStat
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
        for source in self.inputs[-1:]:
            yield SourceOpened(source_name(source))  # holds the watermark back until the last input is read
        async with aclosing(self._input_events()) as events:
            async for event in events:
                needs_last_tick |= isinstance(event, RecordsArrived)
                yield event
        if self._stopped_early:
            self.failures.append("Stopped before the end of the input.")
            needs_last_tick = self.final  # otherwise the rerun does it
        if needs_last_tick or (self.final and has_windows):
            closes_windows = self.final or not (self.stop.is_set() or self.may_grow)
            now = self.tracker.arrival_ms if has_only_files else now_ms()
            yield EndOfInput(now, closes_windows, self.tracker.position_at_end())

    async def _input_events(self) -> AsyncGenerator[Event]:
        settings, combiner = self.program.script.settings, _SmallFileCombiner()
        needs_time_per_file = bool(settings.alerts or settings.ttl)  # these go by each file's own event time
        file_reader = await asyncio.to_thread(self._file_reader) if self.has_state else self._file_reader()
        for number, source in enumerate(self.inputs, 1):
            file = _local_file(source)
            is_small = file is not None and file.size < SMALL_FILE_BYTES
            combines = is_small and number < len(self.inputs) and not needs_time_per_file
            for combined in () if combines else combiner.flush():
                yield combined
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
            if not combines:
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
            async for item in read_live(descriptor, reader, tick, self.stop):
                yield item if isinstance(item, Tick) else RecordsArrived(item, now_ms(), self.tracker.position)
        finally:
            os.close(descriptor)

    def _read_records(self, records: Records) -> Iterator[Event]:
        reader, encode = Reader(source_name(records), self.options), msgspec.json.Encoder().encode
        remaining, is_finished = iter(records), False
        while not is_finished:
            items = list(islice(remaining, _RECORDS_PER_BATCH))
            lines = (item.removesuffix("\n").encode() if isinstance(item, str) else encode(item) for item in items)
            is_finished = not items
            for batch in reader.finish() if is_finished else reader.feed(b"\n".join([*lines, b""])):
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
