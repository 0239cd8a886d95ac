"""The order of the steps between the scan and the written parts. `R` is the engine's handle for a set of rows."""

from collections.abc import Mapping
from functools import partial
from typing import Generic, Protocol, TypeVar

from tailrace.collect.engine import StepResult, attempt
from tailrace.collect.operators.bloom import ProbeSides
from tailrace.collect.operators.passes import KeyedStep, Pass, passes_of
from tailrace.collect.operators.relational import keep_latest, key_hash_columns, require_unique
from tailrace.collect.plan import KEY, TablePlan, catalogues_of
from tailrace.collect.writer import Destination, Part
from tailrace.errors import TailraceError

R = TypeVar("R")


class Operators(Protocol[R]):
    """The steps that each engine implements. A step with a `destination` writes its rows there as parts."""

    def prune(self, catalogue: TablePlan, entries: R, probe_sides: ProbeSides[R]) -> R:
        """Drop catalogue entries that no probe side needs."""

    def run_pass(
        self, step: Pass, rows: R, entries: R | None, destination: Destination | None
    ) -> tuple[StepResult, R]: ...

    def run_keyed(self, step: KeyedStep, rows: R) -> tuple[int, R]:
        """Return (number of rows dropped, rows kept)."""

    def run_aggregate(self, table: TablePlan, rows: R, destination: Destination | None) -> tuple[list[Part], R]: ...


class PlanExecutor(Generic[R]):
    """Runs a day's scanned tables through an engine's operators. `look_up` must come before `write`."""

    def __init__(self, operators: Operators[R], scanned: Mapping[TablePlan, R]) -> None:
        self._operators = operators
        self._scanned = scanned
        self._entries: dict[TablePlan, R] = {}
        self._failures: dict[TablePlan, TailraceError] = {}

    def look_up(self, streams: list[TablePlan]) -> None:
        catalogues = [table for table in catalogues_of(streams) if table in self._scanned]
        rows = {stream: self._scanned[stream] for stream in streams}

        def prune(catalogue: TablePlan) -> None:
            joins = [(rows[table], join) for table in rows for join in table.joins]
            probe_sides = [(probe_rows, join.key_name) for probe_rows, join in joins if join.catalogue is catalogue]
            _, entries = self._keep_latest(catalogue, self._scanned[catalogue])
            rows[catalogue] = self._operators.prune(catalogue, entries, probe_sides)

        def build(catalogue: TablePlan) -> None:
            self._raise_failure_of(catalogue)
            entries = rows[catalogue]
            if catalogue.joins or catalogue.is_grouped or catalogue.where(joined=True):
                _, entries = self._run(catalogue, entries, None)
            self._entries[catalogue] = entries

        # A catalogue is pruned after the tables that probe it, and built after the catalogues that it joins.
        for step, order in ((prune, catalogues[::-1]), (build, catalogues)):
            for catalogue in order:
                if error := attempt(partial(step, catalogue)):
                    self._failures[catalogue] = error

    def write(self, stream: TablePlan, destination: Destination) -> StepResult:
        self._raise_failure_of(stream)
        superseded, rows = self._keep_latest(stream, self._scanned[stream])
        result, rows = self._run(stream, rows, None if stream.unique_keys else destination)
        if stream.unique_keys:
            for key in stream.unique_keys:
                self._operators.run_keyed(KeyedStep(list(dict.fromkeys(key)), require_unique), rows)
            only_write = Pass(stream, distinct=False, join=None, is_last=False)
            result = result.then(self._operators.run_pass(only_write, rows, None, destination)[0])
        return StepResult(duplicates=superseded).then(result)

    def _keep_latest(self, table: TablePlan, rows: R) -> tuple[int, R]:
        if not (latest := table.settings.latest):
            return 0, rows
        key = list(dict.fromkeys(table.latest_key or key_hash_columns(KEY)))
        return self._operators.run_keyed(KeyedStep(key, partial(keep_latest, by=latest.by)), rows)

    def _run(self, table: TablePlan, rows: R, destination: Destination | None) -> tuple[StepResult, R]:
        total = StepResult()
        for step in passes_of(table):
            entries = self._entries.get(step.join.catalogue) if step.join else None
            is_final = step.is_last and not table.is_grouped
            result, rows = self._operators.run_pass(step, rows, entries, destination if is_final else None)
            total = total.then(result)
        if table.is_grouped:
            total.parts, rows = self._operators.run_aggregate(table, rows, destination)
        return total, rows

    def _raise_failure_of(self, table: TablePlan) -> None:
        for needed in [*catalogues_of([table]), table]:
            if needed in self._failures:
                raise self._failures[needed]
