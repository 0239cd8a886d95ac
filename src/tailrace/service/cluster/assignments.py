"""This node's jobs, and the rule that assigns free jobs to nodes. Nothing here waits for ZooKeeper."""

import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from hashlib import sha256
from pathlib import Path

from msgspec.structs import replace

from tailrace.service.cluster.membership import Member, Peer
from tailrace.service.cluster.progress import Progress, SharingStore
from tailrace.service.cluster.state import PlacementRecord
from tailrace.service.placement import Ownership, ServiceJob
from tailrace.store.writer import Store

_ASSIGNMENT_DELAY_S = 3
"""How long a new job waits for all nodes to see it, and how long a new node waits for others to join."""


def assign(names: Iterable[str], members: Collection[Member], last_nodes: Mapping[str, str]) -> dict[str, Member]:
    """Assign each job to the node that has its records, or else to the least loaded node that wants it.

    Every node computes the same result, and takes only its own jobs.
    """
    load = {member.node: len(member.holds) for member in members}
    eligible = {name: [member for member in members if name in member.wants] for name in names}
    for name, candidates in eligible.items():
        eligible[name] = [member for member in candidates if member.node == last_nodes.get(name)] or candidates
    chosen = {}
    for name in sorted(eligible, key=lambda name: (len(eligible[name]), name)):  # the most constrained jobs go first
        if eligible[name]:
            chosen[name] = min(eligible[name], key=lambda member: (load[member.node], _tie_breaker(name, member)))
            load[chosen[name].node] += 1
    return chosen


def _tie_breaker(name: str, member: Member) -> bytes:
    return sha256(f"{name} {member.node}".encode()).digest()


class _ClusterOwnership(Ownership):
    def __init__(self, job: ServiceJob, progress: Progress | None, on_end: Callable[[], None]) -> None:
        super().__init__()
        self._job = job
        self._progress = progress
        self._on_end = on_end

    def open_store(self, name: str, home: Path | None = None) -> Store:
        if not self._progress:
            return super().open_store(name, home)
        return SharingStore(name, home, self._progress, self._job.portable_metadata)

    def end(self) -> None:
        self._on_end()


class Assignments:
    """Tracks the jobs that this node wants, holds and runs. A job is held before it runs, and until after it stops."""

    def __init__(self, identity: Member, on_change: Callable[[], None]) -> None:
        self.held: dict[str, Progress] = {}
        """The jobs that are assigned to this node, with their shared cursors. No other node may run them."""
        self.ownerships: dict[str, Ownership] = {}
        self._identity = identity
        self._on_change = on_change
        self._jobs: dict[str, ServiceJob] = {}
        self._known_since: dict[str, float] = {}
        self._latest_records: dict[str, PlacementRecord] = {}
        self._own_records: dict[str, PlacementRecord] = {}
        self._joined_at = 0.0

    def register(self, job: ServiceJob) -> None:
        known, self._jobs[job.name] = self._jobs.get(job.name), job
        self._known_since.setdefault(job.name, time.monotonic())
        if job != known:
            self._on_change()

    def withdraw(self, name: str) -> None:
        if self._jobs.pop(name, None):
            del self._known_since[name]
            self._on_change()

    def update_placements(self, placements: Sequence[PlacementRecord]) -> None:
        self._latest_records = {record.name: record for record in placements}
        self._own_records = {record.name: record for record in placements if record.node == self._identity.node}

    def refusal(self, job: ServiceJob) -> str | None:
        if job.refusal or job.runs_on_every_node:
            return job.refusal
        for name in job.upstream:
            source, record = self._jobs.get(name), self._latest_records.get(name)
            if source and source.runs_on_every_node:
                return f"it reads {name}, which has records on several nodes, so it needs multi_node_enabled too"
            is_here = name in self.ownerships or (record.node == self._identity.node if record else not source)
            if not is_here:
                return f"it reads {name}, which runs on {record.url if record else 'no node yet'}"
        return None

    def begin(self, job: ServiceJob) -> Ownership:
        def end() -> None:
            del self.ownerships[job.name]
            self._on_change()

        self.ownerships[job.name] = _ClusterOwnership(job, None if job.runs_on_every_node else self.held[job.name], end)
        self._on_change()
        return self.ownerships[job.name]

    def revoke(self, names: Iterable[str]) -> None:
        for name in names:
            if (ownership := self.ownerships.get(name)) and not ownership.revoked.done():
                ownership.revoked.set_result(None)

    def reconcile(self) -> Member:
        """Release each unwanted job once it has stopped and shared its cursors. Return this node's new record."""
        wants = frozenset(name for name, job in self._jobs.items() if not (job.runs_on_every_node or self.refusal(job)))
        self.revoke(self.held.keys() - wants)
        for name in self.held.keys() - wants - self.ownerships.keys():
            if not self.held[name].has_unsent_changes:
                del self.held[name]
        holds = frozenset([*self.held, *self.ownerships])
        reports = tuple(job.report().brief() for name in holds if (job := self._jobs.get(name)) and job.report)
        declines = frozenset(self._jobs) - wants
        return replace(self._identity, wants=wants, declines=declines, holds=holds, reports=reports)

    def jobs_to_take(self, own: Member, peers: Sequence[Peer]) -> list[str]:
        """Return the free jobs that are assigned to this node."""
        now, members = time.monotonic(), [own, *(peer.member for peer in peers if peer.is_live)]
        self._joined_at = self._joined_at or now
        free = set().union(*(member.wants for member in members)) - own.holds
        free = free.difference(*(peer.member.holds for peer in peers))
        last_nodes = {name: record.node for name, record in self._latest_records.items()}

        def has_waited(name: str) -> bool:
            all_have_seen_it = all(name in member.wants or name in member.declines for member in members)
            since = self._joined_at if all_have_seen_it else self._known_since[name]
            return last_nodes.get(name) == own.node or now - max(since, self._joined_at) > _ASSIGNMENT_DELAY_S

        assigned = assign(free, members, last_nodes)
        return [name for name, member in assigned.items() if member is own and has_waited(name)]

    def missing_placements(self) -> list[PlacementRecord]:
        """Return the placement records that this node has yet to write.

        A bucket with records from before the node joined gets one too, so that it continues where its records are.
        """
        running = {*self.held, *self.ownerships}
        unrecorded = {name for name, job in self._jobs.items() if job.has_records and name not in self._latest_records}
        placements = (PlacementRecord(name, self._identity.node, self._identity.url) for name in running | unrecorded)
        return [
            record
            for record in placements
            if record != (self._latest_records if record.name in self.held else self._own_records).get(record.name)
        ]
