"""The commit log: a second copy of all that the index holds, from which a lost or damaged index is rebuilt.

SQLite has no checksums in its main file, and silently drops the commits that follow a damaged page of its write-ahead
log. So the commit log starts with a snapshot of the index, and then has the SQL of each later commit, all with
checksums. An entry is appended after its frames are synced and before SQLite commits. The log is therefore never
behind the index, except after a power cut: it is not synced, and is written anew whenever it does not match.
"""

import os
import sqlite3
import struct
import zlib
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from tailrace.fs.local import replacing, sync_file
from tailrace.records.formats import zstd
from tailrace.store.change import compress
from tailrace.store.index import COMMIT_LOG_FILE, FORMAT_VERSION, Index, Statement, commit_number, migrate

_HEADER = struct.Struct("<BQ")  # the kind of entry, and the size of its payload
_TRAILER = struct.Struct("<QQI")  # the commit's number, the size again, and a checksum of the whole entry
_SNAPSHOT_PART, _SNAPSHOT_END, _COMMIT = range(3)
_SNAPSHOT_PART_BYTES = 4 << 20
_MIN_BYTES_TO_REWRITE = 1 << 20
_SNAPSHOT_FILE = ".snapshot.sqlite"

Counters = dict[str, int]


class _Entry(NamedTuple):
    kind: int
    number: int
    payload: bytes
    end: int


class LogState(NamedTuple):
    """What the intact start of a commit log says."""

    number: int | None
    """The last commit. `None` if not even the snapshot is whole."""
    counters: Counters
    version: int
    """The format version of the snapshot, which the SQL of later commits must match."""
    size: int
    fault: str | None
    """Why the log does not end after the last commit."""


def read_state(folder: Path) -> LogState:
    last, version = None, 0
    try:
        size = (folder / COMMIT_LOG_FILE).stat().st_size
    except FileNotFoundError:
        return LogState(None, {}, 0, 0, "the commit log is missing")
    for entry in _entries(folder):
        last = last if entry.kind == _SNAPSHOT_PART else entry
        version = msgspec.msgpack.decode(entry.payload)[1] if entry.kind == _SNAPSHOT_END else version
    if not last:
        return LogState(None, {}, 0, 0, "the commit log is damaged in its snapshot")
    fault = f"the commit log is damaged or cut short at byte {last.end}" if last.end < size else None
    return LogState(last.number, msgspec.msgpack.decode(last.payload)[0], version, last.end, fault)


def last_number(folder: Path) -> int:
    """The number of the last commit, found from the log's end. It is 0 if that entry is not whole."""
    with suppress(OSError, struct.error), (folder / COMMIT_LOG_FILE).open("rb") as file:
        end = file.seek(-_TRAILER.size, os.SEEK_END)
        size = _TRAILER.unpack(file.read(_TRAILER.size))[1]
        if size < end and (entry := next(_entries(folder, end - size - _HEADER.size), None)):
            return entry.number
    return 0


def replay(folder: Path, up_to: int | None = None) -> Index | None:
    """Build the index in memory, as of the log's last intact commit. `None` if the log has no whole snapshot."""
    try:
        return _replay(folder, up_to)
    except sqlite3.Error:  # the commits ran on an index that someone had edited, and do not fit the snapshot
        return None


def _replay(folder: Path, up_to: int | None) -> Index | None:
    image, index = bytearray(), None
    for entry in _entries(folder):
        if entry.kind == _SNAPSHOT_PART:
            image += zstd.decompress(entry.payload)
        elif entry.kind == _SNAPSHOT_END:
            image[18:20] = b"\1\1"  # SQLite cannot open an image whose header says that it has a write-ahead log
            index = Index(":memory:")
            index.deserialize(image)
            index.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)  # so the SQL of a backup can reach no file
            image.clear()
        elif index and (up_to is None or entry.number <= up_to):
            for sql, parameters in msgspec.msgpack.decode(entry.payload)[1]:
                index.execute(sql, parameters)
    if index:
        migrate(index)
        index.is_frozen = True
    return index


def rewrite(folder: Path, index: sqlite3.Connection, counters: Counters) -> None:
    """Replace the log with a snapshot of an index that is known to be sound."""
    number, scratch = commit_number(index), folder / _SNAPSHOT_FILE
    for leftover in [scratch, *folder.glob(f".{COMMIT_LOG_FILE}.*")]:
        leftover.unlink(missing_ok=True)
    try:
        # The index's own file is not read here: closing it would drop the locks that SQLite holds in this process.
        with closing(sqlite3.connect(scratch)) as copy:
            copy.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA locking_mode = EXCLUSIVE")
            index.backup(copy)
        with scratch.open("rb") as image, replacing(folder / COMMIT_LOG_FILE) as log:
            while part := image.read(_SNAPSHOT_PART_BYTES):
                log.write(_encode(_SNAPSHOT_PART, number, compress(part)))
            log.write(_encode(_SNAPSHOT_END, number, msgspec.msgpack.encode([counters, FORMAT_VERSION])))
    finally:
        scratch.unlink(missing_ok=True)


class CommitLog:
    """A commit log that is open for appending. The store's writer owns it."""

    def __init__(self, folder: Path, index: sqlite3.Connection) -> None:
        self._path = folder / COMMIT_LOG_FILE
        self._file = self._path.open("ab", buffering=0)
        self.size = self._file.tell()
        index_bytes = index.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
        self._max_size: int = max(_MIN_BYTES_TO_REWRITE, 4 * index_bytes.fetchone()[0])

    @property
    def is_long(self) -> bool:
        """Whether a new snapshot is due. The limit grows with the index, so snapshots cost little for each commit."""
        return self.size > self._max_size

    def postpone(self) -> None:
        """Let the log grow for a while, in case the snapshot that is due fails."""
        self._max_size = max(self._max_size, 2 * self.size)

    def append(self, number: int, counters: Counters, statements: list[Statement]) -> None:
        entry = memoryview(_encode(_COMMIT, number, msgspec.msgpack.encode([counters, statements])))
        while entry:
            written = self._file.write(entry)
            entry, self.size = entry[written:], self.size + written

    def take_back(self, size: int) -> None:
        """Remove the entry of a commit that failed."""
        if self.size > size:
            self._file.truncate(size)
            sync_file(self._file.fileno())  # or a power cut could bring it back, in place of the next commit's
            self.size = size

    def close(self) -> None:
        self._file.close()


def _encode(kind: int, number: int, payload: bytes) -> bytes:
    header = _HEADER.pack(kind, len(payload))
    return b"".join([header, payload, _TRAILER.pack(number, len(payload), _checksum(header, payload, number))])


def _checksum(header: bytes, payload: bytes, number: int) -> int:
    return zlib.crc32(payload, zlib.crc32(header + number.to_bytes(8)))


def _entries(folder: Path, start: int = 0) -> Iterator[_Entry]:
    """Yield entries up to the first that is damaged or cut short."""
    with suppress(FileNotFoundError, struct.error), (folder / COMMIT_LOG_FILE).open("rb") as file:
        file_size = os.fstat(file.fileno()).st_size
        file.seek(start)
        while True:
            kind, size = _HEADER.unpack(header := file.read(_HEADER.size))
            payload = file.read(min(size, file_size))
            number, *checks = _TRAILER.unpack(file.read(_TRAILER.size))
            if checks != [size, _checksum(header, payload, number)]:
                return
            start += _HEADER.size + size + _TRAILER.size
            yield _Entry(kind, number, payload, start)
