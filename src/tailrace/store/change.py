"""What one commit holds. All of it becomes durable, or none."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import msgspec

from tailrace.clock import day_of
from tailrace.files import zstd
from tailrace.records.batch import Batch, Reject, encode_rejects
from tailrace.store.names import Stream

_COMPRESSION = {zstd.CompressionParameter.compression_level: 1, zstd.CompressionParameter.checksum_flag: 1}


class Frame(msgspec.Struct, frozen=True):
    """Compressed JSON lines on their way into a segment. Each frame can be read by itself."""

    stream: Stream
    packed: bytes
    records: int
    arrival_ms: int
    day: str
    source: str = ""
    lines: bytes = b""
    is_derived: bool = False


def pack(stream: Stream, data: bytes, records: int, arrival_ms: int, day: str | None = None) -> Frame:
    """Lines are filed under the day of their arrival unless another is given."""
    packed = zstd.compress(data, options=_COMPRESSION)  # type: ignore[arg-type]
    return Frame(stream, packed, records, arrival_ms, day or day_of(arrival_ms))


def pack_raw(batch: Batch, arrival_ms: int) -> Frame:
    """Raw records keep their source and lines, so that a script's reject can name them."""
    lines = batch.lines
    is_unbroken = isinstance(lines, range) or list(lines) == list(range(lines[0], lines[0] + len(lines)))
    steps = [] if is_unbroken else [after - before for before, after in pairwise(lines)]
    frame = pack("raw", batch.data, batch.count, arrival_ms)
    return msgspec.structs.replace(frame, source=batch.source, lines=msgspec.msgpack.encode([lines[0], *steps]))


def pack_rejects(rejects: Sequence[Reject], arrival_ms: int) -> Frame:
    return pack("rejects", encode_rejects(rejects), len(rejects), arrival_ms)


@dataclass
class Change:
    frames: Iterable[Frame] = ()
    marks: dict[str, bytes | None] = field(default_factory=dict)
    """Positions, cursors and the like, by name. `None` removes one."""
    counts: Counter[str] = field(default_factory=Counter)
    checkpoints: Sequence[bytes] = ()
    drops_checkpoints: bool = False
    """Forget the earlier checkpoints, as when the first new one is full."""
    seen: dict[bytes, int] = field(default_factory=dict)
    """Keys for `dedupe`, with when they arrived."""
    forgets_seen_before_ms: int | None = None
    drops_segments: Sequence[int] = ()
    is_muted: bool = False
    """Outputs pass over these frames."""
