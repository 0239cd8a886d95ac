"""Finishes this node's backlog of a bucket that has moved to another node."""

import asyncio
import time
from contextlib import closing
from dataclasses import replace
from datetime import timedelta

from tailrace.pipeline.options import RunOptions
from tailrace.pipeline.supervisor import open_run
from tailrace.retry import backoff
from tailrace.service.buckets.admission import BucketVersion
from tailrace.service.buckets.stored import is_stored
from tailrace.service.tasks import describe_error, log
from tailrace.store.writer import Store
from tailrace.stream.engine.pool import WorkerPool

_INTERVAL = timedelta(minutes=15)
_FIRST_RETRY = timedelta(seconds=10)


class BacklogDrainer:
    """Runs the bucket once every 15 minutes without its scripts, to process, deliver, archive and expire its data."""

    def __init__(self, pool: WorkerPool) -> None:
        self._pool = pool
        self._task: asyncio.Task[None] | None = None
        self._due_at = 0.0
        self._failures = 0

    def start_if_due(self, version: BucketVersion, options: RunOptions) -> None:
        """Start a run that reads only this node's dropped files and its stores of upstream buckets."""
        if self._due_at <= time.monotonic() and not (self._task and not self._task.done()):
            self._stopping = asyncio.get_running_loop().create_future()
            self._task = asyncio.create_task(self._run(version, options))

    async def stop(self) -> None:
        if self._task:
            if not self._stopping.done():
                self._stopping.set_result(None)
            await asyncio.wait([self._task])
        self._task, self._due_at = None, 0.0

    def kill(self) -> None:
        if self._task:
            self._task.cancel()

    async def _run(self, version: BucketVersion, options: RunOptions) -> None:
        settings = version.bucket.settings
        local_inputs = tuple(entry for entry in settings.inputs if entry.upstream and is_stored(entry.upstream.bucket))
        node = replace(version.bucket.node, import_root=None)  # a shared folder is for the node that runs the bucket
        bucket = replace(version.bucket, settings=replace(settings, inputs=local_inputs), node=node)
        options = replace(options, once=True, final=True, harvests=False)
        try:
            with closing(await asyncio.to_thread(Store, bucket.name)) as store:
                run = await open_run(bucket, version.program, store, self._pool, options)
                self._stopping.add_done_callback(lambda _: run.stopping.set())
                failures = (await run.run()).failures
        except Exception as error:
            failures = [describe_error(error)]
            log.warning("%s: its backlog on this node will be tried again: %s", bucket.name, *failures)
        self._failures = self._failures + 1 if failures else 0
        self._due_at = (
            time.monotonic()
            + (backoff(self._failures, _FIRST_RETRY, _INTERVAL) if failures else _INTERVAL).total_seconds()
        )
