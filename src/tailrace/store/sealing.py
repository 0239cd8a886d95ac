"""Sealing the segments that are full, or whose day of writing is over.

A slow source leaves a frame and an index row for every few records. Such a segment is compacted when it is sealed: a
copy takes its location, with larger frames and every record at the same position.
"""

import sqlite3
from pathlib import Path

from tailrace.clock import day_of, now_ms
from tailrace.store.change import STREAM_POSITION, compress
from tailrace.store.extents import Extent, adjacent_runs, encode_parts, merge_run
from tailrace.store.index import segment_path
from tailrace.store.segments import SEGMENT_BYTES, Appends, write_synced

_SMALL_FRAME_BYTES = 4 << 10
_COMPACTED_FRAME_BYTES = 128 << 10
_MIN_FRAMES_TO_COMPACT = 16

# The stream script takes raw extents as they were committed, so a raw segment stays open until it is processed.
_FINISHED = f"""
    SELECT id FROM segments s WHERE NOT is_sealed AND (written_day != :today OR size >= {SEGMENT_BYTES})
    AND NOT EXISTS (
        SELECT 1 FROM extents WHERE segment = s.id AND stream = 'raw'
        AND first >= coalesce((SELECT CAST(value AS INTEGER) FROM marks WHERE name = '{STREAM_POSITION}'), 0)
    )
"""
_COPIED_COLUMNS = "stream, day, arrival_day, is_derived, is_shared, written_day, last_arrival_ms"


def finish_open_segments(index: sqlite3.Connection) -> None:
    """One statement marks them all. If a crash left one of two hard-linked segments open, it would grow the other."""
    index.execute("UPDATE segments SET written_day = '' WHERE NOT is_sealed")


def finished_segments(index: sqlite3.Connection) -> list[int]:
    return [segment for (segment,) in index.execute(_FINISHED, {"today": day_of(now_ms())})]


def is_fragmented(index: sqlite3.Connection, segment: int) -> bool:
    query = "SELECT (SELECT count(*) FROM extents WHERE segment = s.id), size FROM segments s WHERE id = ?"
    frames, size = index.execute(query, [segment]).fetchone()
    return bool(frames >= _MIN_FRAMES_TO_COMPACT and size < frames * _SMALL_FRAME_BYTES)


def compact(folder: Path, index: sqlite3.Connection, segment: int, appends: Appends) -> None:
    """Copy a segment's records to a new, sealed segment with larger frames, in the open transaction."""
    stream, day = index.execute("SELECT stream, day FROM segments WHERE id = ?", [segment]).fetchone()
    path = str(segment_path(folder, stream, day, segment))
    columns = "start, size, first, records, source, lines, arrival_ms, is_muted, NULL, first_arrival_ms"
    found = index.execute(f"SELECT {columns} FROM extents WHERE segment = ? ORDER BY stream, first", [segment])
    runs = adjacent_runs((Extent(path, *row) for row in found), _COMPACTED_FRAME_BYTES)

    copy = index.execute(
        f"INSERT INTO segments ({_COPIED_COLUMNS}) SELECT {_COPIED_COLUMNS} FROM segments WHERE id = ?", [segment]
    )
    index.execute("DELETE FROM extents WHERE segment = ?", [segment])
    data = bytearray()
    for run in runs:
        whole = merge_run(run)
        compressed, lines = compress(whole.read()), encode_parts(run) if len(run) > 1 else whole.lines
        location = (stream, whole.first, whole.records, copy.lastrowid, len(data), len(compressed))
        index.execute(
            "INSERT INTO extents VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (*location, whole.source, lines, whole.arrival_ms, whole.is_muted, whole.first_arrival_ms),
        )
        data += compressed
    assert copy.lastrowid
    target = segment_path(folder, stream, day, copy.lastrowid)
    appends.starts[target] = 0
    write_synced(target, 0, bytes(data))
    index.execute("UPDATE segments SET size = ?, is_sealed = 1 WHERE id = ?", (len(data), copy.lastrowid))
