"""A bucket's status as the API shows it, and the recent samples for the page's charts."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from tailrace.pipeline.health import Failure

SAMPLE_S = 5
MAX_SAMPLES = 720
_MAX_BRIEF_LENGTH = 500
_MAX_BRIEF_FAILURES = 3

ReportedState = Literal["running", "failing", "suspended", "waiting", "standby", "stopped", "invalid"]


@dataclass(frozen=True)
class Counts:
    raw: int = 0
    records: int = 0
    results: int = 0
    rejects: int = 0


@dataclass(frozen=True)
class LastError:
    time: str
    message: str


@dataclass(frozen=True)
class Series:
    """One sample every `step_s` seconds, oldest first. Records and rejects are the increase during each step."""

    step_s: int
    end_ms: int
    records: list[int]
    rejects: list[int]
    lag: list[int]


@dataclass(frozen=True)
class BucketStatus:
    name: str
    state: ReportedState
    """`failing`: `failures` says why. `waiting`: it may not run here. `stopped`: it will be retried.

    `standby` means that another node runs the bucket. Only metrics show it; the API shows that node's state.
    """
    counts: Counts = field(default_factory=Counts)
    lag: int = 0
    """Raw records that the stream script has yet to see."""
    undelivered: int = 0
    """How many records the slowest output has yet to send."""
    open_alerts: int = 0
    last_error: LastError | None = None
    problem: str | None = None
    """Why the bucket is not running, or why its latest edit was refused."""
    description: str | None = None
    file: str | None = None
    """The file in the served folder that defines the bucket."""
    author: str | None = None
    """The name of the token that added the bucket."""
    is_sandboxed: bool = False
    nodes: tuple[str, ...] = ()
    """In a cluster, the URLs of the nodes that run the bucket. The state and counts are the first node's."""
    history: Series | None = None
    failures: tuple[Failure, ...] = ()
    """What has failed and not succeeded since, oldest first. A suspended or stopped bucket keeps its failures."""

    def brief(self) -> "BucketStatus":
        """Return a copy with shortened texts, for the heartbeat that carries every bucket's status each second."""
        error = self.last_error and replace(self.last_error, message=self.last_error.message[:_MAX_BRIEF_LENGTH])
        problem, description = (text and text[:_MAX_BRIEF_LENGTH] for text in (self.problem, self.description))
        failures = (replace(each, cause=each.cause[:_MAX_BRIEF_LENGTH]) for each in self.failures[:_MAX_BRIEF_FAILURES])
        return replace(self, last_error=error, problem=problem, description=description, failures=tuple(failures))


class History:
    """The last hour's samples, in memory. Samples that are all zero are not stored."""

    def __init__(self) -> None:
        self._samples: deque[tuple[int, int, int, int]] = deque(maxlen=MAX_SAMPLES)
        self._totals = (0, 0)

    def start_from(self, counters: Mapping[str, int]) -> None:
        self._totals = (counters["records"], counters["rejects"])

    def add_sample(self, step: int, counters: Mapping[str, int], lag: int) -> None:
        records, rejects = counters["records"] - self._totals[0], counters["rejects"] - self._totals[1]
        self.start_from(counters)
        if records or rejects or lag:
            self._samples.append((step, records, rejects, lag))

    def series(self, last_step: int, count: int, end_ms: int) -> Series:
        series = Series(SAMPLE_S, end_ms, [0] * count, [0] * count, [0] * count)
        for step, records, rejects, lag in reversed(self._samples):
            if (index := count - 1 - (last_step - step)) < 0:
                break
            series.records[index], series.rejects[index], series.lag[index] = records, rejects, lag
        return series
