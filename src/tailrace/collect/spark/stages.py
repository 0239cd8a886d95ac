"""Running one Spark stage. Each task spills its input to local disk, works on it, and shuffles its output.

A task that fails must raise, so that Spark retries it. It must not report the failure in its summary: Spark may rerun a
task long after the driver has read the summaries, and rows would then be lost silently.
"""

import gc
import os
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from operator import attrgetter
from pathlib import Path
from secrets import token_hex
from tempfile import TemporaryDirectory, gettempdir
from typing import Any, Generic, NamedTuple, TypeVar

import polars as pl
from pyspark import RDD

from tailrace.collect.engine import plain_os_errors
from tailrace.collect.operators.relational import hash_version
from tailrace.collect.operators.spill import SpillFiles
from tailrace.collect.spark.partitioners import Forward, Partitioner
from tailrace.collect.spark.shuffle import (
    ArrowBlock,
    Shuffle,
    empty_file_of,
    from_blocks,
    read_partitions,
    shuffle,
    to_blocks,
)
from tailrace.errors import TailraceError
from tailrace.spark.failures import plain_errors

N = TypeVar("N")
T = TypeVar("T")

# A stage's shuffle has one partition for summaries, one for side outputs, and then the partitions of the rows.
_SUMMARIES, _SIDE_OUTPUTS, _FIRST_ROWS = range(3)


@dataclass
class TaskOutput(Generic[N]):
    """What a task produces: rows for the next stage, and a small summary for the driver."""

    rows: SpillFiles
    summary: N
    side_outputs: Iterable[object] = ()
    """Data that is not rows and is too large for the driver, such as rejects."""


SourceWork = Callable[[Iterable[T], Path], TaskOutput[N]]
"""A task, given one partition of an RDD and a scratch folder."""
PartitionWork = Callable[[list[SpillFiles], Path], TaskOutput[N]]
"""A task, given each input's spill files for one partition and a scratch folder."""


@dataclass(frozen=True)
class ShuffledRows:
    """The driver's handle for a stage's output rows, which stay on the executors."""

    name: str
    shuffle: Shuffle
    partitioner: Partitioner
    size: int
    empty_file: bytes


class _TaskReport(NamedTuple):
    task: int
    summary: Any
    size: int
    empty_file: bytes


def run_stage(source: "RDD[T]", work: SourceWork[T, N], partitioner: Partitioner) -> tuple[ShuffledRows, list[N]]:
    """Call `work` on each partition. Return the rows, and the summaries in task order."""
    name = token_hex(8)
    task = partial(_map_task, work, partitioner, name, hash_version())
    shuffled = shuffle(source, task, _FIRST_ROWS + partitioner.count)
    reports: list[_TaskReport] = sorted(_collect(read_partitions([shuffled], _SUMMARIES)))
    rows = ShuffledRows(name, shuffled, partitioner, sum(report.size for report in reports), reports[0].empty_file)
    return rows, [report.summary for report in reports]


def transform(
    inputs: Sequence[ShuffledRows], work: PartitionWork[N], partitioner: Partitioner | None = None
) -> tuple[ShuffledRows, list[N]]:
    """Run a stage on earlier stages' rows. By default, the output keeps the first input's partitioning."""
    current, task = inputs[0].partitioner, partial(_on_spill_files, work, _empty_files(inputs))
    rows, summaries = run_stage(_blocks(inputs), task, partitioner or Forward(current.count))
    return replace(rows, partitioner=partitioner or current), summaries


def consume(inputs: Sequence[ShuffledRows], work: PartitionWork[N]) -> list[N]:
    """Like `transform`, but return only the summaries. If a task ran twice, only one attempt's summary counts."""
    task = partial(_in_scratch, partial(_on_spill_files, work, _empty_files(inputs)))
    return _collect(_blocks(inputs).mapPartitions(task).map(attrgetter("summary")))


def consume_side_outputs(inputs: Sequence[ShuffledRows], work: Callable[[Iterable[Any], Path], N]) -> N:
    """Call `work` in a single task with all side outputs of the inputs, in no particular order."""
    side_outputs = [read_partitions([rows.shuffle], _SIDE_OUTPUTS) for rows in inputs]
    together = side_outputs[0].context.union(side_outputs).coalesce(1)
    return _collect(together.mapPartitions(partial(_in_scratch, work)))[0]


def on_executors(source: "RDD[T]", work: Callable[[T], N]) -> list[N]:
    return _collect(source.map(partial(_with_plain_errors, work)))


def _collect(summaries: "RDD[N]") -> list[N]:
    with plain_errors():
        return summaries.collect()


def _blocks(inputs: Sequence[ShuffledRows]) -> "RDD[ArrowBlock]":
    return read_partitions([rows.shuffle for rows in inputs], _FIRST_ROWS, inputs[0].partitioner.count)


def _empty_files(inputs: Sequence[ShuffledRows]) -> dict[str, bytes]:
    return {rows.name: rows.empty_file for rows in inputs}


# The rest runs on executors.


def _map_task(
    work: SourceWork[T, N], partitioner: Partitioner, name: str, hashes: list[int], task: int, items: Iterable[T]
) -> Iterator[tuple[int, object]]:
    with _scratch() as folder:
        if _own_hashes() != hashes:
            raise TailraceError(f"an executor's Polars ({pl.__version__}) hashes keys differently from the driver's.")
        output, size = work(items, folder), 0
        for partitions, block in to_blocks(output.rows, partitioner, name, task):
            size += len(block.data)
            yield from ((_FIRST_ROWS + partition, block) for partition in partitions)
        yield from ((_SIDE_OUTPUTS, item) for item in output.side_outputs)
        yield _SUMMARIES, _TaskReport(task, output.summary, size, b"" if task else empty_file_of(output.rows))


def _on_spill_files(
    work: PartitionWork[N], empty_files: dict[str, bytes], blocks: Iterable[ArrowBlock], folder: Path
) -> TaskOutput[N]:
    return work(from_blocks(blocks, empty_files, folder), folder)


def _in_scratch(work: Callable[[Iterable[T], Path], N], items: Iterable[T]) -> list[N]:
    with _scratch() as folder:
        return [work(items, folder)]


def _with_plain_errors(work: Callable[[T], N], item: T) -> N:
    with plain_os_errors():
        return work(item)


@contextmanager
def _scratch() -> Iterator[Path]:
    """A temporary folder in one of Spark's local directories, which Spark cleans up even after a kill."""
    gc.freeze()  # PySpark collects garbage after every task, which would traverse every imported object
    disk = random.choice(os.environ.get("SPARK_LOCAL_DIRS", gettempdir()).split(","))
    with plain_os_errors(), TemporaryDirectory(prefix="tailrace-", dir=disk) as folder:
        yield Path(folder)


_own_hashes = cache(hash_version)
