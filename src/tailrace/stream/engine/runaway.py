"""Tells a script that exceeds a limit on the odd record from one that keeps exceeding it."""

from collections.abc import Sequence

from tailrace.errors import TailraceError
from tailrace.stream.engine.workers.protocol import BETWEEN_STEPS

MAX_STRIKES = 5
STEPS_PER_STRIKE = 100
"""This many records within the limits make up for one that exceeded a limit."""


class RunawayScript(TailraceError):
    """The script keeps exceeding a limit. Trying again is useless until the script or the limit changes."""


class Strikes:
    """Counts the steps that a limit stopped, as a leaky bucket. A `Program` owns it, so it outlasts a driver loop.

    Each such step costs up to `cpu_limit` and a new worker, so a backlog of them would take days to become rejects.
    """

    def __init__(self) -> None:
        self._level = 0.0

    def __bool__(self) -> bool:
        return self._level > 0

    def check(self, stopped: Sequence[tuple[int, str]]) -> None:
        """Raise `RunawayScript` if the steps that were stopped so far in the current event are too many."""
        if stopped and self._level_after(stopped, 0) > MAX_STRIKES - 1:
            self._level = 0.0
            advice = "The script keeps exceeding this limit. Correct the script, or raise the limit."
            raise RunawayScript(f"{stopped[-1][1]}. {advice}")

    def add(self, stopped: Sequence[tuple[int, str]], records: int) -> None:
        """Account for a finished event."""
        self._level = self._level_after(stopped, records)

    def _level_after(self, stopped: Sequence[tuple[int, str]], records: int) -> float:
        level, done = self._level, 0
        for index in sorted(step if step > BETWEEN_STEPS else BETWEEN_STEPS - 1 - step for step, _ in stopped):
            level, done = _drained(level, index - done) + 1, index + 1
            if level > MAX_STRIKES - 1:
                return level
        return _drained(level, records - done)


def _drained(level: float, steps: int) -> float:
    return max(level - max(steps, 0) / STEPS_PER_STRIKE, 0)
