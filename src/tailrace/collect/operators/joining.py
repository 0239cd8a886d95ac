"""A day's tables from read rows to written parts. How rows are held, `R`, and where a step runs are the engine's."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Generic, Protocol, TypeVar

from tailrace.collect.engine import Outcome, attempt
from tailrace.collect.operators.passes import Pass, passes_of
from tailrace.collect.operators.writer import Destination, Part
from tailrace.collect.plan import TablePlan, catalogues_of
from tailrace.errors import TailraceError

R = TypeVar("R")


class Steps(Protocol[R]):
    """A step that is given a destination writes its rows there, and does not return them."""

    def pick(self, catalogue: TablePlan, entries: R, askers: Sequence[tuple[R, str]]) -> R:
        """At least the entries that `askers` need: rows that will be joined, with their key columns."""

    def run_pass(
        self, work: Pass, rows: R, entries: R | None, destination: Destination | None
    ) -> tuple[Outcome, R]: ...

    def run_group(self, table: TablePlan, rows: R, destination: Destination | None) -> tuple[list[Part], R]: ...


class Joining(Generic[R]):
    def __init__(self, steps: Steps[R], read: Mapping[TablePlan, R]) -> None:
        self._steps = steps
        self._read = read
        self._entries: dict[TablePlan, R] = {}
        self._failures: dict[TablePlan, TailraceError] = {}

    def look_up(self, streams: list[TablePlan]) -> None:
        catalogues = [table for table in catalogues_of(streams) if table in self._read]
        rows = {stream: self._read[stream] for stream in streams}

        def pick(catalogue: TablePlan) -> None:
            links = [(rows[table], link) for table in rows for link in table.links]
            askers = [(theirs, link.key_name) for theirs, link in links if link.catalogue is catalogue]
            rows[catalogue] = self._steps.pick(catalogue, self._read[catalogue], askers)

        def refine(catalogue: TablePlan) -> None:
            self._raise_failure_of(catalogue)
            entries = rows[catalogue]
            if catalogue.links or catalogue.is_grouped:
                _, entries = self._run(catalogue, entries, None)
            self._entries[catalogue] = entries

        for step, order in ((pick, catalogues[::-1]), (refine, catalogues)):
            for catalogue in order:
                if error := attempt(partial(step, catalogue)):
                    self._failures[catalogue] = error

    def write(self, stream: TablePlan, destination: Destination) -> Outcome:
        self._raise_failure_of(stream)
        return self._run(stream, self._read[stream], destination)[0]

    def _run(self, table: TablePlan, rows: R, destination: Destination | None) -> tuple[Outcome, R]:
        outcome = Outcome()
        for work in passes_of(table):
            entries = self._entries.get(work.link.catalogue) if work.link else None
            is_final = work.is_last and not table.is_grouped
            passed, rows = self._steps.run_pass(work, rows, entries, destination if is_final else None)
            outcome = outcome.then(passed)
        if table.is_grouped:
            outcome.parts, rows = self._steps.run_group(table, rows, destination)
        return outcome, rows

    def _raise_failure_of(self, table: TablePlan) -> None:
        for needed in [*catalogues_of([table]), table]:
            if needed in self._failures:
                raise self._failures[needed]
