"""Decides whether most of a bucket's recent records or checks were rejected, and finds the commonest cause."""

import asyncio
import re
import time
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice

from tailrace.records.batch import Reject
from tailrace.store.health import PartHealth

RECENT_RECORDS = 100
MIN_RECENT_RECORDS = 10
RECENT_S = 300
_JUDGE_AFTER_S = 1.0
_CAUSES_SAMPLED = 100
_MAX_CAUSES = 100
_MAX_CAUSE_LENGTH = 500
_RECORDS, _CHECKS = "", "checks"  # the stored names of the two failures
_VALUE = re.compile(r'(?:\d\w* ?)+|"[^"]*"')  # a number, a duration such as 4m 10s, or a quotation


@dataclass
class Tally:
    """What one stage, the reader or the script, made of some records."""

    records: float = 0
    rejects: Counter[str] = field(default_factory=Counter)
    """Estimated counts by cause. Causes that differ only in numbers and quoted values count as one."""
    examples: dict[str, str] = field(default_factory=dict)
    rejected: float = 0

    @property
    def share(self) -> float:
        return self.rejected / self.records if self.records else 0

    def add(self, records: int, rejects: Sequence[Reject]) -> None:
        self.records += max(records, len(rejects))  # a script may also reject a key when its window closes
        self.rejected += len(rejects)
        step = len(rejects) // _CAUSES_SAMPLED + 1
        for reject in islice(rejects, 0, None, step):
            cause = reject.cause[:_MAX_CAUSE_LENGTH]
            if (kind := _VALUE.sub("", cause)) in self.rejects or len(self.rejects) < _MAX_CAUSES:
                self.rejects[kind] += step
                self.examples.setdefault(kind, cause)

    def merge(self, other: "Tally", weight: float = 1) -> None:
        self.records += other.records * weight
        self.rejected += other.rejected * weight
        self.rejects.update({kind: round(count * weight) for kind, count in other.rejects.items()})
        self.examples = other.examples | self.examples


class RecentRecords:
    """A stage's last 100 records, or its last tally if that is larger. Of those over 5 minutes old, only 10 count."""

    def __init__(self) -> None:
        self._newest_first: deque[tuple[float, Tally]] = deque(maxlen=RECENT_RECORDS)

    def add(self, tally: Tally, now: float) -> None:
        if tally.records:
            self._newest_first.appendleft((now, tally))

    def total(self, now: float) -> Tally:
        total = Tally()
        for at, tally in self._newest_first:
            room = (RECENT_RECORDS if now - at <= RECENT_S else MIN_RECENT_RECORDS) - total.records
            if room <= 0:
                break
            total.merge(tally, min(room / tally.records, 1) if total.records else 1)
        return total


def commonest_cause(read: Tally, processed: Tally) -> str | None:
    """Return the commonest cause if most records were rejected by the reader or, having passed it, by the script."""
    passed = 1 - read.share
    if passed * (1 - processed.share) >= 0.5:
        return None
    causes = [
        (count / tally.records * weight, tally.examples[kind])
        for tally, weight in [(read, 1.0), (processed, passed)]
        for kind, count in tally.rejects.items()
    ]
    return max(causes)[1]


def split_failed_checks(rejects: Sequence[Reject]) -> tuple[list[Reject], list[Reject]]:
    """Separate rejected records from failed calls of `checkEmit`, which have no line."""
    return [each for each in rejects if each.line is not None], [each for each in rejects if each.line is None]


class RejectMonitor:
    """Keeps a bucket `failing` while most of its recent records are rejected. The running bucket owns it.

    The stages are tallied apart, because the script may be far behind the reader. The calls of `checkEmit` have a
    failure of their own, because one of them may stand for thousands of records.
    """

    def __init__(
        self,
        health: PartHealth,
        bucket: str | None,
        *,
        has_script: bool,
        has_check_emit: bool,
        judges_whole_run: bool,
        has_history: bool,
    ) -> None:
        """`bucket` is `None` for a trial, whose rejects are not stored."""
        self._health = health
        self._has_script = has_script
        self._has_check_emit = has_check_emit
        self._advice = f" See them with: tailrace cat {bucket}:rejects" if bucket else ""
        self._judges_whole_run = judges_whole_run
        self._read, self._processed = Tally(), Tally()
        self._recent = RecentRecords(), RecentRecords()
        self._checks, self._recent_checks = Tally(), RecentRecords()
        self._timer: asyncio.TimerHandle | None = None
        self._reported: dict[str, str] = {}
        if not has_check_emit:
            health.clear(_CHECKS)
        if has_history and not (judges_whole_run or _RECORDS in health.failures):
            for recent in self._recent:  # or the first bad line after a restart would be most of the records
                recent.add(Tally(MIN_RECENT_RECORDS), time.monotonic())

    def on_read(self, accepted: int, rejects: Sequence[Reject]) -> None:
        self._read.add(accepted + len(rejects), rejects)
        self._judge_soon()

    def on_processed(self, records: int, rejects: Sequence[Reject], passed_checks: int = 0) -> None:
        if self._has_check_emit:
            rejects, failed_checks = split_failed_checks(rejects)
            self._checks.add(passed_checks + len(failed_checks), failed_checks)
        self._processed.add(records, rejects)
        self._judge_soon()

    def judge(self) -> None:
        """Without new records, the last verdict stands."""
        self.cancel()
        if self._read.records or self._processed.records:
            self._judge_records(time.monotonic())
        if self._checks.records:
            self._judge_checks(time.monotonic())

    def _judge_records(self, now: float) -> None:
        for recent, tally in zip(self._recent, (self._read, self._processed), strict=True):
            recent.add(tally, now)
        self._read, self._processed = Tally(), Tally()
        read, processed = (recent.total(now) for recent in self._recent)
        if cause := commonest_cause(read, processed):
            self._fail(_RECORDS, "records were rejected", cause)
        elif processed.records or not self._has_script:  # else the script has yet to show that it works
            self._clear(_RECORDS)

    def _judge_checks(self, now: float) -> None:
        self._recent_checks.add(self._checks, now)
        self._checks = Tally()
        if cause := commonest_cause(Tally(), self._recent_checks.total(now)):
            self._fail(_CHECKS, "calls of checkEmit failed", cause)
        else:
            self._clear(_CHECKS)

    def _fail(self, name: str, what_happened: str, cause: str) -> None:
        if name not in self._reported or _VALUE.sub("", cause) != _VALUE.sub("", self._reported[name]):
            self._reported[name] = cause  # one example for as long as the cause lasts, or each would be logged
        most = "Most" if self._judges_whole_run else "Most of the recent"
        commonest = self._reported[name].rstrip(".")
        self._health.fail(f"{most} {what_happened}. The commonest cause: {commonest}.{self._advice}", name)

    def _clear(self, name: str) -> None:
        self._reported.pop(name, None)
        self._health.clear(name)

    def cancel(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None

    def _judge_soon(self) -> None:
        if not (self._timer or self._judges_whole_run):
            self._timer = asyncio.get_running_loop().call_later(_JUDGE_AFTER_S, self.judge)
