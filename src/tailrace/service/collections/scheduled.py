"""One scheduled collection: its schedule, its runs, and a small store with the report of each stream and day."""

import asyncio
import time
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from hashlib import sha256
from pathlib import Path
from typing import Literal

import msgspec

from tailrace.bucket.load import load_node_settings
from tailrace.config.document import Document
from tailrace.config.home import tailrace_home
from tailrace.config.settings import validate
from tailrace.connectors.context import ConnectorContext
from tailrace.connectors.table import check_connectors
from tailrace.errors import TailraceError
from tailrace.harvest.timer import SYSTEM_CLOCK, ScheduleTimer
from tailrace.pipeline.failures import FailureReporter
from tailrace.service.access import HIDDEN_PROBLEM, Caller, checked_name
from tailrace.service.collections.child import ChildRequest, StreamReport, run_in_child
from tailrace.service.collections.settings import ScheduleSettings, days_to_collect
from tailrace.service.placement import Ownership, Placement, ServiceJob
from tailrace.service.tasks import describe_error, log, wait_for_event
from tailrace.store.journal import Journal

_REPORT_PREFIX = "account/"
_PROGRESS_KEY = "progress"
_MAX_SLEEP_S = 60  # the system clock may step, or the machine may be suspended
_CLAIM_INTERVAL_S = 1
_HIDDEN_ERROR = "It failed, and admins can see why."
"""Shown to non-admins, because the real error may name the host's paths and quote any record."""
_RETRY_AFTER_S = 900


@dataclass(frozen=True)
class CollectionStatus:
    name: str
    file: str
    state: Literal["running", "waiting", "invalid"]
    next_run: datetime | None
    problem: str | None
    days: list[StreamReport]
    """The report of each stream for the latest days, and for every day that has failed. Newest day first."""
    node: str | None = None
    """In a cluster, the URL of the node that runs the collection. Only that node has the latest reports."""


class _ScheduleState(msgspec.Struct):
    first_day: date
    last_run: datetime | None = None
    definition: str = ""
    """The hash of the text that was run last."""


@dataclass(frozen=True)
class CollectionDefinition:
    path: Path
    text: str
    settings: ScheduleSettings
    streams: tuple[str, ...] = ()

    @classmethod
    async def load(cls, document: Document, text: str) -> "CollectionDefinition":
        definition = cls(document.path, text, validate(ScheduleSettings, document))
        check_connectors((), (), load_node_settings().kafka, definition.settings.on_failure)
        await run_in_child(definition.request([]))
        return replace(definition, streams=tuple(document.data["streams"]))

    @property
    def name(self) -> str:
        return checked_name(f"/{self.path.stem}")

    @property
    def digest(self) -> str:
        return sha256(self.text.encode()).hexdigest()

    def request(self, days: list[date]) -> ChildRequest:
        root = self.settings.root or self.path.parent
        return ChildRequest(self.text, str(self.path), str(self.settings.fout), str(root), days)


def _yesterday() -> date:
    return SYSTEM_CLOCK.now().date() - timedelta(days=1)


class ScheduledCollection:
    """Claims its job from the placement, and runs it whenever it is due. `ServedFolder` owns it."""

    def __init__(self, definition: CollectionDefinition, placement: Placement, run_lock: asyncio.Lock) -> None:
        self.definition = definition
        self._edit_problem: str | None = None
        self._placement = placement
        self._job = ServiceJob(f"collection:{definition.name}", (_REPORT_PREFIX, _PROGRESS_KEY))
        self._run_lock = run_lock
        self._reports: dict[str, StreamReport] = {}
        self._progress = _ScheduleState(_yesterday())
        self._timer: ScheduleTimer | None = None
        """`None` if a run is due, because the present definition has not run yet."""
        self._is_owned = False
        self._run_requested = asyncio.Event()
        self._retry_at: float | None = None
        self._failure: str | None = None
        self._is_running = False
        self._task = asyncio.create_task(self._claim_and_serve())

    def status(self, days: int | None, caller: Caller) -> CollectionStatus:
        reports = sorted(filter(self._is_current, self._reports.values()), key=lambda r: (-r.day.toordinal(), r.stream))
        shown = set(list(dict.fromkeys(report.day for report in reports))[:days])
        shown.update(report.day for report in reports if report.error)
        problem = self._edit_problem or self._failure
        return CollectionStatus(
            self.definition.name,
            self.definition.path.name,
            "running" if self._is_running else "waiting",
            self._next_run() if self._is_owned and not self._is_running else None,
            problem if caller.is_admin or not problem else HIDDEN_PROBLEM,
            [
                report if caller.is_admin or not report.error else replace(report, error=_HIDDEN_ERROR)
                for report in reports
                if report.day in shown
            ],
            self._placement.url if self._is_owned else next(iter(self._placement.nodes_running(self._job.name)), None),
        )

    def redefine(self, definition: CollectionDefinition) -> None:
        if definition.text != self.definition.text:
            self.run_now()
        self.definition, self._edit_problem = definition, None

    def refuse_edit(self, problem: str | None) -> None:
        self._edit_problem = problem

    def run_now(self) -> None:
        self._run_requested.set()

    def withdraw(self) -> None:
        self._placement.withdraw(self._job.name)

    async def close(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])

    def _is_current(self, report: StreamReport) -> bool:
        """A failure no longer counts once no run would try that stream and day again."""
        is_tried = report.stream in self.definition.streams and report.day >= self._first_day()
        return report.day <= _yesterday() and (is_tried or not report.error)

    def _first_day(self) -> date:
        return self.definition.settings.since or min(self._progress.first_day, _yesterday())

    def _next_run(self) -> datetime:
        if self._retry_at is None and self._timer:
            return self._timer.due
        return SYSTEM_CLOCK.now() + timedelta(seconds=self._seconds_left())

    def _seconds_left(self) -> float:
        if self._retry_at is not None:
            return self._retry_at - time.monotonic()
        return self._timer.seconds_left() if self._timer else 0

    async def _claim_and_serve(self) -> None:
        try:
            while True:
                if isinstance(ownership := self._placement.claim(self._job), str):
                    self._run_requested.clear()
                    await asyncio.sleep(_CLAIM_INTERVAL_S)
                    continue
                try:
                    await self._serve_while_owned(ownership)
                finally:
                    self._is_owned = False
                    ownership.end()
        except Exception as error:  # a fault in one collection must not end the service
            self._failure = f"It stays stopped until the service restarts. {describe_error(error)}"
            self.withdraw()

    async def _serve_while_owned(self, ownership: Ownership) -> None:
        name = self.definition.name
        with closing(ownership.open_store(name, tailrace_home() / "service" / "collections")) as store:
            with store.view() as view:
                reports, progress = view.metadata(_REPORT_PREFIX), view.metadata_value(_PROGRESS_KEY)
            self._reports = {key: msgspec.json.decode(data, type=StreamReport) for key, data in reports.items()}
            self._progress = msgspec.json.decode(progress, type=_ScheduleState) if progress else self._progress
            self._journal = Journal(store, echo=lambda entry: log.warning("%s: %s", name, entry.message))
            self._is_owned = True
            async with asyncio.TaskGroup() as tasks:
                committing = tasks.create_task(self._journal.keep_committing())
                running = tasks.create_task(self._run_when_due())
                await asyncio.wait([ownership.revoked])
                running.cancel()
                await self._journal.sync()
                committing.cancel()

    async def _run_when_due(self) -> None:
        progress, settings, self._timer = self._progress, self.definition.settings, None
        if progress.last_run and progress.definition == self.definition.digest:
            self._timer = ScheduleTimer(settings.schedule, settings.timezone, progress.last_run)
            progress.last_run = min(progress.last_run, SYSTEM_CLOCK.now())  # or each restart would begin the wait anew
        await self._save_progress()
        while True:
            await self._wait_until_due()
            async with self._run_lock:
                await self._run()

    async def _wait_until_due(self) -> None:
        while not self._run_requested.is_set() and (wait := self._seconds_left()) > 0:
            await wait_for_event(self._run_requested, min(wait, _MAX_SLEEP_S))

    async def _run(self) -> None:
        self._run_requested.clear()
        definition, settings = self.definition, self.definition.settings
        timer = ScheduleTimer(settings.schedule, settings.timezone, SYSTEM_CLOCK.now())
        for key in [key for key, report in self._reports.items() if report.error and not self._is_current(report)]:
            del self._reports[key]
            self._journal.put({key: None})
        published = {(report.day, report.stream) for report in self._reports.values() if not report.error}
        done = {day for day, _ in published if all((day, stream) in published for stream in definition.streams)}
        days = days_to_collect(self._first_day(), _yesterday(), settings.recheck, done)
        failures: list[str] = []

        async def on_report(report: StreamReport) -> None:
            key = f"{_REPORT_PREFIX}{report.day}/{report.stream}"
            known = self._reports.get(key)
            if report.error and not (known and known.error == report.error):
                failures.append(f"{report.stream} {report.day} failed: {report.error}")
            if report.status != "unchanged" or not known or known.error:
                self._reports[key] = report
                await self._journal.add([], {key: msgspec.json.encode(report)})

        self._is_running = True
        try:
            await run_in_child(definition.request(days), on_report, self._placement.gate.preamble)
        except TailraceError as error:
            if self._failure != str(error):
                failures.append(str(error))
            self._failure = str(error)
            self._retry_at = time.monotonic() + min(_RETRY_AFTER_S, timer.seconds_left())
        else:
            self._failure = self._retry_at = None
            self._timer, self._progress.last_run, self._progress.definition = timer, timer.last, definition.digest
        finally:
            self._is_running = False
        await self._report_failures(failures)
        await self._save_progress()

    async def _report_failures(self, failures: list[str]) -> None:
        if failures:
            log.error("%s: %s", self.definition.name, message := "\n".join(failures))
            context = ConnectorContext(self._journal, load_node_settings().kafka, (), lambda problem: None)
            reporter = FailureReporter(self.definition.settings.on_failure, context)
            reporter.report("collection", "", message)
            await reporter.finish()

    async def _save_progress(self) -> None:
        await self._journal.add([], {_PROGRESS_KEY: msgspec.json.encode(self._progress)})
        await self._journal.sync()
