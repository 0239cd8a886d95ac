"""Reporting failures to a bucket's `on_failure` targets. The same failure is reported at most once an hour."""

import asyncio
import time
from math import inf
from typing import NamedTuple

from tailrace.clock import iso_time, now_ms
from tailrace.connectors.context import ConnectorContext
from tailrace.connectors.declaration import OutputSettings
from tailrace.connectors.delivery import send_failure
from tailrace.store.health import NO_HEALTH, PartHealth

REPEAT_AFTER_S = 3600
_REJECTS_INTERVAL_S = 10
_MIN_REJECT_RATE = 0.01


class RejectCounts(NamedTuple):
    rejects: int
    raw: int

    @property
    def rate(self) -> float:
        return self.rejects / max(self.raw, self.rejects, 1)


def is_rise(before: RejectCounts, recent: RejectCounts) -> bool:
    """Whether the reject rate has doubled, or is over a half. A source that always has a few bad lines is normal."""
    return recent.rate >= _MIN_REJECT_RATE and recent.rate > min(2 * before.rate, 0.5)


class FailureReporter:
    def __init__(
        self, targets: tuple[OutputSettings, ...], context: ConnectorContext, rejects: PartHealth = NO_HEALTH
    ) -> None:
        """While `rejects` has a failure, most records are rejected, so a mere rise is not reported."""
        self._rejects = rejects
        self._targets = targets
        self._context = context
        self._reported_at: dict[tuple[str, str], float] = {}
        self._sending: set[asyncio.Task[None]] = set()
        self._counts = self._count()

    def report(self, kind: str, subject: str, message: str) -> None:
        if time.monotonic() - self._reported_at.get((kind, subject), -inf) < REPEAT_AFTER_S:
            return
        self._reported_at[kind, subject] = time.monotonic()
        event = {"bucket": self._context.bucket, "time": iso_time(now_ms()), "kind": kind, "message": message}
        for target in self._targets:
            task = asyncio.create_task(send_failure(target, self._context, event))
            self._sending.add(task)
            task.add_done_callback(self._sending.discard)

    def recovered(self, kind: str, subject: str) -> None:
        self._reported_at.pop((kind, subject), None)

    async def watch_rejects(self) -> None:
        while True:
            await self._context.journal.until(lambda: self._count() != self._counts)
            await asyncio.sleep(_REJECTS_INTERVAL_S)
            self._check_reject_rate()

    async def finish(self) -> None:
        self._check_reject_rate()
        await asyncio.gather(*self._sending)

    def _count(self) -> RejectCounts:
        counters = self._context.journal.counters
        return RejectCounts(counters["rejects"], counters["raw"])

    def _check_reject_rate(self) -> None:
        before, self._counts = self._counts, self._count()
        recent = RejectCounts(self._counts.rejects - before.rejects, self._counts.raw - before.raw)
        if is_rise(before, recent) and not self._rejects.failures:
            where = f"tailrace cat {self._context.bucket}:rejects"
            self.report("rejects", "", f"Rejects are rising: {recent.rejects:,} new ones. See them with: {where}")
