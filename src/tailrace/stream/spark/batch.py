"""Named files, as one Spark job."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain, groupby
from math import ceil
from operator import attrgetter
from typing import Any

from pyspark.sql import DataFrame

from tailrace.clock import now_ms
from tailrace.spark.session import Spark
from tailrace.stream.spark.blocks import COLUMNS, from_arrow, to_arrow
from tailrace.stream.spark.drafts import delivered
from tailrace.stream.spark.folding import Group, fold_group
from tailrace.stream.spark.job import NamedFile
from tailrace.stream.spark.mapping import map_pieces, pieces_of
from tailrace.stream.spark.outputs import Outputs
from tailrace.stream.spark.splits import stretches_of
from tailrace.stream.spark.stages import in_order, merged, task_bytes
from tailrace.stream.spark.task_kernel import Work


def run_batch(spark: Spark, work: Work, files: list[NamedFile], outputs: Outputs) -> None:
    cores, total = spark.context.defaultParallelism, sum(file.size for file in files)
    size = task_bytes(spark, total)
    stretches = stretches_of(files, work.options, size)
    tasks = max(min(len(stretches), max(cores, ceil(total / size))), 1)
    arrival_ms, drafts = now_ms(), outputs.drafts

    def map_task(batches: Iterable[Any]) -> Iterator[Any]:
        own = (stretch for batch in batches for task in batch["id"].to_pylist() for stretch in stretches[task::tasks])
        parcels = map_pieces(work, chain.from_iterable(pieces_of(work, stretch, arrival_ms) for stretch in own))
        return to_arrow(parcels) if work.slots else delivered(parcels, drafts)

    parcels = spark.session.range(0, tasks, 1, tasks).mapInArrow(map_task, COLUMNS)
    if work.slots:
        parcels = merged(_folded(parcels, work, arrival_ms), work, drafts, min(tasks, 4 * cores))
    with closing(in_order(parcels)) as reports:
        outputs.write(reports, batch=0)
    if outputs.parts and not outputs.failures:
        outputs.parts.mark_whole()


def _folded(shares: DataFrame, work: Work, now_ms: int) -> DataFrame:
    def fold_task(batches: Iterable[Any]) -> Iterator[Any]:
        for slot, own in groupby(from_arrow(batches), attrgetter("slot")):  # there is one
            yield from to_arrow(fold_group(work, Group(slot), own, "files", "finish", now_ms))

    return shares.repartition(len(work.slots), "slot").mapInArrow(fold_task, COLUMNS)
