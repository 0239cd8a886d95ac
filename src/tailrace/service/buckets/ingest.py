"""A request's body as records, and turning requests away while the service is behind."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tailrace.errors import InvalidInput, TailraceError
from tailrace.pipeline.bucket import POSTED_SOURCE
from tailrace.records.batch import BATCH_BYTES, Batch
from tailrace.records.reader import Reader, ReadOptions, decode
from tailrace.service.access import Behind
from tailrace.service.buckets.hosted import Hosted

MAX_BODY_BYTES = 64 << 20
_MOST_BYTES_UNDER_WAY = 4 * MAX_BODY_BYTES
_MOST_RECORD_BYTES = 4 * MAX_BODY_BYTES  # each row of a table repeats the header's names
_SLOWEST_COMMIT_S = 5.0
_MOST_REJECTS = 100_000
_REJECTS_SHOWN = 10


@dataclass(frozen=True)
class Refusal:
    line: int | None
    cause: str


@dataclass(frozen=True)
class Receipt:
    accepted: int
    rejected: int
    rejects: list[Refusal]
    """The first few. All of them are kept, in the bucket's `:rejects`."""


class Intake:
    def __init__(self, max_backlog: int) -> None:
        self._max_backlog = max_backlog
        self._bytes_under_way = 0
        self._waiting_since: dict[str, list[float]] = {}

    def check_room(self, hosted: Hosted) -> None:
        """Raises `Behind`. Ask before reading the body."""
        if hosted.lag > self._max_backlog:
            raise Behind(f"{hosted.name} has {hosted.lag:,} records that its script has yet to see.")
        if (waiting := self._waiting_since.get(hosted.name)) and time.monotonic() - waiting[0] > _SLOWEST_COMMIT_S:
            raise Behind(f"{hosted.name} is still storing earlier records. The disk may be full.")

    @contextmanager
    def holding(self) -> Iterator[Callable[[int], None]]:
        """Gives a function that counts a body's bytes as they come, and raises `Behind` when memory is short."""
        held = 0

        def hold(size: int) -> None:
            nonlocal held
            held += size
            self._bytes_under_way += size
            if self._bytes_under_way > _MOST_BYTES_UNDER_WAY:
                raise Behind("the service is still taking in other requests.")

        try:
            yield hold
        finally:
            self._bytes_under_way -= held

    async def take(self, hosted: Hosted, body: bytes, options: ReadOptions) -> Receipt:
        """Returns once the records, and the rejects, are durable."""
        self.check_room(hosted)
        with self._under_way(hosted.name):
            is_large = len(body) > BATCH_BYTES
            batches = await asyncio.to_thread(_batches, body, options) if is_large else _batches(body, options)
            await hosted.accept(batches)
        rejects = [reject for batch in batches for reject in batch.rejects]
        shown = [Refusal(reject.line, reject.cause) for reject in rejects[:_REJECTS_SHOWN]]
        return Receipt(sum(batch.count for batch in batches), len(rejects), shown)

    @contextmanager
    def _under_way(self, name: str) -> Iterator[None]:
        waiting = self._waiting_since.setdefault(name, [])
        waiting.append(since := time.monotonic())
        try:
            yield
        finally:
            waiting.remove(since)


def _batches(body: bytes, options: ReadOptions) -> list[Batch]:
    reader, batches = Reader(POSTED_SOURCE, options), list[Batch]()
    try:
        for start in range(0, len(body), BATCH_BYTES):
            batches += reader.read(body[start : start + BATCH_BYTES])
            if sum(len(batch.data) for batch in batches) > _MOST_RECORD_BYTES:
                raise TailraceError(f"as records, the body is over {_MOST_RECORD_BYTES >> 20} MB. Send it in parts.")
            if sum(len(batch.rejects) for batch in batches) > _MOST_REJECTS:
                raise TailraceError(
                    f"over {_MOST_REJECTS:,} lines cannot be read, so none was stored. Check the format."
                )
        return [*batches, *map(decode, reader.finish())]
    except TailraceError as error:
        raise InvalidInput(str(error)) from None
