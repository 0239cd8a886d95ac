"""Applying what other nodes have changed, and carrying out their orders."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from tailrace.errors import TailraceError
from tailrace.service.cluster.orders import Order
from tailrace.service.cluster.shared import Shared
from tailrace.service.cluster.zookeeper import Unreachable
from tailrace.service.faults import log, surviving
from tailrace.service.node import Node
from tailrace.service.waiting import sleep_unless

_RETRY_PURGE_S = 30
_LOOK_EVERY_S = 2  # watches are lost with the connection


class Follower:
    def __init__(self, shared: Shared, node: Node, node_id: str, tell_others: Callable[[], Awaitable[None]]) -> None:
        self._shared = shared
        self._node = node
        self._node_id = node_id
        self._tell_others = tell_others
        self._grants = shared.registry.grants.all()
        self._turn = asyncio.Lock()
        self._orders_under_way: set[str] = set()
        self._has_news = asyncio.Event()
        self._loop = asyncio.get_running_loop()

    async def keep_following(self) -> None:
        """Each change is applied by a task of its own, so a bucket that is slow to stop delays nothing else."""
        async with asyncio.TaskGroup() as tasks:
            while True:
                with surviving(Unreachable):
                    await asyncio.to_thread(self._shared.refresh, self._hear)
                    tasks.create_task(self._take_in())
                    for order in self._shared.orders.all():
                        if order.node == self._node_id and order.id not in self._orders_under_way:
                            self._orders_under_way.add(order.id)
                            tasks.create_task(self._carry_out(order))
                await sleep_unless(self._has_news, _LOOK_EVERY_S)
                self._has_news.clear()

    async def catch_up(self) -> None:
        await asyncio.to_thread(self._shared.refresh)
        await self._take_libraries_and_grants()
        await self._node.fleet.follow_registry()

    def _hear(self, event: object) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._has_news.set)

    async def _take_in(self) -> None:
        with surviving(Unreachable):
            await self._take_libraries_and_grants()
            await self._node.fleet.follow_registry()

    async def _take_libraries_and_grants(self) -> None:
        fleet = self._node.fleet
        async with self._turn:
            before, self._grants = self._grants, self._shared.registry.grants.all()
            changed = {
                entry.prefix for entry in (*before, *self._grants) if (entry in before) != (entry in self._grants)
            }
            await asyncio.gather(*map(fleet.take_grants, changed))
            for library in await asyncio.to_thread(self._shared.libraries.fetch_new):
                await fleet.take_library(library.name, library.author)

    async def _carry_out(self, order: Order) -> None:
        while not await self._try(order) and order.action == "purge":
            await asyncio.sleep(_RETRY_PURGE_S)
        while self._shared.orders.has(order.id):  # or it would be carried out twice
            try:
                await self._tell_others()
                await asyncio.to_thread(self._shared.orders.remove, order.id)
            except TailraceError:
                await asyncio.sleep(_LOOK_EVERY_S)
        self._orders_under_way.remove(order.id)
        self._node.placement.news.set()

    async def _try(self, order: Order) -> bool:
        with surviving():
            await self._take_libraries_and_grants()
            await self._node.fleet.follow_registry(order.name)
            await self._act(order)
            return True
        return False

    async def _act(self, order: Order) -> None:
        fleet = self._node.fleet
        if order.action != "follow":
            log.info("(another node): %s %s", order.action, order.name)
        if order.action == "purge":
            await fleet.purge(order.name)
        elif order.action == "reset" and fleet.get(order.name):
            await self._node.reset(order.name)
        elif order.action == "collect" and (collection := self._node.folder.collection(order.name)):
            collection.run_now()
