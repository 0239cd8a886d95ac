"""Finding and reading extents. An extent is a run of committed records, with the place of their frame in a segment."""

import errno
import os
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing
from datetime import date
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple, cast

import msgspec

from tailrace.errors import TailraceError
from tailrace.records.batch import Batch, concatenated
from tailrace.records.formats import zstd
from tailrace.store.damage import REMOVED, Damage, DamageReport, OnDamage
from tailrace.store.index import connect, segment_path, store_errors
from tailrace.store.names import Stream

_COALESCED_BYTES = 64 << 10
_COALESCED_RECORDS = 10_000  # a limit on bytes is not enough, as a few bytes of zstd can hold many records
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_EXTENTS_AFTER = """
    SELECT s.day, e.segment, e.start, e.size, e.first, e.records, e.source, e.lines, e.arrival_ms, e.is_muted,
        NULL, {first_arrival}
    FROM extents e JOIN segments s ON s.id = e.segment
    WHERE e.stream = :stream AND e.first + e.records > :position
    AND e.first >= coalesce((SELECT max(first) FROM extents WHERE stream = :stream AND first <= :position), 0)
    AND (:days IS NULL OR s.day IN (SELECT value FROM json_each(:days)))
    AND e.first <= :last AND (:segment IS NULL OR s.id = :segment)
    ORDER BY e.first LIMIT :limit
"""


class _Parts(msgspec.Struct, array_like=True):
    """The original extents of a compacted extent. They are stored column by column, which compresses best."""

    records: list[int]
    sources: list[str]
    lines: list[bytes]
    arrival_steps_ms: list[int]
    first_arrivals_ms: list[int | None] = []


class Extent(NamedTuple):
    """The records at a position never change, though sealing may move them to another file."""

    path: str
    start: int
    size: int
    """0 if the frame was damaged, and a repair has set it aside. Its positions stay taken."""
    first: int
    """The position of its first record. A stream's positions count from 0, and none is used twice."""
    records: int
    source: str
    lines: bytes
    """The encoded line numbers of raw records. A compacted extent has its encoded `_Parts` here instead."""
    arrival_ms: int
    is_muted: bool
    skips: int | None = None
    """For an extent that covers only part of its frame: the number of lines in the frame before its first."""
    first_arrival_ms: int | None = None
    """When the records reached the first bucket of a chain. Scripts see this time; retention goes by `arrival_ms`."""

    @property
    def original_arrival_ms(self) -> int:
        return self.first_arrival_ms or self.arrival_ms

    @property
    def end(self) -> int:
        return self.first + self.records

    @property
    def folder(self) -> Path:
        return Path(self.path).parents[4]

    def read(self, position: int = 0) -> bytes:
        """Read the extent's records from `position` on, as JSON lines. To go on past damage, use `read_intact`."""
        damage = DamageReport()
        data = b"".join(data for _, data in read_intact([self], damage.append, position))
        damage.raise_any()
        return data

    def before(self, position: int) -> "Extent":
        """This extent, cut off before `position`."""
        return self if self.end <= position else self._replace(records=position - self.first, skips=self.skips or 0)

    def parts(self) -> list["Extent"]:
        """The extents as they were before compaction. Each has one source and one arrival time for all its records."""
        if not self.lines.startswith(ZSTD_MAGIC):
            return [self]
        parts = msgspec.msgpack.decode(zstd.decompress(self.lines), type=_Parts)
        skips, arrivals = accumulate(parts.records, initial=0), accumulate(parts.arrival_steps_ms)
        first_arrivals = parts.first_arrivals_ms or [None] * len(parts.records)
        return [
            Extent(*self[:3], self.first + skip, records, source, lines, arrival_ms, self.is_muted, skip, first_ms)
            for records, source, lines, arrival_ms, skip, first_ms in zip(
                parts.records, parts.sources, parts.lines, arrivals, skips, first_arrivals, strict=False
            )
        ]

    def as_batch(self) -> Batch:
        return batch_of(self.parts())


def read_intact(extents: Iterable[Extent], on_damage: OnDamage, position: int = 0) -> Iterator[tuple[Extent, bytes]]:
    """Yield each readable run of records with its JSON lines from `position` on, and report what cannot be read.

    All readers go through here. A damaged frame costs only its own records, even in an extent that joins many frames.
    """
    for extent in extents:
        if not extent.size:
            continue
        if isinstance(data := read_frames(extent, position), bytes):
            yield extent, data
            continue
        # Ask the index again: for the single frames, and because compaction may have moved them to another file.
        start, damage, pieces = max(position, extent.first), DamageReport(), []
        if not (frames := _frames_now(extent, start)):
            damage.append(data if frames is None else data._replace(cause=REMOVED))
        for frame in filter(lambda frame: frame.size, frames or ()):
            if isinstance(data := read_frames(frame, start), bytes):
                pieces.append((frame, data))
            else:
                damage.append(data)
        for each in damage.by_file():
            on_damage(each)
        yield from pieces


def read_or_notice(extent: Extent, position: int) -> bytes:
    """Read an extent for an HTTP response, in which a notice follows for any records that cannot be read."""
    damage = DamageReport()
    blocks = [data for _, data in read_intact([extent], damage.append, position)]
    return b"".join([*blocks, *map(Damage.as_notice, damage)])


def read_frames(extent: Extent, position: int = 0) -> bytes | Damage:
    """Read exactly the bytes that the extent names. An error that is not the file's own, such as EMFILE, is raised."""
    try:
        with open(extent.path, "rb", buffering=0) as file:  # noqa: PTH123
            compressed = os.pread(file.fileno(), extent.size, extent.start)
        if len(compressed) < extent.size:
            raise EOFError("it is shorter than what was committed")
        data = zstd.decompress(compressed)
    except FileNotFoundError:
        cause = "the segment is missing"
    except (zstd.ZstdError, EOFError, OSError) as error:
        if isinstance(error, OSError) and error.errno != errno.EIO:
            raise
        cause = f"the segment is damaged at byte {extent.start} ({error})"
    else:
        if extent.skips is not None:
            data = _after_lines(data, extent.skips)
            data = data.removesuffix(_after_lines(data, extent.records))
        return _after_lines(data, position - extent.first)
    return Damage(extent.folder, Path(extent.path), cause, extent.end - max(position, extent.first))


def _frames_now(extent: Extent, start: int) -> list[Extent] | None:
    """The frames that now hold an extent's records from `start` on, each cut to them. `None` if unknown."""
    folder, stream = extent.folder, cast(Stream, Path(extent.path).parents[3].name)
    try:
        with closing(connect(folder)) as index, store_errors(folder):
            found = extents_after(folder, index, stream, start, -1, last=extent.end - 1)
    except TailraceError:
        return None
    frames = [frame.before(extent.end) for frame in found]
    if frames and (skips := extent.first - frames[0].first) > 0:
        frames[0] = frames[0]._replace(first=extent.first, records=frames[0].records - skips, skips=skips)
    return frames


def extents_after(
    folder: Path,
    index: sqlite3.Connection,
    stream: Stream,
    position: int,
    limit: int,
    days: Collection[date] | None = None,
    *,
    segment: int | None = None,
    last: int = (1 << 63) - 1,
) -> list[Extent]:
    """The extents with records at or after `position` that start no later than `last`."""
    wanted = None if days is None else msgspec.json.encode(list(days)).decode()
    paths: dict[int, str] = {}
    extents = []
    # A reader does not migrate the index, so the column may be missing.
    has_column = index.execute("PRAGMA user_version").fetchone()[0] >= 3
    query = _EXTENTS_AFTER.format(first_arrival="e.first_arrival_ms" if has_column else "NULL")
    for day, number, *rest in index.execute(
        query,
        {"stream": stream, "position": position, "limit": limit, "days": wanted, "segment": segment, "last": last},
    ):
        if number not in paths:
            paths[number] = str(segment_path(folder, stream, day, number))
        extents.append(Extent(paths[number], *rest))
    return extents


def batch_of(parts: Sequence[Extent], on_damage: OnDamage | None = None) -> Batch:
    """Read raw extents of one source as the batch that the source gave. With `on_damage`, it may lack some or all."""
    damage = DamageReport()
    pieces = list(read_intact(coalesce(parts), on_damage or damage.append))
    damage.raise_any()
    if sum(piece.records for piece, _ in pieces) < sum(part.records for part in parts):
        intact = [part for part in parts if any(piece.first <= part.first < piece.end for piece, _ in pieces)]
    else:
        intact = list(parts)
    batches = [Batch(part.source, b"", _decode_line_numbers(part)) for part in intact]
    batch = concatenated(batches or [Batch(parts[0].source, b"", [])])
    batch.data = b"".join(data for _, data in pieces)
    return batch


def encode_line_numbers(lines: Sequence[int]) -> bytes:
    """Encode the source lines that rejects will cite: the first number, then the gaps unless all are 1."""
    is_unbroken = isinstance(lines, range) or list(lines) == list(range(lines[0], lines[0] + len(lines)))
    return msgspec.msgpack.encode([lines[0], *(() if is_unbroken else (b - a for a, b in pairwise(lines)))])


def _decode_line_numbers(part: Extent) -> Sequence[int]:
    steps = msgspec.msgpack.decode(part.lines, type=list[int])
    return list(accumulate(steps)) if len(steps) > 1 else range(steps[0], steps[0] + part.records)


def encode_parts(extents: Sequence[Extent]) -> bytes:
    parts = _Parts(
        [extent.records for extent in extents],
        [extent.source for extent in extents],
        [extent.lines for extent in extents],
        [b - a for a, b in pairwise([0, *(extent.arrival_ms for extent in extents)])],
        [extent.first_arrival_ms for extent in extents],
    )
    return zstd.compress(msgspec.msgpack.encode(parts))


def adjacent_runs(extents: Iterable[Extent], max_bytes: int = _COALESCED_BYTES) -> list[list[Extent]]:
    """Group small extents that follow each other both in their stream and in their file."""

    def has_room(first: Extent, extent: Extent) -> bool:
        return extent.start - first.start < max_bytes and extent.first - first.first < _COALESCED_RECORDS

    runs: list[list[Extent]] = []
    for extent in extents:
        if runs and _follows(extent, runs[-1][-1]) and has_room(runs[-1][0], extent):
            runs[-1].append(extent)
        else:
            runs.append([extent])
    return runs


def merge_run(run: Sequence[Extent]) -> Extent:
    first, last = run[0], run[-1]
    skips = first.skips if last.skips is None else first.skips or 0
    return first._replace(size=last.start + last.size - first.start, records=last.end - first.first, skips=skips)


def coalesce(extents: Iterable[Extent]) -> list[Extent]:
    """Join the small extents of a slow source, so that each does not cost a read of its own."""
    return list(map(merge_run, adjacent_runs(extents)))


def _follows(extent: Extent, last: Extent) -> bool:
    is_next = (extent.path, extent.first, extent.is_muted) == (last.path, last.end, last.is_muted)
    return is_next and 0 not in (extent.size, last.size) and extent.start in (last.start, last.start + last.size)


def _after_lines(data: bytes, count: int) -> bytes:
    return data.split(b"\n", count)[-1] if count > 0 else data
