"""What a kind of remote storage must do, and when a failed call is tried again."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from itertools import count
from typing import BinaryIO, NamedTuple, TypeVar

from tailrace.errors import TailraceError
from tailrace.fs.path import FileInfo, RemotePath
from tailrace.retry import backoff

T = TypeVar("T")

PATIENCE_S = 30.0
"""For how long a server that has answered before may fail. A standby NameNode takes about this long to step in."""
FIRST_PATIENCE_S = 3.0
"""One that has never answered is more likely a mistake in a setting."""
_FIRST_DELAY = timedelta(seconds=0.1)
_LONGEST_DELAY = timedelta(seconds=4)
_guard: ContextVar[Callable[[], None]] = ContextVar("guard", default=lambda: None)


class StorageUnavailable(TailraceError):
    """A failure that may pass."""


class Range(NamedTuple):
    data: bytes
    file_size: int
    version: str


@contextmanager
def guarded(check: Callable[[], None]) -> Iterator[None]:
    """Within this, the thread calls `check` before each try of each request, and gives up if that raises."""
    token = _guard.set(check)
    try:
        yield
    finally:
        _guard.reset(token)


def check_guard() -> None:
    _guard.get()()


class FileSystem(ABC):
    """Each method does what its namesake in `RemotePath` promises, and may be called from any thread."""

    _has_answered = False

    @abstractmethod
    def entry(self, path: RemotePath) -> FileInfo | None: ...

    @abstractmethod
    def entries(self, folder: RemotePath) -> list[FileInfo]: ...

    @abstractmethod
    def read(self, path: RemotePath, start: int, length: int) -> Range:
        """Fewer bytes than `length` only at the end of the file."""

    @abstractmethod
    def upload(self, path: RemotePath, file: BinaryIO) -> None: ...

    @abstractmethod
    def remove(self, path: RemotePath) -> None: ...

    @abstractmethod
    def make_folders(self, folder: RemotePath) -> None: ...

    def rename(self, path: RemotePath, target: RemotePath) -> None:
        raise NotImplementedError

    def copy(self, path: RemotePath, target: RemotePath) -> None:
        raise NotImplementedError

    @abstractmethod
    def _explain(self, error: Exception, path: RemotePath) -> Exception:
        """A library's error as users should see it: `StorageUnavailable` if another try may succeed."""

    def _call(self, path: RemotePath, request: Callable[[], T]) -> T:
        """A request may have taken effect although it failed, so each must be safe to repeat."""
        deadline = None
        for failures in count(1):
            check_guard()
            try:
                answer = request()
                break
            except Exception as error:
                explained = self._explain(error, path)
                deadline = deadline or time.monotonic() + (PATIENCE_S if self._has_answered else FIRST_PATIENCE_S)
                if not isinstance(explained, StorageUnavailable):
                    raise explained from error
                if time.monotonic() >= deadline:
                    self._has_answered = False
                    raise explained from error
            time.sleep(backoff(failures, _FIRST_DELAY, _LONGEST_DELAY).total_seconds())
        self._has_answered = True
        return answer
