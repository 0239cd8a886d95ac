"""Appending a commit's frames to their segments.

This runs in a thread beside the one that reads input. Each call into a file or SQLite lets go of the GIL and must then
wait for it, so frames are gathered and written in a few large calls.
"""

import os
import sqlite3
from collections import Counter
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from tailrace.clock import day_of, now_ms
from tailrace.files import make_folders, sync_folder
from tailrace.store.change import Change
from tailrace.store.index import segment_path
from tailrace.store.names import PRIVATE
from tailrace.store.reading import View

SEGMENT_BYTES = 32 << 20
_GATHERED_BYTES = 64 << 20
_ROWS_AT_ONCE = 1000

_Key = tuple[str, str, str, bool]
"""A stream, a day, a day of arrival and whether it is derived. Retention and replay remove whole segments."""


@dataclass
class _OpenSegment:
    id: int
    path: Path
    size: int
    last_arrival_ms: int = 0
    gathered: list[bytes] = field(default_factory=list)


def append_frames(folder: Path, index: sqlite3.Connection, change: Change) -> Counter[str]:
    """Write and sync the frames, and list them in the open transaction. Returns how many records each stream gained."""
    today = day_of(now_ms())
    index.execute("UPDATE segments SET is_sealed = 1 WHERE NOT is_sealed AND written_day != ?", [today])
    before, added = Counter(View(folder, index).counters()), Counter[str]()
    segments: dict[_Key, _OpenSegment] = {}
    extents, gathered_bytes = [], 0
    for frame in change.frames:
        key = (frame.stream, frame.day, day_of(frame.arrival_ms), frame.is_derived)
        segment = segments[key] = segments.get(key) or _open(folder, index, key, today)
        first, size = before[frame.stream] + added[frame.stream], len(frame.packed)
        place = (frame.stream, first, frame.records, segment.id, segment.size, size)
        extents.append((*place, frame.source, frame.lines, frame.arrival_ms, change.is_muted))
        added[frame.stream] += frame.records
        segment.gathered.append(frame.packed)
        segment.size += size
        segment.last_arrival_ms = max(segment.last_arrival_ms, frame.arrival_ms)
        gathered_bytes += size
        if segment.size >= SEGMENT_BYTES or gathered_bytes >= _GATHERED_BYTES:
            while segments:
                _write(index, segments.popitem()[1])
            gathered_bytes = 0
    for segment in segments.values():
        _write(index, segment)
    for start in range(0, len(extents), _ROWS_AT_ONCE):
        rows = extents[start : start + _ROWS_AT_ONCE]
        slots = ", ".join(["(?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"] * len(rows))
        index.execute(f"INSERT INTO extents VALUES {slots}", list(chain.from_iterable(rows)))
    return added


def _open(folder: Path, index: sqlite3.Connection, key: _Key, today: str) -> _OpenSegment:
    columns = "stream, day, arrival_day, is_derived"
    found = index.execute(f"SELECT id, size FROM segments WHERE NOT is_sealed AND ({columns}) = (?, ?, ?, ?)", key)
    if not (row := found.fetchone()):
        made = index.execute(f"INSERT INTO segments ({columns}, written_day) VALUES (?, ?, ?, ?, ?)", (*key, today))
        row = (made.lastrowid, 0)
    return _OpenSegment(row[0], segment_path(folder, key[0], key[1], row[0]), row[1])


def _write(index: sqlite3.Connection, segment: _OpenSegment) -> None:
    data = b"".join(segment.gathered)
    start = segment.size - len(data)
    if start == 0:
        make_folders(segment.path.parent, PRIVATE)
    with segment.path.open("r+b" if start else "wb") as file:
        file.seek(start)
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    if start == 0:
        sync_folder(segment.path.parent)
    index.execute(
        "UPDATE segments SET size = ?, is_sealed = ?, last_arrival_ms = max(last_arrival_ms, ?) WHERE id = ?",
        (segment.size, segment.size >= SEGMENT_BYTES, segment.last_arrival_ms, segment.id),
    )
