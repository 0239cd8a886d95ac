"""Finding out whether an index can be trusted, and reading from the commit log when it cannot."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import zip_longest
from operator import le
from pathlib import Path

from tailrace.store import commit_log
from tailrace.store.damage import OnDamage
from tailrace.store.extents import extents_after
from tailrace.store.index import (
    Index,
    IndexDamaged,
    checksum,
    commit_number,
    connect,
    format_version,
    segment_path,
    store_errors,
)
from tailrace.store.names import Stream

_COMMIT_WAIT_S = 1.0
_SMALL_TABLES = ("segments", "counters", "marks")
# For frames that follow each other, the sum of `end * end - start * start` is the square of the segment's size.
_UNEVEN_SEGMENTS = """
    WITH sums AS (
        SELECT segment, stream, sum(size) AS size,
            sum(size * (2 * start + size)) AS square, min(size) AS least
        FROM extents NOT INDEXED WHERE :stream IS NULL OR stream = :stream GROUP BY segment, stream
    )
    SELECT segment FROM sums LEFT JOIN segments s ON s.id = segment
    WHERE s.stream IS NOT sums.stream OR typeof(s.day) != 'text'
    OR least > 0 AND (s.size != sums.size OR s.size * s.size != square)
    UNION ALL SELECT id FROM segments
    WHERE (:stream IS NULL OR stream = :stream) AND id NOT IN (SELECT segment FROM sums)
"""
_OVERTAKEN_COUNTERS = """
    SELECT stream FROM extents GROUP BY stream
    HAVING max(first + records) > coalesce((SELECT value FROM counters WHERE name = stream), 0)
"""


def check_extents(folder: Path, index: sqlite3.Connection, stream: str | None = None) -> None:
    """Raise `IndexDamaged` unless the frames of each segment add up to its size, so that no record is hidden."""
    if row := index.execute(_UNEVEN_SEGMENTS, {"stream": stream}).fetchone():
        raise IndexDamaged(folder, f"the index is damaged (the frames of segment {row[0]} do not add up)")


def check_index(folder: Path, index: sqlite3.Connection, *, thoroughly: bool = False) -> None:
    """Raise `IndexDamaged` if the index contradicts itself. A thorough check also reads all of SQLite's pages."""
    for scope in [""] if thoroughly else [f"({table})" for table in _SMALL_TABLES]:
        if (verdict := index.execute(f"PRAGMA integrity_check{scope}").fetchone()[0]) != "ok":
            raise IndexDamaged(folder, f"the index is damaged ({' '.join(verdict.splitlines()[:2])})")
    check_extents(folder, index)
    if row := index.execute(_OVERTAKEN_COUNTERS).fetchone():
        raise IndexDamaged(folder, f"the index is damaged (the count of {row[0]} is too low)")
    if format_version(index) < 3:
        return
    for name, value, expected in index.execute("SELECT name, value, checksum FROM marks"):
        if checksum(name, value) != expected:
            raise IndexDamaged(folder, f"the index is damaged (the cursor or offset {name!r} fails its checksum)")
    for data, expected in index.execute("SELECT data, checksum FROM checkpoints"):
        if checksum("", data) != expected:
            raise IndexDamaged(folder, "the index is damaged (a checkpoint of the script's state fails its checksum)")


def check_against_log(folder: Path, index: sqlite3.Connection) -> None:
    """Raise `IndexDamaged` if any row differs from what the commit log gives for the same commit."""
    number = commit_number(index)
    with ExitStack() as stack:
        if not (copy := commit_log.replay(folder, up_to=number)):
            return
        stack.callback(copy.close)
        if commit_number(copy) != number:
            return
        tables = copy.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        queries = {name: f"SELECT * FROM {name} NOT INDEXED" for (name,) in tables}
        for name, query in ({"schema": "SELECT name, sql FROM sqlite_master ORDER BY name"} | queries).items():
            if any(ours != theirs for ours, theirs in zip_longest(index.execute(query), copy.execute(query))):
                raise IndexDamaged(folder, f"the index is damaged (its {name} table differs from the commit log)")


@contextmanager
def in_one_snapshot(index: sqlite3.Connection) -> Iterator[None]:
    index.execute("BEGIN")
    try:
        yield
    finally:
        index.rollback()


def _check_readable(folder: Path, index: sqlite3.Connection, stream: Stream | None) -> None:
    """Run a reader's own queries, so that they neither fail nor miss a frame once it has begun."""
    counters = dict(index.execute("SELECT name, value FROM counters"))
    if stream:
        extents = extents_after(folder, index, stream, 0, -1)
        [(listed,)] = index.execute("SELECT count(*) FROM extents NOT INDEXED WHERE +stream = ?", [stream])
        try:
            ends = [extent.end for extent in extents]
            starts = [*(extent.first for extent in extents), counters.get(stream, 0)][1:]
            is_sound = len(extents) == listed and all(map(le, ends, starts))
        except TypeError:
            is_sound = False
        if not is_sound:
            raise IndexDamaged(folder, f"the index is damaged (the positions of {stream} are out of order)")


def _lacks_a_file(folder: Path, index: sqlite3.Connection, stream: str | None) -> bool:
    rows = index.execute("SELECT stream, day, id FROM segments WHERE ?1 IS NULL OR stream = ?1", [stream])
    return not all(os.path.exists(segment_path(folder, *row)) for row in rows)  # noqa: PTH110 (it takes any name)


def missed_commits(folder: Path, index: sqlite3.Connection) -> int:
    """How many logged commits the index lacks. A commit that another process is making now gets time to finish."""
    deadline, logged = time.monotonic() + _COMMIT_WAIT_S, commit_log.last_number(folder)
    while (missed := logged - commit_number(index)) > 0 and time.monotonic() < deadline:
        time.sleep(0.005)
        logged = min(logged, commit_log.last_number(folder))
    return max(missed, 0)


def connect_checked(folder: Path, on_damage: OnDamage, stream: Stream | None = None) -> Index:
    """Open the index to read all of a stream. If the index is behind or damaged, give the commit log's copy."""
    with ExitStack() as stack:
        try:
            with store_errors(folder):
                stack.callback((index := connect(folder)).close)
                if missed_commits(folder, index) and (copy := commit_log.replay(folder)):
                    return copy
                with in_one_snapshot(index):
                    check_extents(folder, index, stream)
                    _check_readable(folder, index, stream)
                    if _lacks_a_file(folder, index, stream):  # or else the index has the wrong name for it
                        check_against_log(folder, index)
        except IndexDamaged as error:
            if not (copy := commit_log.replay(folder)):
                raise
            on_damage(error.damage)
            return copy
        stack.pop_all()
        return index
