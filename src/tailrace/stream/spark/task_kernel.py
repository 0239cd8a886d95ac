"""A kernel for one task. The pump runs it, so a script that loops or eats memory loses that record and no more."""

import asyncio
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, TypeVar

from tailrace.records.batch import BATCH_BYTES
from tailrace.records.reader import ReadOptions
from tailrace.stream.engine.driver import Program, run_driver
from tailrace.stream.engine.events import Checkpoint, KernelCall, OutputBatch
from tailrace.stream.engine.pool import WorkerPool
from tailrace.stream.script.output import KernelOutput
from tailrace.stream.spark.splits import Stretch, StretchReader

T = TypeVar("T")


@dataclass(frozen=True)
class Work:
    """What every task is told."""

    program: Program
    options: ReadOptions
    slots: Sequence[int]
    """One for each key group. A script without `map` has none."""

    def reader(self, stretch: Stretch) -> StretchReader:
        """Each key group has a call for each piece, so pieces for `map` are larger."""
        return StretchReader(stretch, self.options, 6 * BATCH_BYTES if self.slots else BATCH_BYTES)


class Request(NamedTuple, Generic[T]):
    tag: T
    """Comes back with the outcome."""
    method: str
    arguments: tuple[object, ...]
    size: int = 0


class Keeper(Generic[T]):
    """Both the feed and the sink of a pump, which runs only while the task waits for an outcome."""

    def __init__(self, program: Program, requests: Iterable[Request[T]], checkpoints: Sequence[bytes] = ()) -> None:
        self._program = replace(program, notes=[])
        self._requests = iter(requests)
        self.checkpoints = list(checkpoints)
        self.open_windows = 0
        self._ready: deque[tuple[T, KernelOutput]] = deque()
        self._has_news = asyncio.Event()

    def __iter__(self) -> Iterator[tuple[T, KernelOutput]]:
        with closing(asyncio.Runner()) as runner:
            pumping = runner.get_loop().create_task(self._pump())
            while not pumping.done():
                runner.run(self._has_news.wait())
                self._has_news.clear()
                while len(self._ready) > 1:  # `write` may add to the last
                    yield self._ready.popleft()
            pumping.result()
        yield from self._ready

    async def _pump(self) -> None:
        try:
            async with WorkerPool(1) as pool:
                summary = await run_driver(self._program, self, self, pool, filing=None)
            self.open_windows = summary.open_windows
        finally:
            self._has_news.set()

    async def next(self) -> KernelCall | None:
        if (request := next(self._requests, None)) is None:
            return None

        def take(outcome: KernelOutput) -> None:
            outcome.log[:0], self._program.notes[:] = self._program.notes, []
            self._ready.append((request.tag, outcome))
            self._has_news.set()

        return KernelCall(request.method, request.arguments, take, request.size)

    async def restore(self) -> Sequence[bytes]:
        return self.checkpoints

    async def write(self, output: OutputBatch) -> None:
        """Only what is found as the state is saved comes this way."""
        _, latest = self._ready[-1]
        latest.rejects += output.rejects
        latest.log += output.log

    async def commit(self, position: int | None, checkpoint: Checkpoint | None) -> None:
        if checkpoint:
            self.checkpoints = [*([] if checkpoint.is_full else self.checkpoints), checkpoint.data]
