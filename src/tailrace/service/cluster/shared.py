"""All that a cluster keeps in ZooKeeper."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from tailrace.service.cluster.address import ClusterAddress
from tailrace.service.cluster.key_value import ZooKeeperKeyValueStore, path_of
from tailrace.service.cluster.libraries import PIECES, SharedLibraries, SharedLibrary
from tailrace.service.cluster.membership import MEMBERS, read_members
from tailrace.service.cluster.orders import LASTING, Order, give_orders, wait_for
from tailrace.service.cluster.progress import PROGRESS
from tailrace.service.cluster.zookeeper import Delete, ZooKeeper
from tailrace.service.placement import Action
from tailrace.service.registry import AddedBucket, Grants, Registry, Suspension
from tailrace.service.registry.key_value import Stored
from tailrace.service.registry.tokens import Token, Tokens


class Stay(Stored):
    """A node has run a job, and so has records of it."""

    name: str
    node: str
    url: str

    @property
    def key(self) -> str:
        return f"{self.name} {self.node}"


# They are read in this order, so whatever an order or a bucket counts on is there by the time that it is seen.
_SHELVES: dict[str, type[Stored]] = {
    "/orders": Order,
    "/buckets": AddedBucket,
    "/suspensions": Suspension,
    "/grants": Grants,
    "/libraries": SharedLibrary,
    "/tokens": Token,
    "/stays": Stay,
}


class Shared:
    def __init__(self, address: ClusterAddress, local: Registry) -> None:
        """The log of changes, and the served folder's files, stay the node's own."""
        self.zookeeper = zookeeper = ZooKeeper(address, [*_SHELVES, MEMBERS, PIECES, PROGRESS])
        self._shelves: dict[type, ZooKeeperKeyValueStore[Any]] = {
            kind: ZooKeeperKeyValueStore(zookeeper, folder, kind) for folder, kind in _SHELVES.items()
        }
        self.orders: ZooKeeperKeyValueStore[Order] = self._shelves[Order]
        self.stays: ZooKeeperKeyValueStore[Stay] = self._shelves[Stay]
        self.libraries = SharedLibraries(local.libraries, zookeeper, self._shelves[SharedLibrary])
        self.registry = replace(
            local,
            buckets=self._shelves[AddedBucket],
            suspensions=self._shelves[Suspension],
            grants=self._shelves[Grants],
            tokens=Tokens(self._shelves[Token]),
            libraries=self.libraries,
        )
        self.refresh()

    def close(self) -> None:
        self.zookeeper.close()

    def refresh(self, on_change: Callable[[Any], None] | None = None) -> None:
        for shelf in self._shelves.values():
            shelf.refresh(on_change)

    def refresh_tokens(self) -> None:
        self._shelves[Token].refresh()

    def spread(self, action: Action = "follow", name: str = "", answering: Collection[str] | None = None) -> None:
        """Have the nodes that answer take in what has changed and act on it, and wait for that."""
        if answering is None:
            answering = {peer.member.node for peer in read_members(self.zookeeper).values() if peer.is_answering}
        if action == "purge":
            self.zookeeper.write(Delete(path_of(PROGRESS, name)))
        wait_for(self.orders, give_orders(self.orders, answering, action, name))

    def leave_orders(self, action: Action, name: str, *, but: Collection[str]) -> None:
        """For the nodes that have records of a bucket, whenever they come back."""
        stays = [stay for stay in self.stays.all() if stay.name == name and stay.node not in but]
        if action in LASTING:
            give_orders(self.orders, {stay.node for stay in stays}, action, name)
        for stay in stays if action == "purge" else ():
            self.stays.remove(stay.key)
