"""All that one process of the service runs, whoever asks for it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from tailrace.service.access import Caller
from tailrace.service.buckets.admission import Admission
from tailrace.service.buckets.fleet import Fleet
from tailrace.service.buckets.ingest import Intake
from tailrace.service.faults import log
from tailrace.service.folder import ServedFolder
from tailrace.service.placement import Placement
from tailrace.service.registry import Registry
from tailrace.stream.engine.pool import WorkerPool

_EXPERIMENTS_AT_ONCE = 2


@dataclass(frozen=True)
class Node:
    registry: Registry
    placement: Placement
    fleet: Fleet
    folder: ServedFolder
    intake: Intake
    closing: asyncio.Event = field(default_factory=asyncio.Event)
    experiments: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_EXPERIMENTS_AT_ONCE))
    """Held for a trial or a run in the playground, each of which starts workers of its own."""

    async def note(self, caller: Caller, action: str, subject: str, detail: str = "") -> None:
        log.info("%s: %s %s", caller.name, action, f"{subject} {detail}".rstrip())
        await asyncio.to_thread(self.registry.changes.add, caller.name, action, subject, detail)

    async def reset(self, name: str) -> None:
        """Start a bucket's stream script with no state, from its file as that is now if it has one."""
        file = hosted.file if (hosted := self.fleet.get(name)) else None
        await (self.folder.reset(file, name) if file else self.fleet.reset(name))


@asynccontextmanager
async def running_node(
    folder: Path | None, registry: Registry, placement: Placement, max_backlog: int
) -> AsyncIterator[Node]:
    """Everything has started on entry, and has stopped on exit. Cancelling the exit kills what is left."""
    async with WorkerPool() as pool, AsyncExitStack() as until_stopped:
        fleet = Fleet(registry, Admission(registry, pool, folder), placement)
        served = ServedFolder(folder, fleet, placement, registry)
        node = Node(registry, placement, fleet, served, Intake(max_backlog))
        try:
            await fleet.follow_registry()
            await served.load()
            await until_stopped.enter_async_context(placement.serving(node))
            async with asyncio.TaskGroup() as tasks:
                upkeep = [tasks.create_task(fleet.keep_up()), tasks.create_task(served.keep_watching())]
                yield node
                for task in upkeep:
                    task.cancel()
        finally:
            try:
                await asyncio.gather(served.close(), fleet.close())
            except asyncio.CancelledError:
                fleet.kill()
                await fleet.close()
                raise
