"""The interface between a day's run and an engine, and the counts that an engine returns.

An engine schedules tasks, and brings together the rows that a join, an aggregate or `distinct` must see at once. The
work inside each task is in `operators/`, so both engines give the same results.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Protocol, Self, TypeVar

from tailrace.collect.plan import TablePlan
from tailrace.collect.writer import Destination, Part
from tailrace.errors import TailraceError
from tailrace.fs import AnyPath
from tailrace.fs.find import File
from tailrace.records.batch import Reject
from tailrace.store.damage import Damage
from tailrace.store.reading import Extent

MAX_SAMPLE_KEYS = 20
"""How many unmatched keys a manifest shows for a join."""
MAX_JOIN_REJECTS = 100_000
"""Rejects that a join makes are held in memory. A day with more fails, whatever `--max-rejects` allows."""

T = TypeVar("T")
Inputs = Sequence[File | Extent]
PerTable = Mapping[TablePlan, T | TailraceError]
"""Each table's result, or the error that made it fail."""
OnFraction = Callable[[float], None]
"""Called with the finished fraction of a stage, from 0 to 1."""


@dataclass
class ScanCounts:
    """What happened to a table's records during the scan."""

    read: int = 0
    rejected: int = 0
    filtered: int = 0
    non_null: dict[str, int] = field(default_factory=dict)
    """The number of non-null values in each column."""
    damage: list[Damage] = field(default_factory=list)
    """The parts of a bucket that could not be read. Their records are in none of the counts."""
    repaired: int = 0
    absent_columns: dict[str, set[str]] = field(default_factory=dict)
    """For each input: the columns that its header lacks or, if it is not CSV, that none of its records has."""
    header: tuple[str, list[str]] | None = None
    """The first CSV input's header: its file and line, and its names."""

    def add(self, other: Self) -> None:
        self.repaired += other.repaired
        self.header = self.header or other.header
        for source, columns in other.absent_columns.items():
            self.absent_columns[source] = self.absent_columns.get(source, columns) & columns
        self.read += other.read
        self.rejected += other.rejected
        self.filtered += other.filtered
        self.damage += other.damage
        for name, count in other.non_null.items():
            self.non_null[name] = self.non_null.get(name, 0) + count


class ScannedTable(Protocol):
    """A table that an engine has scanned and still holds."""

    @property
    def counts(self) -> ScanCounts: ...

    @property
    def is_cached(self) -> bool: ...

    @property
    def first_reject(self) -> Reject:
        """Only for a table that has rejects. The reject's text may be left out."""


@dataclass
class Unmatched:
    rows: int = 0
    samples: list[str] = field(default_factory=list)

    @classmethod
    def merge(cls, results: Sequence[Self]) -> Self:
        samples = dict.fromkeys(sample for result in results for sample in result.samples)
        return cls(sum(result.rows for result in results), list(samples)[:MAX_SAMPLE_KEYS])


@dataclass
class StepResult:
    """What happened to a table's rows in one or more steps after the scan."""

    written: int = 0
    """For an aggregate, the number of input rows."""
    duplicates: int = 0
    filtered: int = 0
    unmatched: list[Unmatched] = field(default_factory=list)
    """One for each join."""
    repeat_misses: int = 0
    """How often a join missed a row that an earlier join had missed. Counted only if no join drops rows."""
    parts: list[Part] = field(default_factory=list)
    rejected: int = 0
    """Rows whose entry in a catalogue was rejected."""
    rejects: list[Reject] = field(default_factory=list)
    """Those rows, up to `MAX_JOIN_REJECTS`."""

    @classmethod
    def merge(cls, results: Sequence[Self]) -> Self:
        """Add up the results of one step's partitions."""
        return cls(
            written=sum(result.written for result in results),
            duplicates=sum(result.duplicates for result in results),
            filtered=sum(result.filtered for result in results),
            unmatched=list(map(Unmatched.merge, zip(*(result.unmatched for result in results), strict=True))),
            repeat_misses=sum(result.repeat_misses for result in results),
            parts=[part for result in results for part in result.parts],
            rejected=sum(result.rejected for result in results),
            rejects=[reject for result in results for reject in result.rejects][:MAX_JOIN_REJECTS],
        )

    def then(self, later: Self) -> Self:
        """Combine this result with that of the next step, which consumed this step's output."""
        return replace(
            later,
            duplicates=self.duplicates + later.duplicates,
            filtered=self.filtered + later.filtered,
            unmatched=self.unmatched + later.unmatched,
            repeat_misses=self.repeat_misses + later.repeat_misses,
            rejected=self.rejected + later.rejected,
            rejects=self.rejects + later.rejects,
        )


class Engine(Protocol):
    """A run calls these methods in order. A table's error is returned as its result, and other tables go on.

    Several small days with the same catalogues may come as one batch. Each day then has its own copies of the streams'
    plans.
    """

    def scan(self, inputs: Mapping[TablePlan, Inputs], on_progress: OnFraction) -> PerTable[ScannedTable]:
        """Read the inputs into typed rows. A catalogue with the same inputs as the day before is reused."""

    def look_up(self, streams: list[TablePlan]) -> None:
        """Prepare the build side of the streams' joins. A missing optional catalogue gives null columns."""

    def write(self, destinations: Mapping[TablePlan, Destination], on_progress: OnFraction) -> PerTable[StepResult]: ...

    def rejects(self, tables: list[TablePlan], folder: AnyPath) -> Iterable[Reject] | str:
        """Return the tables' rejects, or write them to a file in `folder` and return the file's name."""


@contextmanager
def plain_os_errors() -> Iterator[None]:
    """Turn an `OSError` into a `TailraceError` that names the file and the cause."""
    try:
        yield
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error)
        raise TailraceError(cause) from None


def attempt(work: Callable[[], T]) -> T | TailraceError:
    """Return the result of `work`, or the error that it raised."""
    try:
        with plain_os_errors():
            return work()
    except TailraceError as error:
        return error
