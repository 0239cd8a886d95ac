"""Fingerprints identify a file's content up to an offset. They hold hashes, and never the text itself."""

import fcntl
import os
import stat
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec

from tailrace.records.batch import BATCH_BYTES
from tailrace.records.formats import detect_compression, open_input

SAMPLE_BYTES = 4 << 10

_MAX_FIRST_LINES = 16
_FS_IOC_GETVERSION = 0x80087601


class FileStat(NamedTuple):
    """A regular file, as `stat` described it a moment ago."""

    path: Path
    device: int
    inode: int
    size: int
    mtime_ns: int

    @classmethod
    def at(cls, path: Path) -> "FileStat | None":
        try:
            status = path.stat()
        except OSError:
            return None
        return cls.of(path, status) if stat.S_ISREG(status.st_mode) else None

    @classmethod
    def of(cls, path: Path, status: os.stat_result) -> "FileStat":
        return cls(path, status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns)

    @property
    def identity(self) -> tuple[int, int]:
        return self.device, self.inode

    def has_moved(self) -> bool:
        now = FileStat.at(self.path)
        return now is None or now.identity != self.identity


class Fingerprint(msgspec.Struct, frozen=True):
    """An offset in decompressed content, with hashes of the bytes before it. Compressing the file changes neither."""

    offset: int = 0
    head: bytes = b""
    """The SHA-256 of the first `sample_bytes` before the offset."""
    tail: bytes = b""
    """The SHA-256 of the last `sample_bytes` before the offset."""
    first_lines: tuple[int, ...] = ()
    """The CRC-32 of each of the first lines, to recognise a copy that is too short to have the same `head`."""
    sample_bytes: int = SAMPLE_BYTES

    @classmethod
    def of(cls, offset: int, head: bytes, tail: bytes, sample_bytes: int = SAMPLE_BYTES) -> "Fingerprint":
        from hashlib import sha256  # a stream without a state never needs it

        head, tail = head[:sample_bytes], tail[-sample_bytes:]
        first_lines = tuple(map(zlib.crc32, head.split(b"\n", _MAX_FIRST_LINES)[:-1]))
        return cls(offset, sha256(head).digest(), sha256(tail).digest(), first_lines, sample_bytes)

    def starts_like(self, other: "Fingerprint") -> bool:
        """Whether two contents have the same start, as far as both fingerprints reach."""
        if self.sample_bytes == other.sample_bytes <= min(self.offset, other.offset):
            return self.head == other.head
        count = min(len(self.first_lines), len(other.first_lines))
        return count > 0 and self.first_lines[:count] == other.first_lines[:count]


class FileReplaced(Exception):
    """The file at a path is not the one that was being read, or it has been truncated."""


class FileContent:
    """An open file's decompressed content. It keeps the samples that fingerprint its current offset."""

    def __init__(self, file: FileStat, raw: BinaryIO, stream: BinaryIO) -> None:
        self.file = file
        self.generation = _inode_generation(raw)
        self.is_compressed = stream is not raw
        self.offset = 0
        self.tail = b""
        """The bytes just before the offset."""
        self._head = b""
        self._stream = stream

    def fingerprint(self) -> Fingerprint:
        return Fingerprint.of(self.offset, self._head, self.tail)

    def seek(self, offset: int) -> None:
        self._stream.seek(0)
        self._head = self._stream.read(min(offset, SAMPLE_BYTES))
        # The samples may overlap, and a backward seek would decompress the file again.
        self._stream.seek(tail_start := max(offset - SAMPLE_BYTES, len(self._head)))
        self.tail = (self._head + self._stream.read(offset - tail_start))[-SAMPLE_BYTES:]
        self.offset = offset

    def seek_to(self, wanted: Fingerprint) -> bool:
        """Go to a fingerprint's offset, and return whether the content before the offset matches."""

        def here() -> Fingerprint:
            return Fingerprint.of(self.offset, self._head, self.tail, wanted.sample_bytes)

        self.seek(min(wanted.offset, wanted.sample_bytes))  # another file is told apart without decompressing it all
        if wanted.offset and here().head != wanted.head:
            return False
        if self.offset == wanted.offset:
            return True
        self.seek(wanted.offset)
        return here().tail == wanted.tail

    def blocks(self, stop: int = sys.maxsize) -> Iterator[bytes]:
        """Read from the offset up to `stop`, or to where the file ended when it was opened."""
        while self.offset < stop and (self.is_compressed or self.offset < self.file.size):
            if not (data := self._read(min(BATCH_BYTES, stop - self.offset))):
                return
            self.offset += len(data)
            self._head += data[: SAMPLE_BYTES - len(self._head)]
            self.tail = (self.tail + data[-SAMPLE_BYTES:])[-SAMPLE_BYTES:]
            yield data

    def _read(self, size: int) -> bytes:
        if self.is_compressed:
            return self._stream.read(size)
        # One call reads the old bytes and the new, so no truncation can come between the check and the read.
        data = os.pread(self._stream.fileno(), len(self.tail) + size, self.offset - len(self.tail))
        if not data.startswith(self.tail):
            raise FileReplaced
        return data[len(self.tail) :]


@contextmanager
def open_content(path: Path) -> Iterator[FileContent]:
    with ExitStack() as stack:
        raw = stack.enter_context(path.open("rb", buffering=0))
        file = FileStat.of(path, os.fstat(raw.fileno()))
        is_compressed = file.size and detect_compression(path.name, os.pread(raw.fileno(), SAMPLE_BYTES, 0))
        yield FileContent(file, raw, stack.enter_context(open_input(path)) if is_compressed else raw)


def _inode_generation(file: BinaryIO) -> int | None:
    """The number that ext4, XFS and Btrfs change when they give a deleted file's inode to a new file."""
    if sys.platform != "linux":
        return None
    try:
        return int.from_bytes(fcntl.ioctl(file, _FS_IOC_GETVERSION, bytes(8)), "little")
    except OSError:
        return None
