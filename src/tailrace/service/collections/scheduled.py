"""One collection: waiting, running, and keeping each day's account in a small store of its own."""

import asyncio
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from hashlib import sha256
from pathlib import Path
from typing import Literal

import msgspec

from tailrace.bucket.load import load_node_settings
from tailrace.config.document import Document
from tailrace.config.home import tailrace_home
from tailrace.config.settings import validate
from tailrace.config.values import parse_day
from tailrace.connectors.check import check_connectors
from tailrace.connectors.context import ConnectorContext
from tailrace.errors import TailraceError
from tailrace.pipeline.failures import FailureReporter
from tailrace.service.access import HIDDEN_PROBLEM, Caller, checked_name
from tailrace.service.collections.child import Account, Order, carry_out
from tailrace.service.collections.settings import ScheduleSettings, days_to_collect
from tailrace.service.faults import explain, log
from tailrace.service.placement import Job, Placement, Tenure
from tailrace.service.waiting import sleep_unless
from tailrace.store.journal import Journal

_ACCOUNTS = "account/"
_PROGRESS = "progress"
_LONGEST_SLEEP_S = 60  # the loop's clock stands still while a machine is suspended
_ASK_PLACEMENT_EVERY_S = 1
_HIDDEN_ERROR = "It failed, and admins can see why."
"""An error may name the host's paths, and quote any record."""
_RETRY_AFTER = timedelta(minutes=15)


@dataclass(frozen=True)
class CollectionStatus:
    name: str
    file: str
    state: Literal["running", "waiting"]
    next_run: datetime | None
    problem: str | None
    days: list[Account]
    """Each stream's account, newest day first."""
    node: str | None = None
    """In a cluster, the URL of the node that runs it. Only that one has the latest accounts."""


class _Progress(msgspec.Struct):
    first_day: date
    last_run: datetime | None = None
    definition: str = ""
    """The hash of the text that was run last."""


@dataclass(frozen=True)
class Definition:
    path: Path
    text: str
    settings: ScheduleSettings
    streams: tuple[str, ...] = ()

    @classmethod
    async def checked(cls, document: Document, text: str) -> "Definition":
        definition = cls(document.path, text, validate(ScheduleSettings, document))
        check_connectors((), (), load_node_settings().kafka, definition.settings.on_failure)
        await carry_out(definition.order([]))
        return replace(definition, streams=tuple(document.data["streams"]))

    @property
    def name(self) -> str:
        return checked_name(f"/{self.path.stem}")

    @property
    def digest(self) -> str:
        return sha256(self.text.encode()).hexdigest()

    def order(self, days: list[date]) -> Order:
        root = self.settings.root or self.path.parent
        return Order(self.text, str(self.path), str(self.settings.fout), str(root), days)


class ScheduledCollection:
    def __init__(self, definition: Definition, placement: Placement, one_at_a_time: asyncio.Lock) -> None:
        self.definition = definition
        self.edit_problem: str | None = None
        self._placement = placement
        self._job = Job(f"collection:{definition.name}", (_ACCOUNTS, _PROGRESS))
        self._one_at_a_time = one_at_a_time
        self._accounts: dict[str, Account] = {}
        self._progress = _Progress(parse_day("yesterday"))
        self._is_here = False
        self._asked = asyncio.Event()
        self._retry_at: datetime | None = None
        self._failure: str | None = None
        self._is_running = False
        self._task = asyncio.create_task(self._keep())

    def status(self, days: int, caller: Caller) -> CollectionStatus:
        accounts = sorted(self._accounts.values(), key=lambda account: (-account.day.toordinal(), account.stream))
        shown = set(list(dict.fromkeys(account.day for account in accounts))[:days])
        problem = self.edit_problem or self._failure
        return CollectionStatus(
            self.definition.name,
            self.definition.path.name,
            "running" if self._is_running else "waiting",
            self._due() if self._is_here and not self._is_running else None,
            problem if caller.is_admin or not problem else HIDDEN_PROBLEM,
            [
                account if caller.is_admin or not account.error else replace(account, error=_HIDDEN_ERROR)
                for account in accounts
                if account.day in shown
            ],
            self._placement.url if self._is_here else next(iter(self._placement.runners(self._job.name)), None),
        )

    def redefine(self, definition: Definition) -> None:
        if definition.text != self.definition.text:
            self.run_now()
        self.definition, self.edit_problem = definition, None

    def run_now(self) -> None:
        self._asked.set()

    def withdraw(self) -> None:
        self._placement.withdraw(self._job.name)

    async def close(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])

    def _due(self) -> datetime:
        settings, last_run = self.definition.settings, self._progress.last_run
        if not last_run or self._progress.definition != self.definition.digest:
            return self._retry_at or datetime.now(UTC)
        return self._retry_at or settings.schedule.after(last_run, settings.timezone)

    async def _keep(self) -> None:
        try:
            while True:
                if isinstance(tenure := self._placement.claim(self._job), str):
                    self._asked.clear()
                    await asyncio.sleep(_ASK_PLACEMENT_EVERY_S)
                    continue
                try:
                    await self._serve(tenure)
                finally:
                    self._is_here = False
                    tenure.end()
        except Exception as error:  # a fault in one collection must not end the service
            self._failure = f"It stays stopped until the service restarts. {explain(error)}"
            self.withdraw()

    async def _serve(self, tenure: Tenure) -> None:
        name = self.definition.name
        with closing(tenure.open_store(name, tailrace_home() / "service" / "collections")) as store:
            with store.view() as view:
                accounts, progress = view.marks(_ACCOUNTS), view.mark(_PROGRESS)
            self._accounts = {mark: msgspec.json.decode(data, type=Account) for mark, data in accounts.items()}
            self._progress = msgspec.json.decode(progress, type=_Progress) if progress else self._progress
            self._journal = Journal(store, echo=lambda entry: log.warning("%s: %s", name, entry.message))
            self._is_here = True
            async with asyncio.TaskGroup() as tasks:
                committing = tasks.create_task(self._journal.keep_committing())
                running = tasks.create_task(self._run_when_due())
                await asyncio.wait([tenure.revoked])
                running.cancel()
                await self._journal.sync()
                committing.cancel()

    async def _run_when_due(self) -> None:
        await self._save_progress()
        while True:
            await self._wait_until_due()
            async with self._one_at_a_time:
                await self._run()

    async def _wait_until_due(self) -> None:
        while not self._asked.is_set() and (left := (self._due() - datetime.now(UTC)).total_seconds()) > 0:
            await sleep_unless(self._asked, min(left, _LONGEST_SLEEP_S))

    async def _run(self) -> None:
        self._asked.clear()
        definition, settings, started = self.definition, self.definition.settings, datetime.now(UTC)
        published = {(account.day, account.stream) for account in self._accounts.values() if not account.error}
        done = {day for day, _ in published if all((day, stream) in published for stream in definition.streams)}
        first = settings.since or self._progress.first_day
        days = days_to_collect(first, parse_day("yesterday"), settings.recheck, done)
        failures: list[str] = []

        async def take(account: Account) -> None:
            mark = f"{_ACCOUNTS}{account.day}/{account.stream}"
            known = self._accounts.get(mark)
            if account.error and not (known and known.error == account.error):
                failures.append(f"{account.stream} {account.day} failed: {account.error}")
            if account.status != "unchanged" or not known or known.error:
                self._accounts[mark] = account
                await self._journal.add([], {mark: msgspec.json.encode(account)})

        self._is_running = True
        try:
            await carry_out(definition.order(days), take, self._placement.gate.preamble)
        except TailraceError as error:
            if self._failure != str(error):
                failures.append(str(error))
            self._failure = str(error)
            self._retry_at = min(datetime.now(UTC) + _RETRY_AFTER, settings.schedule.after(started, settings.timezone))
        else:
            self._failure = self._retry_at = None
            self._progress.last_run, self._progress.definition = started, definition.digest
        finally:
            self._is_running = False
        await self._tell(failures)
        await self._save_progress()

    async def _tell(self, failures: list[str]) -> None:
        if failures:
            log.error("%s: %s", self.definition.name, message := "\n".join(failures))
            context = ConnectorContext(self._journal, load_node_settings().kafka, (), lambda trouble: None)
            reporter = FailureReporter(self.definition.settings.on_failure, context)
            reporter.report("collection", "", message)
            await reporter.finish()

    async def _save_progress(self) -> None:
        await self._journal.add([], {_PROGRESS: msgspec.json.encode(self._progress)})
        await self._journal.sync()
