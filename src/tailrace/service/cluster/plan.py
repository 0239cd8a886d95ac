"""Which node takes what nobody holds. Every node works this out alike, and takes only its own share."""

from collections.abc import Collection, Iterable, Mapping
from hashlib import sha256

from tailrace.service.buckets.status import BucketStatus
from tailrace.service.registry.key_value import Stored


class Member(Stored):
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


def assign(names: Iterable[str], members: Collection[Member], last_nodes: Mapping[str, str]) -> dict[str, Member]:
    """A job goes back to the node that has its records. Any other goes to the willing node with the fewest."""
    load = {member.node: len(member.holds) for member in members}
    willing = {name: [member for member in members if name in member.wants] for name in names}
    for name, candidates in willing.items():
        willing[name] = [member for member in candidates if member.node == last_nodes.get(name)] or candidates
    chosen = {}
    for name in sorted(willing, key=lambda name: (len(willing[name]), name)):  # those without a choice count first
        if willing[name]:
            chosen[name] = min(willing[name], key=lambda member: (load[member.node], _lot(name, member)))
            load[chosen[name].node] += 1
    return chosen


def all_have_answered(name: str, members: Iterable[Member]) -> bool:
    return all(name in member.wants or name in member.declines for member in members)


def _lot(name: str, member: Member) -> bytes:
    return sha256(f"{name} {member.node}".encode()).digest()
