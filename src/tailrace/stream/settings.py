"""The `stream:` section of a bucket file."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Literal

from tailrace.config.document import Location
from tailrace.config.settings import Settings
from tailrace.config.values import (
    AnyValue,
    Count,
    Duration,
    Encoding,
    ExistingFile,
    PositiveDuration,
    Size,
    format_duration,
)

MAX_OVERLAP = 10_000
MIN_MEMORY = 256 << 20


@dataclass(frozen=True, kw_only=True)
class Window(Settings):
    size: PositiveDuration
    """How long a window is. Windows are aligned to 1970, include their start and exclude their end."""
    slide: PositiveDuration | None = None
    """How far apart windows start. The default is `size`, so that they do not overlap."""
    lateness: Duration = timedelta(minutes=1)
    """How long after its end a window waits for records that come out of order."""

    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        return {"size": value} if isinstance(value, str) else value

    def conflicts(self) -> Iterator[tuple[Location, str]]:
        if self.slide is None:
            return
        slide, size = f"window.slide ({format_duration(self.slide)})", f"window.size ({format_duration(self.size)})"
        if self.slide > self.size:
            yield ("slide",), f"{slide} is longer than {size}, so some records would be in no window."
        elif self.size > self.slide * MAX_OVERLAP:
            yield ("slide",), f"{slide} is too short for {size}: a record would be in over {MAX_OVERLAP:,} windows."


@dataclass(frozen=True, kw_only=True)
class Alerts(Settings):
    cooldown: Duration = timedelta(hours=1)
    """How long after an alert the repeats within its episode are counted and not sent. A new episode always fires."""
    resolve: bool = True
    """Whether to send `resolved` when an episode ends."""
    silence: PositiveDuration | None = None
    """Send `silent` for a key that has had no record for this long."""
    for_: Duration = timedelta(0)
    """How long a key must go on emitting before it fires."""
    keep_firing_for: Duration = timedelta(0)
    """How long a firing key must go on emitting nothing before it is resolved."""
    early: bool = False
    """Fire as soon as a record makes an open window emit. Only for rules that more records cannot make false."""


@dataclass(frozen=True, kw_only=True)
class LookupTable(Settings):
    path: ExistingFile
    """A CSV, TSV or JSON file. It is read when the stream starts."""
    key: str
    """The column in which `tables.NAME.get(key)` looks."""
    encoding: Encoding = "utf-8"
    """The file's encoding."""


@dataclass(frozen=True, kw_only=True)
class StreamSettings(Settings):
    script: str | None = None
    """The JavaScript itself."""
    script_file: ExistingFile | None = None
    """A file that holds the JavaScript."""
    params: dict[str, AnyValue] = field(default_factory=dict)
    """Values that the script reads as `params.NAME`."""
    tables: dict[str, LookupTable] = field(default_factory=dict)
    """Lookup tables that the script reads as `tables.NAME`."""
    window: Window | None = None
    """Keep a state for each key and window of event time."""
    alerts: Alerts | None = None
    """Turn what the script emits into alerts that fire, repeat after a cooldown, and resolve."""
    tick: PositiveDuration = timedelta(seconds=3)
    """How often the timer ticks while input is live."""
    workers: Count | None = None
    """The maximum number of worker processes. The default is one for each core."""
    max_keys: Count = 1_000_000
    """The maximum number of keys. A key counts once in each open window. A record that needs one more is a reject."""
    ttl: PositiveDuration | None = None
    """Forget a key that has had no record for this long."""
    cpu_limit: PositiveDuration = timedelta(seconds=5)
    """The limit on processor time for one record."""
    memory_limit: Size = 1 << 30
    """The limit on memory for one worker, with its tables and state."""
    topology: Literal["JavaScriptTopology", "JavaScriptTopology2"] | None = None
    """The Aleph2 topology that the script was written for. `JavaScriptTopology` needs no script."""

    def conflicts(self) -> Iterator[tuple[Location, str]]:
        if self.script is not None and self.script_file is not None:
            yield ("script_file",), "script and script_file are both set. Keep one."
        if self.alerts and self.alerts.early and not self.window:
            yield ("alerts", "early"), "alerts.early needs a window. Without one, each record is judged at once."
        if self.memory_limit < MIN_MEMORY:
            yield (
                ("memory_limit",),
                f"memory_limit is too small for a worker to start. The least is {MIN_MEMORY >> 20}MB.",
            )
