"""Raw extents as the pieces that the pump takes."""

import asyncio
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

from tailrace.records.batch import concatenated
from tailrace.runner.ports import Arrived
from tailrace.store.reading import Extent

_EXTENTS_IN_A_PIECE = 3  # a call into V8 has a fixed cost, which 1.5 MB repays better than 512 KB


@dataclass(frozen=True)
class Piece:
    """Extents that came from one source in one commit. They are read only when their turn comes."""

    extents: list[Extent]

    @property
    def last(self) -> Extent:
        return self.extents[-1]

    async def read(self) -> Arrived:
        batch = await asyncio.to_thread(lambda: concatenated([extent.as_batch() for extent in self.extents]))
        return Arrived(batch, self.last.arrival_ms, self.last.end)


def pieces_of(extents: Iterable[Extent]) -> Iterator[Piece]:
    for _, group in groupby(extents, lambda extent: (extent.source, extent.arrival_ms)):
        together = list(group)
        yield from (
            Piece(together[at : at + _EXTENTS_IN_A_PIECE]) for at in range(0, len(together), _EXTENTS_IN_A_PIECE)
        )
