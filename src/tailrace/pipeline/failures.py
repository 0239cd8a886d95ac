"""Telling a bucket's `on_failure` what went wrong, without telling it the same thing every minute."""

import asyncio
import time
from math import inf
from typing import NamedTuple

from tailrace.clock import iso_time, now_ms
from tailrace.connectors.context import ConnectorContext
from tailrace.connectors.outputs import send_failure
from tailrace.connectors.settings import OutputSettings

REPEAT_AFTER_S = 3600
_REJECTS_GATHER_S = 10
_NOTABLE_SHARE = 0.01


class Tally(NamedTuple):
    rejects: int
    raw: int

    @property
    def share(self) -> float:
        return self.rejects / max(self.raw, self.rejects, 1)


def is_rise(before: Tally, lately: Tally) -> bool:
    """A source that always has a few bad lines is no news. Twice its usual share is, and so is half of its input."""
    return lately.share >= _NOTABLE_SHARE and lately.share > min(2 * before.share, 0.5)


class FailureReporter:
    def __init__(self, targets: tuple[OutputSettings, ...], context: ConnectorContext) -> None:
        self._targets = targets
        self._context = context
        self._told_at: dict[tuple[str, str], float] = {}
        self._sending: set[asyncio.Task[None]] = set()
        self._tally = self._count()

    def report(self, kind: str, subject: str, message: str) -> None:
        if time.monotonic() - self._told_at.get((kind, subject), -inf) < REPEAT_AFTER_S:
            return
        self._told_at[kind, subject] = time.monotonic()
        event = {"bucket": self._context.bucket, "time": iso_time(now_ms()), "kind": kind, "message": message}
        for target in self._targets:
            task = asyncio.create_task(send_failure(target, self._context, event))
            self._sending.add(task)
            task.add_done_callback(self._sending.discard)

    def recovered(self, kind: str, subject: str) -> None:
        self._told_at.pop((kind, subject), None)

    async def watch_rejects(self) -> None:
        while True:
            await self._context.journal.until(lambda: self._count() != self._tally)
            await asyncio.sleep(_REJECTS_GATHER_S)
            self._judge_rejects()

    async def finish(self) -> None:
        self._judge_rejects()
        await asyncio.gather(*self._sending)

    def _count(self) -> Tally:
        counters = self._context.journal.counters
        return Tally(counters["rejects"], counters["raw"])

    def _judge_rejects(self) -> None:
        before, self._tally = self._tally, self._count()
        lately = Tally(self._tally.rejects - before.rejects, self._tally.raw - before.raw)
        if is_rise(before, lately):
            where = f"tailrace cat {self._context.bucket}:rejects"
            self.report("rejects", "", f"Rejects are rising: {lately.rejects:,} new ones. See them with: {where}")
