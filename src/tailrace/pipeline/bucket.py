"""One bucket's tasks, and the order in which they end: sources, then the script, then outputs."""

import asyncio
import time
from collections.abc import Awaitable, Coroutine, Sequence
from dataclasses import replace
from functools import partial
from itertools import count, starmap
from typing import Any

from tailrace.bucket.load import Bucket
from tailrace.connectors.bucket import register_reader
from tailrace.connectors.context import ConnectorContext, offset_key
from tailrace.connectors.declaration import InputSettings, OutputSettings
from tailrace.connectors.delivery import OutputDelivery
from tailrace.connectors.reading import Input
from tailrace.connectors.retries import RetryPolicy
from tailrace.errors import TailraceError
from tailrace.harvest.environment import bucket_variables
from tailrace.harvest.hdfs_drop_folder import create_drop_folder
from tailrace.harvest.run import ScriptRunner, stop_orphans
from tailrace.harvest.supervisor import HEALTHY_AFTER_S, ScriptSupervisor
from tailrace.pipeline.archive import Archive
from tailrace.pipeline.failures import FailureReporter
from tailrace.pipeline.health import Failure, Health
from tailrace.pipeline.options import RunOptions, RunReport
from tailrace.pipeline.processing import Processor
from tailrace.pipeline.rejects import RejectMonitor
from tailrace.pipeline.retention import Retention
from tailrace.pipeline.source import Shutdown
from tailrace.records.batch import Batch, Reject
from tailrace.records.redaction.redactor import Redactor
from tailrace.retry import backoff
from tailrace.store.health import NO_HEALTH, PartHealth
from tailrace.store.index import DiskFull
from tailrace.store.journal import STREAM_POSITION, Journal
from tailrace.store.names import Stream
from tailrace.store.writer import Store
from tailrace.stream.engine.driver import Program
from tailrace.stream.engine.pool import WorkerPool

SUBSYSTEM = "Bucket"
POSTED_SOURCE = "http"
HAD_SCRIPT_KEY = "had_script"
"""In the metadata of a store whose raw input may hold what a stream script removed."""
_SHUTDOWN_GRACE_S = 10
"""How long a shutdown waits for the script to process its backlog. The rest is safe in the raw log."""
_EVENT_KINDS = {"script": "run", **dict.fromkeys(["input", "stream", "output", "archive"], "connector")}
"""The `kind` that `on_failure` gets for a part, where it is not the part's name."""
_NEED_REPAIR = ("stream", "store")
"""The parts whose failures fail a run that a signal ends. Scripts and connectors would have been tried again."""
_GAVE_UP = "gave up"


class BucketRun:
    """A running bucket. The supervisor or the service creates it, calls `run` once, and closes its store."""

    def __init__(
        self, bucket: Bucket, program: Program | None, store: Store, pool: WorkerPool, options: RunOptions
    ) -> None:
        """Without a `program`, raw input is stored directly as records."""
        settings = bucket.settings
        redactor = Redactor(settings.redact) if settings.redact else None
        if redactor:
            mask = options.redact
            options = replace(options, redact=lambda message: redactor.text(mask(message)))
        self.bucket, self._options = bucket, options
        self.journal = journal = Journal(
            store,
            echo=partial(options.echo, bucket.name),
            dedupe=settings.dedupe,
            is_passthrough=program is None,
            redact=options.redact,
            redactor=redactor,
        )
        self.stopping = journal.stopping
        if settings.stream:
            journal.put({HAD_SCRIPT_KEY: b"1"})
        self.output_stream: Stream = "results" if program and program.has_map else "records"
        ticks = not options.once or options.trial is not None
        self.processor = Processor(bucket, program, journal, pool, ticks=ticks) if program else None
        self.field_names = names = (*(program.names if program else ()), *_mentioned_fields(bucket))
        context = ConnectorContext(journal, bucket.node.kafka, names, self._report_event)
        self.health = health = Health(journal, options.redact, self._on_failure, self._on_recovery)
        journal.monitor.health, rejects_health = health.of("store"), health.of("rejects")
        self._reporter = FailureReporter(() if options.trial else settings.on_failure, context, rejects_health)
        self._rejects = RejectMonitor(
            rejects_health,
            None if options.trial else bucket.name,
            has_script=program is not None,
            has_check_emit=program is not None and program.script.traits.has_check_emit,
            judges_whole_run=options.once,
            has_history=journal.counters["records"] > 0,
        )
        journal.on_read = self._rejects.on_read
        self.stream_health = health.of("stream") if self.processor else NO_HEALTH
        if self.processor:
            self.processor.on_processed = self._on_processed
        self._stream_retries = RetryPolicy(replace(context, health=self.stream_health), SUBSYSTEM, "The stream")
        self._inputs = dict(self._create_input(entry, context) for entry in settings.inputs)
        outputs = {} if options.trial else dict(self._create_output(entry, context) for entry in settings.outputs)
        self._outputs = list(outputs)
        self._deliveries: dict[OutputDelivery | Archive, PartHealth] = dict(outputs.items())
        if settings.archive and not options.trial:
            part = health.of("archive")
            self._deliveries[Archive(settings.archive, bucket.name, replace(context, health=part))] = part
        self._retention = Retention(
            settings, journal, self.output_stream, [output.offset_key for output in self._outputs]
        )
        self.drop_folder = create_drop_folder(
            bucket.name,
            bucket.scripts,
            bucket.node.import_root,
            journal,
            names,
            partial(self._fail, "drop"),
            is_trial=options.trial is not None,
        )
        self.drop_folder.health = health.of("drop") if bucket.node.import_root else NO_HEALTH
        variables = bucket_variables(bucket.name, self.drop_folder.bucket_folder, bucket.as_json, options.trial)
        self.scripts = [
            ScriptSupervisor(
                ScriptRunner(script, journal, variables, names),
                journal,
                self.stopping,
                options.gate,
                settings.poll_frequency,
                settings.timezone,
                health.of("script", script.name),
                self.drop_folder.wake,
                remembers_end=options.is_served and not options.once,
                redact=options.redact,
            )
            for script in bucket.scripts
        ]
        self._errors: list[str] = []
        """What went wrong in this run that no part can recover from."""
        self._has_ended = False
        self._posts: set[asyncio.Timeout] = set()
        if options.is_served and self.processor and POSTED_SOURCE in self.processor.saved_sources:
            journal.sources[POSTED_SOURCE] = None  # an idle source, so ticks close its open windows
        self._counters_at_start = journal.counters.copy()

    @property
    def backlog(self) -> int:
        """The number of raw records that the stream script has not processed yet."""
        return max(self.journal.counters["raw"] - self.journal.positions[STREAM_POSITION], 0) if self.processor else 0

    @property
    def report(self) -> RunReport:
        counts = self.journal.counters - self._counters_at_start
        open_windows = self.processor.open_windows if self.processor else 0
        is_stopped_by_user = self.stopping.is_set() and not self._options.once
        failures = [each for each in self.health.failures if not is_stopped_by_user or each.part in _NEED_REPAIR]
        causes = [failure.cause for failure in failures]
        return RunReport(self.bucket.name, counts, open_windows, list(dict.fromkeys([*causes, *self._errors])))

    async def run(self) -> RunReport:
        """Returns when nothing is running, due or followed, or soon after `stopping` is set."""
        try:
            async with asyncio.TaskGroup() as tasks:
                committing = tasks.create_task(self.journal.keep_committing())
                await self._run_stages(tasks)
                self.journal.log("INFO", SUBSYSTEM, f"Done: {self.report}")
                await self.journal.sync()
                committing.cancel()
        except* (TailraceError, OSError) as errors:
            self._fail("bucket", f"The bucket has stopped: {_first_error(errors)}")
            await self._reporter.finish()
        finally:
            self._has_ended = True
            self._rejects.cancel()
            for post in self._posts:
                post.reschedule(0)
        return self.report

    async def accept(self, batches: Sequence[Batch]) -> None:
        """Store posted records. They are durable if this returns."""
        if self.stopping.is_set() or self._has_ended:
            raise TailraceError(f"{self.bucket.name} is stopping, and takes no records now.")
        if self.journal.monitor.full_disk:
            raise DiskFull(f"{self.bucket.name} takes no records now, because the disk is full.")
        self.journal.sources.setdefault(POSTED_SOURCE, None)
        try:
            async with asyncio.timeout(None) as post:  # `run` expires it if the commit will never come
                self._posts.add(post)
                await self.journal.add(batches)
                await self.journal.sync(hurry=True)
        except TimeoutError:
            raise TailraceError(f"{self.bucket.name} stopped before the records were known to be stored.") from None
        finally:
            self._posts.discard(post)

    def _create_input(self, settings: InputSettings, context: ConnectorContext) -> tuple[Input, PartHealth]:
        health = self.health.of("input", offset_key(settings.KIND, *settings.identity()))
        return settings.create_input(replace(context, health=health)), health

    def _create_output(self, settings: OutputSettings, context: ConnectorContext) -> tuple[OutputDelivery, PartHealth]:
        health = self.health.of("output", settings.offset_key(self.output_stream))
        return OutputDelivery(settings, self.output_stream, replace(context, health=health)), health

    async def _run_stages(self, tasks: asyncio.TaskGroup) -> None:
        once = self._options.once
        self.health.apply_edit()
        self.journal.take_notices()
        await self.journal.monitor.clear_repaired()
        if once:
            await self._retention.make_room()  # or fail: runs from cron would pile up while they waited
        background = [tasks.create_task(self._retention.run())]  # first, as all else may wait for room on the disk
        await stop_orphans(self.journal)
        if not self._options.trial:
            upstream = [entry.upstream for entry in self.bucket.settings.inputs if entry.upstream]
            await self.journal.run_with_retry(partial(register_reader, self.bucket.name, upstream))
        for entry in self._inputs:
            await entry.open()
        retries = None if once else self._stream_retries
        processing = tasks.create_task(self.processor.run(retries)) if self.processor else None
        background_jobs = [] if once else [each.run() for each in self._deliveries]
        if self.bucket.settings.on_failure:
            background_jobs.append(self._reporter.watch_rejects())
        background += map(tasks.create_task, background_jobs)

        await self._read_sources(tasks)
        await self.journal.sync()
        if self.processor and processing:
            self.processor.finish(self._shutdown())
            if not await self._unless_stopped(asyncio.shield(processing)):
                self.processor.finish(self._shutdown())
                # A slow script may be in the middle of a batch at the deadline. The raw log still has that batch.
                await asyncio.wait([processing], timeout=None if self._options.final else _SHUTDOWN_GRACE_S + 2)
                processing.cancel()
                await asyncio.wait([processing])
        self._rejects.judge()
        if once and not self.backlog:
            self.stream_health.clear()
        for task in background:
            task.cancel()
        await asyncio.wait(background)
        await self._unless_stopped(self._drain_all())
        await self.journal.sync()
        await self._retention.expire()
        await self._reporter.finish()

    async def _read_sources(self, tasks: asyncio.TaskGroup) -> None:
        once, scripts = self._options.once, self.scripts if self._options.harvests else []
        await self._unless_stopped(self.drop_folder.open())
        dropping = tasks.create_task(self._unless_stopped(self.drop_folder.run()))
        sources: list[Coroutine[Any, Any, object]] = [
            *(script.run_once() if once else script.keep_running() for script in scripts),
            *(self._unless_stopped(self._read(entry, health)) for entry, health in self._inputs.items()),
        ]
        if not once and (self._options.is_served or not sources):
            sources.append(self.stopping.wait())  # for the drop folder, and for posted records
        for task in [tasks.create_task(source) for source in sources]:
            await task
        for script in scripts:
            if not script.runner.script.settings.watchdog_enabled:  # nothing would try it again
                self._errors += script.health.failures.values()
        self.drop_folder.finish()
        await dropping
        await self.drop_folder.close()
        if once and self.stopping.is_set() and not self._options.trial:
            self._fail("bucket", "The run was stopped before its end.")

    async def _read(self, entry: Input, health: PartHealth) -> None:
        recovery = asyncio.get_running_loop().call_later(HEALTHY_AFTER_S, health.clear, _GAVE_UP)
        try:
            await entry.run(once=self._options.once)
        except TailraceError as error:
            health.fail(str(error), _GAVE_UP)
            self._errors.append(health.failures[_GAVE_UP])
        else:
            for name in health.failures:  # it has read to the end
                health.clear(name)
        finally:
            recovery.cancel()

    async def _drain_all(self) -> None:
        await asyncio.gather(*starmap(self._drain, self._deliveries.items()))

    async def _drain(self, output: OutputDelivery | Archive, health: PartHealth) -> None:
        for failures in count(1):
            try:
                await output.drain()
            except TailraceError as error:
                health.fail(str(error))
                if self._options.once:
                    return
                await asyncio.sleep(backoff(failures).total_seconds())
            else:
                health.clear()
                return

    def _shutdown(self) -> Shutdown:
        final = self._options.final
        if self.stopping.is_set():
            return Shutdown(is_finite=final, closes_windows=final, deadline=time.monotonic() + _SHUTDOWN_GRACE_S)
        return Shutdown(is_finite=True, closes_windows=final or not self._options.once)

    async def _unless_stopped(self, work: Awaitable[object]) -> bool:
        """Await the work, but cancel it when `stopping` is set. Return whether the work completed."""
        task, stop = asyncio.ensure_future(work), asyncio.ensure_future(self.stopping.wait())
        try:
            await asyncio.wait([task, stop], return_when=asyncio.FIRST_COMPLETED)
        finally:
            stop.cancel()
            task.cancel()
            await asyncio.wait([task])
        if not task.cancelled():
            task.result()
        return not task.cancelled()

    def _on_processed(self, records: int, rejects: Sequence[Reject], passed_checks: int) -> None:
        self._rejects.on_processed(records, rejects, passed_checks)
        if records:
            self.stream_health.clear()

    def _on_failure(self, failure: Failure, key: str) -> None:
        self._report(_EVENT_KINDS.get(failure.part, failure.part), failure.cause, key)

    def _on_recovery(self, failure: Failure, key: str) -> None:
        if failure.part != "rejects":  # a share near a half may cross it every second
            self._reporter.recovered(_EVENT_KINDS.get(failure.part, failure.part), key)

    def _report_event(self, message: str) -> None:
        self._report("connector", self._options.redact(message))

    def _report(self, kind: str, message: str, subject: str | None = None) -> None:
        self._options.on_failure(message)
        self._reporter.report(kind, subject or message, message)

    def _fail(self, kind: str, message: str) -> None:
        self.journal.log("ERROR", SUBSYSTEM, message)
        self._errors.append(message := self._options.redact(message))
        self._report(kind, message)


def _mentioned_fields(bucket: Bucket) -> list[str]:
    time_field, dedupe = bucket.settings.time_field, bucket.settings.dedupe
    redacted = (rule.field for rule in bucket.settings.redact if rule.field)
    return [*([time_field] if time_field else ()), *(dedupe.key if dedupe else ()), *redacted]


def _first_error(errors: BaseException) -> BaseException:
    return _first_error(errors.exceptions[0]) if isinstance(errors, BaseExceptionGroup) else errors
