"""Cursors, poll times and the like, on their way between a job's store and the cluster."""

import secrets
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from tailrace.service.cluster.key_value import path_of
from tailrace.service.cluster.zookeeper import Create, Expect, Replace, ZooKeeper
from tailrace.service.faults import log
from tailrace.service.registry.key_value import Stored, decode_stored
from tailrace.store.change import Change
from tailrace.store.writer import Store

PROGRESS = "/progress"
_LINEAGE = "cluster/lineage"
"""A mark that a store gets anew whenever it takes over. The store whose lineage the cluster has is never behind it."""


class _Shared(Stored):
    marks: dict[str, bytes]


class Progress:
    """The marks of one job that this node holds. They are only ever taken from what has been committed."""

    def __init__(self, marks: dict[str, bytes] | None) -> None:
        self.marks = marks or {}
        """Replaced, and never changed in place."""
        self.sent = self.marks
        self.is_stored = marks is not None
        self._turn = threading.Lock()

    @property
    def has_news(self) -> bool:
        return self.marks is not self.sent

    def update(self, changes: Mapping[str, bytes | None]) -> None:
        with self._turn:
            marks = {name: value for name, value in {**self.marks, **changes}.items() if value is not None}
            if marks != self.marks:
                self.marks = marks


def read_progress(zookeeper: ZooKeeper, names: Sequence[str]) -> dict[str, Progress]:
    paths = {name: path_of(PROGRESS, name) for name in names}
    values = zookeeper.read(list(paths.values()))
    marks = {path: decode_stored(value.data, _Shared, f"{path} in ZooKeeper").marks for path, value in values.items()}
    return {name: Progress(marks.get(path)) for name, path in paths.items()}


def send_progress(zookeeper: ZooKeeper, held: Mapping[str, Progress], proof: Expect) -> None:
    sendings = []
    for name, progress in held.items():
        if not progress.has_news:
            continue
        if zookeeper.fits(data := msgspec.json.encode(_Shared(marks := progress.marks))):
            sendings.append(
                (progress, marks, (Replace if progress.is_stored else Create)(path_of(PROGRESS, name), data))
            )
        else:
            log.error("The cursors of %s are not shared: even compressed, they are over 1 MB.", name)
            progress.sent = marks
    outcomes = zookeeper.write_each([(proof, step) for _, _, step in sendings])
    for (progress, marks, _), has_succeeded in zip(sendings, outcomes, strict=True):
        if has_succeeded:
            progress.sent, progress.is_stored = marks, True
        else:  # a purge has removed the path, or an earlier write got through unnoticed
            progress.is_stored = not progress.is_stored


class SharingStore(Store):
    """Starts from the newer of the cluster's marks and its own, and hands on those of each commit."""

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
        if marks := {name: value for name, value in change.marks.items() if name.startswith(self._prefixes)}:
            self._progress.update(marks)
        return counters

    def _take_over(self) -> None:
        with self.view() as view:
            own = {name: value for prefix in self._prefixes for name, value in view.marks(prefix).items()}
        shared = self._progress.marks
        if _LINEAGE in own and own[_LINEAGE] == shared.get(_LINEAGE):
            self._progress.update({**dict.fromkeys(shared), **own})
        else:
            lineage = {_LINEAGE: secrets.token_hex(8).encode()}
            self.commit(Change(marks={**dict.fromkeys(own), **(shared or own), **lineage}))
