"""The nodes, each with one record that says what it wants and holds. Writing that record is its heartbeat."""

import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass

import msgspec

from tailrace.service.buckets.status import BucketStatus
from tailrace.service.cluster.progress import Progress, send_progress
from tailrace.service.cluster.zookeeper import CheckVersion, Create, Delete, Operation, SetData, ZooKeeper
from tailrace.service.registry.key_value import StoredDocument, stored_format
from tailrace.service.tasks import log

MEMBERS = "/members"
_SUSPECT_FRACTION = 0.25
"""A node that has been silent for this share of its failover time is given nothing new."""
_DUPLICATE_CHECK_S = 4


class Member(StoredDocument):
    """What a node says of itself. The names are those of jobs: buckets and collections."""

    node: str
    """Outlasts a restart."""
    url: str
    failover_s: float
    wants: frozenset[str] = frozenset()
    declines: frozenset[str] = frozenset()
    holds: frozenset[str] = frozenset()
    reports: tuple[BucketStatus, ...] = ()
    files: frozenset[tuple[str, str]] = frozenset()
    """The buckets of its served folder, whether they run or not, each with the name of its file."""
    has_left: bool = False
    """Its scripts have stopped. It keeps what it holds until it is evicted, in case it is only restarting."""


@dataclass(frozen=True)
class Peer:
    member: Member
    version: int
    since: float
    """When this version of its record was first seen, by this node's clock. No two clocks are ever compared."""

    @property
    def silence_fraction(self) -> float:
        return (time.monotonic() - self.since) / self.member.failover_s

    @property
    def is_live(self) -> bool:
        return self.silence_fraction < _SUSPECT_FRACTION and not self.member.has_left


def read_members(zookeeper: ZooKeeper) -> dict[str, Peer]:
    values = zookeeper.read([f"{MEMBERS}/{name}" for name in zookeeper.children(MEMBERS)])
    return {
        path: Peer(stored_format(Member).decode(data, f"{path} in ZooKeeper"), version, time.monotonic())
        for path, (data, version) in values.items()
    }


def find_duplicate(zookeeper: ZooKeeper, node: str) -> Member | None:
    """A running node with this one's identity. The record that a crash has left does not change."""
    before = {path: peer for path, peer in read_members(zookeeper).items() if peer.member.node == node}
    if all(peer.member.has_left for peer in before.values()):
        return None
    time.sleep(_DUPLICATE_CHECK_S)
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
        self._assignment_epoch = 0

    def refresh(self) -> bool:
        """Read the others' records, and evict those that are due. False if this node has no record."""
        self._assignment_epoch = self._zookeeper.read([MEMBERS])[
            MEMBERS
        ].version  # first, so that it covers all that follows
        found = read_members(self._zookeeper)
        own = found.pop(self._path, None)
        self._path, self._version = (self._path, own.version) if own else (_new_path(), None)
        found |= {
            path: peer for path, peer in self._seen.items() if path in found and found[path].version == peer.version
        }
        for path, peer in list(found.items()):
            is_predecessor = own and peer.member.has_left and peer.member.node == self._node
            if (is_predecessor or peer.silence_fraction >= 1) and self._zookeeper.write(Delete(path, peer.version)):
                del found[path]
                if not is_predecessor:
                    log.warning("%s has gone, and what it ran is free to move.", peer.member.url)
        self._seen, self.peers = found, list(found.values())
        return own is not None

    def restart_timeouts(self) -> None:
        """While ZooKeeper was out of reach, the others may have had no way to write either."""
        self._seen = {}

    def heartbeat(self, member: Member, *, takes_more: bool) -> bool:
        """False if the look is out of date. Of two nodes that take jobs after the same look, only one succeeds."""
        if not self._zookeeper.fits(data := msgspec.json.encode(member)):
            data = msgspec.json.encode(msgspec.structs.replace(member, reports=()))
        operations: list[Operation] = [SetData(MEMBERS, version=self._assignment_epoch)] if takes_more else []
        operations.append(
            Create(self._path, data) if self._version is None else SetData(self._path, data, self._version)
        )
        if has_succeeded := self._zookeeper.write(*operations):
            self._version = 0 if self._version is None else self._version + 1
        return has_succeeded

    def share_progress(self, held: Mapping[str, Progress]) -> None:
        """A write takes effect only while this node's record stands, so a node that was evicted overwrites nothing."""
        assert self._version is not None
        send_progress(self._zookeeper, held, CheckVersion(self._path, self._version))


def _new_path() -> str:
    return f"{MEMBERS}/{secrets.token_hex(8)}"
