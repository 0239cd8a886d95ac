"""The ways to deal rows out to a number of places. Each depends on the rows alone, so a repeated task deals alike."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from tailrace.collect.operators.steps import fingerprint_of

_ROW_SEED = 3  # not one of `scatter`'s, which may deal a place's rows again


@dataclass(frozen=True)
class InPlace:
    """Each task's rows stay together, and in their order."""

    count: int


@dataclass(frozen=True)
class Everywhere:
    count: int


@dataclass(frozen=True)
class ByKey:
    count: int
    key: str


@dataclass(frozen=True)
class ByRow:
    count: int


@dataclass(frozen=True, eq=False)
class ByRange:
    starts: pl.DataFrame
    """The least key of each place but the first."""

    @property
    def count(self) -> int:
        return self.starts.height + 1


Deal = InPlace | Everywhere | ByKey | ByRow | ByRange


def hands(rows: pl.DataFrame, deal: ByKey | ByRow | ByRange) -> Iterator[tuple[int, pl.DataFrame]]:
    """Each place that gets any of the rows, with those in their order."""
    match deal:
        case ByKey(count, key):
            places = rows[fingerprint_of(key)[0]].fill_null(0) % count
        case ByRow(count):
            places = rows.hash_rows(_ROW_SEED) % count
        case ByRange(starts):
            places = _ranges(rows.select(starts.columns), starts)
    by_place = places.to_frame("place").with_row_index("row").partition_by("place")
    return ((some["place"][0], rows[some["row"]]) for some in by_place)


def even_ranges(samples: pl.DataFrame, count: int) -> ByRange:
    ordered = _in_order(samples)
    starts = ordered.gather_every(max(-(-ordered.height // count), 1)).unique(maintain_order=True)
    return ByRange(starts.slice(1))


def _in_order(keys: pl.DataFrame) -> pl.DataFrame:
    return keys[_order_of(keys)]


def _order_of(keys: pl.DataFrame) -> pl.Series:
    """The order in which groups are written."""
    return keys.select(pl.arg_sort_by(keys.columns, nulls_last=True, maintain_order=True)).to_series()


def _ranges(keys: pl.DataFrame, starts: pl.DataFrame) -> pl.Series:
    """How many starts are at or before each key."""
    order = _order_of(pl.concat([starts, keys]))
    passed = (order < starts.height).cum_sum()
    return passed.clone().scatter(order, passed).slice(starts.height)
