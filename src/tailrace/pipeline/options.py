"""What a run of buckets is asked to do, and what it reports."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from tailrace.harvest.environment import TrialLimits
from tailrace.harvest.supervisor import StartLimiter
from tailrace.pipeline.alerts import CHANGES_COUNTER
from tailrace.store.log import LogEntry

_UNREPORTED = ("log", CHANGES_COUNTER)


@dataclass(frozen=True)
class RunOptions:
    once: bool = False
    final: bool = False
    reset_state: bool = False
    trial: TrialLimits | None = None
    is_served: bool = False
    """The service handles signals, and the bucket stays open for posted records after its scripts have ended."""
    harvests: bool = True
    """With `False`, no script runs, as when the bucket has moved to another node."""
    gate: StartLimiter = field(default_factory=StartLimiter)
    echo: Callable[[str, LogEntry], None] = lambda bucket, entry: None
    redact: Callable[[str], str] = str
    """Takes secrets out of a message before it is stored in the log."""
    on_failure: Callable[[str], None] = lambda message: None
    """Called with each failure of a script or a connector. Unlike the bucket's `on_failure`, it gets repeats too."""


@dataclass(frozen=True)
class RunReport:
    """What one run added to a bucket."""

    bucket: str
    counts: Counter[str]
    """Always `raw`, `records`, `results` and `rejects`. Others, such as `duplicates`, only if there were any."""
    open_windows: int
    failures: list[str]

    def __str__(self) -> str:
        shown = dict.fromkeys(["raw", "records", "results", "rejects", *sorted(self.counts)])
        text = ", ".join(f"{self.counts[name]:,} {name}" for name in shown if name not in _UNREPORTED) + "."
        if self.open_windows:
            windows = "1 window is" if self.open_windows == 1 else f"{self.open_windows:,} windows are"
            text += f" {windows} open and saved; run with --final to close them."
        return text
