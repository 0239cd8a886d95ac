"""Shuffle blocks. Each Spark row holds a whole chunk of input or a page of output, so Spark never handles a record."""

import os
import pickle
from collections.abc import Iterable, Iterator
from tempfile import SpooledTemporaryFile
from typing import Any, NamedTuple, Self

import msgspec
import pyarrow

from tailrace.errors import TailraceError
from tailrace.records.batch import Batch, Reject
from tailrace.records.splits import InputSplit
from tailrace.stream.script.output import KernelOutput

PAGE_BYTES = 1 << 20
_SPILL_THRESHOLD_BYTES = 64 << 20

BEFORE_INPUT, AFTER_INPUT = "", "~"
"""Split ids that sort before and after those of all real input."""


class StreamBlock(NamedTuple):
    """One row of a shuffle. Sorting by split, chunk and page gives the order in which a single kernel would work."""

    split: str
    """The id of an input split, or of a topic's partition."""
    chunk: int
    page: int
    shuffle_key: int
    """Routes the block to its key group. See `plan.choose_shuffle_keys`."""
    source: str
    body: bytes
    """A serialized `BlockPayload`."""


BLOCK_COLUMNS = "split string, chunk long, page long, shuffle_key long, source string, body binary"
_ARROW_TYPES = ("string", "int64", "int64", "int64", "string", "binary")
_ARROW_SCHEMA = pyarrow.schema(zip(StreamBlock._fields, _ARROW_TYPES, strict=True))


class BlockPayload(msgspec.Struct):
    """What the stages so far have made of a chunk."""

    mapped: bytes = b""
    """The entries that `map` returned, on their way to the fold stage."""
    output: bytes = b""
    written: int = 0
    """The number of records in `output`, or in the staged file."""
    staged_file: str | None = None
    """The file to which a task wrote its split's output."""
    faults: list[tuple[int, str]] = []
    """The index and cause of each record that failed in the fold stage, which does not have the records' text."""
    origin: InputSplit | Batch | None = None
    """Where the merge stage finds the text of those records."""
    rejects: list[Reject] = []
    line_shift: int = 0
    """In a split's last chunk: how much to add to the line numbers in the file's later splits."""
    ends_file: bool = False
    """True in the last chunk of a file that has several splits."""
    open_windows: int = 0
    log: list[str] = []
    counts: dict[str, int] = {}
    failures: list[str] = []
    """Why some input was not read to its end."""
    error: TailraceError | None = None
    """Why the run must stop."""

    @classmethod
    def diagnostics_of(cls, result: KernelOutput) -> Self:
        return cls(faults=result.faults, rejects=result.rejects, log=result.log, counts=result.counts)

    @classmethod
    def deserialize(cls, body: bytes) -> "BlockPayload":
        payload: BlockPayload = pickle.loads(body)
        return payload

    def serialize(self) -> bytes:
        return pickle.dumps(self, pickle.HIGHEST_PROTOCOL)

    def merge_diagnostics(self, other: "BlockPayload") -> None:
        """Add everything but the output from another payload of the same chunk."""
        self.faults += other.faults
        self.rejects += other.rejects
        self.log += other.log
        self.failures += other.failures
        self.counts |= {name: self.counts.get(name, 0) + count for name, count in other.counts.items()}
        self.origin = self.origin or other.origin
        self.ends_file |= other.ends_file
        self.open_windows = max(self.open_windows, other.open_windows)
        self.line_shift += other.line_shift
        self.error = self.error or other.error


def error_block(error: TailraceError, shuffle_key: int) -> StreamBlock:
    """Carry an error to the driver. Raising it would lose its exit status, and make Spark retry the task in vain."""
    return StreamBlock(BEFORE_INPUT, 0, 0, shuffle_key, "", BlockPayload(error=error).serialize())


def from_arrow(batches: Iterable[Any]) -> Iterator[StreamBlock]:
    for batch in batches:
        yield from map(StreamBlock, *(column.to_pylist() for column in batch.columns))


def to_arrow(blocks: Iterable[StreamBlock]) -> Iterator[Any]:
    for batch in batched_by_size(blocks):
        yield pyarrow.record_batch(list(zip(*batch, strict=True)), schema=_ARROW_SCHEMA)


def batched_by_size(blocks: Iterable[StreamBlock]) -> Iterator[list[StreamBlock]]:
    batch, size = [], 0
    for block in blocks:
        batch.append(block)
        if (size := size + len(block.body)) >= PAGE_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


class BlockSorter:
    """Sorts a task's blocks, keeping their bodies in a spill file. Spark cannot sort the input of a streaming task."""

    def __init__(self, blocks: Iterable[StreamBlock]) -> None:
        folder = os.environ.get("SPARK_LOCAL_DIRS", "").partition(",")[0]
        self._file = SpooledTemporaryFile(_SPILL_THRESHOLD_BYTES, dir=folder or None)  # noqa: SIM115
        self._ranges = {block._replace(body=b""): (self._file.tell(), self._file.write(block.body)) for block in blocks}
        self.headers = sorted(self._ranges)
        """The blocks in order, without their bodies."""

    def payload(self, header: StreamBlock) -> BlockPayload:
        start, size = self._ranges[header]
        self._file.seek(start)
        return BlockPayload.deserialize(self._file.read(size))

    def close(self) -> None:
        self._file.close()
