"""Cluster membership. Each node has one record of the jobs that it wants and holds, and writing it is a heartbeat."""

import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass

import msgspec

from tailrace.service.cluster.progress import Progress, send_progress
from tailrace.service.cluster.zookeeper import CheckVersion, Create, Delete, SetData, ZooKeeper
from tailrace.service.registry.key_value import StoredDocument, stored_format
from tailrace.service.status import BucketStatus
from tailrace.service.tasks import log

MEMBERS = "/members"
_SUSPECT_FRACTION = 0.25
"""A node that has been silent for this fraction of its failover time is assigned no new jobs."""
_DUPLICATE_CHECK_S = 4


class Member(StoredDocument):
    """A node's membership record. `wants`, `declines` and `holds` are names of jobs: buckets and collections."""

    node: str
    """The node's id, which stays the same across restarts."""
    url: str
    failover_s: float
    wants: frozenset[str] = frozenset()
    declines: frozenset[str] = frozenset()
    holds: frozenset[str] = frozenset()
    reports: tuple[BucketStatus, ...] = ()
    files: frozenset[tuple[str, str]] = frozenset()
    """(bucket name, file name) for each bucket in the node's served folder, whether or not it runs."""
    has_left: bool = False
    """The node has shut down cleanly. It keeps its jobs until it is evicted, in case it is only restarting."""


@dataclass(frozen=True)
class Peer:
    """Another node's record, as this node last read it."""

    member: Member
    version: int
    since: float
    """When this node first saw this version of the record, by its own clock. Nodes never compare their clocks."""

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
    """Return a running node that has this node's id. A record that a crash left behind does not change."""
    before = {path: peer for path, peer in read_members(zookeeper).items() if peer.member.node == node}
    if all(peer.member.has_left for peer in before.values()):
        return None
    time.sleep(_DUPLICATE_CHECK_S)
    after = read_members(zookeeper).items()
    beating = (peer for path, peer in after if path in before and peer.version > before[path].version)
    return next((peer.member for peer in beating), None)


class Membership:
    """Reads and writes membership records, from one thread.

    Each write names the version that it replaces, so a delayed write cannot take effect late.
    """

    def __init__(self, zookeeper: ZooKeeper, node: str) -> None:
        self.peers: list[Peer] = []
        self._zookeeper = zookeeper
        self._node = node
        self._seen: dict[str, Peer] = {}
        self._path = _new_path()
        self._version: int | None = None
        self._assignment_epoch = 0

    def refresh(self) -> bool:
        """Read the other nodes' records, and evict the expired ones. Return whether this node has a record."""
        self._assignment_epoch = self._zookeeper.read([MEMBERS])[MEMBERS].version  # before the records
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
        """Call this after ZooKeeper was unreachable, since the other nodes may have been unable to write too."""
        self._seen = {}

    def heartbeat(self, member: Member, *, takes_more: bool) -> bool:
        """Write this node's record. Return False if the last `refresh` is out of date.

        If two nodes take jobs based on the same view of the cluster, only one of them succeeds.
        """
        if not self._zookeeper.fits(data := msgspec.json.encode(member)):
            data = msgspec.json.encode(msgspec.structs.replace(member, reports=()))
        epoch_check = [SetData(MEMBERS, version=self._assignment_epoch)] if takes_more else []
        write = Create(self._path, data) if self._version is None else SetData(self._path, data, self._version)
        if has_succeeded := self._zookeeper.write(*epoch_check, write):
            self._version = 0 if self._version is None else self._version + 1
        return has_succeeded

    def share_progress(self, held: Mapping[str, Progress]) -> None:
        """Write the jobs' cursors, fenced by this node's record, so that an evicted node overwrites nothing."""
        assert self._version is not None
        send_progress(self._zookeeper, held, CheckVersion(self._path, self._version))


def _new_path() -> str:
    return f"{MEMBERS}/{secrets.token_hex(8)}"
