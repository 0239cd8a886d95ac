"""The three stages that executors run, as functions from blocks to blocks. `plan` connects them on Spark.

- The map stage keeps no state. It runs `enrich` and `map` on chunks of input, and partitions the entries by key group.
- The fold stage folds one key group's entries into that group's state, in the order of the input.
- The merge stage interleaves the groups' results in the order that a single kernel would have given.
"""

import heapq
import io
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain, count, groupby
from operator import attrgetter
from typing import Any, Literal, NamedTuple

import msgspec

from tailrace.errors import TailraceError
from tailrace.records.batch import Batch, Chunk
from tailrace.records.formats import zstd
from tailrace.records.reader import decode
from tailrace.records.splits import InputSplit
from tailrace.stream.script.output import rejects_of
from tailrace.stream.spark.blocks import (
    AFTER_INPUT,
    BEFORE_INPUT,
    PAGE_BYTES,
    BlockPayload,
    BlockSorter,
    StreamBlock,
    error_block,
)
from tailrace.stream.spark.splits import decode_split
from tailrace.stream.spark.task_kernel import KernelRequest, TaskKernel, TaskSetup

InputKind = Literal["files", "folder", "topic"]
FinalEvent = Literal["tick", "finish"] | None
"""What a key group's kernel gets after a batch's records: a timer tick, or the end of the input."""

_AFTER_LAST_CHUNK = 1 << 62
_FOLDER_SOURCE = "the folder"
_KEY_TYPE_ORDER = {bool: 0, int: 1, float: 1, str: 2, type(None): 3}
_decode_json = msgspec.json.Decoder().decode


class InputChunk(NamedTuple):
    """The records of one kernel call."""

    split: str
    number: int
    records: Batch | Chunk
    arrival_ms: int
    payload: BlockPayload
    """What is known of the chunk before the script runs."""


class KeyGroupState(msgspec.Struct):
    """What a key group keeps in Spark's checkpoint. The ledger's format version covers it."""

    shuffle_key: int = msgspec.field(name="slot")
    checkpoints: list[bytes] = []
    unbounded_sources: list[str] = msgspec.field(name="sources", default_factory=list)

    @staticmethod
    def deserialize(data: bytes) -> "KeyGroupState":
        return msgspec.msgpack.decode(zstd.decompress(data), type=KeyGroupState)

    def serialize(self) -> bytes:
        """Compressed, because Spark keeps two versions in its heap and a hundred on disk."""
        return zstd.compress(msgspec.msgpack.encode(self), 1)


def read_split(task: TaskSetup, split: InputSplit, arrival_ms: int) -> Iterator[InputChunk]:
    """Yield a split's chunks, then an empty one that says how reading ended. So even an empty file is a source."""
    reader, number = task.reader(split), -1
    for number, records in enumerate(reader):
        yield InputChunk(split.id, number, records, arrival_ms, BlockPayload(origin=split))
    end = BlockPayload(line_shift=reader.line_shift, ends_file=split.is_last, failures=reader.failures)
    yield InputChunk(split.id, number + 1, Batch(split.source, b"", []), arrival_ms, end)


def read_listed_splits(task: TaskSetup, batches: Iterable[Any]) -> Iterator[InputChunk]:
    """`batches` are Arrow batches with two columns: a split as JSON, and its arrival time."""
    for batch in batches:
        for line, arrival_ms in zip(*(column.to_pylist() for column in batch.columns), strict=True):
            yield from read_split(task, decode_split(line), arrival_ms)


def map_stage(task: TaskSetup, chunks: Iterator[InputChunk]) -> Iterator[StreamBlock]:
    if (first := next(chunks, None)) is None:
        return  # most tasks of a stream get no input, and need not start a sandbox
    read_errors: list[TailraceError] = []

    def requests() -> Iterator[KernelRequest[InputChunk]]:
        method = "map" if task.shuffle_keys else "process"
        try:
            for chunk in chain([first], chunks):
                yield KernelRequest(chunk, method, (chunk.records, chunk.arrival_ms), len(chunk.records.data))
        except TailraceError as error:
            read_errors.append(error)

    try:
        for chunk, result in TaskKernel(task.program, requests()):
            payload = chunk.payload
            if result.faults:
                result.rejects += rejects_of(result.faults, decode(chunk.records))
                result.faults = []
            payload.merge_diagnostics(BlockPayload.diagnostics_of(result))
            if task.shuffle_keys:
                yield from _partition(task, chunk, result.mapped)
                continue
            payload.origin = None
            payload.output = b"".join(lines.data for lines in result.records)
            payload.written = sum(lines.records for lines in result.records)
            yield StreamBlock(chunk.split, chunk.number, 0, 0, chunk.records.source, payload.serialize())
    except TailraceError as error:
        yield error_block(error, task.shuffle_keys[0] if task.shuffle_keys else 0)
    if read_errors:
        raise read_errors[0]  # unlike a script's error, this may pass when Spark retries the task


def _partition(task: TaskSetup, chunk: InputChunk, mapped: bytes) -> Iterator[StreamBlock]:
    """Yield a block for every key group, with the group's entries and the times of all records, for its watermark.

    Only one block carries the chunk's diagnostics. The groups get that block in rotation.
    """
    times, *entries_by_group = mapped.split(b"\n")
    carrier = task.shuffle_keys[chunk.number % len(task.shuffle_keys)]
    for shuffle_key, entries in zip(task.shuffle_keys, entries_by_group, strict=True):
        payload = chunk.payload if shuffle_key == carrier else BlockPayload()
        payload.mapped = b"\n".join((times, entries))
        yield StreamBlock(chunk.split, chunk.number, 0, shuffle_key, chunk.records.source, payload.serialize())


def fold_stage(
    task: TaskSetup,
    group: KeyGroupState,
    blocks: Iterable[StreamBlock],
    kind: InputKind,
    final: FinalEvent,
    now_ms: int,
) -> Iterator[StreamBlock]:
    """Yield one key group's results, and update `group` in place."""
    after_input = StreamBlock(AFTER_INPUT, 0, 0, group.shuffle_key, "", b"")
    with closing(BlockSorter(blocks)) as sorter:
        headers = sorter.headers
        if headers and headers[0].split == BEFORE_INPUT:  # an error from the map stage
            yield headers[0]._replace(body=sorter.payload(headers[0]).serialize())
            return
        sources = _group_by_source(headers, kind, group)

        def requests() -> Iterator[KernelRequest[tuple[StreamBlock, BlockPayload]]]:
            for name, _ in sources:
                yield KernelRequest((after_input, BlockPayload()), "opened", (name, now_ms))
            for name, of_source in sources:
                for header in of_source:
                    payload = sorter.payload(header)
                    mapped, payload.mapped = payload.mapped, b""
                    yield KernelRequest((header, payload), "fold", (mapped, name, now_ms), len(mapped))
                if name not in group.unbounded_sources:
                    after_source = of_source[-1]._replace(chunk=_AFTER_LAST_CHUNK)
                    yield KernelRequest((after_source, BlockPayload()), "ended", (name,))
            if final == "tick":
                idle = dict.fromkeys(group.unbounded_sources, now_ms)  # a micro-batch reads up to the present
                yield KernelRequest((after_input, BlockPayload()), "tick", (now_ms, idle))
            elif final == "finish":
                yield KernelRequest((after_input, BlockPayload()), "finish", (now_ms, True))

        kernel, page_numbers = TaskKernel(task.program, requests(), group.checkpoints), count()
        try:
            for (header, payload), result in kernel:
                payload.merge_diagnostics(BlockPayload.diagnostics_of(result))
                pages = [BlockPayload(output=page) for lines in result.results for page in _cut_into_pages(lines.data)]
                for page in pages if payload == BlockPayload() else [*pages, payload]:
                    yield header._replace(page=next(page_numbers), body=page.serialize())
        except TailraceError as error:
            yield error_block(error, group.shuffle_key)
            return
        group.checkpoints = kernel.checkpoints
        if kernel.open_windows:
            body = BlockPayload(open_windows=kernel.open_windows).serialize()
            yield after_input._replace(page=next(page_numbers), body=body)


def _group_by_source(
    headers: list[StreamBlock], kind: InputKind, group: KeyGroupState
) -> list[tuple[str, list[StreamBlock]]]:
    """Return each source's name and blocks, and note the unbounded sources in `group`.

    A folder's last file counts as the folder itself, whose watermark advances with the clock while no file arrives.
    """
    sources = [(name, list(of_source)) for name, of_source in groupby(headers, attrgetter("source"))]
    if kind == "folder":
        sources[-1:] = [(_FOLDER_SOURCE, of_source) for _, of_source in sources[-1:]]
        group.unbounded_sources = [_FOLDER_SOURCE]
    elif kind == "topic":
        group.unbounded_sources = sorted({*group.unbounded_sources, *dict(sources)})
    return sources


def _cut_into_pages(lines: bytes) -> Iterator[bytes]:
    start = 0
    while start < len(lines):
        stop = lines.find(b"\n", start + PAGE_BYTES) + 1 or len(lines)
        yield lines[start:stop]
        start = stop


def merge_stage(task: TaskSetup, blocks: Iterable[StreamBlock]) -> Iterator[StreamBlock]:
    """Yield each chunk's merged results as pages 1, 2 and so on, and its diagnostics as page 0."""
    rereader = _ChunkRereader(task)
    with closing(BlockSorter(blocks)) as sorter:
        for _, same_chunk in groupby(sorter.headers, attrgetter("split", "chunk")):
            headers, total = sorted(same_chunk, key=attrgetter("shuffle_key")), BlockPayload()
            groups = [_results(sorter, list(pages), total) for _, pages in groupby(headers, attrgetter("shuffle_key"))]
            for number, page in enumerate(_join_into_pages(heapq.merge(*groups, key=_sort_key)), 1):
                yield headers[0]._replace(page=number, body=page.serialize())
            if total.faults and total.origin:
                total.rejects += rejects_of(total.faults, rereader.read(total.origin, headers[0].chunk))
            total.faults, total.origin = [], None
            yield headers[0]._replace(page=0, body=total.serialize())


def _results(sorter: BlockSorter, pages: list[StreamBlock], total: BlockPayload) -> Iterator[list[bytes]]:
    """Yield [sort label, line] for each result of one key group, and add the group's diagnostics to `total`."""
    for payload in map(sorter.payload, pages):
        total.merge_diagnostics(payload)
        for line in io.BytesIO(payload.output):
            yield line.split(b"\t", 1)


def _sort_key(result: list[bytes]) -> list[Any]:
    """The runtime's label ends with the result's key. JavaScript orders text by its UTF-16 code units."""
    label: list[Any] = _decode_json(result[0])
    key = label.pop()
    label += _KEY_TYPE_ORDER[type(key)], key.encode("utf-16-be") if isinstance(key, str) else key
    return label


def _join_into_pages(results: Iterable[list[bytes]]) -> Iterator[BlockPayload]:
    lines, size = [], 0
    for _, line in results:
        lines.append(line)
        if (size := size + len(line)) >= PAGE_BYTES:
            yield BlockPayload(output=b"".join(lines), written=len(lines))
            lines, size = [], 0
    if lines:
        yield BlockPayload(output=b"".join(lines), written=len(lines))


class _ChunkRereader:
    """Finds the text of records that failed in the fold stage. Reading a split again is cheaper than shuffling it."""

    def __init__(self, task: TaskSetup) -> None:
        self._task = task
        self._split: InputSplit | None = None
        self._chunks: Iterator[tuple[int, Batch | Chunk]] = iter(())

    def read(self, origin: InputSplit | Batch, chunk: int) -> Batch:
        """A split's chunks must be asked for in order."""
        if isinstance(origin, Batch):
            return origin
        if origin != self._split:
            self._split, self._chunks = origin, enumerate(self._task.reader(origin))
        for number, records in self._chunks:
            if number == chunk:
                return decode(records)
        raise TailraceError(f"{origin.source}: the file was changed or removed while it was being read.")
