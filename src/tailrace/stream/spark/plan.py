"""The DataFrames that connect the stages: for named files as one batch, and for a folder or a topic as a stream."""

import re
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from itertools import chain, groupby
from math import ceil
from operator import attrgetter
from typing import Any

from pyspark import StorageLevel
from pyspark.sql import DataFrame, SparkSession, functions
from pyspark.sql.streaming.state import GroupState

from tailrace.clock import now_ms
from tailrace.records.formats import zstd
from tailrace.spark.session import Spark
from tailrace.spark.target import PART_MEGABYTES
from tailrace.stream.spark.blocks import (
    AFTER_INPUT,
    BLOCK_COLUMNS,
    BlockPayload,
    StreamBlock,
    batched_by_size,
    from_arrow,
    to_arrow,
)
from tailrace.stream.spark.job import InputFile
from tailrace.stream.spark.kafka import FollowedTopic
from tailrace.stream.spark.splits import plan_splits
from tailrace.stream.spark.stages import (
    FinalEvent,
    InputChunk,
    InputKind,
    KeyGroupState,
    fold_stage,
    map_stage,
    merge_stage,
    read_listed_splits,
    read_split,
)
from tailrace.stream.spark.staging import StagingArea, to_driver
from tailrace.stream.spark.task_kernel import TaskSetup

_MAX_SPLIT_BYTES = 256 << 20
_MIN_SPLIT_BYTES = 4 << 20
_BLOCK_ORDER = ("split", "chunk", "page")
_BLOCKS_PER_FETCH, _BYTES_PER_FETCH = 96, 4 << 20
"""Small, because the driver's JVM needs many times the size of what it fetches."""


def split_bytes(spark: Spark, total_bytes: int) -> int:
    """Choose the size of an input split. Each task starts a sandbox, so use few, in waves that keep every core busy."""
    if megabytes := spark.target.conf.get(PART_MEGABYTES):
        return ceil(float(megabytes) * (1 << 20))
    cores = spark.context.defaultParallelism
    waves = max(ceil(total_bytes / (cores * _MAX_SPLIT_BYTES)), 1)
    return max(ceil(total_bytes / (cores * waves)), _MIN_SPLIT_BYTES)


def choose_shuffle_keys(session: SparkSession, groups: int) -> list[int]:
    """Find a number for each key group that Spark hashes to a partition of its own. 0, 1, 2 … would collide."""
    partition = functions.pmod(functions.hash("id"), groups)
    rows = session.range(0, 64 * groups, 1, 1).select(partition, "id").collect()
    return sorted(dict(reversed(rows)).values())


def batch_plan(spark: Spark, task: TaskSetup, files: list[InputFile], staging: StagingArea | None) -> DataFrame:
    cores, total_bytes = spark.context.defaultParallelism, sum(file.size for file in files)
    size, arrival_ms = split_bytes(spark, total_bytes), now_ms()
    splits = plan_splits(files, task.options, size)
    partitions = max(min(len(splits), max(cores, ceil(total_bytes / size))), 1)

    def read(batches: Iterable[Any]) -> Iterator[InputChunk]:
        numbers = (number for batch in batches for number in batch["id"].to_pylist())
        assigned = (split for number in numbers for split in splits[number::partitions])
        return chain.from_iterable(read_split(task, split, arrival_ms) for split in assigned)

    def fold(batches: Iterable[Any]) -> Iterator[Any]:
        for shuffle_key, blocks in groupby(from_arrow(batches), attrgetter("shuffle_key")):  # one to a partition
            yield from to_arrow(fold_stage(task, KeyGroupState(shuffle_key), blocks, "files", "finish", arrival_ms))

    mapped = _with_map_stage(spark.session.range(0, partitions, 1, partitions), read, task, staging)
    if not task.shuffle_keys:
        return mapped
    folded = mapped.repartition(len(task.shuffle_keys), "shuffle_key").mapInArrow(fold, BLOCK_COLUMNS)
    return with_merge_stage(folded, task, staging, min(partitions, 4 * cores))


def streaming_plan(
    spark: Spark, task: TaskSetup, source: FollowedTopic | str, staging: StagingArea | None, final: FinalEvent
) -> DataFrame:
    """`source` is a topic, or the URL of a followed folder's split lists. Each micro-batch adds its own merge stage."""
    # Spark logs this time with the micro-batch, so a retry gets the same arrival time.
    arrival = functions.unix_millis(functions.current_timestamp())
    kind: InputKind
    if isinstance(source, FollowedTopic):
        kind, read = "topic", partial(source.read_chunks, task.options)
        rows = read_topic(spark, source).select("partition", "offset", "value", arrival)
    else:
        kind, read = "folder", partial(read_listed_splits, task)
        lists = spark.session.readStream.option("cleanSource", "delete").text(_escape_glob(source))
        rows = lists.repartition(max(spark.context.defaultParallelism, len(task.shuffle_keys))).select("value", arrival)

    def fold(key: Any, frames: Iterable[Any], state: GroupState) -> Iterator[Any]:
        import pandas

        group = KeyGroupState.deserialize(state.get[0]) if state.exists else KeyGroupState(int(key[0]))
        tuples = (row for frame in frames for row in frame[list(StreamBlock._fields)].itertuples(index=False))
        blocks = (block for block in map(StreamBlock._make, tuples) if block.split != AFTER_INPUT)
        for batch in batched_by_size(fold_stage(task, group, blocks, kind, final, state.getCurrentProcessingTimeMs())):
            yield pandas.DataFrame(batch)
        state.update((group.serialize(),))

    mapped = _with_map_stage(rows, read, task, staging)
    if not task.shuffle_keys:
        return mapped
    groups = mapped.union(_heartbeats(spark, task)).groupBy("shuffle_key")
    return groups.applyInPandasWithState(fold, BLOCK_COLUMNS, "state binary", "append", "NoTimeout")


def read_topic(spark: Spark, topic: FollowedTopic) -> DataFrame:
    options = topic.source_options({**dict(spark.context.getConf().getAll()), **spark.target.conf})
    return spark.session.readStream.format("kafka").options(**options).load()


def with_merge_stage(folded: DataFrame, task: TaskSetup, staging: StagingArea | None, partitions: int) -> DataFrame:
    by_split = folded.repartition(partitions, "split")
    return by_split.mapInArrow(lambda rows: to_driver(merge_stage(task, from_arrow(rows)), staging), BLOCK_COLUMNS)


def fetch_in_order(blocks: DataFrame) -> Generator[BlockPayload]:
    """Run the plan, keep its blocks on the executors' disks, and fetch them to the driver a few at a time."""
    blocks.persist(StorageLevel.DISK_ONLY)
    try:
        [(count, size)] = blocks.agg(functions.count("*"), functions.sum(functions.length("body"))).collect()
        if (fetches := ceil(max(count / _BLOCKS_PER_FETCH, (size or 0) / _BYTES_PER_FETCH))) <= 1:
            rows: Iterable[Any] = sorted(blocks.collect()) if count else []
        else:
            ranges = blocks.repartitionByRange(fetches, *_BLOCK_ORDER)
            rows = ranges.sortWithinPartitions(*_BLOCK_ORDER).toLocalIterator(prefetchPartitions=True)
        for row in rows:
            yield BlockPayload.deserialize(zstd.decompress(row.body))
    finally:
        blocks.unpersist()


def _with_map_stage(
    rows: DataFrame, read: Callable[[Iterable[Any]], Iterator[InputChunk]], task: TaskSetup, staging: StagingArea | None
) -> DataFrame:
    def run(batches: Iterable[Any]) -> Iterator[Any]:
        blocks = map_stage(task, read(batches))
        return to_arrow(blocks) if task.shuffle_keys else to_driver(blocks, staging)

    return rows.mapInArrow(run, BLOCK_COLUMNS)


def _heartbeats(spark: Spark, task: TaskSetup) -> DataFrame:
    """An empty block for each key group at each trigger. After a restart, Spark's own timeouts would wait for data."""
    triggers = spark.session.readStream.format("rate-micro-batch").options(rowsPerBatch=1, numPartitions=1).load()
    lit = functions.lit
    shuffle_key = functions.explode(lit(list(task.shuffle_keys)))
    return triggers.select(lit(AFTER_INPUT), lit(0), lit(0), shuffle_key, lit(""), lit(b""))


def _escape_glob(url: str) -> str:
    """Spark takes every path for a glob."""
    return re.sub(r"[][{}*?\\]", r"\\\g<0>", url)
