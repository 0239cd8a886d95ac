"""A remote file as a seekable stream. It is fetched in ranges, so that a cut connection costs only one of them."""

import io
import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, BinaryIO, Literal, TypeVar

from tailrace.errors import TailraceError
from tailrace.fs.filesystem import Range
from tailrace.fs.path import RemotePath

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

T = TypeVar("T")

_FILES_AHEAD = 12
_MAGIC_BYTES = 16  # enough for a peek that tells the format
_HEAD_BYTES = 1 << 20
_FIRST_BYTES = 128 << 10
_MOST_BYTES = 8 << 20


class Download(io.RawIOBase):
    """A look at a file's start fetches little. The longer it is read on, the more each request asks for."""

    def __init__(self, path: RemotePath, head: Range | None = None) -> None:
        self.name = str(path)
        self._path = path
        self._position = 0
        self._held = head
        self._held_start = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END:
            offset += (self._held or self._fetch(0, _FIRST_BYTES)).file_size
        self._position = offset + (self._position if whence == os.SEEK_CUR else 0)
        return self._position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        target, held = memoryview(buffer).cast("B"), self._held
        if held and self._position >= held.file_size:
            return 0
        if not held or not 0 <= self._position - self._held_start < len(held.data):
            ahead = 8 * len(held.data) if held and self._position == self._held_start + len(held.data) else 0
            held = self._fetch(self._position, min(max(len(target), ahead, _FIRST_BYTES), _MOST_BYTES))
        data = memoryview(held.data)[self._position - self._held_start :][: len(target)]
        target[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _fetch(self, start: int, length: int) -> Range:
        fetched = self._path.server.read(self._path, start, length)
        if self._held and fetched.version != self._held.version:
            raise TailraceError(f"{self._path}: the file changed while it was being read. Try again.")
        self._held, self._held_start = fetched, start
        return fetched


@dataclass(frozen=True, slots=True)
class _Pinned(RemotePath):
    """One version of a file, however often it is opened. Its start may be at hand."""

    head: Range = field(repr=False)

    def open(self, mode: Literal["rb"]) -> BinaryIO:
        return io.BufferedReader(Download(self, self.head))


def pinned(path: RemotePath, head_bytes: int = _MAGIC_BYTES) -> RemotePath:
    """The file as it is now. Once it has been replaced, reading it is an error, in any process."""
    return _Pinned(path.scheme, path.host, path.key, path.server.read(path, 0, head_bytes))


def fetching_ahead(items: Iterable[T | RemotePath]) -> Iterator[T | RemotePath]:
    """The same items, with the start of each remote file fetched while earlier ones are being read.

    Otherwise a folder of small files would take a round trip or two for each.
    """
    ahead: deque[Future[RemotePath]] = deque()
    with ThreadPoolExecutor(_FILES_AHEAD) as threads:
        for item in items:
            while len(ahead) > (_FILES_AHEAD if isinstance(item, RemotePath) else 0):
                yield ahead.popleft().result()
            if isinstance(item, RemotePath):
                ahead.append(threads.submit(pinned, item, _HEAD_BYTES))
            else:
                yield item
        while ahead:
            yield ahead.popleft().result()
