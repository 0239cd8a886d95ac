"""One bucket's tasks, and the order in which they end: sources, then the script, then outputs."""

import asyncio
import time
from collections.abc import Awaitable, Coroutine, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

from tailrace.bucket.load import Bucket
from tailrace.connectors.context import ConnectorContext
from tailrace.connectors.inputs import Input, make_input
from tailrace.connectors.inputs.readers import declare_sources
from tailrace.connectors.outputs import OutputDelivery, make_output, output_offset_key
from tailrace.connectors.retries import RetryPolicy
from tailrace.connectors.settings import OutputSettings
from tailrace.errors import TailraceError
from tailrace.harvest.environment import bucket_variables
from tailrace.harvest.hdfs_drop_folder import make_drop_folder
from tailrace.harvest.run import ScriptRunner, stop_strays
from tailrace.harvest.supervisor import ScriptSupervisor
from tailrace.pipeline.archive import Archive
from tailrace.pipeline.failures import FailureReporter
from tailrace.pipeline.options import RunOptions, RunReport
from tailrace.pipeline.processing import Processor
from tailrace.pipeline.retention import Retention
from tailrace.pipeline.source import Ending
from tailrace.records.batch import Batch
from tailrace.retry import backoff
from tailrace.store.journal import STREAM_POSITION, Journal
from tailrace.store.names import Stream
from tailrace.store.writer import Store
from tailrace.stream.engine.driver import Program
from tailrace.stream.engine.pool import WorkerPool

SUBSYSTEM = "Bucket"
POSTED_SOURCE = "http"
_CATCH_UP_S = 10
"""How long a shutdown waits for the script to work off its backlog. The rest is safe in the raw log."""


class BucketRun:
    def __init__(
        self, bucket: Bucket, program: Program | None, store: Store, pool: WorkerPool, options: RunOptions
    ) -> None:
        """Without a `program`, raw input is stored as records as it comes."""
        settings = bucket.settings
        self.bucket, self._options = bucket, options
        self.stopping = asyncio.Event()
        self.journal = journal = Journal(
            store,
            echo=partial(options.echo, bucket.name),
            dedupe=settings.dedupe,
            is_direct=program is None,
            redact=options.redact,
        )
        self.delivered: Stream = "results" if program and program.has_map else "records"
        ticks = not options.once or options.trial is not None
        self.processor = program and Processor(bucket, program, journal, pool, ticks=ticks)
        self.field_names = names = (*(program.names if program else ()), *_mentioned_fields(bucket))
        report = partial(self._report, "connector")
        context = ConnectorContext(journal, bucket.node.kafka, names, report)
        self._reporter = FailureReporter(() if options.trial else settings.on_failure, context)
        self._stream_trouble = RetryPolicy(self._noting_stuck(context, STREAM_POSITION), SUBSYSTEM, "The stream")
        self._inputs = [make_input(entry, context) for entry in settings.inputs]
        self._outputs = [] if options.trial else [self._make_output(entry, context) for entry in settings.outputs]
        self._senders: list[OutputDelivery | Archive] = [*self._outputs]
        if settings.archive and not options.trial:
            self._senders.append(Archive(settings.archive, bucket.name, context))
        self._retention = Retention(settings, journal, self.delivered, [output.mark for output in self._outputs])
        self.drop_folder = make_drop_folder(
            bucket, journal, names, partial(self._fail, "drop"), is_trial=options.trial is not None
        )
        variables = bucket_variables(bucket.name, self.drop_folder.bucket_folder, bucket.as_json, options.trial)
        self._scripts = [
            ScriptSupervisor(
                ScriptRunner(script, journal, variables, names),
                journal,
                self.stopping,
                options.gate,
                settings.poll_frequency,
                settings.timezone,
                partial(self._after_script, script.name),
                remembers_end=options.is_served and not options.once,
            )
            for script in bucket.scripts
        ]
        self._failures: dict[str, str] = {}
        self._failing: set[object] = set()
        """The scripts whose last run failed, and the inputs that have given up."""
        self._stuck_at: dict[str, int] = {}
        self._has_ended = False
        self._posts: set[asyncio.Timeout] = set()
        if options.is_served and self.processor and POSTED_SOURCE in self.processor.saved_sources:
            journal.sources[POSTED_SOURCE] = None  # so that the clock closes the windows of what was posted
        self._counters_at_start = journal.counters.copy()

    @property
    def backlog(self) -> int:
        """Raw records that the stream script has yet to get through."""
        return max(self.journal.counters["raw"] - self.journal.positions[STREAM_POSITION], 0) if self.processor else 0

    @property
    def undelivered(self) -> int:
        """What the output that is furthest behind has yet to send."""
        end = self.journal.counters[self.delivered]
        return max((end - self.journal.positions[output.mark] for output in self._outputs), default=0)

    @property
    def is_failing(self) -> bool:
        """Whether a script's last run failed, an input has given up, or the stream or an output is stuck."""
        return bool(self._failing) or any(self.journal.positions[mark] == at for mark, at in self._stuck_at.items())

    @property
    def report(self) -> RunReport:
        counts = self.journal.counters - self._counters_at_start
        open_windows = self.processor.open_windows if self.processor else 0
        return RunReport(self.bucket.name, counts, open_windows, list(self._failures.values()))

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
            self._fail("bucket", f"The bucket has stopped: {_first(errors)}")
            await self._reporter.finish()
        finally:
            self._has_ended = True
            for post in self._posts:
                post.reschedule(0)
        return self.report

    async def accept(self, batches: Sequence[Batch]) -> None:
        """Store posted records. They are durable if this returns."""
        if self.stopping.is_set() or self._has_ended:
            raise TailraceError(f"{self.bucket.name} is stopping, and takes no records now.")
        self.journal.sources.setdefault(POSTED_SOURCE, None)
        try:
            async with asyncio.timeout(None) as post:  # which `run` ends if the commit will never come
                self._posts.add(post)
                await self.journal.add(batches)
                await self.journal.sync(hurry=True)
        except TimeoutError:
            raise TailraceError(f"{self.bucket.name} stopped before the records were known to be stored.") from None
        finally:
            self._posts.discard(post)

    def _make_output(self, settings: OutputSettings, context: ConnectorContext) -> OutputDelivery:
        return make_output(
            settings, self.delivered, self._noting_stuck(context, output_offset_key(settings, self.delivered))
        )

    def _noting_stuck(self, context: ConnectorContext, mark: str) -> ConnectorContext:
        """For the stream or an output, which is failing from its report until the position under `mark` moves."""

        def report_stuck(message: str) -> None:
            self._stuck_at[mark] = self.journal.positions[mark]
            context.report_failure(message)

        return replace(context, report_failure=report_stuck)

    async def _run_stages(self, tasks: asyncio.TaskGroup) -> None:
        once = self._options.once
        await stop_strays(self.journal)
        if not self._options.trial:
            upstream = [entry.bucket for entry in self.bucket.settings.inputs if entry.bucket]
            await self.journal.patiently(partial(declare_sources, self.bucket.name, upstream))
        for entry in self._inputs:
            await entry.open()
        trouble = None if once else self._stream_trouble
        processing = tasks.create_task(self.processor.run(trouble)) if self.processor else None
        upkeep = [self._retention.keep_expiring(), *([] if once else [sender.run() for sender in self._senders])]
        if self.bucket.settings.on_failure:
            upkeep.append(self._reporter.watch_rejects())
        background = [tasks.create_task(job) for job in upkeep]

        await self._read_sources(tasks)
        await self.journal.sync()
        if self.processor and processing:
            self.processor.finish(self._ending())
            if not await self._unless_stopped(asyncio.shield(processing)):
                self.processor.finish(self._ending())
                # A slow script may be in the middle of a piece at its deadline. The raw log still has that piece.
                await asyncio.wait([processing], timeout=None if self._options.final else _CATCH_UP_S + 2)
                processing.cancel()
                await asyncio.wait([processing])
        for task in background:
            task.cancel()
        await asyncio.wait(background)
        await self._unless_stopped(self._drain_all())
        await self.journal.sync()
        await self._retention.expire()
        await self._reporter.finish()

    async def _read_sources(self, tasks: asyncio.TaskGroup) -> None:
        once, scripts = self._options.once, self._scripts if self._options.harvests else []
        await self._unless_stopped(self.drop_folder.open())
        dropping = tasks.create_task(self._unless_stopped(self.drop_folder.run()))
        sources: list[Coroutine[Any, Any, object]] = [
            *(script.run_once() if once else script.keep_running() for script in scripts),
            *(self._unless_stopped(self._read(entry)) for entry in self._inputs),
        ]
        if not once and (self._options.is_served or not sources):
            sources.append(self.stopping.wait())  # for the drop folder, and for posted records
        for task in [tasks.create_task(source) for source in sources]:
            await task
        self.drop_folder.finish()
        await dropping
        await self.drop_folder.close()
        if once and self.stopping.is_set() and not self._options.trial:
            self._fail("bucket", "The run was stopped before its end.")

    async def _read(self, entry: Input) -> None:
        try:
            await entry.run(once=self._options.once)
        except TailraceError as error:
            self._failing.add(entry)
            self._fail("input", str(error))

    async def _drain_all(self) -> None:
        await asyncio.gather(*map(self._drain, self._senders))

    async def _drain(self, output: OutputDelivery | Archive) -> None:
        for failures in count(1):
            try:
                return await output.drain()
            except TailraceError as error:
                if self._options.once:
                    return self._fail("output", str(error))
                self._reporter.report("output", output.mark, str(error))
                await asyncio.sleep(backoff(failures).total_seconds())
        return None

    def _ending(self) -> Ending:
        final = self._options.final
        if self.stopping.is_set():
            return Ending(is_finite=final, closes_windows=final, deadline=time.monotonic() + _CATCH_UP_S)
        return Ending(is_finite=True, closes_windows=final or not self._options.once)

    async def _unless_stopped(self, work: Awaitable[object]) -> bool:
        """Do some work, or cancel it on `stopping`. True if it was done."""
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

    def _after_script(self, name: str, failure: str | None) -> None:
        self.drop_folder.nudge()
        self._failures.pop(name, None)
        if failure is None:
            self._failing.discard(name)
            self._reporter.recovered("run", name)
            return
        self._failing.add(name)
        self._options.hear_failure(failure)
        self._reporter.report("run", name, failure)
        if self._options.once or not any(
            script.settings.watchdog_enabled for script in self.bucket.scripts if script.name == name
        ):
            self._failures[name] = failure

    def _report(self, kind: str, message: str) -> None:
        self._options.hear_failure(message)
        self._reporter.report(kind, message, message)

    def _fail(self, kind: str, message: str) -> None:
        self.journal.log("ERROR", SUBSYSTEM, message)
        self._failures[message] = message
        self._report(kind, message)


def _mentioned_fields(bucket: Bucket) -> list[str]:
    time_field, dedupe = bucket.settings.time_field, bucket.settings.dedupe
    return [*([time_field] if time_field else ()), *(dedupe.key if dedupe else ())]


def _first(errors: BaseException) -> BaseException:
    return _first(errors.exceptions[0]) if isinstance(errors, BaseExceptionGroup) else errors
