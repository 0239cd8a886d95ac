"""What runs on this node. These classes are for a node that is alone; `cluster` extends them."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tailrace.harvest.gate import StartGate
from tailrace.service.buckets.status import BucketStatus
from tailrace.store.writer import Store

Action = Literal["follow", "purge", "reset", "collect"]
"""What the other nodes are to do. Each begins by taking in what has changed, and with `follow` that is all."""


@dataclass(frozen=True)
class ServiceJob:
    """A bucket or a collection that would like to run."""

    name: str
    portable_metadata: tuple[str, ...]
    """How the names start of the marks that go with it to another node."""
    refusal: str | None = None
    """Why it may not run on this machine."""
    runs_on_every_node: bool = False
    has_records: bool = False
    upstream: tuple[str, ...] = ()
    """The buckets whose stores it reads."""
    report: Callable[[], BucketStatus] | None = None


class Ownership:
    """Leave to run a job, from now until `end`."""

    def __init__(self) -> None:
        self.revoked: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def open_store(self, name: str, home: Path | None = None) -> Store:
        return Store(name, home)

    def end(self) -> None:
        """The job has stopped, and none of its processes is left."""


class Placement:
    def __init__(self) -> None:
        self.gate = StartGate()
        self.changed = asyncio.Event()
        """Set when a claim that was turned down may now succeed."""
        self.url: str | None = None
        """How a cluster knows this node."""

    def claim(self, job: ServiceJob) -> Ownership | str:
        """Asked before each start, and every few seconds while the answer is a reason not to run here."""
        return job.refusal or Ownership()

    def withdraw(self, name: str) -> None:
        """A job is gone, suspended or cannot start, so this node has no claim on it."""

    async def forget(self, name: str) -> None:
        """A bucket's store has been removed."""

    async def broadcast(self, action: Action, name: str) -> None:
        """Returns when the other nodes have acted on a change, or have had a fair time to."""

    def outage(self) -> str | None:
        """Why this node cannot vouch for its tokens and documents now."""
        return None

    def nodes_running(self, name: str) -> list[str]:
        """The other nodes that run a job."""
        return []

    def nodes_storing(self, name: str) -> list[str]:
        """The other nodes that have records of a bucket."""
        return []

    def file_on_other_node(self, name: str) -> str | None:
        """The file that defines a bucket on another node."""
        return None

    def reports(self) -> dict[str, BucketStatus]:
        """What other nodes say of the buckets that they run, with no secret taken out."""
        return {}
