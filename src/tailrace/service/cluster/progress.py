"""Copies a job's progress (cursors, Kafka offsets, poll times) between its store's metadata and ZooKeeper."""

import secrets
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from tailrace.service.cluster.key_value import path_of
from tailrace.service.cluster.zookeeper import CheckVersion, Create, SetData, ZooKeeper
from tailrace.service.registry.key_value import StoredDocument, stored_format
from tailrace.service.tasks import log
from tailrace.store.change import Change
from tailrace.store.writer import Store

PROGRESS = "/progress"
_LINEAGE = "cluster/lineage"
"""A random id that a store writes whenever it takes a job over. If ZooKeeper has the same id, the store is current."""


class _StoredProgress(StoredDocument):
    entries: dict[str, bytes] = msgspec.field(name="marks")


class Progress:
    """The portable metadata of a job that this node holds. It only ever contains committed values."""

    def __init__(self, entries: dict[str, bytes] | None) -> None:
        self.entries = entries or {}
        """Replaced on each change and never mutated, so that another thread can read it."""
        self.sent = self.entries
        self.is_stored = entries is not None
        self._lock = threading.Lock()

    @property
    def has_unsent_changes(self) -> bool:
        return self.entries is not self.sent

    def update(self, changes: Mapping[str, bytes | None]) -> None:
        with self._lock:
            entries = {name: value for name, value in {**self.entries, **changes}.items() if value is not None}
            if entries != self.entries:
                self.entries = entries


def read_progress(zookeeper: ZooKeeper, names: Sequence[str]) -> dict[str, Progress]:
    paths = {name: path_of(PROGRESS, name) for name in names}
    values = zookeeper.read(list(paths.values()))
    decode = stored_format(_StoredProgress).decode
    entries = {path: decode(value.data, f"{path} in ZooKeeper").entries for path, value in values.items()}
    return {name: Progress(entries.get(path)) for name, path in paths.items()}


def send_progress(zookeeper: ZooKeeper, held: Mapping[str, Progress], fence: CheckVersion) -> None:
    writes = []
    for name, progress in held.items():
        if not progress.has_unsent_changes:
            continue
        if zookeeper.fits(data := msgspec.json.encode(_StoredProgress(entries := progress.entries))):
            writes.append(
                (progress, entries, (SetData if progress.is_stored else Create)(path_of(PROGRESS, name), data))
            )
        else:
            log.error("The cursors of %s are not shared: even compressed, they are over 1 MB.", name)
            progress.sent = entries
    outcomes = zookeeper.write_each([(fence, operation) for _, _, operation in writes])
    for (progress, entries, _), has_succeeded in zip(writes, outcomes, strict=True):
        if has_succeeded:
            progress.sent, progress.is_stored = entries, True
        else:  # a purge has removed the path, or an earlier write got through unnoticed
            progress.is_stored = not progress.is_stored


class SharingStore(Store):
    """A store that starts from the newer of the cluster's progress and its own, and shares each commit's progress."""

    def __init__(self, name: str, home: Path | None, progress: Progress, prefixes: tuple[str, ...]) -> None:
        super().__init__(name, home)
        self._progress = progress
        self._prefixes = (_LINEAGE, *prefixes)
        try:
            self._take_over()
        except BaseException:
            self.close()
            raise

    def commit(self, change: Change) -> dict[str, int]:
        counters = super().commit(change)
        if entries := {name: value for name, value in change.metadata.items() if name.startswith(self._prefixes)}:
            self._progress.update(entries)
        return counters

    def _take_over(self) -> None:
        with self.view() as view:
            local = {name: value for prefix in self._prefixes for name, value in view.metadata(prefix).items()}
        shared = self._progress.entries
        if _LINEAGE in local and local[_LINEAGE] == shared.get(_LINEAGE):
            self._progress.update({**dict.fromkeys(shared), **local})
        else:
            lineage = {_LINEAGE: secrets.token_hex(8).encode()}
            self.commit(Change(metadata={**dict.fromkeys(local), **(shared or local), **lineage}))
