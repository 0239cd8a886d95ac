"""The retry policy: when to try again, when the bucket is failing, and when `run --once` gives up."""

import asyncio
import time
from datetime import timedelta

from tailrace.config.values import format_duration
from tailrace.connectors.context import ConnectorContext
from tailrace.errors import TailraceError
from tailrace.retry import backoff

FIRST_DELAY = timedelta(seconds=0.5)
STUCK_AFTER = timedelta(seconds=30)
MAX_TRIES = 5


class ConnectorUnavailable(TailraceError):
    """A failure that a later try may not have. The message is shown to users, so it must contain no secret."""

    def __init__(self, cause: str, retry_after: timedelta = timedelta()) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


class RetryPolicy:
    """Counts the consecutive failures of one connector, logs them, and backs off exponentially."""

    def __init__(self, context: ConnectorContext, subsystem: str, label: str) -> None:
        self.health = context.health
        self._context = context
        self._subsystem = subsystem
        self._label = label
        self._failures = 0
        self._failing_since = 0.0

    async def back_off(self, error: ConnectorUnavailable, *, may_give_up: bool) -> None:
        """Record a failure and sleep until the next try. Giving up raises `TailraceError`."""
        if not self._failures:
            self._failing_since = time.monotonic()
        self._failures += 1
        failing_for = timedelta(seconds=round(time.monotonic() - self._failing_since))
        delay = max(backoff(self._failures, FIRST_DELAY), error.retry_after)
        cause = str(error).rstrip(".")
        if may_give_up and (self._failures >= MAX_TRIES or max(failing_for, delay) > STUCK_AFTER):
            raise TailraceError(f"{self._label}: {cause}. The next run goes on from here.")
        warning = f"{self._label}: {cause}. Trying again in {format_duration(delay)}."
        self._context.journal.log("WARN", self._subsystem, warning)
        if max(failing_for, error.retry_after) >= STUCK_AFTER:
            self.health.fail(f"{self._label} is stuck: {cause}.")
        await asyncio.sleep(delay.total_seconds())

    def record_success(self) -> None:
        if self._failures:
            self._context.journal.log("INFO", self._subsystem, f"{self._label} works again.")
        self._failures = 0
        self.health.clear()
