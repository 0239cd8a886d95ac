"""How far a file has been read, and whether a file has what a cursor has read."""

import fcntl
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

import msgspec

from tailrace.connectors.files.names import uncompressed
from tailrace.fs.local import is_compressed, open_input
from tailrace.records.batch import BATCH_BYTES

TRACE_BYTES = 1024
_FS_IOC_GETVERSION = 0x80087601


class Found(NamedTuple):
    """A regular file, as it stood a moment ago."""

    path: Path
    device: int
    inode: int
    size: int
    mtime_ns: int

    @classmethod
    def at(cls, path: Path) -> "Found | None":
        try:
            status = path.stat()
        except OSError:
            return None
        return cls.of(path, status) if stat.S_ISREG(status.st_mode) else None

    @classmethod
    def of(cls, path: Path, status: os.stat_result) -> "Found":
        return cls(path, status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns)

    @property
    def identity(self) -> tuple[int, int]:
        return self.device, self.inode

    def has_moved(self) -> bool:
        now = Found.at(self.path)
        return now is None or now.identity != self.identity


class Trace(msgspec.Struct, frozen=True):
    """How many bytes have been read, after decompression, and the first and the last of them."""

    offset: int = 0
    head: bytes = b""
    tail: bytes = b""

    def after(self, data: bytes) -> "Trace":
        head = self.head + data[: TRACE_BYTES - len(self.head)]
        return Trace(self.offset + len(data), head, (self.tail + data[-TRACE_BYTES:])[-TRACE_BYTES:])


class Cursor(msgspec.Struct, eq=False, kw_only=True):
    version: Literal[1] = 1
    id: str
    name: Path
    """The name under which a glob matched the file, which says whose cursor this is."""
    source: str
    """That name as it may be shown, which the file's records keep through rotation."""
    origin: Path
    """Where the file was then, with links followed."""
    path: Path
    inode: int
    """Without its device, whose number can change at a reboot."""
    generation: int | None = None
    mtime_ns: int
    known_until_ns: int
    """A file that was rotated from the same origin, is newer than this and has no cursor has not been read."""
    size: int | None = None
    """The file's size when it was read to its end."""
    trace: Trace = Trace()
    reader: bytes | None = None
    """What `Reader.save` gave at that offset."""
    lost_ms: int | None = None
    """When the file was found to be gone. It may come back, as a mount does."""

    def is_up_to(self, found: Found) -> bool:
        return (self.inode, self.size, self.mtime_ns) == (found.inode, found.size, found.mtime_ns)

    def encode(self) -> bytes:
        return msgspec.msgpack.encode(self, enc_hook=os.fsencode)

    @classmethod
    def decode(cls, data: bytes) -> "Cursor":
        return msgspec.msgpack.decode(data, type=cls, dec_hook=lambda _, name: Path(os.fsdecode(name)))


class Replaced(Exception):
    """The file is not, or no longer, the one that was being read."""


class Content(NamedTuple):
    found: Found
    generation: int | None
    is_compressed: bool
    stream: BinaryIO

    def has(self, trace: Trace) -> bool:
        """If so, the stream is left at the trace's offset."""
        return self._has_at(0, trace.head) and self._has_at(trace.offset - len(trace.tail), trace.tail)

    def continues(self, cursor: Cursor) -> bool:
        is_reused = None not in (self.generation, cursor.generation) and self.generation != cursor.generation
        return self.found.inode == cursor.inode and not is_reused and self.has(cursor.trace)

    def after(self, trace: Trace) -> Iterator[tuple[bytes, Trace]]:
        """What follows a trace that the file has, up to where the file ended when it was opened."""
        while self.is_compressed or trace.offset < self.found.size:
            if self.is_compressed:
                data = self.stream.read(BATCH_BYTES)
            else:
                # One call reads the old bytes and the new, so no truncation can come between the check and the read.
                data = os.pread(self.stream.fileno(), len(trace.tail) + BATCH_BYTES, trace.offset - len(trace.tail))
                if not data.startswith(trace.tail):
                    raise Replaced
                data = data[len(trace.tail) :]
            if not data:
                return
            trace = trace.after(data)
            yield data, trace

    def _has_at(self, offset: int, data: bytes) -> bool:
        self.stream.seek(offset)
        return self.stream.read(len(data)) == data


@contextmanager
def open_content(path: Path) -> Iterator[Content]:
    with ExitStack() as stack:
        file = stack.enter_context(path.open("rb", buffering=0))
        found = Found.of(path, os.fstat(file.fileno()))
        is_packed = found.size > 0 and (uncompressed(path.name) != path.name or is_compressed(path))
        stream = stack.enter_context(open_input(path)) if is_packed else file
        yield Content(found, _generation(file), is_packed, stream)


def _generation(file: BinaryIO) -> int | None:
    """What ext4, XFS and Btrfs change when they give a deleted file's inode to a new one."""
    if sys.platform != "linux":
        return None
    try:
        return int.from_bytes(fcntl.ioctl(file, _FS_IOC_GETVERSION, bytes(8)), "little")
    except OSError:
        return None
