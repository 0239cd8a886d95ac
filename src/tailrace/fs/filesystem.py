"""The interface of a remote file system, and the retry policy that S3 and HDFS share."""

import errno
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from itertools import count
from typing import BinaryIO, NamedTuple, TypeVar

from tailrace.errors import TailraceError
from tailrace.retry import backoff

T = TypeVar("T")

RETRY_TIMEOUT_S = 30.0
"""How long to retry a server that has answered before. A standby NameNode takes about this long to take over."""
FIRST_RETRY_TIMEOUT_S = 3.0
"""How long to retry a server that has never answered, where the likelier cause is a wrong setting."""
_MIN_BACKOFF = timedelta(seconds=0.1)
_MAX_BACKOFF = timedelta(seconds=4)
_guard: ContextVar[Callable[[], None]] = ContextVar("guard", default=lambda: None)


class StorageUnavailable(TailraceError):
    """A transient failure: a later attempt may succeed."""


class FileStatus(NamedTuple):
    key: str
    is_folder: bool
    size: int = 0
    modified_ns: int = 0
    version: str = ""


class ByteRange(NamedTuple):
    """Some bytes of a file, with the size and version that the file had when they were read."""

    data: bytes
    file_size: int
    version: str


@contextmanager
def guarded(check: Callable[[], None]) -> Iterator[None]:
    """Inside this block, the thread calls `check` before every attempt at a request, and gives up if `check` raises."""
    token = _guard.set(check)
    try:
        yield
    finally:
        _guard.reset(token)


def check_guard() -> None:
    _guard.get()()


class FileSystem(ABC):
    """A thread-safe client for one S3 bucket or one HDFS. `RemotePath` documents what each operation promises."""

    scheme: str

    def __init__(self, host: str) -> None:
        self._host = host
        self._has_answered = False

    def url(self, key: str) -> str:
        return f"{self.scheme}://{self._host}/{key}"

    @abstractmethod
    def status(self, key: str) -> FileStatus | None: ...

    @abstractmethod
    def list_folder(self, key: str) -> list[FileStatus]: ...

    @abstractmethod
    def read(self, key: str, start: int, length: int) -> ByteRange:
        """Return fewer than `length` bytes only at the end of the file."""

    @abstractmethod
    def upload(self, key: str, file: BinaryIO) -> None: ...

    @abstractmethod
    def remove(self, key: str) -> None: ...

    @abstractmethod
    def make_folders(self, key: str) -> None: ...

    def rename(self, key: str, target_key: str) -> None:
        raise NotImplementedError

    def copy(self, key: str, target_host: str, target_key: str) -> None:
        raise NotImplementedError

    @abstractmethod
    def _translate_error(self, error: Exception, key: str) -> Exception:
        """Turn a library's error into the one that users see. `StorageUnavailable` asks for a retry."""

    def _not_found(self, key: str) -> FileNotFoundError:
        return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), self.url(key))

    def _with_retries(self, key: str, request: Callable[[], T]) -> T:
        """`request` must be idempotent, because an attempt that failed may still have taken effect."""
        deadline = None
        for failures in count(1):
            check_guard()
            try:
                answer = request()
                break
            except Exception as error:
                translated = self._translate_error(error, key)
                if not isinstance(translated, StorageUnavailable):
                    self._has_answered |= isinstance(translated, FileNotFoundError)  # "not there" is an answer too
                    raise translated from error
                timeout_s = RETRY_TIMEOUT_S if self._has_answered else FIRST_RETRY_TIMEOUT_S
                deadline = deadline or time.monotonic() + timeout_s
                if time.monotonic() >= deadline:
                    self._has_answered = False
                    raise translated from error
            time.sleep(backoff(failures, _MIN_BACKOFF, _MAX_BACKOFF).total_seconds())
        self._has_answered = True
        return answer
