"""Applies the changes that other nodes make, and executes the commands that they send to this node."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from tailrace.errors import TailraceError
from tailrace.service.cluster.state import ClusterState, NodeCommand
from tailrace.service.cluster.zookeeper import Unreachable
from tailrace.service.node import Node
from tailrace.service.tasks import log, logging_errors, wait_for_event

_RETRY_PURGE_S = 30
_POLL_INTERVAL_S = 2  # watches are lost with the connection


class ChangeFollower:
    def __init__(
        self, cluster: ClusterState, node: Node, node_id: str, publish_status: Callable[[], Awaitable[None]]
    ) -> None:
        self._cluster = cluster
        self._node = node
        self._node_id = node_id
        self._publish_status = publish_status
        self._grants = cluster.registry.grants.all()
        self._lock = asyncio.Lock()
        self._commands_in_progress: set[str] = set()
        self._changed = asyncio.Event()
        self._loop = asyncio.get_running_loop()

    async def keep_following(self) -> None:
        """Apply each change in its own task, so that a bucket that is slow to stop delays nothing else."""
        async with asyncio.TaskGroup() as tasks:
            while True:
                with logging_errors(Unreachable):
                    await asyncio.to_thread(self._cluster.refresh, self._on_watch)
                    tasks.create_task(self._try_applying_changes())
                    for command in self._cluster.commands.all():
                        if command.node == self._node_id and command.id not in self._commands_in_progress:
                            self._commands_in_progress.add(command.id)
                            tasks.create_task(self._execute(command))
                await wait_for_event(self._changed, _POLL_INTERVAL_S)
                self._changed.clear()

    async def catch_up(self) -> None:
        await asyncio.to_thread(self._cluster.refresh)
        await self._apply_changes()

    def _on_watch(self, event: object) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._changed.set)

    async def _try_applying_changes(self) -> None:
        with logging_errors(Unreachable):
            await self._apply_changes()

    async def _apply_changes(self, only_bucket: str | None = None) -> None:
        buckets = self._node.buckets
        async with self._lock:
            before, self._grants = self._grants, self._cluster.registry.grants.all()
            changed = {each.prefix for each in (*before, *self._grants) if (each in before) != (each in self._grants)}
            await asyncio.gather(*map(buckets.apply_grants, changed))
            for library in await asyncio.to_thread(self._cluster.libraries.fetch_new):
                await buckets.apply_library(library.name, library.author)
        await buckets.sync_with_registry(only_bucket)

    async def _execute(self, command: NodeCommand) -> None:
        while not await self._try_once(command) and command.action == "purge":
            await asyncio.sleep(_RETRY_PURGE_S)
        while self._cluster.commands.has(command.id):  # until it is removed, or it would run twice
            try:
                await self._publish_status()
                await asyncio.to_thread(self._cluster.commands.remove, command.id)
            except TailraceError:
                await asyncio.sleep(_POLL_INTERVAL_S)
        self._commands_in_progress.remove(command.id)
        self._node.placement.changed.set()

    async def _try_once(self, command: NodeCommand) -> bool:
        with logging_errors():
            await self._apply_changes(command.name)
            await self._apply_action(command)
            return True
        return False

    async def _apply_action(self, command: NodeCommand) -> None:
        buckets = self._node.buckets
        if command.action != "follow":
            log.info("(another node): %s %s", command.action, command.name)
        if command.action == "purge":
            await buckets.purge(command.name)
        elif command.action == "reset" and buckets.get(command.name):
            await self._node.reset(command.name)
        elif command.action == "run":
            name, _, script = command.name.partition(":")  # no bucket's name has a colon
            if (bucket := buckets.get(name)) and bucket.run:
                await buckets.run_scripts(name, script or None)
        elif command.action == "collect" and (collection := self._node.folder.collection(command.name)):
            collection.run_now()
