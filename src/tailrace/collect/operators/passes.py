"""Distinct, join and where over spill files, in partitions that each fit in a worker's memory."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import polars as pl

from tailrace.collect.engine import MAX_JOIN_REJECTS, MAX_SAMPLE_KEYS, StepResult, Unmatched
from tailrace.collect.operators import relational, spill
from tailrace.collect.operators.aggregate import aggregate
from tailrace.collect.operators.bloom import ProbeSides, is_worth_filtering, prune_entries
from tailrace.collect.operators.spill import SPILL_FILE_BYTES, SpillFiles, batches_of, size_of
from tailrace.collect.operators.workers import TaskRunner
from tailrace.collect.plan import KEY, REJECTED, JoinPlan, TablePlan
from tailrace.collect.writer import Destination, Part, as_json_lines, as_written, write_part
from tailrace.records.batch import MAX_REJECT_TEXT, Reject

_SAMPLE_LENGTH = 500


class Pass(NamedTuple):
    """One pass over a table's rows: `distinct` if set, then at most one join. The last pass also applies `where`."""

    table: TablePlan
    distinct: bool
    join: JoinPlan | None
    is_last: bool


class KeyedStep(NamedTuple):
    """A function that must see all the rows of a key at once, in their order."""

    key: list[str]
    apply: Callable[[pl.DataFrame, list[str]], pl.DataFrame]


def passes_of(table: TablePlan) -> list[Pass]:
    """A table takes one pass for each join, or a single pass if it has no join."""
    joins: list[JoinPlan | None] = [*table.joins] or [None]
    return [Pass(table, table.is_distinct and n == 1, join, n == len(joins)) for n, join in enumerate(joins, 1)]


@dataclass(frozen=True)
class SpillOperators:
    """The operators for rows on this machine's disk. Each Spark task uses them too, on its own partition."""

    workers: TaskRunner
    folder: Path

    @property
    def _max_partition_bytes(self) -> int:
        """A worker holds a probe partition and a build partition, and as much again while it joins them."""
        return max(self.workers.worker_bytes // 4, SPILL_FILE_BYTES)

    @property
    def _target_partition_bytes(self) -> int:
        """The size to aim for when partitioning. It leaves room for skew."""
        return self._max_partition_bytes * 3 // 5

    def prune(self, catalogue: TablePlan, entries: SpillFiles, probe_sides: ProbeSides[SpillFiles]) -> SpillFiles:
        probe_sides = probe_sides if is_worth_filtering(size_of(entries)) else []
        return prune_entries(catalogue, entries, probe_sides, self.workers, self.folder)

    def run_pass(
        self, step: Pass, rows: SpillFiles, entries: SpillFiles | None, destination: Destination | None
    ) -> tuple[StepResult, SpillFiles]:
        partitioning, target = StepResult(), destination or self.folder
        partitions = enumerate(self._partitions(step, rows, entries, partitioning))
        calls = (partial(_run_partition, step, probe, build, target, index) for index, (probe, build) in partitions)
        done = list(self.workers.run_all(calls))
        result = partitioning.then(StepResult.merge([result for result, _ in done]))
        return result, [file for _, files in done for file in files]

    def run_keyed(self, step: KeyedStep, rows: SpillFiles) -> tuple[int, SpillFiles]:
        is_large = size_of(rows) > self._max_partition_bytes
        partitions = self._repartition(rows, step.key, self._partitions_for(size_of(rows))) if is_large else [rows]
        done = self.workers.run_all(partial(_run_keyed, step, partition, self.folder) for partition in partitions)
        kept = [file for files in done for file in files]
        return spill.row_count(rows) - spill.row_count(kept), kept

    def run_aggregate(
        self, table: TablePlan, rows: SpillFiles, destination: Destination | None
    ) -> tuple[list[Part], SpillFiles]:
        groups = self.workers.run(partial(aggregate, table, rows, self.workers.worker_bytes, self.folder))
        if not destination:
            return [], groups
        batches = batches_of(groups, self._max_partition_bytes)
        calls = (partial(_write_groups, table, batch, destination, index) for index, batch in enumerate(batches))
        return list(self.workers.run_all(calls)), []

    def _partitions(
        self, step: Pass, rows: SpillFiles, entries: SpillFiles | None, result: StepResult
    ) -> Iterator[tuple[SpillFiles, SpillFiles | None]]:
        """Yield each task's (probe side, build side). For `distinct`, equal rows are in the same partition.

        A build side that is too large is partitioned by key with the rows, as in a Grace hash join. Duplicates that are
        dropped while partitioning are counted in `result`.
        """
        pairs = [(rows, entries)]
        build_limit = 2 * self._max_partition_bytes - min(size_of(rows), self._max_partition_bytes)
        if step.join and entries and size_of(entries) > build_limit:
            count = self._partitions_for(max(size_of(entries), size_of(rows)))
            by_key = self._repartition(rows, relational.key_hash_columns(step.join.key_name), count)
            pairs = list(zip(by_key, self._repartition(entries, relational.key_hash_columns(KEY), count), strict=True))
        batch_bytes = min(self._target_partition_bytes, size_of(rows) / self.workers.size + SPILL_FILE_BYTES)
        for probe, build in pairs:
            if not step.distinct:
                partitions = batches_of(probe, batch_bytes)
            elif size_of(probe) > self._max_partition_bytes:
                partitions = self._repartition(probe, None, self._partitions_for(size_of(probe)))
                result.duplicates += spill.row_count(probe) - sum(map(spill.row_count, partitions))
            else:
                partitions = [probe]
            yield from ((partition, build) for partition in partitions)

    def _partitions_for(self, size: int) -> int:
        return math.ceil(size / self._target_partition_bytes)

    def _repartition(self, files: SpillFiles, by: list[str] | None, count: int) -> list[SpillFiles]:
        batches = batches_of(files, self._target_partition_bytes)
        calls = (partial(spill.hash_partition, batch, by, count, self.folder) for batch in batches)
        return [list(partition) for partition in zip(*self.workers.run_all(calls), strict=True)]


def _run_partition(
    step: Pass, files: SpillFiles, entries: SpillFiles | None, target: Destination | Path, index: int
) -> tuple[StepResult, SpillFiles]:
    """Run a pass on one partition, in a worker. The rows go to a part, or to spill files if `target` is a path."""
    table = step.table
    rows = relational.drop_duplicates(spill.read_spill(files)) if step.distinct else spill.read_spill(files)
    result = StepResult(duplicates=spill.row_count(files) - rows.height)
    if table.counts_repeat_misses and relational.MISSES not in rows.columns:
        rows = rows.with_columns(pl.lit(0).alias(relational.MISSES))
    if step.join:
        wanted = [*relational.key_hash_columns(KEY), *step.join.columns, REJECTED]
        rows, keys = relational.hash_join(rows, spill.map_spill(entries, wanted) if entries else None, step.join)
        samples = _key_texts(keys.drop_nulls().unique(maintain_order=True).head(MAX_SAMPLE_KEYS))
        result.unmatched.append(Unmatched(len(keys), samples.str.slice(0, _SAMPLE_LENGTH).to_list()))
        if not table.is_catalogue and rows[REJECTED].any():
            rejected, rows = rows.filter(REJECTED), rows.filter(~pl.col(REJECTED))
            result.rejected, result.rejects = (
                rejected.height,
                _rejects(rejected.head(MAX_JOIN_REJECTS), table, step.join),
            )
    joined = rows.height
    if step.is_last:
        if table.counts_repeat_misses:
            result.repeat_misses = int((rows.drop_in_place(relational.MISSES) - 1).clip(0).sum())
        rows = relational.where(rows, table, joined=True)
        rows = rows.drop({name for join in table.joins for name in relational.key_hash_columns(join.key_name)})
    result.written, result.filtered = rows.height, joined - rows.height
    if isinstance(target, Path):
        return result, spill.write_spill([rows], target)
    result.parts.append(write_part(rows.select(*table.result), target, index))
    return result, []


def _rejects(rows: pl.DataFrame, table: TablePlan, join: JoinPlan) -> list[Reject]:
    """A row no longer knows its line. So the reject has the row's own columns, and names the key."""
    cause = f"in the catalogue {join.catalogue.name} was rejected"
    texts = as_json_lines(rows.select(*table.columns)).str.slice(0, MAX_REJECT_TEXT)
    return [
        Reject(f'the entry for "{key}" {cause}', table.name, None, text)
        for key, text in zip(_key_texts(rows[join.settings.key]), texts, strict=True)
    ]


def _key_texts(keys: pl.Series) -> pl.Series:
    """Spell keys as the table does, so that a user can search for them."""
    return as_written(keys.to_frame()).to_series().cast(pl.String)


def _run_keyed(step: KeyedStep, files: SpillFiles, folder: Path) -> SpillFiles:
    return spill.write_spill([step.apply(spill.read_spill(files), step.key)], folder)


def _write_groups(table: TablePlan, files: SpillFiles, destination: Destination, index: int) -> Part:
    return write_part(spill.read_spill(files, list(table.result)), destination, index)
