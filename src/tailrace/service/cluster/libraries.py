"""Stores jars in ZooKeeper, in chunks below its size limit, and copies them to this node."""

import secrets
import threading
import time
from hashlib import file_digest, sha256

import msgspec

from tailrace.errors import TailraceError
from tailrace.service.access import Caller, Conflict
from tailrace.service.cluster.key_value import ZooKeeperKeyValueStore
from tailrace.service.cluster.zookeeper import Create, Delete, ZooKeeper
from tailrace.service.registry.key_value import StoredDocument
from tailrace.service.registry.libraries import Libraries, check_library
from tailrace.service.tasks import log

CHUNKS = "/pieces"
MAX_TOTAL_BYTES = 512 << 20  # ZooKeeper keeps them in memory, and every node depends on it
_CHUNK_BYTES = 512 << 10
_MAX_UPLOAD_S = 3600


class SharedLibrary(StoredDocument):
    name: str
    author: Caller
    size: int
    digest: str
    chunks: list[str] = msgspec.field(name="pieces")

    @property
    def key(self) -> str:
        return _key(self.name, is_trusted=self.author.is_admin)


class SharedLibraries(Libraries):
    def __init__(self, local: Libraries, zookeeper: ZooKeeper, store: ZooKeeperKeyValueStore[SharedLibrary]) -> None:
        super().__init__(local.trusted, local.untrusted)
        self._zookeeper = zookeeper
        self._store = store
        self._lock = threading.Lock()
        self._copied: dict[str, SharedLibrary] = {}

    def add(self, name: str, content: bytes, author: Caller) -> None:
        """Write the chunks first and the entry last, so that no node ever sees part of a library."""
        check_library(name, content)
        key = _key(name, is_trusted=author.is_admin)
        with self._lock:
            if len(content) + sum(each.size for each in self._store.all() if each.key != key) > MAX_TOTAL_BYTES:
                raise Conflict(
                    f"a cluster's libraries may have {MAX_TOTAL_BYTES >> 20} MB in all. Replace one with a smaller one."
                )
            before = self._chunks_in_use()
            self._copied.pop(key, None)  # if this upload fails halfway, the cluster's version is fetched again
            super().add(name, content, author)  # first, so that a refused library takes no room in ZooKeeper
            library = SharedLibrary(name, author, len(content), sha256(content).hexdigest(), self._upload(content))
            self._store.put(key, library)
            self._copied[key] = library
            if author.is_admin:
                self._store.remove(_key(name, is_trusted=False))
            self._remove_unused_chunks(before)

    def fetch_new(self) -> list[SharedLibrary]:
        """Copy the libraries that other nodes have added to this node, and return them."""
        fetched = []
        with self._lock:
            for library in self._store.all():
                if self._copied.get(library.key) != library and not self._has_copy(library):
                    values = [self._zookeeper.read([path]).get(path) for path in library.chunks]
                    if None in values:
                        continue  # the library is being replaced
                    try:
                        super().add(library.name, b"".join(value.data for value in values if value), library.author)
                    except TailraceError as error:
                        log.error("%s", error)
                    fetched.append(library)
                self._copied[library.key] = library
        return fetched

    def _upload(self, content: bytes) -> list[str]:
        upload = f"{CHUNKS}/{int(time.time())}-{secrets.token_hex(8)}"
        chunks = {f"{upload}-{at}": content[at : at + _CHUNK_BYTES] for at in range(0, len(content), _CHUNK_BYTES)}
        for path, chunk in chunks.items():
            self._zookeeper.write(Create(path, chunk))  # one at a time, which lets heartbeats pass between them
        return list(chunks)

    def _has_copy(self, library: SharedLibrary) -> bool:
        if not (path := self.path_of(library.name, library.author)).is_file():
            return False
        with path.open("rb") as file:
            return file_digest(file, "sha256").hexdigest() == library.digest

    def _chunks_in_use(self) -> set[str]:
        return {path for library in self._store.all() for path in library.chunks}

    def _remove_unused_chunks(self, used_before: set[str]) -> None:
        """Remove the chunks of replaced libraries, and of uploads that were abandoned long ago."""
        names = self._zookeeper.children(CHUNKS)
        old = {f"{CHUNKS}/{name}" for name in names if int(name.partition("-")[0]) < time.time() - _MAX_UPLOAD_S}
        self._zookeeper.write_each([[Delete(path)] for path in (old | used_before) - self._chunks_in_use()])


def _key(name: str, *, is_trusted: bool) -> str:
    return f"{'admin' if is_trusted else 'editor'} {name}"
