"""Joins and aggregates on Spark: shuffle the rows that must meet into one partition, then run the local operators."""

import math
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import polars as pl

from tailrace.collect.engine import StepResult
from tailrace.collect.operators import spill
from tailrace.collect.operators.aggregate import columns_used, grouping_keys
from tailrace.collect.operators.bloom import ProbeSides, is_worth_filtering, prune_entries
from tailrace.collect.operators.passes import KeyedStep, Pass, SpillOperators
from tailrace.collect.operators.relational import key_hash_columns
from tailrace.collect.operators.spill import SPILL_FILE_BYTES, SpillFiles, batches_of
from tailrace.collect.operators.workers import InlineRunner
from tailrace.collect.plan import KEY, REJECTED, JoinPlan, TablePlan
from tailrace.collect.spark.partitioners import Broadcast, HashByKey, HashByRow, Partitioner, even_ranges
from tailrace.collect.spark.stages import ShuffledRows, TaskOutput, consume, transform
from tailrace.collect.writer import Destination, Part, part_name
from tailrace.errors import TailraceError

_SAMPLES_PER_PARTITION = 32


@dataclass(frozen=True)
class SparkOperators:
    part_bytes: int
    """The target size of a partition."""
    memory: int
    """Each task's memory. A task whose partition is too large, as with a skewed key, splits it on its own disk."""

    def partitions_for(self, size: float) -> int:
        return max(math.ceil(size / self.part_bytes), 1)

    def is_small(self, size: float) -> bool:
        """Whether a build side can be broadcast. A broadcast join is not affected by skewed keys."""
        return size <= self.part_bytes / 8

    def prune(self, catalogue: TablePlan, entries: ShuffledRows, probe_sides: ProbeSides[ShuffledRows]) -> ShuffledRows:
        if not (catalogue.joins or catalogue.is_grouped):
            return entries  # the join will bring them to the right partitions
        probe_sides = probe_sides if is_worth_filtering(entries.size) else []
        keys, count = [key for _, key in probe_sides], entries.partitioner.count
        entries = _ensure_partitioned(entries, HashByKey(count, KEY))
        probes = [_repartition(rows, HashByKey(count, key), key_hash_columns(key)) for rows, key in probe_sides]
        return transform([entries, *probes], partial(self._prune_task, catalogue, keys))[0]

    def run_pass(
        self, step: Pass, rows: ShuffledRows, entries: ShuffledRows | None, destination: Destination | None
    ) -> tuple[StepResult, ShuffledRows]:
        inputs = self._co_partition(rows, entries, step.join) if step.join and entries else [rows]
        if destination:
            result = StepResult.merge(consume(inputs, partial(self._pass_task, step, destination)))
            return replace(result, parts=_renumber(result.parts, destination)), rows
        output, results = transform(inputs, partial(self._pass_task, step, None))
        return StepResult.merge(results), output

    def run_keyed(self, step: KeyedStep, rows: ShuffledRows) -> tuple[int, ShuffledRows]:
        if (count := rows.partitioner.count) > 1:
            rows = _ensure_partitioned(rows, HashByRow(count, tuple(step.key)))
        kept, dropped = transform([rows], partial(self._keyed_task, step))
        return sum(dropped), kept

    def run_aggregate(
        self, table: TablePlan, rows: ShuffledRows, destination: Destination | None
    ) -> tuple[list[Part], ShuffledRows]:
        if not destination:  # a catalogue, whose groups are its keys
            by_key = _ensure_partitioned(rows, HashByKey(rows.partitioner.count, KEY))
            return [], transform([by_key], partial(self._aggregate_task, table, None))[0]
        if rows.partitioner.count > 1:
            keys = grouping_keys(table)
            samples = pl.concat(consume([rows], partial(_sample, keys))) if keys else pl.DataFrame()
            partitioner = even_ranges(samples, self.partitions_for(rows.size)) if samples.height else Broadcast(1)
            rows = _repartition(rows, partitioner, columns_used(table))
        parts = consume([rows], partial(self._aggregate_task, table, destination))
        return _renumber([part for task_parts in parts for part in task_parts], destination), rows

    def _co_partition(self, rows: ShuffledRows, entries: ShuffledRows, join: JoinPlan) -> list[ShuffledRows]:
        """Return [probe side, build side] with matching partitions. Shuffle or broadcast only if needed."""
        count, wanted = rows.partitioner.count, [*key_hash_columns(KEY), *join.columns, REJECTED]
        if count == entries.partitioner.count and (count == 1 or _are_co_partitioned(rows, entries, join)):
            return [rows, entries]
        if self.is_small(entries.size):
            return [rows, _repartition(entries, Broadcast(count), wanted)]
        count = max(count, self.partitions_for(entries.size))
        return [
            _ensure_partitioned(rows, HashByKey(count, join.key_name)),
            _ensure_partitioned(entries, HashByKey(count, KEY), wanted),
        ]

    # The rest runs on executors.

    def _prune_task(
        self, catalogue: TablePlan, keys: list[str], inputs: list[SpillFiles], folder: Path
    ) -> TaskOutput[None]:
        entries, *probes = inputs
        probe_sides = list(zip(probes, keys, strict=True))
        return TaskOutput(prune_entries(catalogue, entries, probe_sides, InlineRunner(self.memory), folder), None)

    def _pass_task(
        self, step: Pass, destination: Destination | None, inputs: list[SpillFiles], folder: Path
    ) -> TaskOutput[StepResult]:
        entries = inputs[1] if len(inputs) > 1 else None
        result, rows = self._local_operators(folder, destination).run_pass(step, inputs[0], entries, destination)
        return TaskOutput(rows, result)

    def _keyed_task(self, step: KeyedStep, inputs: list[SpillFiles], folder: Path) -> TaskOutput[int]:
        dropped, rows = self._local_operators(folder, None).run_keyed(step, inputs[0])
        return TaskOutput(rows, dropped)

    def _aggregate_task(
        self, table: TablePlan, destination: Destination | None, inputs: list[SpillFiles], folder: Path
    ) -> TaskOutput[list[Part]]:
        parts, rows = self._local_operators(folder, destination).run_aggregate(table, inputs[0], destination)
        return TaskOutput(rows, parts)

    def _local_operators(self, folder: Path, destination: Destination | None) -> SpillOperators:
        if destination and isinstance(destination.folder, Path) and not destination.folder.is_dir():
            raise TailraceError(
                f"the executors cannot see {destination.folder.parents[2]}. "
                "--fout must be on hdfs://, on s3:// or mounted on every machine."
            )
        return SpillOperators(InlineRunner(self.memory), folder)


def _are_co_partitioned(rows: ShuffledRows, entries: ShuffledRows, join: JoinPlan) -> bool:
    count = rows.partitioner.count
    return (rows.partitioner, entries.partitioner) == (HashByKey(count, join.key_name), HashByKey(count, KEY))


def _ensure_partitioned(rows: ShuffledRows, partitioner: Partitioner, columns: list[str] | None = None) -> ShuffledRows:
    return rows if rows.partitioner == partitioner else _repartition(rows, partitioner, columns)


def _repartition(rows: ShuffledRows, partitioner: Partitioner, columns: list[str] | None) -> ShuffledRows:
    return transform([rows], partial(_project, columns), partitioner)[0]


def _project(columns: list[str] | None, inputs: list[SpillFiles], folder: Path) -> TaskOutput[None]:
    frames = (spill.read_spill(batch, columns) for batch in batches_of(inputs[0], SPILL_FILE_BYTES))
    return TaskOutput(spill.write_spill(frames, folder) if columns else inputs[0], None)


def _sample(keys: list[str], inputs: list[SpillFiles], folder: Path) -> TaskOutput[pl.DataFrame]:
    step = spill.row_count(inputs[0]) // _SAMPLES_PER_PARTITION + 1
    frames = (spill.read_spill(batch, keys).gather_every(step) for batch in batches_of(inputs[0], SPILL_FILE_BYTES))
    return TaskOutput([], pl.concat(frames))


def _renumber(parts: list[Part], destination: Destination) -> list[Part]:
    """Each task numbers its parts from 0. Number them across tasks, and drop empty parts unless all are empty."""
    kept = [part for part in parts if part.rows] or parts[:1]
    return [part._replace(name=part_name(index, destination.format)) for index, part in enumerate(kept)]
