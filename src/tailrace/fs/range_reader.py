"""A remote file as a seekable stream. It is fetched in ranges, so that a cut connection costs only one range."""

import io
import os
from typing import TYPE_CHECKING

from tailrace.errors import TailraceError
from tailrace.fs.filesystem import ByteRange, FileSystem

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_MIN_RANGE_BYTES = 128 << 10
_MAX_RANGE_BYTES = 8 << 20


class RangeReader(io.RawIOBase):
    """The first range is small, so that a peek is cheap. Ranges grow for as long as the file is read sequentially."""

    def __init__(self, filesystem: FileSystem, key: str, head: ByteRange | None = None) -> None:
        self.name = filesystem.url(key)
        self._filesystem = filesystem
        self._key = key
        self._position = 0
        self._cached = head
        self._cached_start = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END:
            offset += (self._cached or self._fetch(0, _MIN_RANGE_BYTES)).file_size
        self._position = offset + (self._position if whence == os.SEEK_CUR else 0)
        return self._position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        target, cached = memoryview(buffer).cast("B"), self._cached
        if cached and self._position >= cached.file_size:
            return 0
        if not cached or not 0 <= self._position - self._cached_start < len(cached.data):
            ahead = 8 * len(cached.data) if cached and self._position == self._cached_start + len(cached.data) else 0
            cached = self._fetch(self._position, min(max(len(target), ahead, _MIN_RANGE_BYTES), _MAX_RANGE_BYTES))
        data = memoryview(cached.data)[self._position - self._cached_start :][: len(target)]
        target[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _fetch(self, start: int, length: int) -> ByteRange:
        fetched = self._filesystem.read(self._key, start, length)
        if self._cached and fetched.version != self._cached.version:
            raise TailraceError(f"{self.name}: the file changed while it was being read. Try again.")
        self._cached, self._cached_start = fetched, start
        return fetched
