"""Reading committed data, in commit order, from any process."""

import os
import sqlite3
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from datetime import date
from pathlib import Path
from typing import NamedTuple

from tailrace.config.home import tailrace_home
from tailrace.errors import InvalidInput, did_you_mean
from tailrace.store.damage import Damage, DamageReport, OnDamage
from tailrace.store.episodes import EpisodeTable
from tailrace.store.extents import Extent, coalesce, extents_after
from tailrace.store.index import (
    COMMIT_LOG_FILE,
    COMMITS,
    INDEX_FILE,
    Index,
    connect,
    execute_for_all,
    segment_path,
    store_errors,
)
from tailrace.store.integrity import connect_checked
from tailrace.store.names import MANAGED, STREAMS, Address, Stream, bucket_folder

__all__ = ["Extent", "Segment", "StoreView", "coalesce", "is_stored", "open_view", "snapshot", "stored_buckets"]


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


class LostRecords(NamedTuple):
    stream: Stream
    first: int
    """The position of the first record."""
    records: int


class StoreView:
    """Queries on one bucket's index."""

    def __init__(self, folder: Path, index: sqlite3.Connection) -> None:
        self.folder = folder
        self._index = index

    @property
    def episodes(self) -> EpisodeTable:
        return EpisodeTable(self._index)

    @property
    def is_frozen(self) -> bool:
        """Whether the view never shows later commits, as on a full disk."""
        return isinstance(self._index, Index) and self._index.is_frozen

    def counters(self) -> dict[str, int]:
        return dict(self._index.execute("SELECT name, value FROM counters WHERE name != ?", [COMMITS]))

    def metadata(self, prefix: str = "") -> dict[str, bytes]:
        return dict(self._index.execute("SELECT name, value FROM marks WHERE instr(name, ?) = 1", [prefix]))

    def metadata_value(self, name: str) -> bytes | None:
        row = self._index.execute("SELECT value FROM marks WHERE name = ?", [name]).fetchone()
        return row[0] if row else None

    def checkpoints(self) -> list[bytes]:
        return [data for (data,) in self._index.execute("SELECT data FROM checkpoints ORDER BY id")]

    def seen_since(self, keys: Iterable[bytes], moment_ms: int) -> set[bytes]:
        query = f"SELECT key FROM (VALUES {{rows}}) CROSS JOIN seen ON key = column1 WHERE arrival_ms >= {moment_ms:d}"
        return {key for (key,) in execute_for_all(self._index, query, 1, list(keys))}

    def segments(self) -> list[Segment]:
        columns = ", ".join(Segment._fields[1:])
        rows = self._index.execute(f"SELECT {columns} FROM segments ORDER BY id")
        return [Segment(segment_path(self.folder, row[1], row[2], row[0]), *row) for row in rows]

    def end_of(self, segment: Segment) -> int:
        """The position after a segment's last record."""
        query = "SELECT first + records FROM extents WHERE segment = ? AND stream = ? ORDER BY first DESC LIMIT 1"
        return int(self._index.execute(query, (segment.id, segment.stream)).fetchone()[0])

    def extents_of(self, segment: Segment) -> list[Extent]:
        query = "SELECT min(first), max(first) FROM extents WHERE segment = ?"
        first, last = self._index.execute(query, [segment.id]).fetchone()
        if first is None:
            return []
        return extents_after(self.folder, self._index, segment.stream, first, -1, segment=segment.id, last=last)

    def shortfall(self, segment: Segment, file_size: int | None) -> Damage | None:
        """The damage if a segment's file is missing, or shorter than what was committed."""
        if (file_size or 0) >= segment.size:
            return None
        records = sum(e.records for e in self.extents_of(segment) if e.size and e.start + e.size > (file_size or 0))
        cause = "the segment is missing" if file_size is None else f"the segment is cut short at byte {file_size}"
        return Damage(self.folder, segment.path, cause, records)

    def after(
        self, stream: Stream, position: int, limit: int = 256, days: Collection[date] | None = None
    ) -> list[Extent]:
        """The next extents that hold records at or after a position."""
        return extents_after(self.folder, self._index, stream, position, limit, days)

    def shared_segments(self) -> list[Segment]:
        """The segments whose bytes are both raw input and records."""
        shared = {number for (number,) in self._index.execute("SELECT id FROM segments WHERE is_shared")}
        return [segment for segment in self.segments() if segment.id in shared]

    def count_in(self, segment: Segment) -> int:
        query = "SELECT total(records) FROM extents WHERE segment = ? AND size > 0"
        return int(self._index.execute(query, [segment.id]).fetchone()[0])

    def count_after(self, stream: Stream, position: int) -> int:
        """How many records a reader at a position has yet to get. It skips those that are muted or set aside."""
        query = """
            SELECT total(first + records - max(first, ?2)) FROM extents
            WHERE stream = ?1 AND first + records > ?2 AND size > 0 AND NOT is_muted
            AND first >= (SELECT coalesce(max(first), 0) FROM extents WHERE stream = ?1 AND first <= ?2)
        """
        return int(self._index.execute(query, (stream, position)).fetchone()[0])

    def lost_records(self) -> list[LostRecords]:
        """The records that repairs have set aside."""
        rows = self._index.execute("SELECT stream, first, records FROM extents WHERE size = 0")
        return [LostRecords(*row) for row in rows]

    def sources_after(self, position: int) -> set[str]:
        """The sources that have raw records at or after a position."""
        query = "SELECT DISTINCT source FROM extents WHERE stream = 'raw' AND first >= ?"
        return {source for (source,) in self._index.execute(query, [position])}


@contextmanager
def open_view(name: str, home: Path | None = None) -> Iterator[StoreView]:
    folder = stored_folder(name, home)
    with closing(connect(folder)) as index, store_errors(folder):
        yield StoreView(folder, index)


@contextmanager
def open_checked_view(address: Address, on_damage: OnDamage) -> Iterator[StoreView]:
    """A view for reading a whole stream. It hides no record, even if the index is damaged or has lost commits."""
    folder = stored_folder(address.bucket)
    with closing(connect_checked(folder, on_damage, address.stream)) as index, store_errors(folder):
        yield StoreView(folder, index)


def stored_folder(name: str, home: Path | None = None) -> Path:
    if not is_stored(name, home):
        others = [other for other in stored_buckets(home) if other != name]
        hint = did_you_mean(name, others) or " A bucket appears there once it has run."
        raise InvalidInput(f"there is no bucket {name} in {home or tailrace_home()}.{hint}")
    return bucket_folder(name, home) / MANAGED


def is_stored(name: str, home: Path | None = None) -> bool:
    """Whether the bucket has a store here, even one that has lost its index."""
    folder = bucket_folder(name, home) / MANAGED
    return any((folder / file).exists() for file in (INDEX_FILE, COMMIT_LOG_FILE)) or bool(segment_files(folder))


def segment_files(folder: Path) -> list[Path]:
    return [path for stream in STREAMS for path in folder.glob(f"{stream}/*/*/*/*.jsonl.zst")]


def stored_buckets(home: Path | None = None) -> list[str]:
    data, names = bucket_folder("/", home), []
    for folder, subfolders, _ in os.walk(data):
        if MANAGED in subfolders:
            subfolders.remove(MANAGED)
            names.append(f"/{Path(folder).relative_to(data)}")
    return sorted(names)


def snapshot(address: Address, days: Collection[date] | None = None, on_damage: OnDamage | None = None) -> list[Extent]:
    """The extents of a stream that are committed now, or only those that are filed under `days`."""
    damage = DamageReport()
    with open_checked_view(address, on_damage or damage.append) as view:
        damage.raise_any()
        return coalesce(view.after(address.stream, 0, limit=-1, days=days))
