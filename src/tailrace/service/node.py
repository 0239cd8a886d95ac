"""All that one process of the service runs, whoever asks for it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from tailrace.runner.pool import Pool
from tailrace.service.access import Caller
from tailrace.service.buckets.admission import Admission
from tailrace.service.buckets.fleet import Fleet
from tailrace.service.buckets.ingest import Intake
from tailrace.service.buckets.placement import Placement
from tailrace.service.faults import log
from tailrace.service.folder import ServedFolder
from tailrace.service.registry import Registry

_EXPERIMENTS_AT_ONCE = 2


@dataclass(frozen=True)
class Node:
    registry: Registry
    fleet: Fleet
    folder: ServedFolder
    intake: Intake
    closing: asyncio.Event = field(default_factory=asyncio.Event)
    experiments: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_EXPERIMENTS_AT_ONCE))
    """Held for a trial or a run in the playground, each of which starts workers of its own."""

    async def note(self, caller: Caller, action: str, subject: str, detail: str = "") -> None:
        log.info("%s: %s %s", caller.name, action, f"{subject} {detail}".rstrip())
        await asyncio.to_thread(self.registry.changes.add, caller.name, action, subject, detail)


@asynccontextmanager
async def running_node(
    folder: Path | None, registry: Registry, placement: Placement, max_backlog: int
) -> AsyncIterator[Node]:
    """Everything has started on entry, and has stopped on exit. Cancelling the exit kills what is left."""
    async with Pool() as pool:
        fleet = Fleet(registry, Admission(registry, pool, folder), placement)
        served = ServedFolder(folder, fleet, registry.changes)
        try:
            await fleet.readmit()
            await served.load()
            async with asyncio.TaskGroup() as tasks:
                upkeep = [tasks.create_task(fleet.keep_up()), tasks.create_task(served.keep_watching())]
                yield Node(registry, fleet, served, Intake(max_backlog))
                for task in upkeep:
                    task.cancel()
        finally:
            try:
                await asyncio.gather(served.close(), fleet.close())
            except asyncio.CancelledError:
                fleet.kill()
                await fleet.close()
                raise
