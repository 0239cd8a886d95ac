"""This node's place in the cluster. Each round reads the roster, beats, takes its share and hands on progress."""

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
from tailrace.service.buckets.hosted import Hosted
from tailrace.service.buckets.status import BucketStatus
from tailrace.service.cluster.assignments import Assignments
from tailrace.service.cluster.follower import Follower
from tailrace.service.cluster.lease import Lease, end_earlier_leases, is_fresh
from tailrace.service.cluster.membership import Membership, Peer, find_twin
from tailrace.service.cluster.orders import LASTING
from tailrace.service.cluster.plan import Member
from tailrace.service.cluster.progress import read_progress
from tailrace.service.cluster.shared import Shared, Stay
from tailrace.service.cluster.warden import clock
from tailrace.service.cluster.zookeeper import Unreachable, ZooKeeper
from tailrace.service.faults import log, surviving
from tailrace.service.node import Node
from tailrace.service.placement import Action, Job, Placement, Tenure
from tailrace.service.waiting import sleep_unless

T = TypeVar("T")

_LONGEST_ROUND_S = 1.0
_SHORTEST_ROUND_S = 0.1
_LONGEST_SETTLING_S = 5
_OUT_OF_TOUCH = "this node is out of touch with ZooKeeper"


class ClusterPlacement(Placement):
    def __init__(self, shared: Shared, url: str, failover_s: float) -> None:
        super().__init__()
        self.url = url
        self._shared = shared
        self._identity = Member(_node_id(shared.zookeeper), url, failover_s)
        self._round_s = min(failover_s / 10, _LONGEST_ROUND_S)
        self._roster = Membership(shared.zookeeper, self._identity.node)
        self._is_due = asyncio.Event()
        self._holdings = Assignments(self._identity, self._is_due.set)
        self._thread = ThreadPoolExecutor(1, "cluster")  # so that no heartbeat waits behind the disk
        self._peers: list[Peer] = []
        self._reports: dict[str, BucketStatus] = {}
        self._lease: Lease | None = None
        self._beat_sent = float("-inf")
        self._next_round = asyncio.Event()
        self._fleet: Iterable[Hosted] = ()

    @asynccontextmanager
    async def serving(self, node: Node) -> AsyncIterator[None]:
        await asyncio.to_thread(end_earlier_leases)
        self._fleet = node.fleet
        follower = Follower(self._shared, node, self._identity.node, self._after_a_round)
        jobs = (self._keep_beating(), self._keep_leasing(follower), self._keep_stays(), follower.keep_following())
        tasks = [asyncio.create_task(job) for job in jobs]
        try:
            await self._after_a_round()
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            await self._leave()

    def claim(self, job: Job) -> Tenure | str:
        self._holdings.note(job)
        if reason := self._holdings.refusal(job):
            return reason
        if self.outage():
            return _OUT_OF_TOUCH
        orders = (order for order in self._shared.orders.all() if order.node == self._identity.node)
        if any(order.action in LASTING and order.name == job.name for order in orders):
            return "it is being purged or reset"
        if not (self._lease and self._lease.is_good and (job.is_everywhere or job.name in self._holdings.held)):
            silent = (peer.member.url for peer in self._peers if job.name in peer.member.holds)
            return next((f"{url} has it, and has stopped answering" for url in silent), "no node has taken it yet")
        return self._holdings.begin(job)

    def withdraw(self, name: str) -> None:
        self._holdings.withdraw(name)

    async def forget(self, name: str) -> None:
        if progress := self._holdings.held.get(name):
            progress.update(dict.fromkeys(progress.marks))
        else:
            await asyncio.to_thread(self._shared.stays.remove, Stay(name, self._identity.node, "").key)

    async def spread(self, action: Action, name: str) -> None:
        others = {peer.member.node for peer in self._peers if peer.is_answering}
        await asyncio.to_thread(self._shared.leave_orders, action, name, but={*others, self._identity.node})
        await asyncio.to_thread(self._shared.spread, action, name, others)
        with suppress(TimeoutError):
            async with asyncio.timeout(_LONGEST_SETTLING_S):
                await self._after_a_round()
                while self._is_unsettled(name):
                    await self._after_a_round()

    def outage(self) -> str | None:
        return None if is_fresh(self._beat_sent, self._identity.failover_s) else _OUT_OF_TOUCH

    def runners(self, name: str) -> list[str]:
        return sorted(peer.member.url for peer in self._peers if name in peer.member.holds and peer.is_answering)

    def keepers(self, name: str) -> list[str]:
        stays = (stay for stay in self._shared.stays.all() if stay.name == name and stay.node != self._identity.node)
        urls = {peer.member.node: peer.member.url for peer in self._peers}
        return sorted({*self.runners(name), *(urls.get(stay.node, stay.url) for stay in stays)})

    def reports(self) -> dict[str, BucketStatus]:
        return self._reports

    def foreign_file(self, name: str) -> str | None:
        return next((file for peer in self._peers for bucket, file in peer.member.files if bucket == name), None)

    def _files(self) -> frozenset[tuple[str, str]]:
        return frozenset((hosted.name, hosted.file.name) for hosted in self._fleet if hosted.file)

    async def _after_a_round(self) -> None:
        """Wait for a round that starts after this call, whether it succeeds or not."""
        self._is_due.set()
        await self._next_round.wait()

    def _is_unsettled(self, name: str) -> bool:
        if name in self._holdings.tenures or (name in self._reports and self._reports[name].state != "waiting"):
            return False
        members = [self._holdings.review(), *(peer.member for peer in self._peers if peer.is_answering)]
        return any(name in member.wants for member in members)

    async def _keep_beating(self) -> None:
        while True:
            self._is_due.clear()
            this_round, self._next_round = self._next_round, asyncio.Event()
            is_settled = True
            with surviving():
                try:
                    is_settled = await self._round()
                except Unreachable:
                    self._roster.give_everyone_time()
            this_round.set()
            await asyncio.sleep(_SHORTEST_ROUND_S)
            await sleep_unless(self._is_due, self._round_s - _SHORTEST_ROUND_S if is_settled else _SHORTEST_ROUND_S)

    async def _round(self) -> bool:
        """False if the next one should come soon."""
        holdings = self._holdings
        # A heartbeat lets this node answer requests, so none is sent on the strength of what was known before.
        await self._ask(self._shared.refresh if self.outage() else self._shared.refresh_tokens)
        if not await self._ask(self._roster.look):
            holdings.revoke(holdings.held)
            holdings.held.clear()
        self._peers = self._roster.peers
        self._reports = {each.name: each for peer in self._peers if peer.is_answering for each in peer.member.reports}
        holdings.note_stays(self._shared.stays.all())
        own = holdings.review()
        taken = holdings.share_of(own, self._peers)
        record, sent = replace(own, holds=own.holds.union(taken), files=self._files()), clock()
        if not await self._ask(partial(self._roster.beat, record, takes_more=bool(taken))):
            return False
        self._beat_sent = sent
        if self._lease:
            self._lease.renew(sent)
        if taken:
            holdings.held |= await self._ask(partial(read_progress, self._shared.zookeeper, taken))
            self.news.set()
        await self._ask(partial(self._roster.share_progress, dict(holdings.held)))
        return not own.wants.difference(own.holds, *(peer.member.holds for peer in self._peers))

    async def _keep_leasing(self, follower: Follower) -> None:
        while True:
            await self._next_round.wait()
            with surviving(Unreachable):
                if not self.outage():
                    await follower.catch_up()  # a bucket that was deleted meanwhile must not start again
                    await self._hold_lease()

    async def _hold_lease(self) -> None:
        self._lease = lease = Lease(self._identity.failover_s, self._beat_sent)
        self.gate.preamble = lease.preamble
        self.news.set()
        log.info("In the cluster at %s as %s", self._shared.zookeeper.address, self.url)
        try:
            while lease.is_good:
                await asyncio.sleep(_SHORTEST_ROUND_S)
            log.warning("This node's lease has ended. Its buckets stop until ZooKeeper renews it.")
            self._holdings.revoke(self._holdings.tenures)
            while self._holdings.tenures:
                await asyncio.sleep(_SHORTEST_ROUND_S)
        finally:
            self._lease = None
            await asyncio.to_thread(lease.end)

    async def _keep_stays(self) -> None:
        while True:
            await self._next_round.wait()
            self._holdings.note_stays(self._shared.stays.all())
            with surviving(Unreachable):
                for stay in self._holdings.unrecorded_stays():
                    await asyncio.to_thread(self._shared.stays.put, stay.key, stay)

    async def _leave(self) -> None:
        """Hand on the last cursors, and say that the scripts have stopped."""
        last_word = replace(self._identity, holds=frozenset(self._holdings.held), files=self._files(), has_left=True)
        with surviving(Unreachable):
            if await self._ask(self._roster.look):
                await self._ask(partial(self._roster.share_progress, self._holdings.held))
                await self._ask(partial(self._roster.beat, last_word, takes_more=False))

    async def _ask(self, call: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, call)


def _node_id(zookeeper: ZooKeeper) -> str:
    if not (path := tailrace_home() / "service" / "node").exists():
        write_atomically(path, secrets.token_hex(8).encode())
    if twin := find_twin(zookeeper, node := path.read_text()):
        raise InvalidInput(
            f"{tailrace_home()} is a copy of the home of {twin.url}. Give this node an empty one, with only the key."
        )
    return node
