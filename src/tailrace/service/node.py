"""Everything that one process of the service runs."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from tailrace.service.access import Caller
from tailrace.service.buckets.admission import Admission
from tailrace.service.buckets.ingest import Ingester
from tailrace.service.buckets.manager import BucketManager
from tailrace.service.folder import ServedFolder
from tailrace.service.placement import Placement
from tailrace.service.registry import Registry
from tailrace.service.tasks import log
from tailrace.stream.engine.pool import WorkerPool

_MAX_CONCURRENT_TRIALS = 2


@dataclass(frozen=True)
class Node:
    """The parts of a running service. HTTP routes and the cluster's follower both act through it."""

    registry: Registry
    placement: Placement
    buckets: BucketManager
    folder: ServedFolder
    ingester: Ingester
    closing: asyncio.Event = field(default_factory=asyncio.Event)
    trial_slots: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_MAX_CONCURRENT_TRIALS))
    """Limits concurrent trials and playground runs, because each starts its own workers."""

    async def log_change(self, caller: Caller, action: str, subject: str, detail: str = "") -> None:
        log.info("%s: %s %s", caller.name, action, f"{subject} {detail}".rstrip())
        await asyncio.to_thread(self.registry.changes.add, caller.name, action, subject, detail)

    async def reset(self, name: str) -> None:
        """Restart a bucket's stream script with no state. A bucket that a file defines is reloaded from that file."""
        file = bucket.file if (bucket := self.buckets.get(name)) else None
        await (self.folder.reset(file, name) if file else self.buckets.reset(name))


Coordinator = Callable[[Node], AbstractAsyncContextManager[object]]
"""Keeps a node in step with its cluster. It is entered once the jobs are loaded, and left once they have stopped."""


@asynccontextmanager
async def running_node(
    folder: Path | None, registry: Registry, placement: Placement, max_backlog: int, coordinator: Coordinator
) -> AsyncIterator[Node]:
    """Start everything on entry, and stop it on exit. Cancelling the exit kills whatever still runs."""
    async with WorkerPool() as pool, AsyncExitStack() as until_stopped:
        buckets = BucketManager(registry, Admission(registry, pool, folder), placement)
        served_folder = ServedFolder(folder, buckets, placement, registry)
        node = Node(registry, placement, buckets, served_folder, Ingester(max_backlog))
        try:
            await buckets.sync_with_registry()
            await served_folder.load()
            await until_stopped.enter_async_context(coordinator(node))
            async with asyncio.TaskGroup() as tasks:
                background = [tasks.create_task(buckets.supervise()), tasks.create_task(served_folder.keep_watching())]
                yield node
                for task in background:
                    task.cancel()
        finally:
            try:
                await asyncio.gather(served_folder.close(), buckets.close())
            except asyncio.CancelledError:
                buckets.kill()
                await buckets.close()
                raise
