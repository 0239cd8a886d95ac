"""When a schedule is next due, whatever happens to the system clock."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo

from tailrace.clock import now as system_now
from tailrace.harvest.schedule import Interval, Schedule

_ON_TIME = timedelta(seconds=1)
_JITTER = timedelta(milliseconds=50)  # the two clocks are not read at the same instant
_SMALL_STEP = timedelta(minutes=1)
"""A time of day waits out a step back of up to this length, so that a correction of the clock repeats no run."""


@dataclass(frozen=True)
class Clock:
    """The time as schedules see it. Tests replace it."""

    now: Callable[[], datetime] = system_now
    monotonic: Callable[[], float] = time.monotonic
    sleep: Callable[[float], Awaitable[object]] = asyncio.sleep


SYSTEM_CLOCK = Clock()


class ScheduleTimer:
    """Remembers a schedule's last run on both clocks.

    An interval follows only the monotonic clock. A time of day follows the system clock, but after a step back the
    last run moves back too. Otherwise the next run would wait until the clock had caught up.
    """

    def __init__(self, schedule: Schedule, zone: tzinfo, last: datetime, clock: Clock = SYSTEM_CLOCK) -> None:
        """A `last` run in the future was recorded under a wrong clock, and counts as now."""
        self.schedule = schedule
        self.zone = zone
        self._clock = clock
        self._set_last(min(last, clock.now()))

    @property
    def last(self) -> datetime:
        """When the last run was due, by the system clock as it is set now."""
        by_elapsed_time = self._clock.now() - timedelta(seconds=self._clock.monotonic() - self._last_monotonic)
        step = by_elapsed_time - self._last
        has_stepped = abs(step) > _JITTER if isinstance(self.schedule, Interval) else step < -_SMALL_STEP
        return by_elapsed_time if has_stepped else self._last

    @property
    def due(self) -> datetime:
        return self.schedule.after(self.last, self.zone)

    def seconds_left(self) -> float:
        return (self.due - self._clock.now()).total_seconds()

    def start_run(self) -> None:
        """Count a run if one is due. All the runs that were missed become this one."""
        due, now = self.due, self._clock.now()
        if due <= now:
            self._set_last(due if now - due < _ON_TIME else now)

    def skip_missed(self) -> None:
        """Skip the runs that fell due during the run that has just ended."""
        if self.due <= (now := self._clock.now()):
            if isinstance(self.schedule, Interval):
                now -= (now - self.last) % self.schedule.length
            self._set_last(now)

    def _set_last(self, moment: datetime) -> None:
        self._last = moment
        self._last_monotonic = self._clock.monotonic() - (self._clock.now() - moment).total_seconds()
