"""Reading a stream's committed records as the batches that an output sends."""

from bisect import bisect_right
from collections.abc import Iterator
from typing import NamedTuple

from tailrace.connectors.retries import ConnectorUnavailable
from tailrace.connectors.sending import DeliveryBatch
from tailrace.records.batch import BATCH_BYTES
from tailrace.store.damage import OnDamage
from tailrace.store.epochs import Epoch
from tailrace.store.extents import read_intact
from tailrace.store.names import Address
from tailrace.store.reading import Extent

_NO_EPOCH = Epoch(0, "")


class Unread(NamedTuple):
    """The next extents of a stream, from an offset on."""

    address: Address
    offset: int
    extents: list[Extent]
    epochs: list[Epoch]

    def batches(self, on_damage: OnDamage, first_end: int = 0) -> Iterator[DeliveryBatch]:
        """Merge small extents into batches whose ids are consecutive. Reading them blocks.

        A `first_end` beyond the offset is where the first batch ends, because a retry must have the same records.
        """
        batch, size = None, 0
        for part in self._parts(on_damage, first_end):
            is_full = part.first == first_end or (size >= BATCH_BYTES and part.first > first_end)
            if batch and (is_full or (part.first, part.epoch) != (batch.end, batch.epoch)):
                yield batch
                batch, size = None, 0
            batch = batch or part._replace(records=[])
            batch.records.extend(part.records)
            size += sum(map(len, part.records))
        if batch:
            yield batch

    def _parts(self, on_damage: OnDamage, boundary: int) -> Iterator[DeliveryBatch]:
        """Each extent's records, cut at the boundary and wherever an epoch starts."""
        epochs, starts = [_NO_EPOCH, *self.epochs], [0, *(epoch.first for epoch in self.epochs)]
        cuts = sorted([*starts, boundary])
        unmuted = [extent for extent in self.extents if not extent.is_muted]
        try:
            for extent, data in read_intact(unmuted, on_damage, self.offset):
                first, records = max(extent.first, self.offset), data.split(b"\n")[:-1]
                start, end = first, first + len(records)
                for stop in [*cuts[bisect_right(cuts, first) : bisect_right(cuts, end)], end]:
                    if start < stop:
                        epoch = epochs[bisect_right(starts, start) - 1].name
                        yield DeliveryBatch(str(self.address), epoch, start, records[start - first : stop - first])
                    start = stop
        except OSError as error:
            raise ConnectorUnavailable(f"the store cannot be read: {error}") from None
