"""The jobs of this node: which it wants, holds and runs. Nothing here waits for ZooKeeper."""

import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from msgspec.structs import replace

from tailrace.service.cluster.membership import Peer
from tailrace.service.cluster.plan import Member, all_have_answered, assign
from tailrace.service.cluster.progress import Progress, SharingStore
from tailrace.service.cluster.shared import Stay
from tailrace.service.placement import Job, Tenure
from tailrace.store.writer import Store

_PATIENCE_S = 3
"""How long a job waits for nodes that have not said whether they want it, and a new node for others to come."""


class _ClusterTenure(Tenure):
    def __init__(self, job: Job, progress: Progress | None, on_end: Callable[[], None]) -> None:
        super().__init__()
        self._job = job
        self._progress = progress
        self._on_end = on_end

    def open_store(self, name: str, home: Path | None = None) -> Store:
        if not self._progress:
            return super().open_store(name, home)
        return SharingStore(name, home, self._progress, self._job.moving_marks)

    def end(self) -> None:
        self._on_end()


class Assignments:
    def __init__(self, identity: Member, on_change: Callable[[], None]) -> None:
        self.held: dict[str, Progress] = {}
        """The jobs that no other node may run."""
        self.tenures: dict[str, Tenure] = {}
        self._identity = identity
        self._on_change = on_change
        self._jobs: dict[str, Job] = {}
        self._known_since: dict[str, float] = {}
        self._last_stays: dict[str, Stay] = {}
        self._own_stays: dict[str, Stay] = {}
        self._joined_at = 0.0

    def note(self, job: Job) -> None:
        known, self._jobs[job.name] = self._jobs.get(job.name), job
        self._known_since.setdefault(job.name, time.monotonic())
        if job != known:
            self._on_change()

    def withdraw(self, name: str) -> None:
        if self._jobs.pop(name, None):
            del self._known_since[name]
            self._on_change()

    def note_stays(self, stays: Sequence[Stay]) -> None:
        self._last_stays = {stay.name: stay for stay in stays}
        self._own_stays = {stay.name: stay for stay in stays if stay.node == self._identity.node}

    def refusal(self, job: Job) -> str | None:
        if job.refusal or job.is_everywhere:
            return job.refusal
        for name in job.upstream:
            source, stay = self._jobs.get(name), self._last_stays.get(name)
            if source and source.is_everywhere:
                return f"it reads {name}, which has records on several nodes, so it needs multi_node_enabled too"
            is_here = name in self.tenures or (stay.node == self._identity.node if stay else not source)
            if not is_here:
                return f"it reads {name}, which runs on {stay.url if stay else 'no node yet'}"
        return None

    def begin(self, job: Job) -> Tenure:
        def end() -> None:
            del self.tenures[job.name]
            self._on_change()

        self.tenures[job.name] = _ClusterTenure(job, None if job.is_everywhere else self.held[job.name], end)
        self._on_change()
        return self.tenures[job.name]

    def revoke(self, names: Iterable[str]) -> None:
        for name in names:
            if (tenure := self.tenures.get(name)) and not tenure.revoked.done():
                tenure.revoked.set_result(None)

    def review(self) -> Member:
        """Give up what is no longer wanted, once it has stopped and its progress is shared. Returns the record."""
        wants = frozenset(name for name, job in self._jobs.items() if not (job.is_everywhere or self.refusal(job)))
        self.revoke(self.held.keys() - wants)
        for name in self.held.keys() - wants - self.tenures.keys():
            if not self.held[name].has_news:
                del self.held[name]
        holds = frozenset([*self.held, *self.tenures])
        reports = tuple(job.report().brief() for name in holds if (job := self._jobs.get(name)) and job.report)
        return replace(
            self._identity, wants=wants, declines=frozenset(self._jobs) - wants, holds=holds, reports=reports
        )

    def share_of(self, own: Member, peers: Sequence[Peer]) -> list[str]:
        """The free jobs that fall to this node."""
        now, members = time.monotonic(), [own, *(peer.member for peer in peers if peer.is_answering)]
        self._joined_at = self._joined_at or now
        free = set().union(*(member.wants for member in members)) - own.holds
        free = free.difference(*(peer.member.holds for peer in peers))
        last_nodes = {name: stay.node for name, stay in self._last_stays.items()}

        def is_ripe(name: str) -> bool:
            since = self._joined_at if all_have_answered(name, members) else self._known_since[name]
            return last_nodes.get(name) == own.node or now - max(since, self._joined_at) > _PATIENCE_S

        return [name for name, member in assign(free, members, last_nodes).items() if member is own and is_ripe(name)]

    def unrecorded_stays(self) -> list[Stay]:
        """A bucket with records from before it was in a cluster has one too, so that it goes on where they are."""
        running = {*self.held, *self.tenures}
        older = {name for name, job in self._jobs.items() if job.has_records and name not in self._last_stays}
        stays = (Stay(name, self._identity.node, self._identity.url) for name in running | older)
        return [
            stay
            for stay in stays
            if stay != (self._last_stays if stay.name in self.held else self._own_stays).get(stay.name)
        ]
