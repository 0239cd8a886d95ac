"""What one commit holds. All of it becomes durable, or none."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import msgspec

from tailrace.clock import day_of
from tailrace.records.batch import Reject, encode_rejects
from tailrace.records.episodes import EpisodeChange
from tailrace.records.formats import zstd
from tailrace.store.names import Stream

STREAM_POSITION = "stream/position"
"""The metadata key of the position in the raw stream up to which input has been turned into records."""

_COMPRESSION = {
    zstd.CompressionParameter.compression_level: 1,
    zstd.CompressionParameter.hash_log: 12,  # small enough for the processor's cache, and no worse on logs
    zstd.CompressionParameter.checksum_flag: 1,
}


class Frame(msgspec.Struct, frozen=True):
    """Compressed JSON lines on their way into a segment. Each frame can be read by itself."""

    stream: Stream
    compressed: bytes
    records: int
    arrival_ms: int
    day: str
    source: str = ""
    lines: bytes = b""
    """The line numbers that raw records had in their source, encoded."""
    is_derived: bool = False
    """The frame was made from raw input, so a replay replaces it."""
    is_shared: bool = False
    """The same bytes are both raw input and records, so one file can serve the segments of both."""
    first_arrival_ms: int | None = None
    """See `Extent.first_arrival_ms`."""


def compress(data: bytes) -> bytes:
    return zstd.compress(data, options=_COMPRESSION)  # type: ignore[arg-type]


def make_frame(stream: Stream, data: bytes, records: int, arrival_ms: int, day: str | None = None) -> Frame:
    """Lines are filed under the day of their arrival unless another is given."""
    return Frame(stream, compress(data), records, arrival_ms, day or day_of(arrival_ms))


def rejects_frame(rejects: Sequence[Reject], arrival_ms: int) -> Frame:
    return make_frame("rejects", encode_rejects(rejects), len(rejects), arrival_ms)


@dataclass
class Change:
    frames: Iterable[Frame] = ()
    metadata: dict[str, bytes | None] = field(default_factory=dict)
    """Offsets, cursors and other small values to store, by key. A value of `None` deletes its key."""
    counts: Counter[str] = field(default_factory=Counter)
    checkpoints: Sequence[bytes] = ()
    drops_checkpoints: bool = False
    """Delete the stored checkpoints first, as when the new ones start with a full checkpoint."""
    seen: set[bytes] = field(default_factory=set)
    """Keys for `dedupe`."""
    seen_at_ms: int = 0
    forgets_seen_before_ms: int | None = None
    episodes: Sequence[EpisodeChange] = ()
    forgets_episodes_before_ms: int | None = None
    drops_segments: Sequence[int] = ()
    seals: bool = False
    """Seal the open segments first, even if they have room."""
    is_muted: bool = False
    """Outputs skip these frames. A replay sets this for records that were already delivered."""
