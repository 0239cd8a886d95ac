"""The placement of a node in a cluster.

Each round reads the membership, takes this node's free jobs, sends a heartbeat, and shares the committed cursors.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from tailrace.config.home import tailrace_home
from tailrace.errors import InvalidInput
from tailrace.fs.local import write_atomically
from tailrace.service.buckets.served import ServedBucket
from tailrace.service.cluster.assignments import Assignments
from tailrace.service.cluster.follower import ChangeFollower
from tailrace.service.cluster.lease import Lease, end_earlier_leases, is_fresh
from tailrace.service.cluster.membership import Member, Membership, Peer, find_duplicate
from tailrace.service.cluster.progress import read_progress
from tailrace.service.cluster.state import DURABLE_ACTIONS, ClusterState, PlacementRecord
from tailrace.service.cluster.watchdog import clock
from tailrace.service.cluster.zookeeper import Unreachable, ZooKeeper
from tailrace.service.node import Node
from tailrace.service.placement import Action, Ownership, Placement, ServiceJob
from tailrace.service.status import BucketStatus
from tailrace.service.tasks import log, logging_errors, wait_for_event

T = TypeVar("T")

_MAX_ROUND_S = 1.0
_MIN_ROUND_S = 0.1
_MAX_SETTLING_S = 5
_DISCONNECTED = "this node is out of touch with ZooKeeper"


class ClusterPlacement(Placement):
    def __init__(self, cluster: ClusterState, url: str, failover_s: float) -> None:
        super().__init__()
        self.url = url
        self._cluster = cluster
        self._identity = Member(_node_id(cluster.zookeeper), url, failover_s)
        self._round_s = min(failover_s / 10, _MAX_ROUND_S)
        self._membership = Membership(cluster.zookeeper, self._identity.node)
        self._round_requested = asyncio.Event()
        self._assignments = Assignments(self._identity, self._round_requested.set)
        self._thread = ThreadPoolExecutor(1, "cluster")  # so that no heartbeat waits behind the disk
        self._peers: list[Peer] = []
        self._reports: dict[str, BucketStatus] = {}
        self._lease: Lease | None = None
        self._heartbeat_sent = float("-inf")
        self._next_round = asyncio.Event()
        self._buckets: Iterable[ServedBucket] = ()

    @asynccontextmanager
    async def coordinate(self, node: Node) -> AsyncIterator[None]:
        """Run the cluster's background tasks for the node, and leave the cluster on exit."""
        await asyncio.to_thread(end_earlier_leases)
        self._buckets = node.buckets
        follower = ChangeFollower(self._cluster, node, self._identity.node, self._wait_for_round)
        loops = self._run_rounds(), self._run_leases(follower), self._record_placements(), follower.keep_following()
        tasks = [asyncio.create_task(loop) for loop in loops]
        try:
            await self._wait_for_round()
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            await self._leave()

    def claim(self, job: ServiceJob) -> Ownership | str:
        self._assignments.register(job)
        if reason := self._assignments.refusal(job):
            return reason
        if self.outage():
            return _DISCONNECTED
        commands = (command for command in self._cluster.commands.all() if command.node == self._identity.node)
        if any(command.action in DURABLE_ACTIONS and command.name == job.name for command in commands):
            return "it is being purged or reset"
        is_assigned = job.runs_on_every_node or job.name in self._assignments.held
        if not (is_assigned and self._lease and self._lease.is_valid):
            silent = (peer.member.url for peer in self._peers if job.name in peer.member.holds)
            return next((f"{url} has it, and has stopped answering" for url in silent), "no node has taken it yet")
        return self._assignments.begin(job)

    def withdraw(self, name: str) -> None:
        self._assignments.withdraw(name)

    async def forget(self, name: str) -> None:
        if progress := self._assignments.held.get(name):
            progress.update(dict.fromkeys(progress.entries))
        else:
            await asyncio.to_thread(self._cluster.placements.remove, PlacementRecord(name, self._identity.node, "").key)

    async def broadcast(self, action: Action, name: str) -> None:
        others = {peer.member.node for peer in self._peers if peer.is_live}
        await asyncio.to_thread(self._cluster.queue_for_absent_nodes, action, name, but={*others, self._identity.node})
        await asyncio.to_thread(self._cluster.broadcast, action, name, others)
        with suppress(TimeoutError):
            async with asyncio.timeout(_MAX_SETTLING_S):
                await self._wait_for_round()
                while self._awaits_owner(name):
                    await self._wait_for_round()

    def outage(self) -> str | None:
        return None if is_fresh(self._heartbeat_sent, self._identity.failover_s) else _DISCONNECTED

    def nodes_running(self, name: str) -> list[str]:
        return sorted(peer.member.url for peer in self._peers if name in peer.member.holds and peer.is_live)

    def nodes_storing(self, name: str) -> list[str]:
        records = (each for each in self._cluster.placements.all() if each.name == name)
        urls = {peer.member.node: peer.member.url for peer in self._peers}
        others = {urls.get(record.node, record.url) for record in records if record.node != self._identity.node}
        return sorted(others.union(self.nodes_running(name)))

    def reports(self) -> dict[str, BucketStatus]:
        return self._reports

    def file_on_other_node(self, name: str) -> str | None:
        return next((file for peer in self._peers for bucket, file in peer.member.files if bucket == name), None)

    def _files(self) -> frozenset[tuple[str, str]]:
        return frozenset((bucket.name, bucket.file.name) for bucket in self._buckets if bucket.file)

    async def _wait_for_round(self) -> None:
        """Wait for a round that starts after this call, whether it succeeds or not."""
        self._round_requested.set()
        await self._next_round.wait()

    def _awaits_owner(self, name: str) -> bool:
        if name in self._assignments.ownerships or (name in self._reports and self._reports[name].state != "waiting"):
            return False
        members = [self._assignments.reconcile(), *(peer.member for peer in self._peers if peer.is_live)]
        return any(name in member.wants for member in members)

    async def _run_rounds(self) -> None:
        while True:
            self._round_requested.clear()
            this_round, self._next_round = self._next_round, asyncio.Event()
            is_settled = True
            with logging_errors():
                try:
                    is_settled = await self._round()
                except Unreachable:
                    self._membership.restart_timeouts()
            this_round.set()
            await asyncio.sleep(_MIN_ROUND_S)
            await wait_for_event(self._round_requested, self._round_s - _MIN_ROUND_S if is_settled else _MIN_ROUND_S)

    async def _round(self) -> bool:
        """Run one round. Return False if the next round should follow soon."""
        assignments = self._assignments
        # A heartbeat lets this node accept tokens again, so the tokens are read before each one.
        await self._in_cluster_thread(self._cluster.refresh if self.outage() else self._cluster.refresh_tokens)
        if not await self._in_cluster_thread(self._membership.refresh):
            assignments.revoke(assignments.held)
            assignments.held.clear()
        self._peers = self._membership.peers
        self._reports = {each.name: each for peer in self._peers if peer.is_live for each in peer.member.reports}
        assignments.update_placements(self._cluster.placements.all())
        own = assignments.reconcile()
        taken = assignments.jobs_to_take(own, self._peers)
        record, sent = replace(own, holds=own.holds.union(taken), files=self._files()), clock()
        if not await self._in_cluster_thread(partial(self._membership.heartbeat, record, takes_more=bool(taken))):
            return False
        self._heartbeat_sent = sent
        if self._lease:
            self._lease.renew(sent)
        if taken:
            assignments.held |= await self._in_cluster_thread(partial(read_progress, self._cluster.zookeeper, taken))
            self.changed.set()
        await self._in_cluster_thread(partial(self._membership.share_progress, dict(assignments.held)))
        return not own.wants.difference(own.holds, *(peer.member.holds for peer in self._peers))

    async def _run_leases(self, follower: ChangeFollower) -> None:
        while True:
            await self._next_round.wait()
            with logging_errors(Unreachable):
                if not self.outage():
                    await follower.catch_up()  # a bucket that was deleted meanwhile must not start again
                    await self._hold_lease()

    async def _hold_lease(self) -> None:
        self._lease = lease = Lease(self._identity.failover_s, self._heartbeat_sent)
        self.gate.preamble = lease.preamble
        self.changed.set()
        log.info("In the cluster at %s as %s", self._cluster.zookeeper.address, self.url)
        try:
            while lease.is_valid:
                await asyncio.sleep(_MIN_ROUND_S)
            log.warning("This node's lease has ended. Its buckets stop until ZooKeeper renews it.")
            self._assignments.revoke(self._assignments.ownerships)
            while self._assignments.ownerships:
                await asyncio.sleep(_MIN_ROUND_S)
        finally:
            self._lease = None
            await asyncio.to_thread(lease.end)

    async def _record_placements(self) -> None:
        while True:
            await self._next_round.wait()
            self._assignments.update_placements(self._cluster.placements.all())
            with logging_errors(Unreachable):
                for record in self._assignments.missing_placements():
                    await asyncio.to_thread(self._cluster.placements.put, record.key, record)

    async def _leave(self) -> None:
        """Share the last cursors, and record that this node's scripts have stopped."""
        record = replace(self._identity, holds=frozenset(self._assignments.held), files=self._files(), has_left=True)
        with logging_errors(Unreachable):
            if await self._in_cluster_thread(self._membership.refresh):
                await self._in_cluster_thread(partial(self._membership.share_progress, self._assignments.held))
                await self._in_cluster_thread(partial(self._membership.heartbeat, record, takes_more=False))

    async def _in_cluster_thread(self, call: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, call)


def _node_id(zookeeper: ZooKeeper) -> str:
    if not (path := tailrace_home() / "service" / "node").exists():
        write_atomically(path, secrets.token_hex(8).encode())
    if duplicate := find_duplicate(zookeeper, node := path.read_text()):
        raise InvalidInput(
            f"{tailrace_home()} is a copy of the home of {duplicate.url}. Use an empty one, with only the key."
        )
    return node
