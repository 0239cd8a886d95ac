"""The loop that all outputs share. It delivers what a bucket has committed, in order and at least once.

The store is the only queue, so an output that is down holds nothing in memory.
"""

import asyncio
from collections.abc import Iterator, Mapping
from datetime import timedelta

import msgspec

from tailrace.clock import now_ms
from tailrace.connectors.context import ConnectorContext
from tailrace.connectors.declaration import OutputSettings
from tailrace.connectors.retries import ConnectorUnavailable, RetryPolicy
from tailrace.connectors.sending import DeliveryBatch, RecordsRefused, Sender
from tailrace.errors import TailraceError
from tailrace.fs.local import DamagedFile
from tailrace.processes.threads import SerialExecutor
from tailrace.records.batch import BATCH_BYTES, MAX_REJECT_TEXT, Batch, Reject
from tailrace.store.names import Address, Stream
from tailrace.store.reading import Extent, coalesce

SUBSYSTEM = "Output"

_SHUTDOWN_GRACE_S = 2.0


class OutputDelivery:
    """One running output: its offset, its retries and its sender. The running bucket owns it."""

    def __init__(self, settings: OutputSettings, stream: Stream, context: ConnectorContext) -> None:
        self.offset_key = settings.offset_key(stream)
        """The metadata entry with the offset of the next record to send, in ASCII digits."""
        self._sender = _create_sender(settings, context)
        self._address = Address(context.bucket, stream)
        self._journal = context.journal
        backfill = settings.MAX_BACKFILL
        self._start_ms = 0 if backfill is None else now_ms() - backfill // timedelta(milliseconds=1)
        self._offset = 0
        self._is_offset_loaded = False
        self._executor = SerialExecutor()
        self._retries = RetryPolicy(context, SUBSYSTEM, self._sender.label)

    async def run(self) -> None:
        """Deliver until cancelled."""
        try:
            while True:
                await self._catch_up(may_give_up=False)
                await self._journal.until(self._is_behind)
        finally:
            self._executor.start(self._sender.close)

    async def drain(self) -> None:
        """Deliver all that is committed, or raise `TailraceError` after a few failed tries."""
        try:
            await self._catch_up(may_give_up=True)
        finally:
            self._executor.start(self._sender.close)
        await self._journal.sync()

    def _is_behind(self) -> bool:
        return self._offset < self._journal.counters[self._address.stream]

    async def _catch_up(self, *, may_give_up: bool) -> None:
        if not self._is_offset_loaded:
            await self._load_offset()
        while self._is_behind():
            try:
                await self._deliver_next_extents()
            except ConnectorUnavailable as error:
                await self._retries.back_off(error, may_give_up=may_give_up)

    async def _load_offset(self) -> None:
        if saved := await self._journal.read(lambda view: view.metadata_value(self.offset_key)):
            self._offset = int(saved)
        elif self._start_ms:
            await self._advance(await self._skip_old_records())
        self._is_offset_loaded = True

    async def _skip_old_records(self) -> int:
        """Return the offset of the first record that is within the output's `MAX_BACKFILL`."""
        while extents := await self._next_extents():
            for part in (part for extent in extents for part in extent.parts()):
                if part.arrival_ms >= self._start_ms:
                    return self._offset
                self._offset = part.end
        return self._offset

    async def _next_extents(self) -> list[Extent]:
        return await self._journal.read(lambda view: view.after(self._address.stream, self._offset))

    async def _deliver_next_extents(self) -> None:
        committed = self._journal.counters[self._address.stream]
        extents = coalesce(await self._next_extents())
        batches = _read_batches(str(self._address), [each for each in extents if not each.is_muted], self._offset)
        size = self._sender.max_records
        while batch := await self._executor.call(lambda: next(batches, None)):
            for start in range(0, len(batch.records), size):
                await self._deliver(batch.slice(start, start + size))
        # Also move past replayed records that are not to be sent, and records that expired before the output existed.
        await self._advance(extents[-1].end if extents else committed)

    async def _deliver(self, batch: DeliveryBatch) -> None:
        """Send a batch. If the target refuses it, bisect it to find the bad records, and store those as rejects."""
        pending = [batch]
        while pending:
            if not (batch := pending.pop()).records:
                continue
            try:
                await self._send(batch)
            except RecordsRefused as refusal:
                if refusal.index is None and (half := len(batch.records) // 2):
                    pending += [batch.slice(half), batch.slice(0, half)]
                else:
                    index = refusal.index or 0
                    await self._reject(batch.slice(index, index + 1), refusal)
                    pending.append(batch.slice(index + 1))
            self._retries.record_success()

    async def _send(self, batch: DeliveryBatch) -> None:
        sending = self._executor.call(lambda: self._sender.send(batch))
        try:
            await asyncio.shield(sending)
        except asyncio.CancelledError:
            # Wait briefly for the answer, so that an orderly stop does not cause this batch to be sent twice.
            await asyncio.wait([sending], timeout=_SHUTDOWN_GRACE_S)
            if not sending.cancel() and not sending.exception():
                await self._advance(batch.end)
            raise
        await self._advance(batch.end)

    async def _reject(self, record: DeliveryBatch, refusal: RecordsRefused) -> None:
        text = record.records[0][:MAX_REJECT_TEXT].decode(errors="replace")
        reject = Reject(f"{record.id} was refused: {refusal}", self._sender.label, None, text)
        await self._advance(record.end, Batch(self._sender.label, b"", [], [reject]))

    async def _advance(self, offset: int, *rejects: Batch) -> None:
        if offset > self._offset or not self._is_offset_loaded:
            self._offset = offset
            await self._journal.add(rejects, {self.offset_key: b"%d" % offset}, is_input=False)


async def send_failure(settings: OutputSettings, context: ConnectorContext, event: Mapping[str, object]) -> None:
    """Send one event to an `on_failure` target. Events are not queued: after a few tries, log an error and give up."""
    sender, executor = _create_sender(settings, context), SerialExecutor()
    retries = RetryPolicy(context, SUBSYSTEM, sender.label)
    batch = DeliveryBatch(f"{context.bucket}:failures", now_ms(), [msgspec.json.encode(event)])
    cause = ""
    try:
        while True:
            try:
                return await executor.call(lambda: sender.send(batch))
            except ConnectorUnavailable as error:
                cause = str(error)
                await retries.back_off(error, may_give_up=True)
    except TailraceError as error:
        context.journal.log("ERROR", SUBSYSTEM, f"{sender.label} was not told of a failure: {cause or error}.")
    finally:
        executor.start(sender.close)


def _create_sender(settings: OutputSettings, context: ConnectorContext) -> Sender:
    sender = settings.create_sender(context)
    if settings.name:
        sender.label = f"{settings.KIND} {settings.name}"
    return sender


def _read_batches(address: str, extents: list[Extent], offset: int) -> Iterator[DeliveryBatch]:
    """Read the extents from an offset on, merging small consecutive extents into one batch."""
    batch, size = None, 0
    for extent in extents:
        if batch and (size >= BATCH_BYTES or extent.first != batch.end):
            yield batch
            batch, size = None, 0
        try:
            data = extent.read(offset)
        except (OSError, DamagedFile) as error:
            # A replay may have removed the segment since it was listed. The next try lists the segments again.
            raise ConnectorUnavailable(f"the store cannot be read: {error}") from None
        batch = batch or DeliveryBatch(address, max(extent.first, offset), [])
        batch.records.extend(data.split(b"\n")[:-1])
        size += len(data)
    if batch:
        yield batch
