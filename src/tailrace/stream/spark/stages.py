"""The steps that a batch and a stream share, as Spark sees them."""

from collections.abc import Generator, Iterable
from math import ceil
from typing import Any

from pyspark import StorageLevel
from pyspark.sql import DataFrame, SparkSession, functions

from tailrace.fs.local import zstd
from tailrace.spark.session import Spark
from tailrace.spark.target import PART_MEGABYTES
from tailrace.stream.spark.blocks import COLUMNS, Report, from_arrow
from tailrace.stream.spark.drafts import Drafts, delivered
from tailrace.stream.spark.merging import merge_groups
from tailrace.stream.spark.task_kernel import Work

_MOST_TASK_BYTES = 256 << 20
_LEAST_TASK_BYTES = 4 << 20
_ORDER = ("unit", "piece", "page")
_PARCELS_AT_ONCE, _BYTES_AT_ONCE = 96, 4 << 20
"""On the driver, whose Java process needs many times the room of what it fetches."""


def task_bytes(spark: Spark, total: int) -> int:
    """Each task starts a sandbox, so there are few, in waves that keep every core busy."""
    if megabytes := spark.target.conf.get(PART_MEGABYTES):
        return ceil(float(megabytes) * (1 << 20))
    cores = spark.context.defaultParallelism
    waves = max(ceil(total / (cores * _MOST_TASK_BYTES)), 1)
    return max(ceil(total / (cores * waves)), _LEAST_TASK_BYTES)


def slots_for(session: SparkSession, groups: int) -> list[int]:
    """Numbers that Spark's hash sends to a partition each. With 0, 1, 2 …, some groups would share a task."""
    partition = functions.pmod(functions.hash("id"), groups)
    rows = session.range(0, 64 * groups, 1, 1).select(partition, "id").collect()
    return sorted(dict(reversed(rows)).values())


def merged(folded: DataFrame, work: Work, drafts: Drafts | None, tasks: int) -> DataFrame:
    by_unit = folded.repartition(tasks, "unit")
    return by_unit.mapInArrow(lambda batches: delivered(merge_groups(work, from_arrow(batches)), drafts), COLUMNS)


def in_order(parcels: DataFrame) -> Generator[Report]:
    """Does all the work, keeps its output on the executors' disks, and fetches that a little at a time."""
    parcels.persist(StorageLevel.DISK_ONLY)
    try:
        [(count, size)] = parcels.agg(functions.count("*"), functions.sum(functions.length("body"))).collect()
        if (fetches := ceil(max(count / _PARCELS_AT_ONCE, (size or 0) / _BYTES_AT_ONCE))) <= 1:
            rows: Iterable[Any] = sorted(parcels.collect()) if count else []
        else:
            ranges = parcels.repartitionByRange(fetches, *_ORDER)
            rows = ranges.sortWithinPartitions(*_ORDER).toLocalIterator(prefetchPartitions=True)
        for row in rows:
            yield Report.unpack(zstd.decompress(row.body))
    finally:
        parcels.unpersist()
