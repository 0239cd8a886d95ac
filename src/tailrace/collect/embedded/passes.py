"""Distinct, joins and conditions over spooled rows, in shares that each fit in a worker's memory."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import polars as pl

from tailrace.collect import steps
from tailrace.collect.embedded.groups import group
from tailrace.collect.embedded.pool import Pool
from tailrace.collect.embedded.spool import (
    SHEET_BYTES,
    Spool,
    read_spool,
    rows_in,
    scatter,
    shares_of,
    size_of,
    write_spool,
)
from tailrace.collect.engine import Outcome, Unmatched
from tailrace.collect.plan import KEY, Link, Table
from tailrace.collect.writer import Destination, Part, write_part

_SAMPLES = 20
_SAMPLE_LENGTH = 500


class _Pass(NamedTuple):
    """What is done to every share of rows. A table takes one pass for each of its joins."""

    table: Table
    distinct: bool
    link: Link | None
    is_last: bool
    target: Destination | Path


class _Done(NamedTuple):
    duplicates: int
    unmatched: Unmatched
    missed_again: int
    filtered: int
    kept: int
    output: Part | Spool


@dataclass(frozen=True)
class Passes:
    pool: Pool
    folder: Path

    @property
    def _share_bytes(self) -> int:
        """A worker holds a share of rows and one of entries, and about as much again while it joins them."""
        return max(self.pool.worker_bytes // 4, SHEET_BYTES)

    @property
    def _dealt_bytes(self) -> int:
        """The size to aim for when rows must be cut up anyway. No deal is quite even."""
        return self._share_bytes * 3 // 5

    def run(
        self, table: Table, rows: Spool, entries: Mapping[Table, Spool], destination: Destination | None = None
    ) -> tuple[Outcome, Spool]:
        """Without a destination, the result is spooled."""
        outcome = Outcome()
        links: list[Link | None] = [*table.links] or [None]
        for number, link in enumerate(links, 1):
            is_last = number == len(links)
            target = destination if destination and is_last and not table.is_grouped else self.folder
            work = _Pass(table, table.is_distinct and number == 1, link, is_last, target)
            rows = self._run_pass(work, rows, entries.get(link.catalogue) if link else None, outcome)
        if table.is_grouped:
            rows = self.pool.run(partial(group, table, rows, self.pool.worker_bytes, self.folder))
            if destination:
                shares = enumerate(shares_of(rows, self._share_bytes))
                outcome.parts += self.pool.run_all(partial(_write, table, share, destination, n) for n, share in shares)
        return outcome, rows

    def _run_pass(self, work: _Pass, rows: Spool, entries: Spool | None, outcome: Outcome) -> Spool:
        unmatched, result, outcome.written = Unmatched(), Spool(), 0
        shares = enumerate(self._shares(work, rows, entries, outcome))
        for done in self.pool.run_all(partial(_run_share, work, *share, index) for index, share in shares):
            outcome.duplicates += done.duplicates
            outcome.filtered += done.filtered
            outcome.missed_again += done.missed_again
            outcome.written += done.kept
            unmatched.rows += done.unmatched.rows
            unmatched.samples = list(dict.fromkeys(unmatched.samples + done.unmatched.samples))[:_SAMPLES]
            if isinstance(done.output, Part):
                outcome.parts.append(done.output)
            else:
                result += done.output
        if work.link:
            outcome.unmatched.append(unmatched)
        return result

    def _shares(
        self, work: _Pass, rows: Spool, entries: Spool | None, outcome: Outcome
    ) -> Iterator[tuple[Spool, Spool | None]]:
        """Rows with the entries that they may match. Equal rows always fall in one share."""
        pairs = [(rows, entries)]
        room = 2 * self._share_bytes - min(size_of(rows), self._share_bytes)
        if work.link and entries and size_of(entries) > room:
            count = self._count_for(max(size_of(entries), size_of(rows)))
            by_key = self._scatter(rows, steps.fingerprint_of(work.link.key_name), count)
            pairs = list(zip(by_key, self._scatter(entries, steps.fingerprint_of(KEY), count), strict=True))
        even = min(self._dealt_bytes, size_of(rows) / self.pool.size + SHEET_BYTES)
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
        return [list(sheets) for sheets in zip(*self.pool.run_all(calls), strict=True)]


def _run_share(work: _Pass, spool: Spool, entries: Spool | None, index: int) -> _Done:
    """Runs in a worker."""
    table, unmatched, missed_again = work.table, Unmatched(), 0
    rows = steps.without_repeats(read_spool(spool)) if work.distinct else read_spool(spool)
    duplicates = rows_in(spool) - rows.height
    if table.may_miss_twice and steps.MISSES not in rows.columns:
        rows = rows.with_columns(pl.lit(0).alias(steps.MISSES))
    if work.link:
        wanted = [*steps.fingerprint_of(KEY), *work.link.columns]
        rows, keys = steps.join(rows, read_spool(entries, wanted) if entries else None, work.link)
        samples = keys.drop_nulls().unique(maintain_order=True).head(_SAMPLES).cast(pl.String)
        unmatched = Unmatched(len(keys), samples.str.slice(0, _SAMPLE_LENGTH).to_list())
    joined = rows.height
    if work.is_last:
        if table.may_miss_twice:
            missed_again = int((rows.drop_in_place(steps.MISSES) - 1).clip(0).sum())
        rows = steps.where(rows, table, joined=True)
        rows = rows.drop({half for link in table.links for half in steps.fingerprint_of(link.key_name)})
    if isinstance(work.target, Destination):
        output: Part | Spool = write_part(rows.select(*table.result), work.target, index)
    else:
        output = write_spool([rows], work.target)
    return _Done(duplicates, unmatched, missed_again, joined - rows.height, rows.height, output)


def _write(table: Table, spool: Spool, destination: Destination, index: int) -> Part:
    return write_part(read_spool(spool, list(table.result)), destination, index)
