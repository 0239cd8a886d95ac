"""What a day's run asks of an engine.

An engine spreads work out, and brings together the rows that a join, a group or `distinct` must see at once. Reading,
column rules and writing are not its own: it calls `reading`, `columns`, `steps` and `writer` wherever it runs them.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from tailrace.collect.locations import File
from tailrace.collect.plan import Table
from tailrace.collect.writer import Destination, Part
from tailrace.errors import TailraceError
from tailrace.records.batch import Reject
from tailrace.store.reading import Extent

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

    def rejects(self) -> Iterator[Reject]: ...


@dataclass
class Unmatched:
    rows: int = 0
    samples: list[str] = field(default_factory=list)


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


class Engine(Protocol):
    """Each day is one call of each method, in this order. A table's failure is its result, and spares the others."""

    def read(self, inputs: Mapping[Table, Inputs], on_share: OnShare) -> Mapping[Table, Reading | TailraceError]:
        """A catalogue whose inputs are those of the day before is not read again."""

    def look_up(self, streams: list[Table]) -> None:
        """Find the catalogue entries that the streams need. A catalogue that was not read gives nulls."""

    def write(
        self, destinations: Mapping[Table, Destination], on_share: OnShare
    ) -> Mapping[Table, Outcome | TailraceError]: ...


def attempt(work: Callable[[], T]) -> T | TailraceError:
    """One table's work, with the system's errors in the shape that users see."""
    try:
        return work()
    except TailraceError as error:
        return error
    except OSError as error:
        return TailraceError(f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error))
