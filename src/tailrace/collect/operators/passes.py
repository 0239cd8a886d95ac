"""Distinct, joins and conditions over spooled rows, in shares that each fit in a worker's memory."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import polars as pl

from tailrace.collect.engine import SAMPLES, Outcome, Unmatched
from tailrace.collect.operators import steps
from tailrace.collect.operators.groups import group
from tailrace.collect.operators.lookup import is_worth_filtering, wanted_entries
from tailrace.collect.operators.spill import (
    SHEET_BYTES,
    Spool,
    read_spool,
    rows_in,
    scatter,
    shares_of,
    size_of,
    view_spool,
    write_spool,
)
from tailrace.collect.operators.workers import Workers
from tailrace.collect.operators.writer import Destination, Part, write_part
from tailrace.collect.plan import KEY, JoinPlan, TablePlan

_SAMPLE_LENGTH = 500


class Pass(NamedTuple):
    """What is done to every share of rows."""

    table: TablePlan
    distinct: bool
    link: JoinPlan | None
    is_last: bool


def passes_of(table: TablePlan) -> list[Pass]:
    """A table takes one pass for each of its joins."""
    links: list[JoinPlan | None] = [*table.links] or [None]
    return [Pass(table, table.is_distinct and n == 1, link, n == len(links)) for n, link in enumerate(links, 1)]


@dataclass(frozen=True)
class Passes:
    workers: Workers
    folder: Path

    @property
    def _share_bytes(self) -> int:
        """A worker holds a share of rows and one of entries, and about as much again while it joins them."""
        return max(self.workers.worker_bytes // 4, SHEET_BYTES)

    @property
    def _dealt_bytes(self) -> int:
        """The size to aim for when rows must be cut up anyway. No deal is quite even."""
        return self._share_bytes * 3 // 5

    def pick(self, catalogue: TablePlan, entries: Spool, askers: Sequence[tuple[Spool, str]]) -> Spool:
        askers = askers if is_worth_filtering(size_of(entries)) else []
        return wanted_entries(catalogue, entries, askers, self.workers, self.folder)

    def run_pass(
        self, work: Pass, rows: Spool, entries: Spool | None, destination: Destination | None
    ) -> tuple[Outcome, Spool]:
        dealing, target = Outcome(), destination or self.folder
        shares = enumerate(self._shares(work, rows, entries, dealing))
        done = list(self.workers.run_all(partial(_run_share, work, *share, target, index) for index, share in shares))
        outcome = dealing.then(Outcome.of_shares([outcome for outcome, _ in done]))
        return outcome, [sheet for _, spool in done for sheet in spool]

    def run_group(self, table: TablePlan, rows: Spool, destination: Destination | None) -> tuple[list[Part], Spool]:
        groups = self.workers.run(partial(group, table, rows, self.workers.worker_bytes, self.folder))
        if not destination:
            return [], groups
        shares = enumerate(shares_of(groups, self._share_bytes))
        return list(self.workers.run_all(partial(_write, table, share, destination, n) for n, share in shares)), []

    def _shares(
        self, work: Pass, rows: Spool, entries: Spool | None, outcome: Outcome
    ) -> Iterator[tuple[Spool, Spool | None]]:
        """Rows with the entries that they may match. Equal rows always fall in one share."""
        pairs = [(rows, entries)]
        room = 2 * self._share_bytes - min(size_of(rows), self._share_bytes)
        if work.link and entries and size_of(entries) > room:
            count = self._count_for(max(size_of(entries), size_of(rows)))
            by_key = self._scatter(rows, steps.fingerprint_of(work.link.key_name), count)
            pairs = list(zip(by_key, self._scatter(entries, steps.fingerprint_of(KEY), count), strict=True))
        even = min(self._dealt_bytes, size_of(rows) / self.workers.size + SHEET_BYTES)
        for some, their_entries in pairs:
            if not work.distinct:
                shares = shares_of(some, even)
            elif size_of(some) > self._share_bytes:
                shares = self._scatter(some, None, self._count_for(size_of(some)))
                outcome.duplicates += rows_in(some) - sum(map(rows_in, shares))
            else:
                shares = [some]
            yield from ((share, their_entries) for share in shares)

    def _count_for(self, size: int) -> int:
        return math.ceil(size / self._dealt_bytes)

    def _scatter(self, spool: Spool, by: list[str] | None, count: int) -> list[Spool]:
        calls = (partial(scatter, share, by, count, self.folder) for share in shares_of(spool, self._dealt_bytes))
        return [list(sheets) for sheets in zip(*self.workers.run_all(calls), strict=True)]


def _run_share(
    work: Pass, spool: Spool, entries: Spool | None, target: Destination | Path, index: int
) -> tuple[Outcome, Spool]:
    """Runs in a worker."""
    table = work.table
    rows = steps.without_repeats(read_spool(spool)) if work.distinct else read_spool(spool)
    outcome = Outcome(duplicates=rows_in(spool) - rows.height)
    if table.may_miss_twice and steps.MISSES not in rows.columns:
        rows = rows.with_columns(pl.lit(0).alias(steps.MISSES))
    if work.link:
        wanted = [*steps.fingerprint_of(KEY), *work.link.columns]
        rows, keys = steps.join(rows, view_spool(entries, wanted) if entries else None, work.link)
        samples = keys.drop_nulls().unique(maintain_order=True).head(SAMPLES).cast(pl.String)
        outcome.unmatched.append(Unmatched(len(keys), samples.str.slice(0, _SAMPLE_LENGTH).to_list()))
    joined = rows.height
    if work.is_last:
        if table.may_miss_twice:
            outcome.missed_again = int((rows.drop_in_place(steps.MISSES) - 1).clip(0).sum())
        rows = steps.where(rows, table, joined=True)
        rows = rows.drop({half for link in table.links for half in steps.fingerprint_of(link.key_name)})
    outcome.written, outcome.filtered = rows.height, joined - rows.height
    if isinstance(target, Path):
        return outcome, write_spool([rows], target)
    outcome.parts.append(write_part(rows.select(*table.result), target, index))
    return outcome, []


def _write(table: TablePlan, spool: Spool, destination: Destination, index: int) -> Part:
    return write_part(read_spool(spool, list(table.result)), destination, index)
