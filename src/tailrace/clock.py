"""Wall time as Tailrace stores it: epoch milliseconds, and days in UTC. A brief step of the system clock is ignored."""

import time
from datetime import UTC, datetime

DAY_MS = 86_400_000

_MAX_CORRECTION_MS = 2000
_STEP_HOLD_MS = 60_000
_STEP_HOLD_AT_START_MS = 10_000
"""A process that has only just started has little reason to prefer the time that it started with."""
_ELAPSED = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)  # both go on while the machine sleeps


class SteadyClock:
    """Follows the system clock, except that it takes a step only once the step has lasted.

    Until then, time passes as the monotonic clock says. An offset here is system time minus monotonic time.
    """

    def __init__(self, system_ms: int, elapsed_ms: int) -> None:
        self._started_ms = elapsed_ms
        self._offset = self._previous_offset = system_ms - elapsed_ms
        self._step = (self._offset, elapsed_ms)
        """The offset that the system clock has had lately, and the monotonic time at which it was first seen."""

    def read(self, system_ms: int, elapsed_ms: int) -> int:
        offset, (stepped_to, since_ms) = system_ms - elapsed_ms, self._step
        if not _is_near(offset, stepped_to):
            since_ms = elapsed_ms
        self._step = (offset, since_ms)
        hold_ms = _STEP_HOLD_AT_START_MS if since_ms - self._started_ms < _STEP_HOLD_MS else _STEP_HOLD_MS
        if _is_near(offset, self._offset) or _is_near(offset, self._previous_offset):  # an undone step needs no wait
            self._offset = offset
        elif elapsed_ms - since_ms >= hold_ms:
            self._previous_offset, self._offset = self._offset, offset
        return elapsed_ms + self._offset


def _is_near(offset: int, other: int) -> bool:
    return abs(offset - other) <= _MAX_CORRECTION_MS


def _readings() -> tuple[int, int]:
    return time.time_ns() // 1_000_000, time.clock_gettime_ns(_ELAPSED) // 1_000_000


_clock = SteadyClock(*_readings())


def now_ms() -> int:
    return _clock.read(*_readings())


def now() -> datetime:
    return datetime.fromtimestamp(now_ms() / 1000, UTC)


def day_of(moment_ms: int) -> str:
    """`YYYY-MM-DD`."""
    return time.strftime("%Y-%m-%d", time.gmtime(moment_ms // 1000))


def iso_time(moment_ms: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(moment_ms // 1000)) + f".{moment_ms % 1000:03}Z"
