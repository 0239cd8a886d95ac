"""What the pump takes in and gives out. `run`, `test`, `replay` and `stream` differ only in their feed and sink."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from tailrace.records.batch import Batch, Chunk, LineFormat, Reject, Span
from tailrace.stream.script.output import KernelOutput
from tailrace.stream.script.output import Lines as Lines


@dataclass(frozen=True, slots=True)
class RecordsArrived:
    """Records from one source."""

    piece: Batch | Chunk | Span
    arrival_ms: int
    position: int
    """Where the feed would go on from, once these records are committed."""
    format: LineFormat = "auto"
    """How to read the lines of a span."""
    parts: Sequence[Batch] = ()
    """If the piece is several small files joined: their own batches, from which rejects take their source."""

    @property
    def records(self) -> Batch | Chunk | Span:  # TRANSITIONAL: piece -> records
        return self.piece


@dataclass(frozen=True, slots=True)
class SourceOpened:
    """A source that holds windows open from now on, even before its first record."""

    source: str


@dataclass(frozen=True, slots=True)
class SourceEnded:
    """A source that holds no window open any longer. If it gives records again, it is open again."""

    source: str


@dataclass(frozen=True, slots=True)
class Tick:
    """The timer. The pump has no clock of its own for anything that shows in results."""

    now_ms: int
    quiet_until_ms: Mapping[str, int]
    """For each source with no backlog: the moment up to which it is known to have had nothing more to give."""


@dataclass(frozen=True, slots=True)
class EndOfInput:
    """A finite input is over: one last tick, and with `close_windows` every window is reported."""

    now_ms: int
    close_windows: bool
    position: int | None = None
    """Committed with the last tick, for a feed that must not give it twice."""


@dataclass(frozen=True, slots=True)
class KernelCall:
    """A call to the keeper's kernel, from a feed that shares out the work itself, as on Spark."""

    method: str
    arguments: tuple[object, ...]
    take: Callable[[KernelOutput], None]
    """Gets the outcome, once and in its turn. The sink does not."""
    size: int = 0
    """The bytes in the arguments, which are held until the next commit."""


Event = RecordsArrived | SourceOpened | SourceEnded | Tick | EndOfInput | KernelCall


class EventSource(Protocol):
    async def next(self) -> Event | None:
        """The next event, waiting for one if need be. After `None` the pump commits, frees its workers and returns."""


@dataclass(slots=True)
class OutputBatch:
    """What came of some events."""

    records: list[Lines] = field(default_factory=list)
    results: list[Lines] = field(default_factory=list)
    rejects: list[Reject] = field(default_factory=list)
    log: list[str] = field(default_factory=list)
    counts: dict[str, int] = field(default_factory=dict)
    """What else users should be able to count, such as `undated` records and `suppressed` alerts."""
    arrival_ms: int = 0
    """When the input arrived, or the time of the tick. One output never mixes input from two days of arrival."""


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """The kernel's state: all of it, or what changed since the checkpoint before."""

    data: bytes
    is_full: bool


class Sink(Protocol):
    async def restore(self) -> Sequence[bytes]:
        """The last committed full checkpoint and the changes since, oldest first."""

    async def write(self, output: OutputBatch) -> None:
        """Take output, in order. None of it counts until the next commit."""

    async def commit(self, position: int | None, checkpoint: Checkpoint | None) -> None:
        """Make the output so far, the feed's position and the state durable as one. `None` leaves a part as it is."""
