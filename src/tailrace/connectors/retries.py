"""A connector's failures in a row: when to try again, when to tell someone, and when `run --once` gives up."""

import asyncio
import time
from datetime import timedelta

from tailrace.config.values import format_duration
from tailrace.connectors.context import ConnectorContext
from tailrace.errors import TailraceError
from tailrace.retry import backoff

FIRST_DELAY = timedelta(seconds=0.5)
STUCK_AFTER = timedelta(seconds=30)
MOST_TRIES = 5


class ConnectorUnavailable(TailraceError):
    """The other side may work later. The message is fit to be shown."""

    def __init__(self, cause: str, retry_after: timedelta = timedelta()) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


class RetryPolicy:
    def __init__(self, context: ConnectorContext, subsystem: str, label: str) -> None:
        self._context = context
        self._subsystem = subsystem
        self._label = label
        self._failures = 0
        self._since = 0.0
        self._is_reported = False

    async def wait_out(self, error: ConnectorUnavailable, *, may_give_up: bool) -> None:
        """Wait until it is time for the next try, or raise `TailraceError`."""
        if not self._failures:
            self._since = time.monotonic()
        self._failures += 1
        lasted = timedelta(seconds=round(time.monotonic() - self._since))
        delay = max(backoff(self._failures, FIRST_DELAY), error.retry_after)
        cause = str(error).rstrip(".")
        if may_give_up and (self._failures >= MOST_TRIES or max(lasted, delay) > STUCK_AFTER):
            raise TailraceError(f"{self._label}: {cause}. The next run goes on from here.")
        self.warn(f"{cause}. Trying again in {format_duration(delay)}.")
        if max(lasted, error.retry_after) >= STUCK_AFTER and not self._is_reported:
            self._is_reported = True
            self._context.report_failure(f"{self._label} is stuck: {cause}.")
        await asyncio.sleep(delay.total_seconds())

    def is_over(self) -> None:
        if self._failures:
            self._context.journal.log("INFO", self._subsystem, f"{self._label} works again.")
        self._failures, self._is_reported = 0, False

    def warn(self, message: str) -> None:
        self._context.journal.log("WARN", self._subsystem, f"{self._label}: {message}")
