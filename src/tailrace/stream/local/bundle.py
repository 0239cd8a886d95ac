"""Small files joined into one event, since a trip through the workers costs more than a few dozen records do."""

from collections.abc import Iterator
from dataclasses import replace
from typing import cast

from tailrace.records.batch import BATCH_BYTES, Batch, Chunk
from tailrace.records.reader import decode
from tailrace.stream.engine.events import RecordsArrived, SourceEnded

SMALL_FILE_BYTES = 128 << 10

_SOURCE = "small files"
_MOST_PARTS = 500


class Bundle:
    def __init__(self) -> None:
        self._parts: list[Batch] = []
        self._size = 0
        self._last: RecordsArrived | None = None

    def add(self, event: RecordsArrived) -> Iterator[RecordsArrived | SourceEnded]:
        """Gives the bundle once it is full."""
        self._parts.append(part := decode(cast(Batch | Chunk, event.piece)))
        self._size += len(part.data) + sum(len(reject.text) for reject in part.rejects)
        self._last = event
        if self._size >= BATCH_BYTES or len(self._parts) >= _MOST_PARTS:
            yield from self.take()

    def take(self) -> Iterator[RecordsArrived | SourceEnded]:
        parts, self._parts, self._size = self._parts, [], 0
        if parts and self._last:
            data, count = b"".join(part.data for part in parts), sum(part.count for part in parts)
            joined = Batch(_SOURCE, data, range(count), repaired=sum(part.repaired for part in parts))
            yield replace(self._last, piece=joined, parts=parts)
            yield SourceEnded(_SOURCE)
