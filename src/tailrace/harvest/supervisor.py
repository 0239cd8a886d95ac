"""Starting a script when it is due, and again when it fails."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import datetime, tzinfo
from functools import partial
from math import inf
from pathlib import Path

from tailrace.clock import iso_time, now_ms
from tailrace.config.values import format_duration
from tailrace.harvest.history import PastRun, history_with
from tailrace.harvest.run import SUBSYSTEM, ScriptExit, ScriptRunner
from tailrace.harvest.schedule import Interval, Schedule
from tailrace.harvest.settings import HarvestSettings
from tailrace.harvest.timer import SYSTEM_CLOCK, Clock, ScheduleTimer
from tailrace.retry import LONGEST_DELAY, backoff
from tailrace.store.health import PartHealth
from tailrace.store.journal import Journal

HEALTHY_AFTER_S = 60
_MAX_SLEEP_S = 60  # the system clock may step, or the machine may be suspended
_EDIT_CHECK_S = 2
_MAX_CONCURRENT_STARTS = 16
_START_S = 0.5


class StartLimiter:
    """Staggers the starts of a process's scripts, so that hundreds of polls do not hold their buffers at once."""

    def __init__(self) -> None:
        self.preamble: Sequence[str] = ()
        """A command prefix for every script. A cluster's node uses one to tie its scripts to its lease."""
        self._slots = asyncio.Semaphore(_MAX_CONCURRENT_STARTS)

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        """Wait for a slot, and hold it until the run ends or has had time to start."""
        await self._slots.acquire()
        starting = asyncio.create_task(asyncio.sleep(_START_S))
        starting.add_done_callback(lambda _: self._slots.release())
        try:
            yield
        finally:
            starting.cancel()


def failures_in_a_row(before: int, outcome: ScriptExit) -> int:
    """Count a failed run. A run that lasted long was healthy, so it resets the count."""
    return 1 if outcome.duration >= LONGEST_DELAY else before + 1


def healthy_after_s(settings: HarvestSettings, next_poll_in_s: float) -> float:
    """How long a run must last to count as a success without ending.

    A script with `max_runtime_s` is meant to end, and so is one that has not yet outlasted its poll.
    """
    return inf if settings.max_runtime_s else max(HEALTHY_AFTER_S, next_poll_in_s)


@dataclass
class ScriptSupervisor:
    """Decides when one script runs, and whether it is failing. Its bucket owns it."""

    runner: ScriptRunner
    journal: Journal
    stopping: asyncio.Event
    gate: StartLimiter
    schedule: Schedule | None
    zone: tzinfo
    health: PartHealth
    after_run: Callable[[], None]
    remembers_end: bool = False
    """A script that has ended for good runs again only if it is changed or asked to, also after a restart."""
    clock: Clock = SYSTEM_CLOCK
    redact: Callable[[str], str] = str
    """Takes secrets out of a run's ending before it is stored."""

    def __post_init__(self) -> None:
        self.name = self.runner.script.name
        self.is_running = False
        self._ended_key = f"harvest/{self.name}/ended"
        self._failed_key = f"harvest/{self.name}/failed"
        self._failed_revision: bytes | None = None
        self._timer: ScheduleTimer | None = None
        self._requested = asyncio.Event()
        self._runs = 0
        self._report_idle_until(0)

    def run_now(self) -> bool:
        """Start a run without waiting for a poll or a restart. Return False if the script is running already."""
        if not self.is_running:
            self._requested.set()
        return not self.is_running

    async def run_once(self) -> None:
        await self._run()

    async def keep_running(self) -> None:
        """Returns on `stopping`. Without `remembers_end`, it also returns when the script has ended for good."""
        if self.health.failures:
            self._failed_revision = await self._saved(self._failed_key)
        if self.schedule and self.runner.script.settings.watchdog_enabled:
            return await self._poll(self.schedule)
        if not self.remembers_end or await self._saved(self._ended_key) != self.runner.script.fingerprint():
            await self._run_to_end()
        elif not self._is_edited_since_failure():
            self.journal.log("INFO", SUBSYSTEM, f"{self.name} has ended for good. It runs again when it is changed.")
        while self.remembers_end and not self.stopping.is_set():
            self._report_idle_until(None)  # the bucket stays open, so only the clock can close this script's windows
            if await self._wait(lambda: inf):
                await self._run_to_end()
        if not self.stopping.is_set():
            self.journal.sources.pop(self.name, None)
            self.journal.notify()
        return None

    async def _saved(self, key: str) -> bytes | None:
        return await self.journal.read(lambda view: view.metadata_value(key))

    def _is_edited_since_failure(self) -> bool:
        return bool(self.health.failures) and self._failed_revision != self.runner.script.revision()

    def _ends_for_good(self, outcome: ScriptExit) -> bool:
        if outcome.was_interrupted:
            return False
        return not self.runner.script.settings.watchdog_enabled or not (self.schedule or outcome.has_failed)

    async def _poll(self, schedule: Schedule) -> None:
        key = f"harvest/{self.name}/polled"
        saved, now = await self._saved(key), self.clock.now()
        if saved:
            last = datetime.fromisoformat(saved.decode())
        else:
            last = now - schedule.length if isinstance(schedule, Interval) else now
        self._timer = timer = ScheduleTimer(schedule, self.zone, last, self.clock)
        if last >= now:
            self.journal.put({key: now.isoformat().encode()})  # or each restart would begin the wait anew
        if timer.seconds_left() > 0 and not self._is_edited_since_failure():
            self.journal.log("INFO", SUBSYSTEM, f"{self.name} is next due at {timer.due:%Y-%m-%dT%H:%M:%SZ}.")
        while await self._wait(timer.seconds_left):
            timer.start_run()
            if (await self._run()).was_interrupted:
                return  # the poll is not marked as done, so it runs at the next start
            self.journal.put({key: timer.last.isoformat().encode()})
            timer.skip_missed()

    async def _run_to_end(self) -> None:
        """Run the script, and with a watchdog restart it until it succeeds."""
        failures = 0
        while (outcome := await self._run()).has_failed and self.runner.script.settings.watchdog_enabled:
            failures = failures_in_a_row(failures, outcome)
            delay = backoff(failures)
            self.journal.log("INFO", SUBSYSTEM, f"{self.name} restarts in {format_duration(delay)}.")
            if not await self._wait(self._countdown(delay.total_seconds())):
                return

    async def _run(self) -> ScriptExit:
        self.is_running = True
        self._requested.clear()
        try:
            async with self.gate.slot():
                if self.stopping.is_set():
                    return ScriptExit("was not started", has_failed=False, was_interrupted=True)
                return await self._run_and_record()
        finally:
            self.is_running = False

    async def _run_and_record(self) -> ScriptExit:
        started_ms, self._runs, revision = now_ms(), self._runs + 1, self.runner.script.revision()
        self.journal.log("INFO", SUBSYSTEM, f"{'Starting' if self._runs == 1 else 'Restarting'} {self.name}.")
        if not self.schedule:
            self._report_idle_until(None)
        recovery = asyncio.create_task(self._recover_when_healthy())
        try:
            outcome = await self.runner.run(self.stopping, self.gate.preamble)
        finally:
            recovery.cancel()
        if not self.schedule:
            self._report_idle_until(now_ms())
        elif not (outcome.has_failed or outcome.was_interrupted or outcome.records):
            self._report_idle_until(started_ms)
        self._judge(outcome, revision)
        self.after_run()
        if self.remembers_end:
            ended = self.runner.script.fingerprint() if self._ends_for_good(outcome) else None
            self.journal.put({self._ended_key: ended})
        seconds, ending = outcome.duration.total_seconds(), self.redact(outcome.ending)
        past = PastRun(self.name, iso_time(started_ms), seconds, outcome.records, ending, outcome.has_failed)
        self.journal.put(await self.journal.read(partial(history_with, past)))
        await self.journal.sync()  # the next run must get this one's cursor
        return outcome

    def _judge(self, outcome: ScriptExit, revision: bytes) -> None:
        """A run that a shutdown has interrupted is neither a failure nor a success."""
        summary = _summary(self.name, outcome)
        self.journal.log("ERROR" if outcome.has_failed else "INFO", SUBSYSTEM, summary)
        if outcome.has_failed:
            reason = f" Its last message: {outcome.last_error}" if outcome.last_error else ""
            self.health.fail(summary + reason, is_logged=True)
            self._failed_revision = revision
            self.journal.put({self._failed_key: revision})
        elif not outcome.was_interrupted:
            self.health.clear()

    async def _recover_when_healthy(self) -> None:
        seconds = healthy_after_s(self.runner.script.settings, self._timer.seconds_left() if self._timer else 0)
        if self.health.failures and seconds < inf:
            await self.clock.sleep(seconds)
            self.journal.log("INFO", SUBSYSTEM, f"{self.name} works again.")
            self.health.clear()

    def _report_idle_until(self, moment_ms: int | None) -> None:
        """Tell the stream until when the script is known to have had nothing to print. `None` means until now."""
        if self.runner.script.settings.stdout == "records":
            self.journal.sources[self.name] = moment_ms
            self.journal.notify()

    def _countdown(self, seconds: float) -> Callable[[], float]:
        end = self.clock.monotonic() + seconds
        return lambda: end - self.clock.monotonic()

    async def _wait(self, seconds_left: Callable[[], float]) -> bool:
        """Wait until a run is due or requested, or the failing script is edited. Return False on `stopping`."""
        is_watched = self.health.failures and isinstance(self.runner.script.source, Path)  # it is edited in place
        while not (self.stopping.is_set() or self._requested.is_set() or self._is_edited_since_failure()):
            if (left := seconds_left()) <= 0:
                break
            sleep = self.clock.sleep(min(left, _EDIT_CHECK_S if is_watched else _MAX_SLEEP_S))
            waits = [asyncio.ensure_future(each) for each in (sleep, self.stopping.wait(), self._requested.wait())]
            try:
                await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            finally:
                for wait in waits:
                    wait.cancel()
        return not self.stopping.is_set()


def _summary(name: str, outcome: ScriptExit) -> str:
    records = f"{outcome.records:,} record{'' if outcome.records == 1 else 's'}"
    return f"{name} {outcome.ending} ({outcome.duration.total_seconds():.2f} s, {records})."
