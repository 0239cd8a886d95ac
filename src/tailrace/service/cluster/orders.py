"""What one node asks of the others. A node removes an order when it has carried it out."""

import secrets
import time
from collections.abc import Collection

from tailrace.service.cluster.key_value import ZooKeeperKeyValueStore
from tailrace.service.placement import Action
from tailrace.service.registry.key_value import Stored

LASTING = ("purge", "reset")
"""These wait for a node that is away. Any other would tell it nothing new."""
_LONGEST_WAIT_S = 8
_LOOK_EVERY_S = 0.05


class Order(Stored):
    id: str
    node: str
    action: Action
    name: str


def give_orders(shelf: ZooKeeperKeyValueStore[Order], nodes: Collection[str], action: Action, name: str) -> list[Order]:
    orders = [Order(secrets.token_hex(8), node, action, name) for node in nodes]
    for order in orders:
        shelf.put(order.id, order)
    return orders


def wait_for(shelf: ZooKeeperKeyValueStore[Order], orders: Collection[Order]) -> None:
    """A node that takes long is not waited for. It catches up all the same."""
    deadline = time.monotonic() + _LONGEST_WAIT_S
    while (open_orders := [order for order in orders if shelf.has(order.id)]) and time.monotonic() < deadline:
        time.sleep(_LOOK_EVERY_S)
        shelf.refresh()
    for order in open_orders:
        if order.action not in LASTING:
            shelf.remove(order.id)
