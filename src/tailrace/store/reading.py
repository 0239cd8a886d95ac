"""Reading committed data, in commit order, from any process."""

import json
import os
import sqlite3
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from datetime import date
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import msgspec

from tailrace.config.home import tailrace_home
from tailrace.errors import InvalidInput, did_you_mean
from tailrace.files import DamagedFile, zstd
from tailrace.records.batch import Batch
from tailrace.store.index import INDEX_FILE, connect, explained, segment_path
from tailrace.store.names import MANAGED, Address, Stream, bucket_folder

_JOINED_BYTES = 64 << 10
_EXTENTS = """
    SELECT s.day, e.segment, e.start, e.size, e.first, e.records, e.source, e.lines, e.arrival_ms, e.is_muted
    FROM extents e JOIN segments s ON s.id = e.segment
"""


class Extent(NamedTuple):
    """A run of committed records. Its bytes never change."""

    path: str
    start: int
    size: int
    first: int
    """The position of its first record. A stream's positions count from 0, and none is used twice."""
    records: int
    source: str
    lines: bytes
    arrival_ms: int
    is_muted: bool

    @property
    def end(self) -> int:
        return self.first + self.records

    def read(self, position: int = 0) -> bytes:
        """JSON lines, less any that come before `position`."""
        with Path(self.path).open("rb", buffering=0) as file:
            packed = os.pread(file.fileno(), self.size, self.start)
        try:
            if len(packed) < self.size:
                raise EOFError("it is shorter than what was committed")
            data = zstd.decompress(packed)
        except (zstd.ZstdError, EOFError) as error:
            raise DamagedFile(f"{self.path}: the segment is damaged at byte {self.start} ({error})") from error
        return data.split(b"\n", position - self.first)[-1] if position > self.first else data

    def as_batch(self) -> Batch:
        """A raw extent, as it came in."""
        steps = msgspec.msgpack.decode(self.lines, type=list[int])
        lines = list(accumulate(steps)) if len(steps) > 1 else range(steps[0], steps[0] + self.records)
        return Batch(self.source, self.read(), lines)


class Segment(NamedTuple):
    path: Path
    id: int
    stream: Stream
    day: str
    arrival_day: str
    is_derived: bool
    is_sealed: bool
    size: int
    last_arrival_ms: int


class View:
    """Queries on one bucket's index."""

    def __init__(self, folder: Path, index: sqlite3.Connection) -> None:
        self.folder = folder
        self._index = index

    def counters(self) -> dict[str, int]:
        return dict(self._index.execute("SELECT name, value FROM counters"))

    def marks(self, prefix: str = "") -> dict[str, bytes]:
        return dict(self._index.execute("SELECT name, value FROM marks WHERE instr(name, ?) = 1", [prefix]))

    def mark(self, name: str) -> bytes | None:
        row = self._index.execute("SELECT value FROM marks WHERE name = ?", [name]).fetchone()
        return row[0] if row else None

    def checkpoints(self) -> list[bytes]:
        return [data for (data,) in self._index.execute("SELECT data FROM checkpoints ORDER BY id")]

    def seen_since(self, keys: Iterable[bytes], moment_ms: int) -> set[bytes]:
        query = "SELECT 1 FROM seen WHERE key = ? AND arrival_ms >= ?"
        return {key for key in keys if self._index.execute(query, (key, moment_ms)).fetchone()}

    def segments(self) -> list[Segment]:
        columns = ", ".join(Segment._fields[1:])
        rows = self._index.execute(f"SELECT {columns} FROM segments ORDER BY id")
        return [Segment(segment_path(self.folder, row[1], row[2], row[0]), *row) for row in rows]

    def end_of(self, segment: Segment) -> int:
        """The position after a segment's last record."""
        query = "SELECT max(first + records) FROM extents WHERE segment = ?"
        return int(self._index.execute(query, [segment.id]).fetchone()[0])

    def after(
        self, stream: Stream, position: int, limit: int = 256, days: Collection[date] | None = None
    ) -> list[Extent]:
        """The next extents that hold records at or after a position."""
        holder = "coalesce((SELECT max(first) FROM extents WHERE stream = :stream AND first <= :position), 0)"
        wanted = f"e.stream = :stream AND e.first >= {holder} AND e.first + e.records > :position"
        if days is not None:
            wanted += " AND s.day IN (SELECT value FROM json_each(:days))"
        values = {"stream": stream, "position": position, "limit": limit, "days": json.dumps([*map(str, days or ())])}
        rows = self._index.execute(f"{_EXTENTS} WHERE {wanted} ORDER BY e.first LIMIT :limit", values)
        paths: dict[int, str] = {}
        extents = []
        for day, segment, *rest in rows:
            if segment not in paths:
                paths[segment] = str(segment_path(self.folder, stream, day, segment))
            extents.append(Extent(paths[segment], *rest))
        return extents

    def sources_after(self, position: int) -> set[str]:
        """The sources that have raw records at or after a position."""
        query = "SELECT DISTINCT source FROM extents WHERE stream = 'raw' AND first >= ?"
        return {source for (source,) in self._index.execute(query, [position])}


@contextmanager
def open_view(name: str, home: Path | None = None) -> Iterator[View]:
    folder = bucket_folder(name, home) / MANAGED
    if not (folder / INDEX_FILE).exists():
        hint = did_you_mean(name, stored_buckets(home)) or " A bucket appears there once it has run."
        raise InvalidInput(f"there is no bucket {name} in {home or tailrace_home()}.{hint}")
    with closing(connect(folder)) as index, explained(folder):
        yield View(folder, index)


def stored_buckets(home: Path | None = None) -> list[str]:
    data, names = bucket_folder("/", home), []
    for folder, subfolders, _ in os.walk(data):
        if MANAGED in subfolders:
            subfolders.remove(MANAGED)
            names.append(f"/{Path(folder).relative_to(data)}")
    return sorted(names)


def snapshot(address: Address, days: Collection[date] | None = None) -> list[Extent]:
    """All that is committed now, or all that is filed under some days."""
    with open_view(address.bucket) as view:
        return joined(view.after(address.stream, 0, limit=-1, days=days))


def joined(extents: Iterable[Extent]) -> list[Extent]:
    """Join the small extents of a slow source, so that each does not cost a read of its own."""
    runs: list[Extent] = []
    for extent in extents:
        last = runs[-1] if runs else None
        if last and last.size < _JOINED_BYTES and _follows(extent, last):
            runs[-1] = last._replace(size=last.size + extent.size, records=last.records + extent.records)
        else:
            runs.append(extent)
    return runs


def _follows(extent: Extent, last: Extent) -> bool:
    expected = (last.path, last.start + last.size, last.end, last.is_muted)
    return (extent.path, extent.start, extent.first, extent.is_muted) == expected
