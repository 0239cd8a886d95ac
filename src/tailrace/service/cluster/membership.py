"""The nodes, each with one record that says what it wants and holds. Writing that record is its heartbeat."""

import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass

import msgspec

from tailrace.service.cluster.plan import Member
from tailrace.service.cluster.progress import Progress, send_progress
from tailrace.service.cluster.zookeeper import Create, Delete, Expect, Replace, Step, ZooKeeper
from tailrace.service.faults import log
from tailrace.service.registry.key_value import decode_stored

MEMBERS = "/members"
_QUIET_SHARE = 0.25
"""A node that has been silent for this share of its failover time is given nothing new."""
_WATCH_TWIN_S = 4


@dataclass(frozen=True)
class Peer:
    member: Member
    version: int
    since: float
    """When this version of its record was first seen, by this node's clock. No two clocks are ever compared."""

    @property
    def silent_share(self) -> float:
        return (time.monotonic() - self.since) / self.member.failover_s

    @property
    def is_answering(self) -> bool:
        return self.silent_share < _QUIET_SHARE and not self.member.has_left


def read_members(zookeeper: ZooKeeper) -> dict[str, Peer]:
    values = zookeeper.read([f"{MEMBERS}/{name}" for name in zookeeper.children(MEMBERS)])
    return {
        path: Peer(decode_stored(data, Member, f"{path} in ZooKeeper"), version, time.monotonic())
        for path, (data, version) in values.items()
    }


def find_twin(zookeeper: ZooKeeper, node: str) -> Member | None:
    """A running node with this one's identity. The record that a crash has left does not change."""
    before = {path: peer for path, peer in read_members(zookeeper).items() if peer.member.node == node}
    if all(peer.member.has_left for peer in before.values()):
        return None
    time.sleep(_WATCH_TWIN_S)
    after = read_members(zookeeper).items()
    beating = (peer for path, peer in after if path in before and peer.version > before[path].version)
    return next((peer.member for peer in beating), None)


class Membership:
    """One thread uses it. Each write names the version that it replaces, so one that was held up cannot land late."""

    def __init__(self, zookeeper: ZooKeeper, node: str) -> None:
        self.peers: list[Peer] = []
        self._zookeeper = zookeeper
        self._node = node
        self._seen: dict[str, Peer] = {}
        self._path = _new_path()
        self._version: int | None = None
        self._takings = 0

    def look(self) -> bool:
        """Read the others' records, and evict those that are due. False if this node has no record."""
        self._takings = self._zookeeper.read([MEMBERS])[MEMBERS].version  # first, so that it covers all that follows
        found = read_members(self._zookeeper)
        own = found.pop(self._path, None)
        self._path, self._version = (self._path, own.version) if own else (_new_path(), None)
        found |= {
            path: peer for path, peer in self._seen.items() if path in found and found[path].version == peer.version
        }
        for path, peer in list(found.items()):
            is_predecessor = own and peer.member.has_left and peer.member.node == self._node
            if (is_predecessor or peer.silent_share >= 1) and self._zookeeper.write(Delete(path, peer.version)):
                del found[path]
                if not is_predecessor:
                    log.warning("%s has gone, and what it ran is free to move.", peer.member.url)
        self._seen, self.peers = found, list(found.values())
        return own is not None

    def give_everyone_time(self) -> None:
        """While ZooKeeper was out of reach, the others may have had no way to write either."""
        self._seen = {}

    def beat(self, member: Member, *, takes_more: bool) -> bool:
        """False if the look is out of date. Of two nodes that take jobs after the same look, only one succeeds."""
        if not self._zookeeper.fits(data := msgspec.json.encode(member)):
            data = msgspec.json.encode(msgspec.structs.replace(member, reports=()))
        steps: list[Step] = [Replace(MEMBERS, version=self._takings)] if takes_more else []
        steps.append(Create(self._path, data) if self._version is None else Replace(self._path, data, self._version))
        if has_succeeded := self._zookeeper.write(*steps):
            self._version = 0 if self._version is None else self._version + 1
        return has_succeeded

    def share_progress(self, held: Mapping[str, Progress]) -> None:
        """A write takes effect only while this node's record stands, so a node that was evicted overwrites nothing."""
        assert self._version is not None
        send_progress(self._zookeeper, held, Expect(self._path, self._version))


def _new_path() -> str:
    return f"{MEMBERS}/{secrets.token_hex(8)}"
