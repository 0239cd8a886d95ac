"""One bucket of the service: its definition, its run, and its status."""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from tailrace.clock import iso_time, now_ms
from tailrace.errors import InvalidInput, TailraceError, did_you_mean
from tailrace.pipeline.alerts import CHANGES_COUNTER
from tailrace.pipeline.bucket import BucketRun
from tailrace.pipeline.options import RunOptions
from tailrace.pipeline.supervisor import open_run
from tailrace.records.batch import Batch
from tailrace.service.access import HIDDEN_PROBLEM, Caller, Conflict, NotFound, Overloaded, WrongNode
from tailrace.service.buckets import stored
from tailrace.service.buckets.admission import BucketVersion
from tailrace.service.buckets.alerts import OpenAlertCounter
from tailrace.service.buckets.drain import BacklogDrainer
from tailrace.service.buckets.lifecycle import BucketState, Lifecycle
from tailrace.service.buckets.summary import StoreSummary
from tailrace.service.buckets.visibility import Visibility
from tailrace.service.placement import Ownership, Placement, ServiceJob
from tailrace.service.registry import AddedBucket
from tailrace.service.status import BucketStatus, Counts, History, LastError
from tailrace.service.tasks import describe_error, log
from tailrace.store.log import LogEntry
from tailrace.store.writer import purge
from tailrace.stream.engine.pool import WorkerPool

_MAX_RESTART_WAIT_S = 10
_MAX_ERROR_LENGTH = 2000
_PORTABLE_METADATA = ("harvest/", "health/script/", "input/kafka")
"""What moves with a bucket. Offsets in files and in other buckets mean nothing on another node."""


class IncompatibleState(InvalidInput):
    """The stream script's saved state does not fit a new version of the bucket. The old version keeps running."""


class ServedBucket:
    """A bucket that the service runs. Only its own methods change it.

    `BucketManager` owns these objects, and holds `lock` around each call that starts or stops the bucket.
    """

    def __init__(self, name: str, pool: WorkerPool, placement: Placement) -> None:
        self.name = name
        self.lock = asyncio.Lock()
        self.history = History()
        self._pool = pool
        self._placement = placement
        self._lifecycle = Lifecycle()
        self._source: Path | AddedBucket | None = None
        self._version: BucketVersion | None = None
        self._incompatible: tuple[BucketVersion, str] | None = None
        """The last version that the saved state did not fit, and why."""
        self._is_suspended = False
        self._active: tuple[BucketRun, asyncio.Task[None]] | None = None
        self._drainer = BacklogDrainer(pool)
        self._stored = StoreSummary()
        self._unread_upstream = 0
        self._alerts = OpenAlertCounter(name)

    @property
    def file(self) -> Path | None:
        """The file in the served folder that defines the bucket."""
        return self._source if isinstance(self._source, Path) else None

    @property
    def added(self) -> AddedBucket | None:
        """The document from the API that defines the bucket. It is newer than `version` if it was refused."""
        return self._source if isinstance(self._source, AddedBucket) else None

    @property
    def version(self) -> BucketVersion | None:
        """The last good version."""
        return self._version

    @property
    def is_suspended(self) -> bool:
        return self._is_suspended

    @property
    def run(self) -> BucketRun | None:
        return self._active[0] if self._active else None

    @property
    def summary(self) -> StoreSummary:
        return StoreSummary.of_run(self.run) if self.run else self._stored

    @property
    def counters(self) -> Counter[str]:
        return self.run.journal.counters if self.run else self._stored.counters

    @property
    def lag(self) -> int:
        if self.run:
            return self.run.backlog
        runs_elsewhere = self._placement.nodes_running(self.name)
        return self._stored.lag + (0 if runs_elsewhere else self._unread_upstream)

    def require_version(self) -> BucketVersion:
        if not self._version:
            raise Conflict(f"the document of {self.name} is not valid any more. Its status says why.")
        return self._version

    def local_status(self) -> BucketStatus:
        """Return the status on this node, with its secrets unmasked."""
        summary, counters, version, url = self.summary, self.counters, self._version, self._placement.url
        state, problem = self._lifecycle.report(
            run_is_failing=bool(summary.failures),
            runs_elsewhere=bool(self._placement.nodes_running(self.name)),
        )
        return BucketStatus(
            self.name,
            state,
            Counts(counters["raw"], counters["records"], counters["results"], counters["rejects"]),
            self.lag,
            summary.undelivered(version) if version else 0,
            self._alerts.count,
            self._lifecycle.last_error,
            problem,
            version.bucket.settings.description if version else None,
            self.file.name if self.file else None,
            self.added.author.name if self.added else None,
            bool(version and version.is_sandboxed),
            (url,) if url and self.run else (),
            failures=() if state == "standby" else tuple(summary.failures),
        )

    def status_for(self, caller: Caller) -> BucketStatus:
        """Return the status from the node that runs the bucket, without what the caller may not know."""
        status, may_quote_document = self.local_status(), bool(self._lifecycle.edit_problem)
        if status.state in ("standby", "stopped", "invalid") and (report := self._placement.reports().get(self.name)):
            status, may_quote_document = replace(report, problem=report.problem or status.problem), True
        elif status.state == "standby":
            status = replace(status, state="waiting")  # the other node has only just taken the bucket
        problem, error = status.problem, status.last_error
        if problem and may_quote_document and not caller.is_admin and (not self.added or self.added.author.is_admin):
            problem = HIDDEN_PROBLEM
        return replace(
            status,
            problem=problem and self.hide_from(caller, problem),
            last_error=error and replace(error, message=self.hide_from(caller, error.message)),
            failures=tuple(replace(each, cause=self.hide_from(caller, each.cause)) for each in status.failures),
            nodes=tuple(dict.fromkeys([*status.nodes, *self._placement.nodes_running(self.name)])),
        )

    def hide_from(self, caller: Caller, text: str) -> str:
        return Visibility(caller, self._version).message(text)

    async def recount_alerts(self) -> None:
        stream = self._version and self._version.bucket.settings.stream
        await self._alerts.update(self.counters[CHANGES_COUNTER] if stream and stream.alerts else None)

    async def accept(self, batches: Sequence[Batch]) -> None:
        """Store posted records, and return once they are durable."""
        if self.lock.locked():
            try:
                async with asyncio.timeout(_MAX_RESTART_WAIT_S), self.lock:
                    pass  # a quick restart is no reason to turn records away
            except TimeoutError:
                raise Overloaded(f"{self.name} is restarting.") from None
        if not (run := self.run):
            self.check_runs_here()
            error = Conflict if self._lifecycle.state is BucketState.SUSPENDED else TailraceError
            raise error(f"{self.name} is {self._lifecycle.state}, and takes no records now.")
        async with run.journal.monitor.giving_up_on_full_disk():
            await run.accept(batches)

    def check_runs_here(self) -> None:
        is_idle = self._lifecycle.state not in (BucketState.RUNNING, BucketState.SUSPENDED)
        if is_idle and (urls := self._placement.nodes_running(self.name)):
            raise WrongNode(f"{self.name} runs on {', '.join(urls)}. Send its records there.")

    async def restore(self, *, is_suspended: bool) -> None:
        """Read the counts and the last error from the store, before the first start and after a purge."""
        self._is_suspended, self._incompatible = is_suspended, None
        self._stored, self._alerts = StoreSummary(), OpenAlertCounter(self.name)
        await self.reread_store()
        self._lifecycle.last_error = await asyncio.to_thread(stored.last_error, self.name)
        self.history.start_from(self._stored.counters)

    async def reread_store(self) -> None:
        """While the bucket does not run here, a command or the draining of its backlog may change its store."""
        with suppress(TailraceError, OSError):  # starting the bucket will say what is wrong
            self._stored = await asyncio.to_thread(StoreSummary.read, self.name)
        await self._recount_upstream()

    async def _recount_upstream(self) -> None:
        inputs = self._version.bucket.settings.inputs if self._version else ()
        sources = [entry.upstream for entry in inputs if entry.upstream]
        with suppress(TailraceError, OSError):
            self._unread_upstream = (
                await asyncio.to_thread(stored.unread_upstream, self.name, sources) if sources else 0
            )

    def run_scripts(self, only: str | None) -> list[str]:
        """Start one script, or all, without waiting for a poll. Return those that were not running already."""
        if not (run := self.run):
            raise Conflict(f"{self.name} is {self._lifecycle.state}, and runs no script now.")
        return [script.name for script in run.scripts if only in (None, script.name) and script.run_now()]

    def check_has_script(self, only: str | None) -> None:
        if not (names := [script.name for script in self.require_version().bucket.scripts]):
            raise Conflict(f"{self.name} has no harvest script to run.")
        if only is not None and only not in names:
            hint = did_you_mean(only, names) or f" It has {', '.join(names)}."
            raise NotFound(f'{self.name} has no script "{only}".{hint}')

    def define_by(self, source: Path | AddedBucket) -> None:
        self._source = source

    def refuse_edit(self, problem: str | None) -> None:
        """Show why the latest edit cannot run. The last good version is not affected."""
        self._lifecycle.edit_problem = problem

    async def switch_to(self, version: BucketVersion, *, reset_state: bool = False) -> None:
        """Run a new version, restarting only if it behaves differently. Raises `IncompatibleState`."""
        if reset_state:
            await self.stop()
            await asyncio.to_thread(stored.drop_script_state, self.name)
        elif self._incompatible and self._incompatible[0].runs_like(version):
            raise IncompatibleState(self._incompatible[1])  # another try would restart the old version for nothing
        previous, self._version, self._incompatible = self._version, version, None
        if reset_state or not (previous and previous.runs_like(version)):
            await self.stop()
            try:
                await self._start()
            except InvalidInput as error:
                advice = f" Under the service, that is: tailrace bucket reset {self.name}" if self.file else ""
                self._version, self._incompatible = previous, (version, f"{error}{advice}")
                await self.start()
                raise IncompatibleState(f"{error}{advice}") from None
        self._lifecycle.edit_problem = None

    async def set_suspended(self, is_suspended: bool) -> None:
        self._is_suspended = is_suspended
        if is_suspended:
            await self.stop()
        await self.start()

    async def invalidate(self) -> None:
        """Stop, and drop the last good version."""
        await self.stop()
        self._version = None
        await self.start()

    async def undefine(self) -> None:
        """Stop, and drop the definition. The stored data stays."""
        await self.invalidate()
        self._source = self._lifecycle.edit_problem = None

    async def purge(self) -> None:
        await self.stop()
        try:
            await asyncio.to_thread(purge, self.name)
            await self._placement.forget(self.name)
        finally:
            await self.restore(is_suspended=self._is_suspended)
            await self.start()

    def is_due_to_start(self, *, placement_changed: bool) -> bool:
        return self._lifecycle.is_due_to_start(time.monotonic(), placement_changed=placement_changed)

    async def start(self) -> None:
        """Start a run if there is none. If that is not possible, the status says why."""
        try:
            await self._start()
        except InvalidInput as error:
            self._lifecycle.on_unable_to_start(str(error))
            self._placement.withdraw(self.name)

    async def stop(self) -> None:
        if self._active:
            run, task = self._active
            run.stopping.set()
            await asyncio.wait([task])
        await self._drainer.stop()
        self._lifecycle.cancel_retry()

    def kill(self) -> None:
        self._drainer.kill()
        if self._active:
            self._active[1].cancel()

    async def _start(self) -> None:
        self._lifecycle.cancel_retry()
        if self._active:
            return
        if not self._version:
            self._lifecycle.on_no_version()
            self._placement.withdraw(self.name)
        elif self._is_suspended or self._version.bucket.settings.suspended:
            self._lifecycle.on_suspended()
            self._placement.withdraw(self.name)
            await self._recount_upstream()
        else:
            try:
                await self._claim_and_run(self._version)
            except InvalidInput:
                raise
            except Exception as error:  # a fault in one bucket must not end the others
                self._retry_later(describe_error(error))

    async def _claim_and_run(self, version: BucketVersion) -> None:
        settings, hide = version.bucket.settings, version.secrets.hide
        options = RunOptions(
            is_served=True,
            gate=self._placement.gate,
            echo=self._on_log_entry,
            redact=hide,
            on_failure=lambda text: self._record_error(hide(text)),
        )
        job = ServiceJob(
            self.name,
            _PORTABLE_METADATA,
            version.bucket.refusal(),
            runs_on_every_node=settings.multi_node_enabled,
            has_records=stored.is_stored(self.name),
            upstream=tuple(settings.upstream_buckets),
            report=self.local_status,
        )
        if isinstance(ownership := self._placement.claim(job), str):
            self._lifecycle.on_claim_refused(ownership, time.monotonic())
            if job.has_records and self._placement.nodes_running(self.name):
                self._drainer.start_if_due(version, options)
            return
        try:
            await self._drainer.stop()
            store = await asyncio.to_thread(ownership.open_store, self.name)
            run = await open_run(version.bucket, version.program, store, self._pool, options)
        except BaseException:
            ownership.end()
            raise
        ownership.revoked.add_done_callback(lambda _: run.stopping.set())
        self._active = run, asyncio.create_task(self._run_to_end(run, ownership))
        self._unread_upstream = 0
        self._lifecycle.on_started(time.monotonic())

    async def _run_to_end(self, run: BucketRun, ownership: Ownership) -> None:
        try:
            with closing(run.journal.store):
                failures = (await run.run()).failures
        except Exception as error:
            failures = [describe_error(error)]
        finally:
            self._stored, self._active = StoreSummary.of_run(run), None
            self._lifecycle.on_run_ended(time.monotonic())
            ownership.end()
        if ownership.revoked.done():
            self._lifecycle.on_ownership_revoked(time.monotonic())
        elif not run.stopping.is_set():
            self._retry_later(failures[-1])

    def _retry_later(self, reason: str) -> None:
        self._lifecycle.on_failed(reason, time.monotonic())
        self._placement.withdraw(self.name)
        log.warning("%s is not running, and will be tried again: %s", self.name, reason)

    def _on_log_entry(self, bucket: str, entry: LogEntry) -> None:
        if entry.level == "ERROR":
            self._record_error(entry.message)
            log.error("%s", entry.describe(bucket).partition("ERROR ")[2])

    def _record_error(self, message: str) -> None:
        self._lifecycle.last_error = LastError(iso_time(now_ms()), message[:_MAX_ERROR_LENGTH])
