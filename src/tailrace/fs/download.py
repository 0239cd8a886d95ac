"""Pinning a remote file to one version, and prefetching the start of the files that will be read next."""

import io
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import BinaryIO, Literal, TypeVar

from tailrace.fs.filesystem import ByteRange
from tailrace.fs.path import RemotePath
from tailrace.fs.range_reader import RangeReader

T = TypeVar("T")

_PREFETCH_FILES = 12
_PREFETCH_BYTES = 1 << 20
_MAGIC_BYTES = 16  # enough to recognise a format


@dataclass(frozen=True, slots=True)
class _Pinned(RemotePath):
    """One version of a remote file, however often it is opened. `head` holds the file's first bytes."""

    head: ByteRange = field(repr=False)

    def open(self, mode: Literal["rb"]) -> BinaryIO:
        return io.BufferedReader(RangeReader(self.filesystem, self.key, self.head))


def pinned(path: RemotePath, head_bytes: int = _MAGIC_BYTES) -> RemotePath:
    """Pin a file to its current version. Once the file is replaced, reading the result fails, in any process."""
    return _Pinned(path.scheme, path.host, path.key, path.filesystem.read(path.key, 0, head_bytes), region=path.region)


def fetching_ahead(items: Iterable[T | RemotePath]) -> Iterator[T | RemotePath]:
    """Yield the items in order, fetching the start of each remote file while earlier ones are being read.

    Otherwise a folder of small files would take a round trip or two for each.
    """
    ahead: deque[Future[RemotePath]] = deque()
    with ThreadPoolExecutor(_PREFETCH_FILES) as threads:
        for item in items:
            while len(ahead) > (_PREFETCH_FILES if isinstance(item, RemotePath) else 0):
                yield ahead.popleft().result()
            if isinstance(item, RemotePath):
                ahead.append(threads.submit(pinned, item, _PREFETCH_BYTES))
            else:
                yield item
        while ahead:
            yield ahead.popleft().result()
