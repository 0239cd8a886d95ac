"""One bucket of the service: starting, stopping, replacing and feeding it. Whoever changes it holds its `turn`."""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from tailrace.clock import iso_time, now_ms
from tailrace.errors import InvalidInput, TailraceError
from tailrace.pipeline.bucket import BucketRun
from tailrace.pipeline.options import RunOptions
from tailrace.pipeline.supervisor import drop_state, open_run
from tailrace.records.batch import Batch
from tailrace.retry import LONGEST_DELAY, backoff
from tailrace.service.access import Behind, Caller, Conflict, Elsewhere
from tailrace.service.buckets.admission import Version
from tailrace.service.buckets.leftovers import Leftovers
from tailrace.service.buckets.masking import without_foreign_details
from tailrace.service.buckets.status import BucketStatus, Counts, History, LastError, State
from tailrace.service.buckets.stored import is_stored, last_words, open_alerts
from tailrace.service.faults import explain, log
from tailrace.service.placement import Job, Placement, Tenure
from tailrace.service.registry import AddedBucket
from tailrace.store.log import LogEntry
from tailrace.store.writer import Store
from tailrace.stream.engine.pool import WorkerPool

_ASK_PLACEMENT_EVERY_S = 5
_LONGEST_RESTART_S = 10
_LONGEST_ERROR = 2000
_MOVING_MARKS = ("harvest/", "input/kafka")  # places in files and in other buckets mean nothing on another node


class Misfit(InvalidInput):
    """The saved state does not fit a new version, and the old one runs on."""


class Hosted:
    def __init__(self, name: str, pool: WorkerPool, placement: Placement) -> None:
        self.name = name
        self.turn = asyncio.Lock()
        self.version: Version | None = None
        """The last good one."""
        self.file: Path | None = None
        self.added: AddedBucket | None = None
        """The registry's document, as it was when last judged."""
        self.edit_problem: str | None = None
        self.is_suspended = False
        self.run: BucketRun | None = None
        self.history = History()
        self.open_alerts = 0
        self._pool = pool
        self._options = RunOptions(is_served=True, gate=placement.gate, echo=self._hear)
        self._placement = placement
        self._leftovers = Leftovers(pool)
        self._task: asyncio.Task[None] | None = None
        self._idle: tuple[State, str | None] = ("invalid", None)
        """Why there is no run."""
        self._counters: Counter[str] = Counter()
        self._last_error: LastError | None = None
        self._misfit: tuple[Version, str] | None = None
        """The last version that the saved state did not fit, and why."""
        self._results_seen = 0
        self._failures = 0
        self._retry_at: float | None = None

    @property
    def author(self) -> Caller | None:
        return self.added.author if self.added else None

    @property
    def counters(self) -> Counter[str]:
        return self.run.journal.counters if self.run else self._counters

    @property
    def lag(self) -> int:
        return self.run.backlog if self.run else 0

    @property
    def field_names(self) -> tuple[str, ...]:
        return self.run.field_names if self.run else ()

    def is_due_to_start(self, *, has_news: bool) -> bool:
        """With news from the placement, a bucket that waits for it asks again at once."""
        if self._retry_at is None:
            return False
        return self._retry_at <= time.monotonic() or (has_news and self._idle[0] == "waiting")

    def own_status(self) -> BucketStatus:
        """How it stands on this node, with no secret taken out."""
        state, reason = ("failing" if self.run.is_failing else "running", None) if self.run else self._idle
        if state == "waiting" and self._placement.runners(self.name):
            state, reason = "standby", None
        counters, version, url = self.counters, self.version, self._placement.url
        return BucketStatus(
            self.name,
            state,
            Counts(counters["raw"], counters["records"], counters["results"], counters["rejects"]),
            self.lag,
            self.run.undelivered if self.run else 0,
            self.open_alerts,
            self._last_error,
            self.edit_problem or reason,
            version.bucket.settings.description if version else None,
            self.file.name if self.file else None,
            self.author.name if self.author else None,
            bool(version and version.is_sandboxed),
            (url,) if url and self.run else (),
        )

    def require_version(self) -> Version:
        if not self.version:
            raise Conflict(f"the document of {self.name} is not valid any more. Its status says why.")
        return self.version

    def hide_from(self, caller: Caller, text: str) -> str:
        text = without_foreign_details(text, caller)
        return self.version.secrets.hide(text) if self.version and not self.version.is_open_to(caller) else text

    async def recall(self) -> None:
        """Learn the counts and the last error from what is stored."""
        self._misfit = None
        self._counters, self._last_error = await asyncio.to_thread(last_words, self.name)
        self.history.start_from(self._counters)

    async def switch_to(self, version: Version, *, reset_state: bool = False) -> None:
        """Raises `Misfit`."""
        if reset_state:
            await self.stop()
            await asyncio.to_thread(_drop_state, self.name)
        elif self._misfit and self._misfit[0].runs_like(version):
            raise Misfit(self._misfit[1])  # trying it again would restart the old one for nothing
        previous, self.version, self._misfit = self.version, version, None
        if reset_state or not (previous and previous.runs_like(version)):
            await self.stop()
            try:
                await self._start()
            except InvalidInput as error:
                advice = f" Under the service, that is: tailrace bucket reset {self.name}" if self.file else ""
                self.version, self._misfit = previous, (version, f"{error}{advice}")
                await self.start()
                raise Misfit(self._misfit[1]) from None
        self.edit_problem = None

    async def start(self) -> None:
        """Start, unless something speaks against it. The status then says what."""
        try:
            await self._start()
        except InvalidInput as error:
            self._rest("stopped", str(error))

    async def stop(self) -> None:
        if self.run and self._task:
            self.run.stopping.set()
            await asyncio.wait([self._task])
        await self._leftovers.stop()
        self._retry_at = None

    async def forget(self) -> None:
        await self.stop()
        self.version = self.file = self.added = self.edit_problem = None
        self._rest("invalid")

    def kill(self) -> None:
        self._leftovers.kill()
        if self._task:
            self._task.cancel()

    async def accept(self, batches: Sequence[Batch]) -> None:
        """Returns once the records are durable."""
        if self.turn.locked():
            try:
                async with asyncio.timeout(_LONGEST_RESTART_S), self.turn:
                    pass  # a quick restart is no reason to turn records away
            except TimeoutError:
                raise Behind(f"{self.name} is restarting.") from None
        if not self.run:
            self.refuse_if_elsewhere()
            refusal = Conflict if self._idle[0] == "suspended" else TailraceError
            raise refusal(f"{self.name} is {self._idle[0]}, and takes no records now.")
        await self.run.accept(batches)

    def refuse_if_elsewhere(self) -> None:
        if not self.run and self._idle[0] != "suspended" and (urls := self._placement.runners(self.name)):
            raise Elsewhere(f"{self.name} runs on {', '.join(urls)}. Send its records there.")

    async def _start(self) -> None:
        self._retry_at = None
        if self.run:
            return
        if not self.version:
            self._rest("invalid")
        elif self.is_suspended or self.version.bucket.settings.suspended:
            self._rest("suspended")
        else:
            try:
                await self._launch(self.version)
            except InvalidInput:
                raise
            except Exception as error:  # a fault in one bucket must not end the others
                self._retry_later(explain(error))

    async def _launch(self, version: Version) -> None:
        hide = version.secrets.hide
        options = replace(self._options, redact=hide, hear_failure=lambda text: self._note_error(hide(text)))
        job = self._job(version)
        if isinstance(tenure := self._placement.claim(job), str):
            self._idle = ("waiting", f"It does not run here: {tenure}.")
            self._retry_at = time.monotonic() + _ASK_PLACEMENT_EVERY_S
            if job.has_records and self._placement.runners(self.name):
                self._leftovers.tend(version, options)
            return
        try:
            await self._leftovers.stop()
            store = await asyncio.to_thread(tenure.open_store, self.name)
            self.run = run = await open_run(version.bucket, version.program, store, self._pool, options)
        except BaseException:
            tenure.end()
            raise
        tenure.revoked.add_done_callback(lambda _: run.stopping.set())
        self._task = asyncio.create_task(self._keep(run, tenure))

    def _job(self, version: Version) -> Job:
        settings = version.bucket.settings
        return Job(
            self.name,
            _MOVING_MARKS,
            version.bucket.refusal(),
            is_everywhere=settings.multi_node_enabled,
            has_records=is_stored(self.name),
            upstream=tuple(entry.bucket.bucket for entry in settings.inputs if entry.bucket),
            report=self.own_status,
        )

    async def _keep(self, run: BucketRun, tenure: Tenure) -> None:
        started = time.monotonic()
        try:
            with closing(run.journal.store):
                failures = (await run.run()).failures
        except Exception as error:
            failures = [explain(error)]
        finally:
            self._counters, self.run, self._idle = run.journal.counters, None, ("stopped", None)
            tenure.end()
        if time.monotonic() - started > LONGEST_DELAY.total_seconds():
            self._failures = 0
        if tenure.revoked.done():
            self._idle, self._retry_at = ("waiting", None), time.monotonic()
        elif not run.stopping.is_set():
            self._retry_later(failures[-1])

    def _rest(self, state: State, reason: str | None = None) -> None:
        self._idle = (state, reason)
        self._placement.withdraw(self.name)

    def _retry_later(self, reason: str) -> None:
        self._failures += 1
        self._rest("stopped", reason)
        self._retry_at = time.monotonic() + backoff(self._failures).total_seconds()
        log.warning("%s is not running, and will be tried again: %s", self.name, reason)

    def _hear(self, bucket: str, entry: LogEntry) -> None:
        if entry.level == "ERROR":
            self._note_error(entry.message)
            log.error("%s", entry.describe(bucket).partition("ERROR ")[2])

    def _note_error(self, message: str) -> None:
        self._last_error = LastError(iso_time(now_ms()), message[:_LONGEST_ERROR])

    async def recount_alerts(self) -> None:
        stream = self.version and self.version.bucket.settings.stream
        seen = self.counters["results"] if stream and stream.alerts else 0
        if seen != self._results_seen:
            with suppress(TailraceError, OSError):  # as during a purge
                self.open_alerts = len(await asyncio.to_thread(open_alerts, self.name)) if seen else 0
                self._results_seen = seen


def _drop_state(name: str) -> None:
    if is_stored(name):
        with closing(Store(name)) as store:
            drop_state(store)
