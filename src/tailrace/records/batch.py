"""The types in which records travel between stages, and the limits on their size."""

from collections.abc import Iterable, Sequence
from itertools import chain, pairwise
from typing import Literal

import msgspec

BATCH_BYTES = 512 << 10
MAX_RECORD_BYTES = 16 << 20
MAX_RECORD_DEPTH = 200
MAX_REJECT_TEXT = 1 << 20

LineFormat = Literal["auto", "json", "text"]
Format = Literal["auto", "json", "text", "csv"]


class Reject(msgspec.Struct, frozen=True):
    """Input that could not be used. Every stage reports its rejects in this form."""

    cause: str
    source: str
    line: int | None
    text: str


def encode_rejects(rejects: Iterable[Reject]) -> bytes:
    return msgspec.json.Encoder().encode_lines(rejects)


class Batch(msgspec.Struct):
    """Valid records from one source, and the rejects that were found among them."""

    source: str
    data: bytes
    """JSON lines in UTF-8: one object on each line, and a newline after each."""
    lines: Sequence[int]
    """The line of the source on which each record began."""
    rejects: list[Reject] = msgspec.field(default_factory=list)
    repaired: int = 0
    """How many of the records had bytes that were not text, and now have U+FFFD there."""
    first_arrival_ms: int | None = None
    """For records that come from another bucket: when they reached the first bucket of the chain."""

    @property
    def count(self) -> int:
        return len(self.lines)


def concatenated(batches: Sequence[Batch]) -> Batch:
    """Join consecutive batches of one source."""
    if len(batches) == 1:
        return batches[0]
    parts = [batch.lines for batch in batches if batch.lines]
    is_contiguous = all(isinstance(part, range) for part in parts) and all(
        a[-1] + 1 == b[0] for a, b in pairwise(parts)
    )
    lines = range(parts[0][0], parts[-1][-1] + 1) if parts and is_contiguous else list(chain(*parts))
    rejects = [reject for batch in batches for reject in batch.rejects]
    data = b"".join(batch.data for batch in batches)
    return Batch(
        batches[0].source, data, lines, rejects, sum(batch.repaired for batch in batches), batches[0].first_arrival_ms
    )


class Chunk(msgspec.Struct):
    """Whole lines that nobody has checked yet. No record crosses a chunk's ends, so any process can decode it alone.

    A consumer with a parser of its own may try the lines as JSON objects first, and `decode` the chunk if that fails.
    """

    source: str
    data: bytes
    first_line: int
    format: LineFormat


class InputSplit(msgspec.Struct, frozen=True, rename={"path": "place", "id": "unit"}):  # Spark's state has those keys
    """A byte range of a file that no record crosses. A worker reads it itself, so only this reference is sent."""

    path: str
    start: int = 0
    stop: int = 0
    """Zero stands for a whole file that was not cut, which may be compressed."""
    id: str = ""
    """On Spark: a key that sorts the splits in input order."""
    source: str = ""
    """On Spark: what messages call the file."""
    is_last: bool = False
    """On Spark: whether this is the last split of a file that was cut."""

    @property
    def is_whole_file(self) -> bool:
        return not self.stop
