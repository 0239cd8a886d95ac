"""The loop that all outputs share. It delivers what a bucket has committed, in order and at least once.

The store is the only queue, so an output that is down holds nothing in memory.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from datetime import timedelta

import msgspec

from tailrace.clock import now_ms
from tailrace.connectors.batches import Unread
from tailrace.connectors.blame import Blame
from tailrace.connectors.context import ConnectorContext
from tailrace.connectors.declaration import OutputSettings
from tailrace.connectors.retries import ConnectorUnavailable, RetryPolicy
from tailrace.connectors.sending import DeliveryBatch, RecordsRefused, Sender, TargetBusy
from tailrace.errors import TailraceError
from tailrace.processes.threads import SerialExecutor
from tailrace.records.batch import MAX_REJECT_TEXT, Batch, Reject
from tailrace.store.epochs import Epoch, new_epoch_name, stored_epochs
from tailrace.store.names import Address, Stream
from tailrace.store.reading import StoreView, coalesce

SUBSYSTEM = "Output"

_SHUTDOWN_GRACE_S = 2.0
_MAX_COMMIT_WAIT_S = 1.0
_MAX_PROBING_S = 5.0
_FAILING_AFTER_REFUSALS = 5


class _InFlight(msgspec.Struct):
    """What an output has sent beyond its offset, as it is stored in the metadata."""

    end: int = 0
    """The end of the last batch that may have reached the target."""
    sent_ahead: list[str] = []
    """The ids of the probes that were accepted."""


class OutputDelivery:
    """One running output: its offset, its retries and its sender. The running bucket owns it."""

    def __init__(self, settings: OutputSettings, stream: Stream, context: ConnectorContext) -> None:
        self.offset_key = settings.offset_key(stream)
        """The metadata entry with the offset of the next record to send, in ASCII digits."""
        self._sender = _create_sender(settings, context)
        self._address = Address(context.bucket, stream)
        self._journal = context.journal
        self._health = context.health
        backfill = settings.MAX_BACKFILL
        self._start_ms = 0 if backfill is None else now_ms() - backfill // timedelta(milliseconds=1)
        self._offset = 0
        self._is_offset_loaded = False
        self._in_flight = _InFlight()
        self._in_flight_key = f"in-flight/{self.offset_key}"
        self._epochs: list[Epoch] = []
        self._blame = Blame()
        self._refused_in_a_row = 0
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
        if in_flight := await self._journal.read(lambda view: view.metadata_value(self._in_flight_key)):
            self._in_flight = msgspec.json.decode(in_flight, type=_InFlight)
        if saved := await self._journal.read(lambda view: view.metadata_value(self.offset_key)):
            self._offset = int(saved)
        elif self._start_ms:
            await self._advance(await self._skip_old_records())
        self._is_offset_loaded = True

    async def _skip_old_records(self) -> int:
        """Return the offset of the first record that is within the output's `MAX_BACKFILL`."""
        while extents := (await self._list_unread(self._offset)).extents:
            for part in (part for extent in extents for part in extent.parts()):
                if part.arrival_ms >= self._start_ms:
                    return self._offset
                self._offset = part.end
        return self._offset

    async def _list_unread(self, offset: int) -> Unread:
        def query(view: StoreView) -> Unread:
            extents = view.after(self._address.stream, offset)
            if not self._epochs or self._epochs[-1].name != self._journal.store.epoch:  # after which none can start
                self._epochs = stored_epochs(view, self._address.stream)
            return Unread(self._address, offset, extents, self._epochs)

        return await self._journal.read(query)

    async def _read_batches(self, unread: Unread, first_end: int = 0) -> AsyncIterator[DeliveryBatch]:
        batches = unread._replace(extents=coalesce(unread.extents)).batches(self._journal.report_damage, first_end)
        while batch := await self._executor.call(lambda: next(batches, None)):
            yield batch

    async def _deliver_next_extents(self) -> None:
        committed = self._journal.counters[self._address.stream]
        unread, size = await self._list_unread(self._offset), self._sender.max_records
        async for batch in self._read_batches(unread, self._in_flight.end):
            await self._fix_batch_end(batch.end)
            for start in range(0, len(batch.records), size):
                await self._deliver(batch.slice(start, start + size))
        # Also move past replayed records that are not to be sent, and records that expired before the output existed.
        await self._advance(unread.extents[-1].end if unread.extents else committed)

    async def _deliver(self, batch: DeliveryBatch) -> None:
        """Send a batch. If the target refuses it, bisect it to find the bad records, and store those as rejects."""
        if batch.id in self._in_flight.sent_ahead:
            self._in_flight.sent_ahead.remove(batch.id)
            self._end_refusals()
            await self._advance(batch.end)
            await self._save_in_flight()
            return
        pending = [batch]
        while pending:
            if not (batch := pending.pop()).records:
                continue
            try:
                await self._send(batch)
                self._blame.clear()
                self._end_refusals()
            except RecordsRefused as refusal:
                if refusal.index is None and (half := len(batch.records) // 2):
                    pending += [batch.slice(half), batch.slice(0, half)]
                else:
                    index = refusal.index or 0
                    await self._reject(batch.slice(index, index + 1), str(refusal))
                    pending.append(batch.slice(index + 1))
            except ConnectorUnavailable as error:
                if not (self._sender.hides_refusals and await self._fails_alone(batch, error)):
                    await self._fix_batch_end(batch.end)
                    raise
                await self._reject(batch, f"it kept failing while a later one was accepted: {error}")
            self._retries.record_success()

    def _end_refusals(self) -> None:
        self._refused_in_a_row = 0
        self._health.clear("refused")

    async def _fix_batch_end(self, end: int) -> None:
        """Store where a batch ends before it is sent, so that the records which arrive later cannot join its retry."""
        if self._sender.needs_same_batch and end != self._in_flight.end:
            self._in_flight.end = end
            with suppress(TimeoutError):
                async with asyncio.timeout(_MAX_COMMIT_WAIT_S):  # a full disk must not stop deliveries
                    await self._save_in_flight()
                    await self._journal.sync(hurry=True)

    async def _save_in_flight(self) -> None:
        await self._journal.add((), {self._in_flight_key: msgspec.json.encode(self._in_flight)})

    async def _fails_alone(self, record: DeliveryBatch, error: ConnectorUnavailable) -> bool:
        """Count a record's failure, and return whether the record is now known to be the cause."""
        self._blame.record_failure(record.first)
        if isinstance(error, TargetBusy):
            self._blame.clear()
        elif self._blame.needs_probe(record.first):
            await self._probe_after(record.first)
        elif self._blame.needs_second_probe(record.first):
            if probe := await self._first_unsent(self._blame.first_untried):
                await self._probe_fails(probe)
            else:
                self._blame.confirm()
        return self._blame.is_at_fault(record.first)

    async def _probe_after(self, offset: int) -> None:
        """Send later records until one is accepted. Once all have failed, each call tries only one of them again."""
        untried, deadline = self._blame.first_untried, time.monotonic() + _MAX_PROBING_S
        retried = self._blame.least_tried_after(offset)
        while probe := await self._first_unsent(untried):
            if not await self._probe_fails(probe) or time.monotonic() > deadline:
                return
            untried = probe.end
        if retried is not None and (probe := await self._first_unsent(retried)):
            await self._probe_fails(probe)

    async def _first_unsent(self, offset: int) -> DeliveryBatch | None:
        while (unread := await self._list_unread(offset)).extents:
            async for batch in self._read_batches(unread):
                for index in range(len(batch.records)):
                    if (record := batch.slice(index, index + 1)).id not in self._in_flight.sent_ahead:
                        return record
            offset = unread.extents[-1].end
        return None

    async def _probe_fails(self, probe: DeliveryBatch) -> bool:
        """Send a record out of turn. Return whether it failed in the way that an outage would explain."""
        try:
            await self._executor.call(lambda: self._sender.send(probe))
        except TargetBusy:
            self._blame.clear()
        except (ConnectorUnavailable, RecordsRefused):
            self._blame.record_failed_probe(probe.first)
            return True
        else:
            self._blame.record_accepted_probe(probe.first)
            self._retries.record_success()
            self._in_flight.sent_ahead.append(probe.id)
            await self._save_in_flight()
        return False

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

    async def _reject(self, record: DeliveryBatch, cause: str) -> None:
        text = record.records[0][:MAX_REJECT_TEXT].decode(errors="replace")
        reject = Reject(f"{record.id} was refused: {cause}", self._sender.label, None, text)
        await self._advance(record.end, Batch(self._sender.label, b"", [], [reject]))
        self._blame.forget(record.first)
        self._refused_in_a_row += 1
        if self._refused_in_a_row == _FAILING_AFTER_REFUSALS:
            message = f"{self._sender.label} has refused {_FAILING_AFTER_REFUSALS} records in a row: {cause}."
            self._health.fail(message, "refused")

    async def _advance(self, offset: int, *rejects: Batch) -> None:
        if offset > self._offset or not self._is_offset_loaded:
            self._offset = offset
            await self._journal.add(rejects, {self.offset_key: b"%d" % offset}, is_input=False)


async def send_failure(settings: OutputSettings, context: ConnectorContext, event: Mapping[str, object]) -> None:
    """Send one event to an `on_failure` target. Events are not queued: after a few tries, log an error and give up."""
    sender, executor = _create_sender(settings, context), SerialExecutor()
    retries = RetryPolicy(context, SUBSYSTEM, sender.label)
    batch = DeliveryBatch(f"{context.bucket}:failures", new_epoch_name(), now_ms(), [msgspec.json.encode(event)])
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
