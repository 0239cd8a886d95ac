"""Appending a commit's frames to their segments.

This runs in a thread beside the one that reads input. Each call into a file or SQLite releases the GIL and must then
wait for it, so frames are buffered and written in a few large calls.
"""

import sqlite3
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from tailrace.clock import day_of, now_ms
from tailrace.fs.local import make_folders, sync_file, sync_folder
from tailrace.store.change import Change
from tailrace.store.damage import Damage
from tailrace.store.index import execute_for_all, segment_path
from tailrace.store.names import PRIVATE
from tailrace.store.reading import StoreView

SEGMENT_BYTES = 32 << 20
_MAX_BUFFERED_BYTES = 64 << 20

_KEY = "stream, day, arrival_day, is_derived, is_shared"
"""What the frames of one segment have in common. Retention and replay remove whole segments."""
_Key = tuple[str, str, str, bool, bool]


@dataclass
class _OpenSegment:
    id: int
    path: Path
    size: int
    is_shared: bool
    last_arrival_ms: int = 0
    buffered: list[bytes] = field(default_factory=list)


@dataclass
class Appends:
    """What one transaction has done to segment files."""

    starts: dict[Path, int] = field(default_factory=dict)
    """The size that each file had before, to go back to if the transaction fails."""
    damage: list[Damage] = field(default_factory=list)


def append_frames(folder: Path, index: sqlite3.Connection, change: Change, appends: Appends) -> Counter[str]:
    """Write and sync the frames, and list them in the open transaction. Returns how many records each stream gained."""
    today = day_of(now_ms())
    before, added = Counter(StoreView(folder, index).counters()), Counter[str]()
    segments: dict[_Key, _OpenSegment] = {}
    extents, buffered_bytes = [], 0
    for frame in change.frames:
        key = (frame.stream, frame.day, day_of(frame.arrival_ms), frame.is_derived, frame.is_shared)
        segment = segments[key] = segments.get(key) or _open(folder, index, key, today, appends)
        first, size = before[frame.stream] + added[frame.stream], len(frame.compressed)
        location = (frame.stream, first, frame.records, segment.id, segment.size, size)
        extents.append(
            (*location, frame.source, frame.lines, frame.arrival_ms, change.is_muted, frame.first_arrival_ms)
        )
        added[frame.stream] += frame.records
        segment.buffered.append(frame.compressed)
        segment.size += size
        segment.last_arrival_ms = max(segment.last_arrival_ms, frame.arrival_ms)
        buffered_bytes += size
        if segment.size >= SEGMENT_BYTES or buffered_bytes >= _MAX_BUFFERED_BYTES:
            _write(index, segments.values())
            segments, buffered_bytes = {}, 0
    _write(index, segments.values())
    execute_for_all(index, "INSERT INTO extents VALUES {rows}", 11, list(chain.from_iterable(extents)))
    return added


def write_synced(path: Path, start: int, data: bytes) -> None:
    if start == 0:
        make_folders(path.parent, PRIVATE)
    with path.open("r+b" if start else "wb") as file:
        file.seek(start)
        file.write(data)
        file.flush()
        sync_file(file.fileno())
    if start == 0:
        sync_folder(path.parent)


def _open(folder: Path, index: sqlite3.Connection, key: _Key, today: str, appends: Appends) -> _OpenSegment:
    """The key's open segment. If its file is missing or has the wrong size, it is sealed, and a new one starts."""
    columns, slots, values = f"({_KEY}, written_day)", "(?, ?, ?, ?, ?, ?)", (*key, today)
    has_room = f"NOT is_sealed AND size < {SEGMENT_BYTES}"
    query = f"SELECT id, size FROM segments WHERE {has_room} AND {columns} = {slots}"
    for number, size in index.execute(query, values).fetchall():
        path = segment_path(folder, key[0], key[1], number)
        if (found := file_size(path)) == size:
            break
        seal_in_place(index, number)
        view = StoreView(folder, index)
        appends.damage += filter(None, (view.shortfall(each, found) for each in view.segments() if each.id == number))
    else:
        number, size = index.execute(f"INSERT INTO segments {columns} VALUES {slots}", values).lastrowid, 0
        path = segment_path(folder, key[0], key[1], number)
    appends.starts.setdefault(path, size)
    return _OpenSegment(number, path, size, is_shared=key[-1])


def seal_in_place(index: sqlite3.Connection, segment: int) -> None:
    index.execute("UPDATE segments SET is_sealed = 1 WHERE id = ?", [segment])


def file_size(path: Path) -> int | None:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return None


def _write(index: sqlite3.Connection, segments: Iterable[_OpenSegment]) -> None:
    shared = None
    for segment in segments:
        start = segment.size - sum(map(len, segment.buffered))
        if not (shared and _link_to(segment, shared, is_new=start == 0)):
            write_synced(segment.path, start, b"".join(segment.buffered))
        shared = segment if segment.is_shared else shared
        index.execute(
            "UPDATE segments SET size = ?, last_arrival_ms = max(last_arrival_ms, ?) WHERE id = ?",
            (segment.size, segment.last_arrival_ms, segment.id),
        )


def _link_to(segment: _OpenSegment, written: _OpenSegment, *, is_new: bool) -> bool:
    """Make a new shared segment a hard link to `written`, which has the same bytes. Returns whether they are one file.

    They are not on a file system without hard links, or in a store that was copied without them.
    """
    with suppress(OSError):
        if segment.is_shared and (segment.size, segment.buffered) == (written.size, written.buffered):
            if is_new:
                make_folders(segment.path.parent, PRIVATE)
                segment.path.hardlink_to(written.path)
                sync_folder(segment.path.parent)
            return segment.path.samefile(written.path)
    return False
