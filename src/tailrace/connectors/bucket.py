"""The `bucket` input reads what another bucket has committed. That bucket may run in any process, or not at all.

The source's retention must keep what its readers have not read yet. Only a bucket's own process may commit to its
store, so a reader registers itself with a file outside both stores: `readers/SOURCE/READER.STREAM`.
"""

import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec

from tailrace.config.home import tailrace_home
from tailrace.config.settings import FromText
from tailrace.connectors.context import ConnectorContext
from tailrace.connectors.declaration import InputSettings
from tailrace.connectors.reading import BEHIND, CAUGHT_UP, SUBSYSTEM, Input, InputWriter, ReadResult, ReadResults
from tailrace.connectors.retries import ConnectorUnavailable, RetryPolicy
from tailrace.errors import InvalidInput, TailraceError
from tailrace.fs.local import make_folders, write_atomically
from tailrace.records.batch import Batch
from tailrace.store.index import INDEX_FILE
from tailrace.store.names import MANAGED, PRIVATE, STREAMS, Address, Stream, bucket_folder, parse_address, signature
from tailrace.store.reading import Extent, StoreView, coalesce, open_view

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


def _stored_offset(reader: StoreView, source: Address) -> _Offset:
    return msgspec.json.decode(reader.metadata_value(_offset_key(source)) or b"{}", type=_Offset)


class BucketInput:
    def __init__(self, address: Address, source_field: str | None, context: ConnectorContext) -> None:
        self._address = address
        self._source = str(address)
        self._folder = bucket_folder(address.bucket) / MANAGED
        self._journal = context.journal
        self._writer = InputWriter(context.journal, source_field)
        self._retries = RetryPolicy(context, SUBSYSTEM, f"bucket {address}")
        self._offset = _Offset()

    async def open(self) -> None:
        self._offset = await self._journal.read(lambda view: _stored_offset(view, self._address))
        self._journal.sources[self._source] = BEHIND
        self._journal.notify()

    async def run(self, *, once: bool) -> None:
        from tailrace.connectors.watching import FolderWatcher

        with closing(FolderWatcher()) as watcher:
            while True:
                offset = self._offset
                try:
                    await self._writer.write(self._read_to_end())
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

    def _read_to_end(self) -> ReadResults:
        if self._is_source_recreated():
            self._offset = _Offset()
            yield ReadResult(warnings=[f"bucket {self._address} was made anew, and is read from its start."])
        end, extents = self._list_unread()
        while extents and self._offset.position < end:
            yield from map(self._read, extents)
            extents = self._list_unread()[1] if self._offset.position < end else []
        yield ReadResult(sources={self._source: CAUGHT_UP})

    def _is_source_recreated(self) -> bool:
        if not self._offset.last_read:
            return False
        stream, (first, _) = self._address.stream, self._offset.last_read
        with open_view(self._address.bucket) as view:
            containing = [extent for extent in view.after(stream, first, limit=1) if extent.first <= first]
            parts = {(part.first, part.arrival_ms) for extent in containing for part in extent.parts()}
            has_other_data = bool(parts) and self._offset.last_read not in parts
            return has_other_data or view.counters().get(stream, 0) < self._offset.position

    def _list_unread(self) -> tuple[int, list[Extent]]:
        """Return the source's end offset, and the next extents to read."""
        stream = self._address.stream
        with open_view(self._address.bucket) as view:
            return view.counters().get(stream, 0), coalesce(view.after(stream, self._offset.position))

    def _read(self, extent: Extent) -> ReadResult:
        position = self._offset.position
        offset = _Offset(position=extent.end, last_read=(extent.first, extent.arrival_ms))
        offsets: dict[str, bytes | None] = {_offset_key(self._address): msgspec.json.encode(offset)}
        result = ReadResult(offsets=offsets, sources={self._source: BEHIND})
        if 0 < position < extent.first:
            missed = extent.first - position
            result.warnings.append(f"bucket {self._address} removed {missed:,} records before they were read here.")
        if not extent.is_muted:
            lines = range(max(position, extent.first) + 1, extent.end + 1)
            result.batches.append(Batch(self._source, extent.read(position), lines))
        self._offset = offset
        return result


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
                yield _stored_offset(reader, source).position
        except (InvalidInput, FileNotFoundError):
            continue  # the reader's data has been removed
        except TailraceError:
            yield 0
