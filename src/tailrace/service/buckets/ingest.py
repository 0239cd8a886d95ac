"""Parses a posted body into records, and applies backpressure while a bucket or the service is behind."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tailrace.errors import InvalidInput, TailraceError
from tailrace.pipeline.bucket import POSTED_SOURCE
from tailrace.records.batch import BATCH_BYTES, Batch
from tailrace.records.reader import Reader, ReadOptions, decode
from tailrace.service.access import Overloaded
from tailrace.service.buckets.served import ServedBucket

MAX_BODY_BYTES = 64 << 20
_MAX_BYTES_IN_FLIGHT = 4 * MAX_BODY_BYTES
_MAX_EXPANDED_BYTES = 4 * MAX_BODY_BYTES  # each row of a table repeats the header's names
_MAX_COMMIT_WAIT_S = 5.0
_MAX_REJECTS = 100_000
_REJECTS_SHOWN = 10


@dataclass(frozen=True)
class RejectedLine:
    line: int | None
    cause: str


@dataclass(frozen=True)
class Receipt:
    accepted: int
    rejected: int
    rejects: list[RejectedLine]
    """The first few rejected lines. All of them are kept in the bucket's `:rejects`."""


class Ingester:
    """Takes the posts of all buckets, so that they share one limit on memory."""

    def __init__(self, max_backlog: int) -> None:
        self._max_backlog = max_backlog
        self._bytes_in_flight = 0
        self._waiting_since: dict[str, list[float]] = {}

    def check_capacity(self, bucket: ServedBucket) -> None:
        """Raise `Overloaded` if the bucket is behind. Call this before reading the body."""
        if bucket.lag > self._max_backlog:
            raise Overloaded(f"{bucket.name} has {bucket.lag:,} records that its script has yet to see.")
        if (waiting := self._waiting_since.get(bucket.name)) and time.monotonic() - waiting[0] > _MAX_COMMIT_WAIT_S:
            raise Overloaded(f"{bucket.name} is still storing earlier records. The disk may be full.")

    @contextmanager
    def reserving_memory(self) -> Iterator[Callable[[int], None]]:
        """Yield a function that counts a body's bytes as they arrive, and raises `Overloaded` past the limit."""
        reserved = 0

        def reserve(size: int) -> None:
            nonlocal reserved
            reserved += size
            self._bytes_in_flight += size
            if self._bytes_in_flight > _MAX_BYTES_IN_FLIGHT:
                raise Overloaded("the service is still taking in other requests.")

        try:
            yield reserve
        finally:
            self._bytes_in_flight -= reserved

    async def ingest(self, bucket: ServedBucket, body: bytes, options: ReadOptions) -> Receipt:
        """Store the body's records and rejects, and return once they are durable."""
        self.check_capacity(bucket)
        with self._tracking_wait(bucket.name):
            is_large = len(body) > BATCH_BYTES
            batches = await asyncio.to_thread(_parse_body, body, options) if is_large else _parse_body(body, options)
            await bucket.accept(batches)
        rejects = [reject for batch in batches for reject in batch.rejects]
        shown = [RejectedLine(reject.line, reject.cause) for reject in rejects[:_REJECTS_SHOWN]]
        return Receipt(sum(batch.count for batch in batches), len(rejects), shown)

    @contextmanager
    def _tracking_wait(self, name: str) -> Iterator[None]:
        waiting = self._waiting_since.setdefault(name, [])
        waiting.append(since := time.monotonic())
        try:
            yield
        finally:
            waiting.remove(since)


def _parse_body(body: bytes, options: ReadOptions) -> list[Batch]:
    reader, batches = Reader(POSTED_SOURCE, options), list[Batch]()
    try:
        for start in range(0, len(body), BATCH_BYTES):
            batches += reader.read(body[start : start + BATCH_BYTES])
            if sum(len(batch.data) for batch in batches) > _MAX_EXPANDED_BYTES:
                raise TailraceError(f"as records, the body is over {_MAX_EXPANDED_BYTES >> 20} MB. Send it in parts.")
            if sum(len(batch.rejects) for batch in batches) > _MAX_REJECTS:
                raise TailraceError(
                    f"over {_MAX_REJECTS:,} lines cannot be read, so none was stored. Check the format."
                )
        return [*batches, *map(decode, reader.finish())]
    except TailraceError as error:
        raise InvalidInput(str(error)) from None
