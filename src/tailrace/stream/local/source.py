"""A filter's inputs, one after the other, as the pump's events."""

import asyncio
import os
import sys
from collections.abc import AsyncGenerator, Iterable, Iterator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import msgspec

from tailrace.clock import now_ms
from tailrace.errors import InvalidInput, TailraceError
from tailrace.fs import AnyPath, RemotePath
from tailrace.records.batch import Batch, Chunk
from tailrace.records.reader import Reader, ReadOptions
from tailrace.records.splits import read_file
from tailrace.stream.engine.events import EndOfInput, Event, RecordsArrived, SourceEnded, SourceOpened, Tick
from tailrace.stream.engine.program import Program
from tailrace.stream.local.bundle import Bundle
from tailrace.stream.local.live import read_live
from tailrace.stream.local.named_file import NamedFile
from tailrace.stream.local.progress import Tracker

STDIN = Path("-")

Records = Iterable[Mapping[str, object] | str]
Input = AnyPath | Records

_RECORDS_PER_BATCH = 2000


def source_name(source: Input) -> str:
    return "stdin" if source == STDIN else str(source) if isinstance(source, Path | RemotePath) else "records"


def is_named_file(source: Input) -> bool:
    return isinstance(source, RemotePath) or (isinstance(source, Path) and source != STDIN and source.is_file())


@dataclass
class LocalSource:
    inputs: Sequence[Input]
    options: ReadOptions
    tracker: Tracker
    program: Program
    stop: asyncio.Event
    final: bool
    """Whether no later run will go on from this one, even after a stop."""
    may_grow: bool
    """Whether the end of an input is only its end for now."""
    is_rerun: bool
    has_state: bool
    failures: list[str] = field(default_factory=list)
    """Why some input was not read to its end."""

    def __post_init__(self) -> None:
        self._leaves_files_unread = False
        self._events = self._all_events()

    async def next(self) -> Event | None:
        return await anext(self._events, None)

    async def close(self) -> None:
        await self._events.aclose()

    async def _all_events(self) -> AsyncGenerator[Event]:
        has_windows = self.program.script.settings.window is not None
        is_timeless = all(map(is_named_file, self.inputs))
        owes_last_tick = self.tracker.owes_last_tick or not (self.is_rerun and is_timeless)
        for source in self.inputs[-1:]:
            yield SourceOpened(source_name(source))  # until the last input is read, the stream's time stands still
        async with aclosing(self._of_inputs()) as events:
            async for event in events:
                owes_last_tick |= isinstance(event, RecordsArrived)
                yield event
        if self._leaves_files_unread:
            self.failures.append("Stopped before the end of the input.")
            owes_last_tick = self.final  # else it is left to the rerun
        if owes_last_tick or (self.final and has_windows):
            closes_windows = self.final or not (self.stop.is_set() or self.may_grow)
            now = self.tracker.arrival_ms if is_timeless else now_ms()
            yield EndOfInput(now, closes_windows, self.tracker.position_of_end())

    async def _of_inputs(self) -> AsyncGenerator[Event]:
        settings, bundle = self.program.script.settings, Bundle()
        needs_own_clocks = bool(settings.alerts or settings.ttl)  # which go by how far each file has reached
        for number, source in enumerate(self.inputs, 1):
            file = self._named_file(source)
            is_bundled = file and file.is_small and number < len(self.inputs) and not needs_own_clocks
            for joined in () if is_bundled else bundle.take():
                yield joined
            try:
                async with aclosing(file.events() if file else self._read_once(source)) as events:
                    async for event in events:
                        for ready in bundle.add(event) if is_bundled and isinstance(event, RecordsArrived) else [event]:
                            yield ready
                        if self.stop.is_set() and is_named_file(source):
                            break
            except InvalidInput:
                raise
            except TailraceError as error:
                self.failures.append(str(error))
            if self.stop.is_set():
                self._leaves_files_unread = any(map(is_named_file, self.inputs[number - 1 :]))
                break
            if not is_bundled:
                yield SourceEnded(source_name(source))
        for joined in bundle.take():
            yield joined

    def _named_file(self, source: Input) -> NamedFile | None:
        if not (isinstance(source, Path) and is_named_file(source)):
            return None
        return NamedFile(source, self.options, self.program, self.tracker, self.has_state, self.may_grow)

    def _read_once(self, source: Input) -> AsyncGenerator[Event]:
        if isinstance(source, RemotePath):
            return self._from_remote(source)
        return self._from_pipe(source) if isinstance(source, Path) else self._from_python(source)

    async def _from_remote(self, path: RemotePath) -> AsyncGenerator[Event]:
        pieces = read_file(path, self.options)
        while (piece := await asyncio.to_thread(next, pieces, None)) is not None:
            yield RecordsArrived(piece, self.tracker.arrival_ms, self.tracker.live_position())

    async def _from_pipe(self, path: Path) -> AsyncGenerator[Event]:
        # Without O_NONBLOCK, opening a named pipe would wait for its writer, deaf to signals.
        descriptor = os.dup(sys.stdin.fileno()) if path == STDIN else os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            reader, tick = Reader(source_name(path), self.options), self.program.script.settings.tick
            async for item in read_live(descriptor, reader, tick, self.stop):
                yield item if isinstance(item, Tick) else RecordsArrived(item, now_ms(), self.tracker.live_position())
        finally:
            os.close(descriptor)

    async def _from_python(self, records: Records) -> AsyncGenerator[Event]:
        for piece in _pieces_of(iter(records), Reader(source_name(records), self.options)):
            yield RecordsArrived(piece, now_ms(), self.tracker.live_position())


def _pieces_of(records: Iterator[Mapping[str, object] | str], reader: Reader) -> Iterator[Batch | Chunk]:
    encode = msgspec.json.Encoder().encode
    while some := list(islice(records, _RECORDS_PER_BATCH)):
        lines = (item.removesuffix("\n").encode() if isinstance(item, str) else encode(item) for item in some)
        yield from reader.feed(b"\n".join([*lines, b""]))
    yield from reader.finish()
