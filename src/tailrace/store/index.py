"""The SQLite file of a bucket. A byte in a segment counts only if a row here says so."""

import errno
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from tailrace.errors import TailraceError
from tailrace.fs.local import write_atomically

FORMAT_VERSION = 3
INDEX_FILE = "index.sqlite"

_ROWS_PER_STATEMENT = 250
_SCHEMA = """
BEGIN;
CREATE TABLE segments (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    stream TEXT NOT NULL,
    day TEXT NOT NULL,
    arrival_day TEXT NOT NULL,
    is_derived INTEGER NOT NULL,          -- made from raw input, so a replay replaces it
    is_sealed INTEGER NOT NULL DEFAULT 0,
    size INTEGER NOT NULL DEFAULT 0,      -- committed bytes
    written_day TEXT NOT NULL,
    last_arrival_ms INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX open_segments ON segments (stream, day) WHERE NOT is_sealed;
CREATE TABLE extents (                    -- one zstd frame each
    stream TEXT NOT NULL,
    first INTEGER NOT NULL,               -- the position of its first record
    records INTEGER NOT NULL,
    segment INTEGER NOT NULL,
    start INTEGER NOT NULL,
    size INTEGER NOT NULL,
    source TEXT NOT NULL,
    lines BLOB NOT NULL,                  -- see Extent.lines
    arrival_ms INTEGER NOT NULL,
    is_muted INTEGER NOT NULL,            -- rebuilt by a replay, and not for outputs
    PRIMARY KEY (stream, first)
) WITHOUT ROWID;
CREATE INDEX extents_of_segment ON extents (segment);
CREATE TABLE counters (name TEXT PRIMARY KEY, value INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE marks (name TEXT PRIMARY KEY, value BLOB NOT NULL);  -- metadata, such as offsets and cursors
CREATE TABLE checkpoints (id INTEGER PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE seen (key BLOB PRIMARY KEY, arrival_ms INTEGER NOT NULL) WITHOUT ROWID;
PRAGMA user_version = 1;
COMMIT;
"""
_MIGRATIONS = {
    # A shared segment's file may have a second name, in another stream. Extents may be compacted.
    2: "ALTER TABLE segments ADD COLUMN is_shared INTEGER NOT NULL DEFAULT 0",
    3: """
ALTER TABLE extents ADD COLUMN first_arrival_ms INTEGER;
CREATE TABLE episodes (                   -- of alerts; see episodes.py
    number INTEGER PRIMARY KEY,
    alert_id TEXT NOT NULL,
    status TEXT NOT NULL,
    key_json TEXT NOT NULL,
    started_ms INTEGER NOT NULL,
    sent_ms INTEGER NOT NULL,
    details_json TEXT NOT NULL,
    ended_ms INTEGER,
    reason TEXT,
    closed_ms INTEGER                     -- the wall time at which its end was committed
);
CREATE UNIQUE INDEX open_episodes ON episodes (alert_id) WHERE ended_ms IS NULL;
CREATE INDEX closed_episodes ON episodes (closed_ms) WHERE closed_ms IS NOT NULL""",
}


class DiskFull(TailraceError):
    """Nothing was committed, and the same commit can be tried again."""


def execute_for_all(index: sqlite3.Connection, sql: str, width: int, values: Sequence[object]) -> list[Any]:
    """Run SQL in which `{rows}` stands for `values`, `width` to a row. This is much faster than a call for each row."""
    found, row, step = [], f"({', '.join('?' * width)})", _ROWS_PER_STATEMENT * width
    for start in range(0, len(values), step):
        some = values[start : start + step]
        found += index.execute(sql.format(rows=", ".join([row] * (len(some) // width))), some).fetchall()
    return found


def connect(folder: Path, *, writes: bool = False) -> sqlite3.Connection:
    """Open a bucket's index. A writer creates it, or migrates an earlier format; a reader changes nothing."""
    path = folder / INDEX_FILE
    with store_errors(folder):
        if writes and not path.exists():
            _create(path)
        index = sqlite3.connect(path, isolation_level=None, check_same_thread=False, timeout=60)
        index.execute("PRAGMA synchronous = FULL")
        version = index.execute("PRAGMA user_version").fetchone()[0]
        if writes and 0 < version < FORMAT_VERSION:
            _migrate(index, version)
    if not 0 < version <= FORMAT_VERSION:
        index.close()
        remedy = "Upgrade Tailrace to open it." if version > FORMAT_VERSION else "The file is damaged."
        raise TailraceError(
            f"{path}: its format version is {version}, and this Tailrace has {FORMAT_VERSION}. {remedy}"
        )
    return index


def _create(path: Path) -> None:
    """Create the index atomically, because readers take the file's presence to mean that the bucket exists."""
    blank = sqlite3.connect(":memory:")
    blank.executescript(_SCHEMA)
    _migrate(blank, 1)
    write_atomically(path, blank.serialize())
    blank.close()


def _migrate(index: sqlite3.Connection, version: int) -> None:
    for later in range(version + 1, FORMAT_VERSION + 1):
        index.executescript(f"BEGIN IMMEDIATE; {_MIGRATIONS[later]}; PRAGMA user_version = {later}; COMMIT;")


@contextmanager
def store_errors(folder: Path) -> Iterator[None]:
    """Turn the errors of SQLite and of a full disk into Tailrace's own."""
    try:
        yield
    except sqlite3.Error as error:
        # The write-ahead log's shared memory is a file too, and reports a full disk in its own way.
        if getattr(error, "sqlite_errorcode", None) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE):
            raise DiskFull(f"{folder}: the disk is full.") from error
        raise TailraceError(f"{folder / INDEX_FILE}: {error}.") from error
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise DiskFull(f"{folder}: the disk is full.") from error
        raise


@lru_cache(256)
def segment_path(folder: Path, stream: str, day: str, segment: int) -> Path:
    return folder.joinpath(stream, *day.rsplit("-", 2), f"{segment:08}.jsonl.zst")
