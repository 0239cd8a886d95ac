"""Decides which jobs run on this node. These classes serve a single node, and `cluster` subclasses them."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tailrace.harvest.supervisor import StartLimiter
from tailrace.service.status import BucketStatus
from tailrace.store.writer import Store

Action = Literal["follow", "purge", "reset", "collect", "run"]
"""What a node can ask of the others. Each first applies the registry's changes, and `follow` does nothing more."""


@dataclass(frozen=True)
class ServiceJob:
    """A bucket or a collection that asks to run on this node."""

    name: str
    portable_metadata: tuple[str, ...]
    """The key prefixes of the store's metadata, such as cursors, that move with the job to another node."""
    refusal: str | None = None
    """Why the job may not run on this machine."""
    runs_on_every_node: bool = False
    has_records: bool = False
    upstream: tuple[str, ...] = ()
    """The buckets whose stores the job reads."""
    report: Callable[[], BucketStatus] | None = None


class Ownership:
    """This node's right to run a job, until it calls `end`. The job must stop when `revoked` completes."""

    def __init__(self) -> None:
        self.revoked: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def open_store(self, name: str, home: Path | None = None) -> Store:
        return Store(name, home)

    def end(self) -> None:
        """Give the ownership up. Call this once the job has stopped and none of its processes is left."""


class Placement:
    """The placement of a single node, which runs every job that may run on its machine."""

    def __init__(self) -> None:
        self.gate = StartLimiter()
        self.changed = asyncio.Event()
        """Set when a claim that was refused may now succeed."""
        self.url: str | None = None
        """This node's URL in a cluster."""

    def claim(self, job: ServiceJob) -> Ownership | str:
        """Ask to run a job. Return its ownership, or the reason why it cannot run here now."""
        return job.refusal or Ownership()

    def withdraw(self, name: str) -> None:
        """Drop this node's claim on a job that was removed, is suspended or cannot start."""

    async def forget(self, name: str) -> None:
        """Drop what the cluster knows of this node's store of a bucket, after a purge."""

    async def broadcast(self, action: Action, name: str) -> None:
        """Tell the other nodes of a change, and wait a few seconds for them to apply it."""

    def outage(self) -> str | None:
        """Return why this node's tokens and documents may be out of date, or `None` if they are current."""
        return None

    def nodes_running(self, name: str) -> list[str]:
        """Return the URLs of the other nodes that run a job."""
        return []

    def nodes_storing(self, name: str) -> list[str]:
        """Return the URLs of the other nodes that have records of a bucket."""
        return []

    def file_on_other_node(self, name: str) -> str | None:
        """Return the name of the file that defines a bucket on another node."""
        return None

    def reports(self) -> dict[str, BucketStatus]:
        """Return the status of each bucket that another node runs, with its secrets unmasked."""
        return {}
