"""Parses a posted body into records, and applies backpressure while a bucket or the service is behind."""

import asyncio
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial

from tailrace.errors import InvalidInput, TailraceError
from tailrace.pipeline.bucket import POSTED_SOURCE
from tailrace.records.batch import BATCH_BYTES, Batch
from tailrace.records.reader import Reader, ReadOptions, decode
from tailrace.service.access import Overloaded
from tailrace.service.body import Body, in_turn
from tailrace.service.buckets.served import ServedBucket

MAX_BODY_BYTES = 64 << 20
_TABLE_BLOCK_BYTES = 64 << 10  # each row repeats the header's names, so a table can grow 150 times over
_LINE_NUMBER_BYTES = 40  # a Python integer in a list
_REJECT_BYTES = 300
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
    """Takes the posts of all buckets, and parses them in turns."""

    def __init__(self, max_backlog: int) -> None:
        self._max_backlog = max_backlog
        self._parsing = defaultdict[str, asyncio.Lock](asyncio.Lock)
        self._waiting_since: dict[str, list[float]] = {}

    def check_capacity(self, bucket: ServedBucket) -> None:
        """Raise `Overloaded` if the bucket is behind. Call this before reading the body."""
        if bucket.lag > self._max_backlog:
            raise Overloaded(f"{bucket.name} has {bucket.lag:,} records that its script has yet to see.")
        if (waiting := self._waiting_since.get(bucket.name)) and time.monotonic() - waiting[0] > _MAX_COMMIT_WAIT_S:
            raise Overloaded(f"{bucket.name} is still storing earlier records. The disk may be full.")

    async def parse(self, bucket: ServedBucket, body: Body, options: ReadOptions, batches: list[Batch]) -> None:
        """Add the body's records to `batches`. A bucket's large posts go one by one, so the waiting ones stay small."""
        reader, rejects = Reader(POSTED_SOURCE, options), 0
        block_bytes = _TABLE_BLOCK_BYTES if options.format == "csv" else BATCH_BYTES

        async def add(block: bytes) -> None:
            nonlocal rejects
            parse = partial(_parse, reader, block)
            parsed = await in_turn(parse) if body.size > block_bytes else parse()
            batches.extend(parsed)
            if (rejects := rejects + sum(len(batch.rejects) for batch in parsed)) > _MAX_REJECTS:
                raise InvalidInput(f"over {_MAX_REJECTS:,} lines cannot be read, so none was stored. Check the format.")
            await body.memory.grow(sum(map(_size_in_memory, parsed)))

        async with self._parsing[bucket.name] if body.size > block_bytes or body.compression else nullcontext():
            content = await body.content()
            while block := content.read(block_bytes):
                await add(block)
            await add(b"")

    async def store(self, bucket: ServedBucket, batches: list[Batch]) -> Receipt:
        """Store records and rejects, and return once they are durable."""
        self.check_capacity(bucket)
        with self._tracking_wait(bucket.name):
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


def _parse(reader: Reader, block: bytes) -> list[Batch]:
    """An empty block ends the body."""
    try:
        return reader.read(block) if block else [*map(decode, reader.finish())]
    except TailraceError as error:
        raise InvalidInput(str(error)) from None


def _size_in_memory(batch: Batch) -> int:
    line_numbers = 0 if isinstance(batch.lines, range) else batch.count * _LINE_NUMBER_BYTES
    return len(batch.data) + line_numbers + sum(sys.getsizeof(each.text) + _REJECT_BYTES for each in batch.rejects)
