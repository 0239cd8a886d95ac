"""A kernel for one task. The driver loop runs it, so a script that exceeds a limit loses only the record at fault."""

import asyncio
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, TypeVar

from tailrace.records.batch import BATCH_BYTES
from tailrace.records.reader import ReadOptions
from tailrace.records.splits import InputSplit
from tailrace.stream.engine.driver import Program, run_driver
from tailrace.stream.engine.events import Checkpoint, KernelCall, OutputBatch
from tailrace.stream.engine.pool import WorkerPool
from tailrace.stream.script.output import KernelOutput
from tailrace.stream.spark.splits import SplitReader

T = TypeVar("T")


@dataclass(frozen=True)
class TaskSetup:
    """What the driver sends to every task of a run."""

    program: Program
    options: ReadOptions
    shuffle_keys: Sequence[int]
    """One for each key group. A script without `map` has none."""

    def reader(self, split: InputSplit) -> SplitReader:
        """Chunks are larger for a script with `map`, because each chunk costs a kernel call in every key group."""
        return SplitReader(split, self.options, 6 * BATCH_BYTES if self.shuffle_keys else BATCH_BYTES)


class KernelRequest(NamedTuple, Generic[T]):
    tag: T
    """Returned with the result of the call."""
    method: str
    arguments: tuple[object, ...]
    size: int = 0


class TaskKernel(Generic[T]):
    """Iterating yields (tag, result) for each request, in order.

    This is both the source and the sink of a driver loop. The loop runs only while the task waits for a result.
    """

    def __init__(
        self, program: Program, requests: Iterable[KernelRequest[T]], checkpoints: Sequence[bytes] = ()
    ) -> None:
        self._program = replace(program, notes=[])
        self._requests = iter(requests)
        self.checkpoints = list(checkpoints)
        self.open_windows = 0
        self._ready: deque[tuple[T, KernelOutput]] = deque()
        self._has_progress = asyncio.Event()

    def __iter__(self) -> Iterator[tuple[T, KernelOutput]]:
        with closing(asyncio.Runner()) as runner:
            driver = runner.get_loop().create_task(self._run_driver())
            while not driver.done():
                runner.run(self._has_progress.wait())
                self._has_progress.clear()
                while len(self._ready) > 1:  # `write` may add to the last result
                    yield self._ready.popleft()
            driver.result()
        yield from self._ready

    async def _run_driver(self) -> None:
        try:
            async with WorkerPool(1) as pool:
                summary = await run_driver(self._program, self, self, pool)
            self.open_windows = summary.open_windows
        finally:
            self._has_progress.set()

    async def next(self) -> KernelCall | None:
        if (request := next(self._requests, None)) is None:
            return None

        def on_output(result: KernelOutput) -> None:
            result.log[:0], self._program.notes[:] = self._program.notes, []
            self._ready.append((request.tag, result))
            self._has_progress.set()

        return KernelCall(request.method, request.arguments, on_output, request.size)

    async def restore(self) -> Sequence[bytes]:
        return self.checkpoints

    async def write(self, output: OutputBatch) -> None:
        """Results go to `on_output`. Only the rejects and log lines from taking a checkpoint arrive here."""
        _, latest = self._ready[-1]
        latest.rejects += output.rejects
        latest.log += output.log

    async def commit(self, position: int | None, checkpoint: Checkpoint | None) -> None:
        if checkpoint:
            self.checkpoints = [*([] if checkpoint.is_full else self.checkpoints), checkpoint.data]
