"""Look-ups, joins and groups as stages: bring together the rows that must meet, and run the shared step on them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import polars as pl

from tailrace.collect.engine import Outcome
from tailrace.collect.operators.groups import columns_used, keys_of
from tailrace.collect.operators.lookup import is_worth_filtering, wanted_entries
from tailrace.collect.operators.passes import Pass, Passes
from tailrace.collect.operators.spill import SHEET_BYTES, Spool, read_spool, rows_in, shares_of, write_spool
from tailrace.collect.operators.steps import fingerprint_of
from tailrace.collect.operators.workers import ThisProcess
from tailrace.collect.operators.writer import Destination, Part, part_name
from tailrace.collect.plan import KEY, JoinPlan, TablePlan
from tailrace.collect.spark.partitioners import ByKey, Deal, Everywhere, even_ranges
from tailrace.collect.spark.stages import Made, Rows, consume, transform
from tailrace.errors import TailraceError

_SAMPLES = 32


@dataclass(frozen=True)
class SparkPasses:
    part_bytes: int
    """How much a task should be given."""
    memory: int
    """Of a task. One that is given too much, as by a very common key, takes it in shares."""

    def count_for(self, size: float) -> int:
        return max(math.ceil(size / self.part_bytes), 1)

    def is_small(self, size: float) -> bool:
        """A small catalogue goes whole to every task, and then no key can be too common."""
        return size <= self.part_bytes / 8

    def pick(self, catalogue: TablePlan, entries: Rows, askers: Sequence[tuple[Rows, str]]) -> Rows:
        if not (catalogue.links or catalogue.is_grouped):
            return entries  # they are where the join needs them
        askers = askers if is_worth_filtering(entries.size) else []
        keys = [key for _, key in askers]
        asked = [_dealt(rows, ByKey(entries.deal.count, key), fingerprint_of(key)) for rows, key in askers]
        return transform([entries, *asked], partial(self._pick_here, catalogue, keys))[0]

    def run_pass(
        self, work: Pass, rows: Rows, entries: Rows | None, destination: Destination | None
    ) -> tuple[Outcome, Rows]:
        inputs = self._side_by_side(rows, entries, work.link) if work.link and entries else [rows]
        if destination:
            outcome = Outcome.of_shares(consume(inputs, partial(self._write_here, work, destination)))
            return replace(outcome, parts=_numbered(outcome.parts, destination)), rows
        passed, outcomes = transform(inputs, partial(self._pass_here, work, None))
        return Outcome.of_shares(outcomes), passed

    def run_group(self, table: TablePlan, rows: Rows, destination: Destination | None) -> tuple[list[Part], Rows]:
        if not destination:  # a catalogue, whose groups are its keys
            by_key = _dealt_once(rows, ByKey(rows.deal.count, KEY))
            return [], transform([by_key], partial(self._group_here, table, None))[0]
        if rows.deal.count > 1:
            keys = keys_of(table)
            samples = pl.concat(consume([rows], partial(_sample, keys))) if keys else pl.DataFrame()
            deal = even_ranges(samples, self.count_for(rows.size)) if samples.height else Everywhere(1)
            rows = _dealt(rows, deal, columns_used(table))
        parts = consume([rows], partial(self._write_groups_here, table, destination))
        return _numbered([part for some in parts for part in some], destination), rows

    def _side_by_side(self, rows: Rows, entries: Rows, link: JoinPlan) -> list[Rows]:
        count, wanted = rows.deal.count, [*fingerprint_of(KEY), *link.columns]
        if count == entries.deal.count and (count == 1 or _are_dealt_alike(rows, entries, link)):
            return [rows, entries]
        if self.is_small(entries.size):
            return [rows, _dealt(entries, Everywhere(count), wanted)]
        count = max(count, self.count_for(entries.size))
        return [_dealt_once(rows, ByKey(count, link.key_name)), _dealt_once(entries, ByKey(count, KEY), wanted)]

    # The rest runs on executors.

    def _pick_here(self, catalogue: TablePlan, keys: list[str], spools: list[Spool], folder: Path) -> Made[None]:
        entries, *asked = spools
        askers = list(zip(asked, keys, strict=True))
        return Made(wanted_entries(catalogue, entries, askers, ThisProcess(self.memory), folder), None)

    def _pass_here(
        self, work: Pass, destination: Destination | None, spools: list[Spool], folder: Path
    ) -> Made[Outcome]:
        entries = spools[1] if len(spools) > 1 else None
        outcome, rows = self._passes(folder, destination).run_pass(work, spools[0], entries, destination)
        return Made(rows, outcome)

    def _write_here(self, work: Pass, destination: Destination, spools: list[Spool], folder: Path) -> Outcome:
        return self._pass_here(work, destination, spools, folder).note

    def _group_here(
        self, table: TablePlan, destination: Destination | None, spools: list[Spool], folder: Path
    ) -> Made[list[Part]]:
        parts, rows = self._passes(folder, destination).run_group(table, spools[0], destination)
        return Made(rows, parts)

    def _write_groups_here(
        self, table: TablePlan, destination: Destination, spools: list[Spool], folder: Path
    ) -> list[Part]:
        return self._group_here(table, destination, spools, folder).note

    def _passes(self, folder: Path, destination: Destination | None) -> Passes:
        if destination and isinstance(destination.folder, Path) and not destination.folder.is_dir():
            raise TailraceError(
                f"the executors cannot see {destination.folder.parent}. "
                "--fout must be on hdfs://, on s3:// or mounted on every machine."
            )
        return Passes(ThisProcess(self.memory), folder)


def _are_dealt_alike(rows: Rows, entries: Rows, link: JoinPlan) -> bool:
    count = rows.deal.count
    return (rows.deal, entries.deal) == (ByKey(count, link.key_name), ByKey(count, KEY))


def _dealt_once(rows: Rows, deal: Deal, columns: list[str] | None = None) -> Rows:
    return rows if rows.deal == deal else _dealt(rows, deal, columns)


def _dealt(rows: Rows, deal: Deal, columns: list[str] | None) -> Rows:
    return transform([rows], partial(_only, columns), deal)[0]


def _only(columns: list[str] | None, spools: list[Spool], folder: Path) -> Made[None]:
    frames = (read_spool(share, columns) for share in shares_of(spools[0], SHEET_BYTES))
    return Made(write_spool(frames, folder) if columns else spools[0], None)


def _sample(keys: list[str], spools: list[Spool], folder: Path) -> pl.DataFrame:
    step = rows_in(spools[0]) // _SAMPLES + 1
    return pl.concat(read_spool(share, keys).gather_every(step) for share in shares_of(spools[0], SHEET_BYTES))


def _numbered(parts: list[Part], destination: Destination) -> list[Part]:
    """Each task numbers its parts from 0."""
    kept = [part for part in parts if part.rows] or parts[:1]
    return [part._replace(name=part_name(index, destination.format)) for index, part in enumerate(kept)]
