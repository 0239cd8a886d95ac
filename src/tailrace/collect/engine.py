"""What a day's run asks of an engine.

An engine spreads work out, and brings together the rows that a join, a group or `distinct` must see at once. Reading,
column rules and writing are not its own: it calls `tasks` wherever it runs them.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Protocol, Self, TypeVar

from tailrace.collect.locations import File
from tailrace.collect.operators.writer import Destination, Part
from tailrace.collect.plan import TablePlan
from tailrace.errors import TailraceError
from tailrace.fs import AnyPath
from tailrace.records.batch import Reject
from tailrace.store.reading import Extent

SAMPLES = 20
"""How many unmatched keys a manifest shows for a join."""

T = TypeVar("T")
Inputs = Sequence[File | Extent]
OnShare = Callable[[float], None]
"""Told how much of a stage is done, from 0 to 1."""


@dataclass
class Tally:
    """What became of a table's records when they were read."""

    read: int = 0
    rejected: int = 0
    filtered: int = 0
    filled: dict[str, int] = field(default_factory=dict)
    """How many values each column has."""

    def add(self, other: "Tally") -> None:
        self.read += other.read
        self.rejected += other.rejected
        self.filtered += other.filtered
        for name, count in other.filled.items():
            self.filled[name] = self.filled.get(name, 0) + count


class Reading(Protocol):
    """A table that an engine has read, and holds."""

    @property
    def tally(self) -> Tally: ...

    @property
    def is_cached(self) -> bool: ...

    @property
    def first_reject(self) -> Reject:
        """Of a table that has some. Its text may be left out."""


@dataclass
class Unmatched:
    rows: int = 0
    samples: list[str] = field(default_factory=list)

    @classmethod
    def of_shares(cls, shares: Sequence[Self]) -> Self:
        samples = dict.fromkeys(sample for share in shares for sample in share.samples)
        return cls(sum(share.rows for share in shares), list(samples)[:SAMPLES])


@dataclass
class Outcome:
    """What became of a table's rows after they were read."""

    written: int = 0
    """With groups, the rows that went into them."""
    duplicates: int = 0
    filtered: int = 0
    unmatched: list[Unmatched] = field(default_factory=list)
    """One for each join."""
    missed_again: int = 0
    """Where every join keeps unmatched rows: how often one missed a row that an earlier one had missed."""
    parts: list[Part] = field(default_factory=list)

    @classmethod
    def of_shares(cls, shares: Sequence[Self]) -> Self:
        """The whole of a step that took its rows in shares."""
        return cls(
            written=sum(share.written for share in shares),
            duplicates=sum(share.duplicates for share in shares),
            filtered=sum(share.filtered for share in shares),
            unmatched=list(map(Unmatched.of_shares, zip(*(share.unmatched for share in shares), strict=True))),
            missed_again=sum(share.missed_again for share in shares),
            parts=[part for share in shares for part in share.parts],
        )

    def then(self, later: Self) -> Self:
        """With a step that took the rows which this one left."""
        return replace(
            later,
            duplicates=self.duplicates + later.duplicates,
            filtered=self.filtered + later.filtered,
            unmatched=self.unmatched + later.unmatched,
        )


class Engine(Protocol):
    """Each day calls the methods in this order. A table's failure is its result, and spares the others.

    Small days that have the same catalogues may come as one, each with its own copies of the streams.
    """

    def read(
        self, inputs: Mapping[TablePlan, Inputs], on_share: OnShare
    ) -> Mapping[TablePlan, Reading | TailraceError]:
        """A catalogue whose inputs are those of the day before is not read again."""

    def look_up(self, streams: list[TablePlan]) -> None:
        """Find the catalogue entries that the streams need. A catalogue that was not read gives nulls."""

    def write(
        self, destinations: Mapping[TablePlan, Destination], on_share: OnShare
    ) -> Mapping[TablePlan, Outcome | TailraceError]: ...

    def rejects(self, tables: list[TablePlan], folder: AnyPath) -> Iterable[Reject] | str:
        """The records, or the name of a file in the folder that now has them."""


@contextmanager
def explained() -> Iterator[None]:
    """The system's errors, in the shape that users see."""
    try:
        yield
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error)
        raise TailraceError(cause) from None


def attempt(work: Callable[[], T]) -> T | TailraceError:
    """One table's work, or why it failed."""
    try:
        with explained():
            return work()
    except TailraceError as error:
        return error
