"""Partitioners. Each is deterministic, so a retried task sends every row to the same partition as before."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from tailrace.collect.operators.relational import key_hash_columns

_ROW_SEED = 3  # differs from the seeds of `hash_partition`, which may split a partition again


@dataclass(frozen=True)
class Forward:
    """Each task's rows go to the partition with the task's number, in their order."""

    count: int


@dataclass(frozen=True)
class Broadcast:
    count: int


@dataclass(frozen=True)
class HashByKey:
    count: int
    key: str


@dataclass(frozen=True)
class HashByRow:
    count: int
    columns: tuple[str, ...] = ()
    """The columns to hash. The default is all of them."""


@dataclass(frozen=True, eq=False)
class ByRange:
    starts: pl.DataFrame
    """The lowest key of each partition except the first."""

    @property
    def count(self) -> int:
        return self.starts.height + 1


Partitioner = Forward | Broadcast | HashByKey | HashByRow | ByRange


def partition_rows(
    rows: pl.DataFrame, partitioner: HashByKey | HashByRow | ByRange
) -> Iterator[tuple[int, pl.DataFrame]]:
    """Yield (partition number, rows) for each non-empty partition, keeping row order."""
    match partitioner:
        case HashByKey(count, key):
            numbers = rows[key_hash_columns(key)[0]].fill_null(0) % count
        case HashByRow(count, columns):
            numbers = (rows.select(columns) if columns else rows).hash_rows(_ROW_SEED) % count
        case ByRange(starts):
            numbers = _range_numbers(rows.select(starts.columns), starts)
    groups = numbers.to_frame("partition").with_row_index("row").partition_by("partition")
    return ((group["partition"][0], rows[group["row"]]) for group in groups)


def even_ranges(samples: pl.DataFrame, count: int) -> ByRange:
    ordered = samples[_sort_order(samples)]
    starts = ordered.gather_every(max(-(-ordered.height // count), 1)).unique(maintain_order=True)
    return ByRange(starts.slice(1))


def _sort_order(keys: pl.DataFrame) -> pl.Series:
    """The row indexes in the order in which groups are written: ascending, with nulls last."""
    return keys.select(pl.arg_sort_by(keys.columns, nulls_last=True, maintain_order=True)).to_series()


def _range_numbers(keys: pl.DataFrame, starts: pl.DataFrame) -> pl.Series:
    """Each key's partition number, which is the number of `starts` at or below the key."""
    order = _sort_order(pl.concat([starts, keys]))
    starts_so_far = (order < starts.height).cum_sum()
    return starts_so_far.clone().scatter(order, starts_so_far).slice(starts.height)
