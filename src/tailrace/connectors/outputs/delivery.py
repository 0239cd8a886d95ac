"""The loop that every output shares. The store is its only queue, so one that is down holds nothing in memory."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from tailrace.connectors.context import ConnectorContext
from tailrace.connectors.outputs.sender import Parcel, Refused, Sender
from tailrace.connectors.retries import ConnectorUnavailable, RetryPolicy
from tailrace.fs.local import DamagedFile
from tailrace.processes.threads import SerialExecutor
from tailrace.records.batch import BATCH_BYTES, MAX_REJECT_TEXT, Batch, Reject
from tailrace.store.names import Address, Stream
from tailrace.store.reading import Extent, joined

SUBSYSTEM = "OutputDelivery"

_LAST_ANSWER_S = 2.0


class OutputDelivery:
    def __init__(self, sender: Sender, stream: Stream, context: ConnectorContext, *, mark: str, start_ms: int) -> None:
        """An output that has no position yet passes over what arrived before `start_ms`."""
        self.mark = mark
        """The mark that holds the position of the next record to send, in ASCII digits."""
        self._sender = sender
        self._address = Address(context.bucket, stream)
        self._journal = context.journal
        self._start_ms = start_ms
        self._position = 0
        self._has_position = False
        self._lane = SerialExecutor()
        self._trouble = RetryPolicy(context, SUBSYSTEM, sender.label)

    async def run(self) -> None:
        """Deliver until cancelled."""
        with self._connected():
            while True:
                await self._catch_up(may_give_up=False)
                await self._journal.until(self._is_behind)

    async def drain(self) -> None:
        """Deliver all that is committed, or raise `TailraceError` after a few failed tries."""
        with self._connected():
            await self._catch_up(may_give_up=True)
        await self._journal.sync()

    @contextmanager
    def _connected(self) -> Iterator[None]:
        try:
            yield
        finally:
            self._lane.start(self._sender.close)

    def _is_behind(self) -> bool:
        return self._position < self._journal.counters[self._address.stream]

    async def _catch_up(self, *, may_give_up: bool) -> None:
        if not self._has_position:
            await self._find_position()
        while self._is_behind():
            try:
                await self._deliver_some()
            except ConnectorUnavailable as error:
                await self._trouble.wait_out(error, may_give_up=may_give_up)

    async def _find_position(self) -> None:
        if saved := await self._journal.read(lambda view: view.mark(self.mark)):
            self._position = int(saved)
        elif self._start_ms:
            await self._advance(await self._end_of_history())
        self._has_position = True

    async def _end_of_history(self) -> int:
        while extents := await self._next_extents():
            for part in (part for extent in extents for part in extent.parts()):
                if part.arrival_ms >= self._start_ms:
                    return self._position
                self._position = part.end
        return self._position

    async def _next_extents(self) -> list[Extent]:
        return await self._journal.read(lambda view: view.after(self._address.stream, self._position))

    async def _deliver_some(self) -> None:
        committed = self._journal.counters[self._address.stream]
        extents = joined(await self._next_extents())
        parcels = _parcels(str(self._address), [extent for extent in extents if not extent.is_muted], self._position)
        while parcel := await self._lane.call(lambda: next(parcels, None)):
            sent = 0
            while sent < len(parcel.records):
                part = parcel.part(sent, sent + self._sender.most_records)
                await self._deliver(part)
                sent += len(part.records)
        # Past muted records, and past those that were removed before this output existed.
        await self._advance(extents[-1].end if extents else committed)

    async def _deliver(self, parcel: Parcel) -> None:
        """A parcel that is refused is halved, until the records at fault stand alone."""
        waiting = [parcel]
        while waiting:
            if not (parcel := waiting.pop()).records:
                continue
            try:
                await self._send(parcel)
            except Refused as refusal:
                if refusal.index is None and (half := len(parcel.records) // 2):
                    waiting += [parcel.part(half), parcel.part(0, half)]
                else:
                    index = refusal.index or 0
                    await self._set_aside(parcel.part(index, index + 1), refusal)
                    waiting.append(parcel.part(index + 1))
            self._trouble.is_over()

    async def _send(self, parcel: Parcel) -> None:
        sending = self._lane.call(lambda: self._sender.send(parcel))
        try:
            await asyncio.shield(sending)
        except asyncio.CancelledError:
            # Waiting a moment for the answer keeps an orderly stop from repeating this parcel.
            await asyncio.wait([sending], timeout=_LAST_ANSWER_S)
            if not sending.cancel() and not sending.exception():
                await self._advance(parcel.end)
            raise
        await self._advance(parcel.end)

    async def _set_aside(self, record: Parcel, refusal: Refused) -> None:
        text = record.records[0][:MAX_REJECT_TEXT].decode(errors="replace")
        reject = Reject(f"{record.id} was refused: {refusal}", self._sender.label, None, text)
        await self._advance(record.end, Batch(self._sender.label, b"", [], [reject]))

    async def _advance(self, position: int, *rejects: Batch) -> None:
        if position > self._position or not self._has_position:
            self._position = position
            await self._journal.add(rejects, {self.mark: b"%d" % position})


def _parcels(address: str, extents: list[Extent], position: int) -> Iterator[Parcel]:
    """Read extents, joining small ones that follow each other."""
    parcel, size = None, 0
    for extent in extents:
        if parcel and (size >= BATCH_BYTES or extent.first != parcel.end):
            yield parcel
            parcel, size = None, 0
        try:
            data = extent.read(position)
        except (OSError, DamagedFile) as error:
            # A replay may have removed the segment since it was listed, and the next try lists them again.
            raise ConnectorUnavailable(f"the store cannot be read: {error}") from None
        parcel = parcel or Parcel(address, max(extent.first, position), [])
        parcel.records.extend(data.split(b"\n")[:-1])
        size += len(data)
    if parcel:
        yield parcel
