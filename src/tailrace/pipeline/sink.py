"""The pump's output, into the store: records, position and state in one commit."""

import asyncio
from collections import Counter
from collections.abc import Sequence

import msgspec

from tailrace.pipeline.source import SOURCES_MARK, RawLogSource
from tailrace.store.change import Change, Frame, pack, pack_rejects
from tailrace.store.journal import STREAM_POSITION, Journal
from tailrace.store.reading import StoreView
from tailrace.stream.engine.events import Checkpoint, OutputBatch

SUBSYSTEM = "Stream"


def frames_of(output: OutputBatch, arrival_ms: int) -> list[Frame]:
    frames = [pack("records", data, count, arrival_ms, day) for day, data, count in output.records if count]
    frames += [pack("results", data, count, arrival_ms, day) for day, data, count in output.results if count]
    if output.rejects:
        frames.append(pack_rejects(output.rejects, arrival_ms))
    return [msgspec.structs.replace(frame, is_derived=True) for frame in frames]


class StoreSink:
    def __init__(self, journal: Journal, feed: RawLogSource) -> None:
        self._journal = journal
        self._feed = feed
        self._frames: list[Frame] = []
        self._counts: Counter[str] = Counter()

    async def restore(self) -> Sequence[bytes]:
        return await self._journal.read(StoreView.checkpoints)

    async def write(self, output: OutputBatch) -> None:
        if output.records or output.results or output.rejects:
            self._frames += await asyncio.to_thread(
                frames_of, output, self._feed.days.arrival_behind(output.arrival_ms)
            )
        self._counts.update(output.counts)
        for line in output.log:
            self._journal.log("INFO", SUBSYSTEM, line)

    async def commit(self, position: int | None, checkpoint: Checkpoint | None) -> None:
        change = Change(self._frames, counts=self._counts)
        self._frames, self._counts = [], Counter()
        if position is not None:
            change.marks[STREAM_POSITION] = b"%d" % position
        if checkpoint:
            change.checkpoints, change.drops_checkpoints = [checkpoint.data], checkpoint.is_full
            change.marks[SOURCES_MARK] = self._feed.sources_to_remember(position)
        if change.frames or change.marks or change.counts:
            change.marks |= self._feed.days.take_marks()
            await self._journal.commit(change)
