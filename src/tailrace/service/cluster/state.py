"""Everything that a cluster stores in ZooKeeper."""

import secrets
import time
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from tailrace.service.cluster.address import ClusterAddress
from tailrace.service.cluster.key_value import ZooKeeperKeyValueStore, path_of
from tailrace.service.cluster.libraries import CHUNKS, SharedLibraries, SharedLibrary
from tailrace.service.cluster.membership import MEMBERS, read_members
from tailrace.service.cluster.progress import PROGRESS
from tailrace.service.cluster.zookeeper import Delete, ZooKeeper
from tailrace.service.placement import Action
from tailrace.service.registry import AddedBucket, Grants, Registry, Suspension
from tailrace.service.registry.key_value import StoredDocument
from tailrace.service.registry.tokens import Token, Tokens

DURABLE_ACTIONS = ("purge", "reset")
"""These commands wait for an absent node. The others are needless, since a returning node reads everything."""
_MAX_WAIT_S = 8
_POLL_INTERVAL_S = 0.05


class NodeCommand(StoredDocument):
    """A command for one node, which removes the command once it has executed it."""

    id: str
    node: str
    action: Action
    name: str


class PlacementRecord(StoredDocument):
    """Says that a node has run a job, and so has some of the job's records."""

    name: str
    node: str
    url: str

    @property
    def key(self) -> str:
        return f"{self.name} {self.node}"


# Folders are read in this order. A command or a bucket is therefore never seen before the documents that it needs.
_FOLDERS: dict[str, type[StoredDocument]] = {
    "/orders": NodeCommand,
    "/buckets": AddedBucket,
    "/suspensions": Suspension,
    "/grants": Grants,
    "/libraries": SharedLibrary,
    "/tokens": Token,
    "/stays": PlacementRecord,
}


class ClusterState:
    """The connection and the mirrored stores. The change log and the served files stay local to each node."""

    def __init__(self, address: ClusterAddress, local: Registry) -> None:
        self.zookeeper = zookeeper = ZooKeeper(address, [*_FOLDERS, MEMBERS, CHUNKS, PROGRESS])
        self._stores: dict[type, ZooKeeperKeyValueStore[Any]] = {
            kind: ZooKeeperKeyValueStore(zookeeper, folder, kind) for folder, kind in _FOLDERS.items()
        }
        self.commands: ZooKeeperKeyValueStore[NodeCommand] = self._stores[NodeCommand]
        self.placements: ZooKeeperKeyValueStore[PlacementRecord] = self._stores[PlacementRecord]
        self.libraries = SharedLibraries(local.libraries, zookeeper, self._stores[SharedLibrary])
        self.registry = replace(
            local,
            buckets=self._stores[AddedBucket],
            suspensions=self._stores[Suspension],
            grants=self._stores[Grants],
            tokens=Tokens(self._stores[Token]),
            libraries=self.libraries,
        )
        self.refresh()

    def close(self) -> None:
        self.zookeeper.close()

    def refresh(self, on_change: Callable[[Any], None] | None = None) -> None:
        for store in self._stores.values():
            store.refresh(on_change)

    def refresh_tokens(self) -> None:
        self._stores[Token].refresh()

    def broadcast(self, action: Action = "follow", name: str = "", live_nodes: Collection[str] | None = None) -> None:
        """Send a command to the live nodes, and wait for them to execute it."""
        if live_nodes is None:
            live_nodes = {peer.member.node for peer in read_members(self.zookeeper).values() if peer.is_live}
        if action == "purge":
            self.zookeeper.write(Delete(path_of(PROGRESS, name)))
        self._wait_for(self._send(live_nodes, action, name))

    def queue_for_absent_nodes(self, action: Action, name: str, *, but: Collection[str]) -> None:
        """Leave a purge or a reset for each node that has records of the bucket, for when it returns."""
        placements = [record for record in self.placements.all() if record.name == name and record.node not in but]
        if action in DURABLE_ACTIONS:
            self._send({record.node for record in placements}, action, name)
        for record in placements if action == "purge" else ():
            self.placements.remove(record.key)

    def _send(self, nodes: Collection[str], action: Action, name: str) -> list[NodeCommand]:
        commands = [NodeCommand(secrets.token_hex(8), node, action, name) for node in nodes]
        for command in commands:
            self.commands.put(command.id, command)
        return commands

    def _wait_for(self, commands: Collection[NodeCommand]) -> None:
        """Give up on a slow node after a few seconds. That node still applies the change at its next refresh."""
        deadline = time.monotonic() + _MAX_WAIT_S
        while any(self.commands.has(command.id) for command in commands) and time.monotonic() < deadline:
            time.sleep(_POLL_INTERVAL_S)
            self.commands.refresh()
        for command in commands:
            if command.action not in DURABLE_ACTIONS and self.commands.has(command.id):
                self.commands.remove(command.id)
