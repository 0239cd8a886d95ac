"""What a run notes about each day of arrival, so that a replay of the day starts and ends where the run did.

A window that is open at midnight is reported on one of the two days, and which one depends on the timer. Without these
notes, a replay would lose such a window or report it twice.
"""

import msgspec

from tailrace.clock import day_of

DAY_MARKS = "day/"


class DayEnd(msgspec.Struct):
    """The last tick that came before the next day's first record."""

    now_ms: int
    open_sources: list[str]
    quiet_until_ms: dict[str, int] = {}
    closes_windows: bool | None = None
    """`None` for a plain tick; otherwise a finite input ended here."""


class ArrivalDays:
    def __init__(self, last_arrival_ms: int | None) -> None:
        self._spans = [(0, last_arrival_ms)] if last_arrival_ms else []
        self._ends: dict[str, DayEnd] = {}

    def note_arrival(self, moment_ms: int) -> None:
        if self._spans and day_of(self._spans[-1][1]) == day_of(moment_ms):
            self._spans[-1] = (self._spans[-1][0], moment_ms)
        else:
            self._spans.append((moment_ms, moment_ms))

    def note_end(self, end: DayEnd) -> None:
        if self._spans:
            self._ends[day_of(self._spans[-1][1])] = end

    def arrival_behind(self, moment_ms: int) -> int:
        """What a tick gives came of the input before it, and is stored with that input's day."""
        return next((min(moment_ms, last) for first, last in reversed(self._spans) if first <= moment_ms), moment_ms)

    def take_marks(self) -> dict[str, bytes]:
        ends, self._ends = self._ends, {}
        return {DAY_MARKS + day: msgspec.msgpack.encode(end) for day, end in ends.items()}
