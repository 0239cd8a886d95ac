"""Moving spill files between tasks through Spark's shuffle, as blocks of Arrow bytes.

Shuffle output stays on the executors' disks, can be read many times, and is recomputed if it is lost. This module calls
the Java classes behind `RDD.partitionBy` directly. That method batches up to a thousand items whatever their size, and
can neither read only some partitions nor read two shuffles side by side.
"""

import io
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl
from pyspark import RDD, SparkContext
from pyspark.serializers import BatchedSerializer, CPickleSerializer, pack_long

from tailrace.collect.operators import spill
from tailrace.collect.operators.spill import SPILL_FILE_BYTES, SpillFile, SpillFiles, batches_of
from tailrace.collect.spark.partitioners import Broadcast, Forward, Partitioner, partition_rows

_PARTITION_BATCH_BYTES = 4 * SPILL_FILE_BYTES
_BLOCK_BYTES = 256 << 10  # small, since an executor's heap (1 GB by default) holds several blocks for each core


MapTask = Callable[[int, Iterable[Any]], Iterable[tuple[int, object]]]
"""Takes a task's number and input, and yields (partition number, item)."""


@dataclass(frozen=True)
class Shuffle:
    context: SparkContext
    pairs: Any


def shuffle(source: "RDD[Any]", map_task: MapTask, partitions: int) -> Shuffle:
    mapped: Any = source.mapPartitionsWithIndex(partial(_encoded, map_task))
    mapped._bypass_serializer = True
    pairs = _java(source.context, "api.python.PairwiseRDD")(mapped._jrdd.rdd()).asJavaPairRDD()
    return Shuffle(source.context, pairs.partitionBy(_java(source.context, "HashPartitioner")(partitions)))


def read_partitions(shuffles: Sequence[Shuffle], first: int, count: int = 1) -> "RDD[Any]":
    """An RDD of `count` partitions from `first` on. The shuffles must be partitioned alike. Items are unordered."""
    context = shuffles[0].context
    values = reduce(lambda one, other: one.union(other), (each.pairs for each in shuffles)).values()
    wanted = getattr(context._jvm, "scala.collection.immutable.Range$Exclusive")(first, first + count, 1).toSet()
    pruned = _java(context, "rdd.PartitionPruningRDD").create(values.rdd(), wanted)
    return RDD(values.wrapRDD(pruned), context, BatchedSerializer(CPickleSerializer()))  # type: ignore[no-untyped-call]


def _encoded(map_task: MapTask, task: int, items: Iterable[Any]) -> Iterator[bytes]:
    for partition, item in map_task(task, items):
        yield pack_long(partition)  # type: ignore[no-untyped-call]
        yield pickle.dumps([item], pickle.HIGHEST_PROTOCOL)


def _java(context: SparkContext, name: str) -> Any:
    return getattr(context._jvm, f"org.apache.spark.{name}")


class FileId(NamedTuple):
    """Identifies a shuffled spill file. Sorting by id restores the order in which the files were written."""

    stage: str
    task: int
    number: int
    rows: int


class ArrowBlock(NamedTuple):
    """A shuffle block: the bytes of a spill file from `offset` on."""

    file_id: FileId
    offset: int
    data: bytes


def to_blocks(
    files: SpillFiles, partitioner: Partitioner, stage: str, task: int
) -> Iterator[tuple[Sequence[int], ArrowBlock]]:
    """Yield (partition numbers, block) for all of a task's rows."""
    for number, (partitions, rows, data) in enumerate(_partitioned_files(files, partitioner, task)):
        file_id = FileId(stage, task, number, rows)
        for offset in range(0, len(data), _BLOCK_BYTES):
            yield partitions, ArrowBlock(file_id, offset, data[offset : offset + _BLOCK_BYTES])


def empty_file_of(files: SpillFiles) -> bytes:
    """An Arrow file with the same schema and no rows, for partitions that receive nothing."""
    return _as_bytes(spill.read_spill(files[:1]).clear())


def from_blocks(blocks: Iterable[ArrowBlock], empty_files: Mapping[str, bytes], folder: Path) -> list[SpillFiles]:
    """Reassemble blocks into spill files. Return the files of each stage in `empty_files`, in that order."""
    paths: dict[FileId, Path] = {}

    def receive(file_id: FileId, offset: int, data: bytes) -> None:
        mode = "r+b" if file_id in paths else "xb"
        with paths.setdefault(file_id, folder / f"{len(paths)}.arrow").open(mode) as file:
            file.seek(offset)
            file.write(data)

    for block in blocks:
        receive(*block)
    for stage in empty_files.keys() - {file_id.stage for file_id in paths}:
        receive(FileId(stage, 0, 0, 0), 0, empty_files[stage])
    files: dict[str, SpillFiles] = {stage: [] for stage in empty_files}
    for file_id, path in sorted(paths.items()):
        files[file_id.stage].append(SpillFile(path, file_id.rows, path.stat().st_size))
    return list(files.values())


def _partitioned_files(
    files: SpillFiles, partitioner: Partitioner, task: int
) -> Iterator[tuple[Sequence[int], int, bytes]]:
    """Yield (partition numbers, row count, Arrow file)."""
    if isinstance(partitioner, Forward | Broadcast) or partitioner.count == 1:
        partitions = [task] if isinstance(partitioner, Forward) else range(partitioner.count)
        yield from ((partitions, file.rows, file.path.read_bytes()) for file in files if file.rows)
        return
    for batch in batches_of(files, _PARTITION_BATCH_BYTES):
        for partition, rows in partition_rows(spill.read_spill(batch), partitioner):
            yield from (([partition], part.height, _as_bytes(part)) for part in spill.slice_for_spill(rows))


def _as_bytes(rows: pl.DataFrame) -> bytes:
    rows.write_ipc(data := io.BytesIO())
    return data.getvalue()
