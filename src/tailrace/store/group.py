"""What sources have added since the last commit, and the change that stores it."""

import asyncio
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

import msgspec

from tailrace.clock import day_of, now_ms
from tailrace.records.batch import BATCH_BYTES, Batch, concatenated
from tailrace.store.change import STREAM_POSITION, Change, Frame, compress, pack, pack_rejects
from tailrace.store.dedupe import Dedupe, without_repeats
from tailrace.store.extents import pack_lines
from tailrace.store.log import LogEntry
from tailrace.store.writer import Store

_ENTRY_OVERHEAD = 100
_OWN_FRAME_BYTES = 96 << 10
_compressors = ThreadPoolExecutor(2, "compress")


@dataclass
class _Run:
    """Batches that follow each other in one source and share a frame: they compress better, and cost one index row."""

    batches: list[Batch]
    size: int
    packed: Future[bytes] | None = None


@dataclass
class CommitGroup:
    dedupe: Dedupe | None = None
    marks: dict[str, bytes | None] = field(default_factory=dict)
    size: int = 0
    is_durable: asyncio.Event = field(default_factory=asyncio.Event)
    _runs: list[_Run] = field(default_factory=list)
    _log: list[LogEntry] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self._runs or self.marks or self._log)

    @property
    def sources(self) -> set[str]:
        return {run.batches[0].source for run in self._runs}

    def add(self, batch: Batch) -> None:
        size, last = len(batch.data), self._runs[-1] if self._runs else None
        self.size += size + sum(len(reject.text) + _ENTRY_OVERHEAD for reject in batch.rejects)
        if size >= _OWN_FRAME_BYTES:
            # Compressing starts now, beside the commit before, unless dedupe may yet change the records.
            self._runs.append(_Run([batch], size, None if self.dedupe else _compressors.submit(compress, batch.data)))
        elif last and not last.packed and last.batches[0].source == batch.source and last.size + size <= BATCH_BYTES:
            last.batches.append(batch)
            last.size += size
        else:
            self._runs.append(_Run([batch], size))

    def log(self, entry: LogEntry) -> None:
        self._log.append(entry)
        self.size += len(entry.message) + _ENTRY_OVERHEAD

    def as_change(self, store: Store, *, is_direct: bool) -> Change:
        """With `is_direct`, raw input is stored as records too, and counts as processed."""
        arrival_ms = now_ms()
        frames: list[Frame] = []
        change = Change(frames, dict(self.marks), seen_at_ms=arrival_ms)
        for run in self._runs:
            batch = concatenated(run.batches)
            if self.dedupe:
                with store.view() as view:
                    batch = without_repeats(batch, self.dedupe, view, change)
            change.counts["repaired"] += batch.repaired
            if batch.rejects:
                frames.append(pack_rejects(batch.rejects, arrival_ms))
            if batch.count:
                content = (run.packed.result() if run.packed else compress(batch.data), batch.count)
                arrival = (arrival_ms, day_of(arrival_ms))
                frames.append(
                    Frame("raw", *content, *arrival, batch.source, pack_lines(batch.lines), is_shared=is_direct)
                )
                if is_direct:
                    frames.append(Frame("records", *content, *arrival, is_derived=True, is_shared=True))
        if is_direct and (count := sum(frame.records for frame in frames if frame.stream == "raw")):
            with store.view() as view:
                change.marks[STREAM_POSITION] = b"%d" % (view.counters().get("raw", 0) + count)
        if self._log:
            frames.append(pack("log", msgspec.json.Encoder().encode_lines(self._log), len(self._log), arrival_ms))
        return change
