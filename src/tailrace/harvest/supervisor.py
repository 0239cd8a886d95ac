"""Starting a script when it is due, and again when it fails."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from functools import partial

from tailrace.clock import iso_time, now_ms
from tailrace.config.values import format_duration
from tailrace.harvest.history import PastRun, history_with
from tailrace.harvest.run import SUBSYSTEM, ScriptExit, ScriptRunner
from tailrace.harvest.schedule import Interval, Schedule, next_poll
from tailrace.retry import LONGEST_DELAY, backoff
from tailrace.store.journal import Journal

_MAX_SLEEP_S = 60  # the loop's clock stands still while a machine is suspended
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


@dataclass
class ScriptSupervisor:
    """Decides when one script runs. Its bucket owns it."""

    runner: ScriptRunner
    journal: Journal
    stopping: asyncio.Event
    gate: StartLimiter
    schedule: Schedule | None
    zone: tzinfo
    after_run: Callable[[str | None], None]
    """Called after each run, with a message if it failed."""
    remembers_end: bool = False
    """A script that has ended for good does not run at the next start either, unless it has been changed."""

    def __post_init__(self) -> None:
        self._name = self.runner.script.name
        self._ended_key = f"harvest/{self._name}/ended"
        self._runs = 0
        self._report_idle_until(0)

    async def run_once(self) -> None:
        await self._run()

    async def keep_running(self) -> None:
        """Returns when the script has ended for good, or on `stopping`."""
        if await self._has_ended():
            self.journal.log("INFO", SUBSYSTEM, f"{self._name} has ended for good. It runs again when it is changed.")
        elif not self.runner.script.settings.watchdog_enabled:
            await self._run()
        elif self.schedule:
            await self._poll(self.schedule)
        else:
            await self._restart_until_success()
        if self.stopping.is_set():
            return
        if self.remembers_end:
            self._report_idle_until(None)  # the bucket stays open, so only the clock can close this script's windows
        else:
            self.journal.sources.pop(self._name, None)
            self.journal.notify()

    async def _has_ended(self) -> bool:
        if not self.remembers_end or (self.schedule and self.runner.script.settings.watchdog_enabled):
            return False
        return (
            await self.journal.read(lambda view: view.metadata_value(self._ended_key))
            == self.runner.script.fingerprint()
        )

    def _ends_for_good(self, outcome: ScriptExit) -> bool:
        if outcome.was_interrupted:
            return False
        return not self.runner.script.settings.watchdog_enabled or not (self.schedule or outcome.has_failed)

    async def _poll(self, schedule: Schedule) -> None:
        key = f"harvest/{self._name}/polled"
        saved, now = await self.journal.read(lambda view: view.metadata_value(key)), datetime.now(UTC)
        if saved:
            due = schedule.after(min(datetime.fromisoformat(saved.decode()), now), self.zone)
        elif isinstance(schedule, Interval):
            due = now
        else:
            due = schedule.after(now, self.zone)
            await self.journal.add([], {key: now.isoformat().encode()})
        if due > now:
            self.journal.log("INFO", SUBSYSTEM, f"{self._name} is next due at {due:%Y-%m-%dT%H:%M:%SZ}.")
        polled = max(due, now)  # polls that were missed while Tailrace was down become one
        while await self._sleep_until(polled):
            if (await self._run()).was_interrupted:
                return  # the poll is not marked as done, so it runs at the next start
            await self.journal.add([], {key: polled.isoformat().encode()})
            polled = next_poll(schedule, polled, max(datetime.now(UTC), polled), self.zone)

    async def _restart_until_success(self) -> None:
        failures = 0
        while (outcome := await self._run()).has_failed:
            failures = failures_in_a_row(failures, outcome)
            delay = backoff(failures)
            self.journal.log("INFO", SUBSYSTEM, f"{self._name} restarts in {format_duration(delay)}.")
            if not await self._sleep_until(datetime.now(UTC) + delay):
                return

    async def _run(self) -> ScriptExit:
        async with self.gate.slot():
            if self.stopping.is_set():
                return ScriptExit("was not started", has_failed=False, was_interrupted=True)
            return await self._run_now()

    async def _run_now(self) -> ScriptExit:
        started_ms, self._runs = now_ms(), self._runs + 1
        self.journal.log("INFO", SUBSYSTEM, f"{'Starting' if self._runs == 1 else 'Restarting'} {self._name}.")
        if not self.schedule:
            self._report_idle_until(None)
        outcome = await self.runner.run(self.stopping, self.gate.preamble)
        if not self.schedule:
            self._report_idle_until(now_ms())
        elif not (outcome.has_failed or outcome.was_interrupted or outcome.records):
            self._report_idle_until(started_ms)
        summary = _summary(self._name, outcome)
        self.journal.log("ERROR" if outcome.has_failed else "INFO", SUBSYSTEM, summary)
        reason = f" Its last message: {outcome.last_error}" if outcome.last_error else ""
        self.after_run(summary + reason if outcome.has_failed else None)
        if self.remembers_end:
            ended = self.runner.script.fingerprint() if self._ends_for_good(outcome) else None
            await self.journal.add([], {self._ended_key: ended})
        seconds = outcome.duration.total_seconds()
        past = PastRun(self._name, iso_time(started_ms), seconds, outcome.records, outcome.ending, outcome.has_failed)
        await self.journal.add([], await self.journal.read(partial(history_with, past)))
        await self.journal.sync()  # the next run must get this one's cursor
        return outcome

    def _report_idle_until(self, moment_ms: int | None) -> None:
        """Tell the stream until when the script is known to have had nothing to print. `None` means until now."""
        if self.runner.script.settings.stdout == "records":
            self.journal.sources[self._name] = moment_ms
            self.journal.notify()

    async def _sleep_until(self, moment: datetime) -> bool:
        """Return False if `stopping` was set first."""
        while not self.stopping.is_set() and (left := moment - datetime.now(UTC)) > timedelta():
            with suppress(TimeoutError):
                async with asyncio.timeout(min(left.total_seconds(), _MAX_SLEEP_S)):
                    await self.stopping.wait()
        return not self.stopping.is_set()


def _summary(name: str, outcome: ScriptExit) -> str:
    records = f"{outcome.records:,} record{'' if outcome.records == 1 else 's'}"
    return f"{name} {outcome.ending} ({outcome.duration.total_seconds():.2f} s, {records})."
