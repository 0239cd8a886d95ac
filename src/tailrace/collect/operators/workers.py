"""Where an operator's tasks run. This module loads no heavy library, because workers are started first."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol, TypeVar

T = TypeVar("T")

WORKER_ENVIRONMENT = {
    # Each worker has one core, so the libraries' own thread pools would only contend.
    "POLARS_MAX_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # By default both allocators release memory between batches, and then pay a page fault to get each page back.
    "POLARS_THP": "1",
    "_RJEM_MALLOC_CONF": "narenas:1,dirty_decay_ms:1000",
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}
"""The environment of a process that runs tasks."""


class TaskRunner(Protocol):
    size: int
    worker_bytes: int

    def run(self, call: Callable[[], T]) -> T: ...

    def run_all(self, calls: Iterable[Callable[[], T]]) -> Iterator[T]:
        """Yield the results in the order of the calls."""


@dataclass
class InlineRunner:
    """Runs tasks in the calling process, as a Spark executor does."""

    worker_bytes: int
    size: int = 1

    def run(self, call: Callable[[], T]) -> T:
        return call()

    def run_all(self, calls: Iterable[Callable[[], T]]) -> Iterator[T]:
        return map(self.run, calls)
