"""The driver loop's input and output. `run`, `test`, `replay` and `stream` differ only in their source and sink."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from tailrace.records.batch import Batch, Chunk, LineFormat, Reject
from tailrace.records.episodes import EpisodeChange
from tailrace.records.splits import InputSplit
from tailrace.stream.script.output import KernelOutput
from tailrace.stream.script.output import Lines as Lines


@dataclass(frozen=True, slots=True)
class RecordsArrived:
    """Records from one source."""

    records: Batch | Chunk | InputSplit
    arrival_ms: int
    position: int
    """The offset from which the source resumes once these records are committed."""
    format: LineFormat = "auto"
    """How to read the lines of an input split."""
    parts: Sequence[Batch] = ()
    """If several small files were joined: the batch of each file, so that rejects name the right source."""
    stored_ms: int | None = None
    """When a bucket stored the records. That is after `arrival_ms` if they came through another bucket."""


@dataclass(frozen=True, slots=True)
class SourceOpened:
    """A source starts to hold back the watermark, even before its first record."""

    source: str
    now_ms: int | None = None
    """The wall time. If that has gone back since an earlier event, the watermark goes back before the next record."""


@dataclass(frozen=True, slots=True)
class SourceEnded:
    """A source no longer holds back the watermark. More records from that source open it again."""

    source: str


@dataclass(frozen=True, slots=True)
class Tick:
    """A processing-time timer. Time arrives as an event, so results never depend on the driver's own clock."""

    now_ms: int
    quiet_until_ms: Mapping[str, int]
    """For each idle source: the wall time up to which it is known to have had no more records."""


@dataclass(frozen=True, slots=True)
class EndOfInput:
    """The end of a bounded input. It causes a last tick, and with `close_windows` every open window is emitted."""

    now_ms: int
    close_windows: bool
    position: int | None = None
    """An offset to commit with the last tick, for a source that must not repeat this event."""


@dataclass(frozen=True, slots=True)
class KernelCall:
    """A direct call to the stateful worker's kernel, from a source that partitions the work itself, as on Spark."""

    method: str
    arguments: tuple[object, ...]
    on_output: Callable[[KernelOutput], None]
    """Receives the output in place of the sink, exactly once and in event order."""
    size: int = 0
    """The size of the arguments in bytes. The driver holds them until the next commit."""


Event = RecordsArrived | SourceOpened | SourceEnded | Tick | EndOfInput | KernelCall


class EventSource(Protocol):
    async def next(self) -> Event | None:
        """Wait for the next event. After `None`, the driver commits, releases its workers and returns."""


@dataclass(slots=True)
class OutputBatch:
    """The output of one event, as the sink receives it."""

    records: list[Lines] = field(default_factory=list)
    results: list[Lines] = field(default_factory=list)
    rejects: list[Reject] = field(default_factory=list)
    log: list[str] = field(default_factory=list)
    counts: dict[str, int] = field(default_factory=dict)
    """Metrics for users, such as the number of `undated` records and `suppressed` alerts."""
    arrival_ms: int = 0
    """The input's arrival time, or the tick's time. One batch never mixes input from two days of arrival."""
    source: str = ""
    first_arrival_ms: int | None = None
    """With `source`: where the input came from, and when it reached the first bucket of a chain."""
    episodes: list[EpisodeChange] = field(default_factory=list)
    passed_checks: int = 0


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """The kernel's state: full, or incremental since the previous checkpoint."""

    data: bytes
    is_full: bool


class Sink(Protocol):
    async def restore(self) -> Sequence[bytes]:
        """The last committed full checkpoint and the incremental ones after it, oldest first."""

    async def write(self, output: OutputBatch) -> None:
        """Accept output, in order. It takes effect only at the next commit."""

    async def commit(self, position: int | None, checkpoint: Checkpoint | None) -> None:
        """Atomically persist the output so far, the source's offset and the state. `None` leaves a part unchanged."""
