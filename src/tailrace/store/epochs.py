"""Epochs make record ids unique. An epoch is the records that one writer added to a stream, under a random name.

A position alone can come twice: on another node, after a purge, or in a restored backup. A store cannot tell that it
was restored, so every writer starts a new epoch, as every Kafka leader does. An epoch is committed with its first
records.
"""

import os
from collections.abc import Mapping
from typing import NamedTuple

from tailrace.store.names import Stream
from tailrace.store.reading import StoreView

EPOCH_PREFIX = "epoch/"
"""Starts the metadata key of each epoch. The stream and the epoch's first position follow."""
MAX_EPOCHS = 1000

_DELIVERED_STREAMS: tuple[Stream, ...] = ("records", "results")


class Epoch(NamedTuple):
    first: int
    name: str
    """Empty for the records that a store of format 1 or 2 held, whose ids have no epoch."""


def new_epoch_name() -> str:
    return os.urandom(8).hex()


def stored_epochs(view: StoreView, stream: Stream) -> list[Epoch]:
    """A stream's epochs, oldest first. Each ends where the next starts."""
    prefix = f"{EPOCH_PREFIX}{stream}/"
    return sorted(Epoch(int(key.removeprefix(prefix)), name.decode()) for key, name in view.metadata(prefix).items())


def epoch_entries(name: str, view: StoreView, added: Mapping[str, int]) -> dict[str, bytes | None]:
    """The metadata to commit with the records that a writer has `added`, which the view's counters must not include."""
    entries: dict[str, bytes | None] = {}
    for stream in _DELIVERED_STREAMS:
        latest_key = f"{EPOCH_PREFIX}latest/{stream}"
        if added.get(stream) and view.metadata_value(latest_key) != name.encode():
            first = view.counters().get(stream, 0)
            entries |= _merge_oldest(stream, stored_epochs(view, stream))
            entries |= dict.fromkeys([latest_key, _key(stream, first)], name.encode())
    return entries


def renamed_epochs() -> dict[str, bytes | None]:
    """The metadata that gives every record a new id. It replaces all epochs of a store whose positions have changed."""
    return {_key(stream, 0): new_epoch_name().encode() for stream in _DELIVERED_STREAMS}


def _merge_oldest(stream: Stream, epochs: list[Epoch]) -> dict[str, bytes | None]:
    """Keep the list short. The merged epoch needs a new name, since a backup may have an old one with other records."""
    if len(epochs) < MAX_EPOCHS:
        return {}
    keys = [_key(stream, epoch.first) for epoch in epochs[: MAX_EPOCHS // 2]]
    return {**dict.fromkeys(keys), keys[0]: new_epoch_name().encode()}


def _key(stream: Stream, first: int) -> str:
    return f"{EPOCH_PREFIX}{stream}/{first}"
