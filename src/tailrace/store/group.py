"""Group commit: the batches that sources have added since the last commit, and the change that stores them."""

import asyncio
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

import msgspec

from tailrace.clock import day_of, now_ms
from tailrace.records.batch import BATCH_BYTES, Batch, concatenated
from tailrace.records.redaction.redactor import Redactor
from tailrace.store.change import STREAM_POSITION, Change, Frame, compress, make_frame, rejects_frame
from tailrace.store.dedupe import Dedupe, without_duplicates
from tailrace.store.extents import encode_line_numbers
from tailrace.store.log import LogEntry
from tailrace.store.writer import Store

_ENTRY_OVERHEAD = 100
_OWN_FRAME_BYTES = 96 << 10
_compressors = ThreadPoolExecutor(2, "compress")


@dataclass
class _PendingFrame:
    """Batches that follow each other in one source and share a frame: they compress better, and cost one index row."""

    batches: list[Batch]
    size: int
    compressed: Future[bytes] | None = None

    def has_room_for(self, batch: Batch) -> bool:
        first = self.batches[0]
        is_alike = (first.source, first.first_arrival_ms) == (batch.source, batch.first_arrival_ms)
        return is_alike and not self.compressed and self.size + len(batch.data) <= BATCH_BYTES


@dataclass
class CommitGroup:
    dedupe: Dedupe | None = None
    redactor: Redactor | None = None
    """It runs in the commit's thread, so a costly rule slows no other bucket."""
    metadata: dict[str, bytes | None] = field(default_factory=dict)
    size: int = 0
    is_durable: asyncio.Event = field(default_factory=asyncio.Event)
    _pending: list[_PendingFrame] = field(default_factory=list)
    _log: list[LogEntry] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self._pending or self.metadata or self._log)

    @property
    def has_input(self) -> bool:
        return bool(self._pending)

    @property
    def sources(self) -> set[str]:
        return {pending.batches[0].source for pending in self._pending}

    def add(self, batch: Batch) -> None:
        size, last = len(batch.data), self._pending[-1] if self._pending else None
        self.size += size + sum(len(reject.text) + _ENTRY_OVERHEAD for reject in batch.rejects)
        if size >= _OWN_FRAME_BYTES:
            # Compress while the previous commit is still running, unless the records may yet change.
            may_change = self.dedupe or self.redactor
            self._pending.append(
                _PendingFrame([batch], size, None if may_change else _compressors.submit(compress, batch.data))
            )
        elif last and last.has_room_for(batch):
            last.batches.append(batch)
            last.size += size
        else:
            self._pending.append(_PendingFrame([batch], size))

    def log(self, entry: LogEntry) -> None:
        self._log.append(entry)
        self.size += len(entry.message) + _ENTRY_OVERHEAD

    def as_change(self, store: Store, *, is_passthrough: bool) -> Change:
        """With `is_passthrough`, raw input is stored as records too, and counts as processed."""
        arrival_ms = now_ms()
        frames: list[Frame] = []
        change = Change(frames, dict(self.metadata), seen_at_ms=arrival_ms)
        for pending in self._pending:
            batch = concatenated(pending.batches)
            if self.redactor:
                batch = self.redactor.batch(batch)
            if self.dedupe:
                traces = self.redactor.traces if self.redactor else ()
                with store.view() as view:
                    batch = without_duplicates(batch, self.dedupe, view, change, traces)
            change.counts["repaired"] += batch.repaired
            if batch.rejects:
                frames.append(rejects_frame(batch.rejects, arrival_ms))
            if batch.count:
                data = pending.compressed.result() if pending.compressed else compress(batch.data)
                origin = (arrival_ms, day_of(arrival_ms), batch.source, encode_line_numbers(batch.lines))
                raw = Frame(
                    "raw", data, batch.count, *origin, is_shared=is_passthrough, first_arrival_ms=batch.first_arrival_ms
                )
                frames.append(raw)
                if is_passthrough:
                    frames.append(msgspec.structs.replace(raw, stream="records", lines=b"", is_derived=True))
        if is_passthrough and (count := sum(frame.records for frame in frames if frame.stream == "raw")):
            with store.view() as view:
                change.metadata[STREAM_POSITION] = b"%d" % (view.counters().get("raw", 0) + count)
        if self._log:
            frames.append(make_frame("log", msgspec.json.Encoder().encode_lines(self._log), len(self._log), arrival_ms))
        return change
