"""A key-value store in ZooKeeper. It is mirrored in memory, so that no read waits for ZooKeeper.

A document is never changed in place. A znode with a higher sequence number replaces it. Listing the folder therefore
reveals every change, and one watch covers the whole store.
"""

import threading
from collections.abc import Callable
from hashlib import sha256
from typing import Any, Generic

import msgspec

from tailrace.service.cluster.key import NotAuthentic
from tailrace.service.cluster.zookeeper import SEQUENTIAL, Create, Delete, ZooKeeper
from tailrace.service.registry.key_value import T, stored_format
from tailrace.service.tasks import log


class ZooKeeperKeyValueStore(Generic[T]):
    def __init__(self, zookeeper: ZooKeeper, folder: str, kind: type[T]) -> None:
        self._zookeeper = zookeeper
        self._folder = folder
        self._format = stored_format(kind)
        self._lock = threading.RLock()
        self._by_path: dict[str, T | None] = {}
        self._by_stem: dict[str, T] = {}

    def get(self, key: str) -> T | None:
        return self._by_stem.get(self._stem(key))

    def has(self, key: str) -> bool:
        return self._stem(key) in self._by_stem

    def all(self) -> list[T]:
        """Return the documents in the order in which they were written."""
        return list(self._by_stem.values())

    def put(self, key: str, value: T) -> None:
        self._replace(key, Create(self._stem(key) + SEQUENTIAL, msgspec.json.encode(value)))

    def remove(self, key: str) -> None:
        self._replace(key)

    def refresh(self, on_change: Callable[[Any], None] | None = None) -> None:
        with self._lock:
            while (paths := self._paths(on_change)) != list(self._by_path):
                known = self._by_path | self._fetch([path for path in paths if path not in self._by_path])
                if known.keys() >= set(paths):  # otherwise one was just replaced, and would look removed
                    self._by_path = {path: known[path] for path in paths}
                    self._by_stem = {_stem_of(path): value for path, value in self._by_path.items() if value}
                    return

    def _replace(self, key: str, *creation: Create) -> None:
        stem = self._stem(key)
        with self._lock:
            while True:
                older = [Delete(path) for path in self._paths() if _stem_of(path) == stem]
                if not (older or creation) or self._zookeeper.write(*older, *creation):
                    return self.refresh()

    def _paths(self, on_change: Callable[[Any], None] | None = None) -> list[str]:
        names = self._zookeeper.children(self._folder, on_change)
        return [f"{self._folder}/{name}" for name in sorted(names, key=lambda name: name.partition(SEQUENTIAL)[::-1])]

    def _fetch(self, paths: list[str]) -> dict[str, T | None]:
        try:
            values = self._zookeeper.read(paths)
        except NotAuthentic as error:
            if len(paths) > 1:
                return {path: value for each in paths for path, value in self._fetch([each]).items()}
            log.error("%s It is ignored.", error)
            return dict.fromkeys(paths)
        return {path: self._format.decode(value.data, f"{path} in ZooKeeper") for path, value in values.items()}

    def _stem(self, key: str) -> str:
        return path_of(self._folder, key)


def path_of(folder: str, key: str) -> str:
    """Hash the key, because it may hold slashes and characters that ZooKeeper refuses."""
    return f"{folder}/{sha256(key.encode()).hexdigest()[:32]}"


def _stem_of(path: str) -> str:
    return path.partition(SEQUENTIAL)[0]
