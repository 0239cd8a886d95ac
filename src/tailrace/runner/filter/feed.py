"""A filter's inputs, one after the other, as the pump's events."""

import asyncio
import os
import sys
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import cast

import msgspec
from msgspec.structs import replace

from tailrace.clock import now_ms
from tailrace.errors import InvalidInput, TailraceError
from tailrace.records.batch import MAX_RECORD_BYTES, Batch, Chunk, LineFormat, Span
from tailrace.records.inputs import read_file, split_file
from tailrace.records.reader import Reader, ReadOptions, decode
from tailrace.runner.filter.live import read_live
from tailrace.runner.filter.progress import Tracker
from tailrace.runner.ports import Arrived, Ended, Event, Finished, Opened, Tick
from tailrace.runner.program import Program

STDIN = Path("-")

Records = Iterable[Mapping[str, object] | str]
Input = Path | Records

_RECORDS_PER_BATCH = 2000


def source_name(source: Input) -> str:
    return "stdin" if source == STDIN else str(source) if isinstance(source, Path) else "records"


def is_named_file(source: Input) -> bool:
    return isinstance(source, Path) and source != STDIN and source.is_file()


@dataclass
class FilterFeed:
    inputs: Sequence[Input]
    options: ReadOptions
    tracker: Tracker
    program: Program
    stop: asyncio.Event
    final: bool
    """Whether a stop closes the open windows, as the end of the input does."""
    is_rerun: bool
    has_state: bool
    failures: list[str] = field(default_factory=list)
    """Why some input was not read to its end."""

    def __post_init__(self) -> None:
        self._events = self._all_events()

    async def next(self) -> Event | None:
        return await anext(self._events, None)

    async def close(self) -> None:
        await self._events.aclose()

    async def _all_events(self) -> AsyncGenerator[Event]:
        owes_last_tick = self.tracker.owes_last_tick or not self.is_rerun
        for source in self.inputs:
            yield Opened(source_name(source))
        for number, source in enumerate(self.inputs):
            owes_last_tick |= not is_named_file(source)
            try:
                async for event in self._events_of(source):
                    owes_last_tick = True
                    yield event
            except InvalidInput:
                raise
            except TailraceError as error:
                self.failures.append(str(error))
            if self.stop.is_set():
                if any(map(is_named_file, self.inputs[number:])):
                    self.failures.append("Stopped before the end of the input.")
                    owes_last_tick = self.final  # else it is left to the rerun
                break
            yield Ended(source_name(source))
        if owes_last_tick:
            is_timeless = all(map(is_named_file, self.inputs))
            closes_windows = self.final or not self.stop.is_set()
            now = self.tracker.arrival_ms if is_timeless else now_ms()
            yield Finished(now, closes_windows, self.tracker.position_of_end())

    def _events_of(self, source: Input) -> AsyncIterator[Event]:
        if not isinstance(source, Path):
            return self._from_python(source)
        return self._from_file(source) if is_named_file(source) else self._from_pipe(source)

    async def _from_file(self, path: Path) -> AsyncIterator[Event]:
        tracker = self.tracker
        spans = split_file(path, self.options, _span_size(path, has_map=self.program.has_map))
        if spans and max(span.stop - span.start for span in spans) > 2 * MAX_RECORD_BYTES:
            spans = None  # a large document, which no worker should hold whole
        if spans and self.has_state and not self.final and (unfinished := _unfinished_bytes(spans[-1])):
            spans[-1] = replace(spans[-1], stop=spans[-1].stop - unfinished)
            self.program.notes.append(f"{path}: the last record is unfinished, and is left for the next run.")
        start = tracker.start_of(path, has_spans=spans is not None)
        if spans is not None:
            for span in (span for span in spans if span.stop > start.offset and not self.stop.is_set()):
                position = tracker.position_in(path, replace(start, offset=span.stop))
                unread = replace(span, start=max(span.start, start.offset))
                yield Arrived(unread, tracker.arrival_ms, position, cast(LineFormat, self.options.format))
            return
        pieces = islice(enumerate(read_file(path, self.options), 1), start.pieces, None)
        while not self.stop.is_set() and (numbered := await asyncio.to_thread(next, pieces, None)):
            count, piece = numbered
            yield Arrived(piece, tracker.arrival_ms, tracker.position_in(path, replace(start, pieces=count)))

    async def _from_pipe(self, path: Path) -> AsyncIterator[Event]:
        # Without O_NONBLOCK, opening a named pipe would wait for its writer, deaf to signals.
        descriptor = os.dup(sys.stdin.fileno()) if path == STDIN else os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            reader, tick = Reader(source_name(path), self.options), self.program.script.settings.tick
            async for item in read_live(descriptor, reader, tick, self.stop):
                yield item if isinstance(item, Tick) else Arrived(item, now_ms(), self.tracker.live_position())
        finally:
            os.close(descriptor)

    async def _from_python(self, records: Records) -> AsyncIterator[Event]:
        for piece in _pieces_of(iter(records), Reader(source_name(records), self.options)):
            yield Arrived(piece, now_ms(), self.tracker.live_position())


def _span_size(path: Path, *, has_map: bool) -> int:
    """Folding starts each batch with cold caches, so it likes them large. Enriched lines come back from V8 too, and a
    string of over 960 KB costs mini-racer fresh pages. A small file is cut finer, so that it is still shared."""
    return min(max(path.stat().st_size // 32, 256 << 10), 3 << 20 if has_map else 720 << 10)


def _unfinished_bytes(last: Span) -> int:
    """The length of a last line that starts as a JSON record and stops short, as one does that is being written."""
    with Path(last.path).open("rb") as file:
        file.seek(last.start)
        line = file.read(last.stop - last.start).rpartition(b"\n")[2]
    is_unfinished = line.startswith(b"{") and decode(Chunk(last.path, line + b"\n", 1, "json")).count == 0
    return len(line) if is_unfinished else 0


def _pieces_of(records: Iterator[Mapping[str, object] | str], reader: Reader) -> Iterator[Batch | Chunk]:
    encode = msgspec.json.Encoder().encode
    while some := list(islice(records, _RECORDS_PER_BATCH)):
        lines = (item.removesuffix("\n").encode() if isinstance(item, str) else encode(item) for item in some)
        yield from reader.feed(b"\n".join([*lines, b""]))
    yield from reader.finish()
