"""The `bucket` input reads what another bucket has committed. That bucket may run in any process, or not at all.

The source's retention must keep what its readers have not read yet. Only a bucket's own process may commit to its
store, so a reader registers itself with a file outside both stores: `readers/SOURCE/READER.STREAM`.
"""

import asyncio
import io
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import islice
from typing import Annotated, Literal

import msgspec

from tailrace.config.home import tailrace_home
from tailrace.config.settings import FromText
from tailrace.connectors.context import ConnectorContext
from tailrace.connectors.declaration import InputSettings
from tailrace.connectors.reading import BEHIND, SUBSYSTEM, Input, InputWriter, ReadResult, ReadResults
from tailrace.connectors.retries import ConnectorUnavailable, RetryPolicy
from tailrace.connectors.upstream import UpstreamSources, original_name, relayed_name
from tailrace.errors import InvalidInput, TailraceError
from tailrace.fs.local import make_folders, write_atomically
from tailrace.records.batch import Batch
from tailrace.records.fields import with_field
from tailrace.store.extents import adjacent_runs, merge_run, read_intact
from tailrace.store.index import INDEX_FILE
from tailrace.store.names import MANAGED, PRIVATE, STREAMS, Address, Stream, bucket_folder, parse_address, signature
from tailrace.store.reading import Extent, StoreView, open_view

_READERS = "readers"


def _parse_address(text: str) -> Address:
    try:
        return parse_address(text)
    except InvalidInput as error:
        raise ValueError(str(error)) from None


@dataclass(frozen=True, kw_only=True)
class BucketInputSettings(InputSettings):
    KIND = "bucket"
    GRANT = "prefix"
    EDITABLE = VISIBLE = ("bucket", "source_field")

    bucket: Annotated[Address, FromText(_parse_address)]
    """Another bucket's records, or another of its streams, as in `/web/access:results`."""

    @property
    def upstream(self) -> Address:
        return self.bucket

    def create_input(self, context: ConnectorContext) -> Input:
        return BucketInput(self.bucket, self.source_field, context)


class _Offset(msgspec.Struct):
    """How far a reader has read, as it is stored in the reader's metadata."""

    version: Literal[1] = 1
    position: int = 0
    last_read: tuple[int, int] | None = None
    """The first offset and the arrival time of the last extent read. A recreated source has no such extent."""


def _offset_key(source: Address) -> str:
    return f"input/bucket/{source}"


def stored_offset(reader: StoreView, source: Address) -> _Offset:
    return msgspec.json.decode(reader.metadata_value(_offset_key(source)) or b"{}", type=_Offset)


class BucketInput:
    def __init__(self, address: Address, source_field: str | None, context: ConnectorContext) -> None:
        self._address = address
        self._source_field = source_field
        self._folder = bucket_folder(address.bucket) / MANAGED
        self._journal = context.journal
        self._writer = InputWriter(context.journal, None)
        self._retries = RetryPolicy(context, SUBSYSTEM, f"bucket {address}")
        self._offset = _Offset()
        self._open_sources = {str(address)}
        self._is_source_stopped = False

    async def open(self) -> None:
        self._offset = await self._journal.read(lambda view: stored_offset(view, self._address))
        with suppress(TailraceError, OSError):  # `run` reports it
            self._open_sources |= await asyncio.to_thread(self._upstream_names)
        self._journal.sources.update(dict.fromkeys(self._open_sources, BEHIND))
        self._journal.notify()

    def _upstream_names(self) -> set[str]:
        with open_view(self._address.bucket) as view:
            return set(UpstreamSources.read(view, self._address).states)

    async def run(self, *, once: bool) -> None:
        from tailrace.connectors.watching import FolderWatcher

        with closing(FolderWatcher()) as watcher:
            while True:
                offset = self._offset
                try:
                    await self._writer.write(self._read_to_end(once=once))
                except (TailraceError, OSError) as error:
                    await self._retries.back_off(ConnectorUnavailable(str(error)), may_give_up=once)
                    continue
                self._retries.record_success()
                if once:
                    return
                if self._offset != offset:
                    watcher.reset_backoff()
                if await watcher.watch({self._folder}):
                    continue
                deadline = time.monotonic() + watcher.poll_interval_s()
                while (left := deadline - time.monotonic()) > 0:
                    if self._folder / f"{INDEX_FILE}-wal" in (await watcher.wait(left)).written:
                        # A commit is written to SQLite's log before it can be read, so poll a few more times soon.
                        watcher.reset_backoff()
                        break

    def _read_to_end(self, *, once: bool) -> ReadResults:
        if self._is_source_recreated():
            self._offset = _Offset()
            yield ReadResult(warnings=[f"bucket {self._address} was made anew, and is read from its start."])
        with open_view(self._address.bucket) as view:
            upstream = UpstreamSources.read(view, self._address)
            upstream.find_unread(view, self._address, self._offset.position)
        if upstream.unread_until:
            yield self._register(upstream.states | dict.fromkeys(upstream.unread_until, BEHIND))
        while extents := self._list_unread(upstream.end):
            yield from (self._read(run, upstream) for run in adjacent_runs(extents))
        result = self._register(upstream.states)
        if upstream.is_stopped and not (once or self._is_source_stopped):
            result.warnings.append(f"bucket {self._address} is not running. Any windows and alerts here wait for it.")
        self._is_source_stopped = upstream.is_stopped
        yield result

    def _is_source_recreated(self) -> bool:
        if not self._offset.last_read:
            return False
        stream, (first, _) = self._address.stream, self._offset.last_read
        with open_view(self._address.bucket) as view:
            containing = [extent for extent in view.after(stream, first, limit=1) if extent.first <= first]
            parts = {(part.first, part.arrival_ms) for extent in containing for part in extent.parts()}
            has_other_data = bool(parts) and self._offset.last_read not in parts
            return has_other_data or view.counters().get(stream, 0) < self._offset.position

    def _list_unread(self, end: int) -> list[Extent]:
        """The next extents before `end`. The source of a later one may not be open yet."""
        if self._offset.position >= end:
            return []
        with open_view(self._address.bucket) as view:
            return [each for each in view.after(self._address.stream, self._offset.position) if each.first < end]

    def _read(self, run: list[Extent], upstream: UpstreamSources) -> ReadResult:
        extent, position = merge_run(run), self._offset.position
        offset = _Offset(position=extent.end, last_read=(extent.first, extent.arrival_ms))
        result = ReadResult(offsets={_offset_key(self._address): msgspec.json.encode(offset)})
        if 0 < position < extent.first:
            missed = extent.first - position
            result.warnings.append(f"bucket {self._address} removed {missed:,} records before they were read here.")
        parts = [part for each in run for part in each.parts()]
        for piece, data in read_intact([] if extent.is_muted else [extent], self._journal.report_damage, position):
            result.batches += self._batches(parts, range(max(position, piece.first), piece.end), data)
        finished = {relayed_name(part.source, self._address) for part in parts} - upstream.states.keys()
        result.ended = {name for name in finished if upstream.unread_until.get(name, 0) <= extent.end}
        self._offset = offset
        return result

    def _batches(self, parts: list[Extent], offsets: range, data: bytes) -> Iterator[Batch]:
        """Cut the records at `offsets` into the batches in which they first arrived."""
        lines = io.BytesIO(data)
        for part in parts:
            if numbers := range(max(part.first, offsets.start) + 1, min(part.end, offsets.stop) + 1):
                own = data if len(numbers) == len(offsets) else b"".join(islice(lines, len(numbers)))
                source = relayed_name(part.source, self._address)
                batch = Batch(source, own, numbers, first_arrival_ms=part.original_arrival_ms)
                yield with_field(batch, self._source_field, original_name(source)) if self._source_field else batch

    def _register(self, states: dict[str, int | None]) -> ReadResult:
        """Make these the input's open sources, and end its others."""
        ended, self._open_sources = self._open_sources - states.keys(), set(states)
        return ReadResult(sources=states, ended=ended)


def register_reader(reader: str, sources: Iterable[Address]) -> None:
    """Record that a bucket reads these sources, and no longer any others."""
    name, root = signature(reader), tailrace_home() / _READERS
    wanted = {root / signature(source.bucket) / f"{name}.{source.stream}" for source in sources}
    existing = set(root.glob(f"*/{name}.*"))
    for path in existing - wanted:
        path.unlink()
    for path in wanted - existing:
        make_folders(path.parent, PRIVATE)
        write_atomically(path, reader.encode())


def slowest_reader_offsets(bucket: str) -> dict[Stream, int]:
    """For each stream that other buckets read, return the offset of the reader that is furthest behind."""
    offsets = {stream: list(_reader_offsets(Address(bucket, stream))) for stream in STREAMS}
    return {stream: min(found) for stream, found in offsets.items() if found}


def _reader_offsets(source: Address) -> Iterator[int]:
    for path in (tailrace_home() / _READERS / signature(source.bucket)).glob(f"*.{source.stream}"):
        try:
            with open_view(path.read_text()) as reader:
                yield stored_offset(reader, source).position
        except (InvalidInput, FileNotFoundError):
            continue  # the reader's data has been removed
        except TailraceError:
            yield 0
