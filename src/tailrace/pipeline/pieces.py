"""Raw extents as the pieces that the pump takes."""

import asyncio
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

from tailrace.store.extents import Extent, batch_of
from tailrace.stream.engine.events import RecordsArrived

_EXTENTS_IN_A_PIECE = 3  # a call into V8 has a fixed cost, which 1.5 MB repays better than 512 KB
_SMALL_EXTENTS_IN_A_PIECE = 256
_SMALL_BYTES = 4 << 10


@dataclass(frozen=True)
class Piece:
    """Extents that came from one source at one time. They are read only when their turn comes."""

    extents: list[Extent]

    @property
    def last(self) -> Extent:
        return self.extents[-1]

    async def read(self) -> RecordsArrived:
        batch = await asyncio.to_thread(batch_of, self.extents)
        return RecordsArrived(batch, self.last.arrival_ms, self.last.end)


def pieces_of(extents: Iterable[Extent], grain_ms: int = 1) -> Iterator[Piece]:
    """Arrivals within one grain count as one time."""
    for (*_, is_small), group in groupby(
        extents, lambda each: (each.source, each.arrival_ms // grain_ms, _is_small(each))
    ):
        together, most = list(group), _SMALL_EXTENTS_IN_A_PIECE if is_small else _EXTENTS_IN_A_PIECE
        yield from (Piece(together[at : at + most]) for at in range(0, len(together), most))


def _is_small(extent: Extent) -> bool:
    return extent.records < 100 and (extent.size < _SMALL_BYTES or extent.skips is not None)
