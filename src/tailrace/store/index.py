"""The SQLite file of a bucket. A byte in a segment counts only if a row here says so."""

import errno
import os
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from tailrace.errors import TailraceError
from tailrace.fs.local import DamagedFile, write_atomically
from tailrace.store.damage import MISSING, Damage, remedy

FORMAT_VERSION = 3
INDEX_FILE = "index.sqlite"
COMMIT_LOG_FILE = "commits.log"
COMMITS = "commits"
"""The row of the `counters` table that numbers the commits."""

Statement = tuple[str, Any]

_BUSY_TIMEOUT_S = 60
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
    # Cursors and checkpoints have checksums. A frame that a repair has set aside has a size of 0.
    3: """
ALTER TABLE extents ADD COLUMN first_arrival_ms INTEGER;
ALTER TABLE marks ADD COLUMN checksum INTEGER;
UPDATE marks SET checksum = checksum(name, value);
ALTER TABLE checkpoints ADD COLUMN checksum INTEGER;
UPDATE checkpoints SET checksum = checksum('', data);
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
_HEADROOM_BYTES = 16 << 20
_NO_ROOM_BYTES = 64 << 10
_ACCESS_ERRORS = (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_FULL)
_SYSTEM_ERRORS = (*_ACCESS_ERRORS, sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)


class DiskFull(TailraceError):
    """Nothing was committed, and the same commit can be tried again."""


class IndexDamaged(DamagedFile):
    def __init__(self, folder: Path, cause: str) -> None:
        super().__init__(folder, cause)
        self.damage = Damage(folder, folder / INDEX_FILE, cause)

    def __str__(self) -> str:
        return str(self.damage)


class LaterFormat(TailraceError):
    """The index says that a later Tailrace wrote it."""


class Index(sqlite3.Connection):
    """A connection that can record the statements that change the index, for the commit log."""

    def __init__(self, uri: str) -> None:
        super().__init__(uri, isolation_level=None, check_same_thread=False, timeout=_BUSY_TIMEOUT_S, uri=True)
        self.statements: list[Statement] | None = None
        self.is_frozen = False
        """The connection takes no locks, and does not see later commits."""

    def execute(self, sql: str, parameters: Any = (), /) -> sqlite3.Cursor:
        if self.statements is not None and not sql.lstrip().startswith(("SELECT", "PRAGMA")):
            self.statements.append((sql, parameters))
        return super().execute(sql, parameters)

    def executemany(self, sql: str, rows: Any, /) -> sqlite3.Cursor:
        rows = list(rows)
        if self.statements is not None:
            self.statements += [(sql, row) for row in rows]
        return super().executemany(sql, rows)


def execute_for_all(index: sqlite3.Connection, sql: str, width: int, values: Sequence[object]) -> list[Any]:
    """Run SQL in which `{rows}` stands for `values`, `width` to a row. This is much faster than a call for each row."""
    found, row, step = [], f"({', '.join('?' * width)})", _ROWS_PER_STATEMENT * width
    for start in range(0, len(values), step):
        some = values[start : start + step]
        found += index.execute(sql.format(rows=", ".join([row] * (len(some) // width))), some).fetchall()
    return found


def connect(folder: Path, *, writes: bool = False) -> Index:
    """Open a bucket's index. A writer migrates an earlier format. A reader needs neither room nor leave to write."""
    path = folder.absolute() / INDEX_FILE
    if not path.exists():
        raise IndexDamaged(folder, MISSING)
    with store_errors(folder), ExitStack() as on_error:
        index = _open(path, "mode=rw") if writes else _open_to_read(path)
        on_error.callback(index.close)
        if (version := format_version(index)) > FORMAT_VERSION:
            raise LaterFormat(
                f"{path}: its format version is {version}, and this Tailrace has {FORMAT_VERSION}. Upgrade Tailrace to "
                f"open it. If no later Tailrace has used it, the file is damaged. {remedy(folder)}"
            )
        if version < 1:
            raise IndexDamaged(folder, "the index is damaged (it has no format version)")
        if writes:
            index.executescript("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON")
            if version < FORMAT_VERSION:
                migrate(index)
                index.execute("VACUUM")  # an earlier Tailrace may have left deleted text in free pages
            index.execute("PRAGMA journal_mode = WAL")  # so that readers never wait for a commit
        on_error.pop_all()
    return index


def _open(path: Path, options: str, *pragmas: str) -> Index:
    index = Index(f"{path.as_uri()}?{options}")
    try:
        for pragma in (*pragmas, "user_version"):
            index.execute(f"PRAGMA {pragma}").fetchall()
    except BaseException:
        index.close()
        raise
    return index


def _open_to_read(path: Path) -> Index:
    """Even a reader creates SQLite's shared memory file. If it cannot, then no writer has the index open either."""
    try:
        return _open(path, "mode=rw", "fullfsync = ON")  # the last connection to close writes a checkpoint
    except sqlite3.OperationalError as error:
        if _primary_code(error) not in _ACCESS_ERRORS:
            raise
    log = path.with_name(f"{INDEX_FILE}-wal")
    if log.exists() and log.stat().st_size:
        index = _open(path, "mode=ro&vfs=unix-none", "locking_mode = EXCLUSIVE")  # indexes the log in private memory
    else:
        index = _open(path, "immutable=1")
    index.is_frozen = True
    return index


def blank_index() -> Index:
    index = Index(":memory:")
    index.executescript(_SCHEMA)
    migrate(index)
    return index


def create(folder: Path) -> None:
    """Create the index atomically, because readers take the file's presence to mean that the bucket exists."""
    write_atomically(folder / INDEX_FILE, (blank := blank_index()).serialize())
    blank.close()


def migrate(index: sqlite3.Connection) -> None:
    index.create_function("checksum", 2, checksum)
    for later in range(format_version(index) + 1, FORMAT_VERSION + 1):
        index.executescript(f"BEGIN IMMEDIATE; {_MIGRATIONS[later]}; PRAGMA user_version = {later}; COMMIT;")


def clear_write_ahead_log(index: sqlite3.Connection) -> None:
    """Empty the log, which has old versions of pages. If a reader is in the way, the log goes when the index closes."""
    try:
        index.executescript("PRAGMA busy_timeout = 0; PRAGMA wal_checkpoint(TRUNCATE)")
    finally:
        index.execute(f"PRAGMA busy_timeout = {_BUSY_TIMEOUT_S * 1000}")


def format_version(index: sqlite3.Connection) -> int:
    return int(index.execute("PRAGMA user_version").fetchone()[0])


def commit_number(index: sqlite3.Connection) -> int:
    query = "SELECT coalesce((SELECT CAST(value AS INTEGER) FROM counters WHERE name = ?), 0)"
    return int(index.execute(query, [COMMITS]).fetchone()[0])


def checksum(name: object, value: object) -> int:
    """The checksum of a metadata entry or a checkpoint. Damage can give a column any type."""
    return zlib.crc32(value, zlib.crc32(name.encode())) if isinstance(name, str) and isinstance(value, bytes) else -1


def check_room(folder: Path) -> None:
    """Raise `DiskFull` a little early, so that the last of the disk is left for processing, retention and shutdown."""
    disk = os.statvfs(folder)
    if disk.f_bavail * disk.f_frsize < min(_HEADROOM_BYTES, disk.f_blocks * disk.f_frsize // 20):
        raise DiskFull(f"{folder}: the disk is full.")


@contextmanager
def store_errors(folder: Path) -> Iterator[None]:
    """Turn the errors of SQLite and of a full disk into Tailrace's own."""
    try:
        yield
    except sqlite3.ProgrammingError:
        raise
    except sqlite3.Error as error:
        code = _primary_code(error)
        # SQLite reports a full disk in several ways, depending on which of its files could not grow.
        is_full = code == sqlite3.SQLITE_FULL or getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_IOERR_SHMSIZE
        if is_full or (code in _ACCESS_ERRORS and _has_no_room(folder)):
            raise DiskFull(f"{folder}: the disk is full.") from error
        has_bad_header = code == sqlite3.SQLITE_READONLY and all(
            os.access(path, os.W_OK) for path in (folder, *folder.glob(f"{INDEX_FILE}*"))
        )
        if code in _SYSTEM_ERRORS and not has_bad_header:
            raise TailraceError(f"{folder / INDEX_FILE}: {error}.") from error
        raise IndexDamaged(folder, f"the index is damaged ({error})") from error
    except UnicodeDecodeError as error:  # SQLite's message quotes the damaged schema
        raise IndexDamaged(folder, "the index is damaged (it has text that is not UTF-8)") from error
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise DiskFull(f"{folder}: the disk is full.") from error
        raise


def _primary_code(error: sqlite3.Error) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def _has_no_room(folder: Path) -> bool:
    with suppress(OSError):
        disk = os.statvfs(folder)
        is_writable = not disk.f_flag & os.ST_RDONLY
        return is_writable and (disk.f_bavail * disk.f_frsize < _NO_ROOM_BYTES or disk.f_favail == 0 < disk.f_files)
    return False


@lru_cache(256)
def segment_path(folder: Path, stream: str, day: str, segment: int) -> Path:
    return folder.joinpath(stream, *day.rsplit("-", 2), f"{segment:08}.jsonl.zst")
