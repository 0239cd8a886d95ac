"""The connection to ZooKeeper. Every call blocks for at most a few seconds, and every value is encrypted."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from kazoo.client import KazooClient
from kazoo.exceptions import (
    BadVersionError,
    KazooException,
    NoAuthError,
    NodeExistsError,
    NoNodeError,
    RolledBackError,
)
from kazoo.handlers.threading import KazooTimeoutError
from kazoo.protocol.states import KeeperState
from kazoo.security import OPEN_ACL_UNSAFE, make_digest_acl

from tailrace.errors import InvalidInput, TailraceError
from tailrace.service.cluster.address import ClusterAddress
from tailrace.service.cluster.key import KEY_VARIABLE, ClusterKey, NotAuthentic, find_key, key_file, make_key
from tailrace.service.tasks import log

MAX_VALUE_BYTES = 1_000_000  # ZooKeeper hangs up on a request of over 1 MiB
SEQUENTIAL = "~"
"""ZooKeeper appends a sequence number when it creates a path that ends in this character."""

_USER = "tailrace"
_SESSION_S = 6  # only sets how soon kazoo gives up on a silent server
_REQUEST_TIMEOUT_S = 5
_CONNECT_TIMEOUT_S = 15


class Unreachable(TailraceError):
    """ZooKeeper did not answer. A write that raises this may or may not have been applied."""


class VersionedData(NamedTuple):
    data: bytes
    version: int


class Create(NamedTuple):
    path: str
    data: bytes = b""


class SetData(NamedTuple):
    path: str
    data: bytes = b""
    version: int = -1


class Delete(NamedTuple):
    path: str
    version: int = -1


class CheckVersion(NamedTuple):
    path: str
    version: int


Operation = Create | SetData | Delete | CheckVersion


class ZooKeeper:
    """Paths are relative to the cluster's root znode, which admits only clients that have the cluster's key."""

    def __init__(self, address: ClusterAddress, folders: Sequence[str]) -> None:
        self.address = address
        self._root = f"{address.path}/tailrace"
        logging.getLogger("kazoo").setLevel(logging.ERROR)  # it warns at each attempt to connect
        self._client = KazooClient(address.hosts, _SESSION_S, connection_retry={"max_tries": -1, "max_delay": 1})
        try:
            self._client.start(_CONNECT_TIMEOUT_S)
        except KazooTimeoutError:
            raise Unreachable(f"ZooKeeper does not answer at {address}.") from None
        self._needs_restart = threading.Semaphore(0)
        self._client.add_listener(self._on_state_change)
        try:
            self._found_or_join(folders)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._client.remove_listener(self._on_state_change)
        self._client.stop()
        self._client.close()

    def children(self, path: str, on_change: Callable[[Any], None] | None = None) -> list[str]:
        with self._translating_errors():
            return list(self._client.get_children_async(self._root + path, on_change).get(timeout=_REQUEST_TIMEOUT_S))

    def read(self, paths: Sequence[str]) -> dict[str, VersionedData]:
        """Request all the paths at once, and return those that exist."""
        values = {}
        with self._translating_errors():
            for path, response in [(path, self._client.get_async(self._root + path)) for path in paths]:
                with suppress(NoNodeError):
                    encrypted, status = response.get(timeout=_REQUEST_TIMEOUT_S)
                    values[path] = VersionedData(self._key.decrypt(_location(path), encrypted or b""), status.version)
        return values

    def write(self, *operations: Operation) -> bool:
        """Apply the operations in one transaction. Return False if a path or its version was not as expected."""
        return self.write_each([operations])[0]

    def write_each(self, transactions: Sequence[Sequence[Operation]]) -> list[bool]:
        with self._translating_errors():
            responses = [transaction.commit_async() for transaction in [*map(self._transaction, transactions)]]
            return [_succeeded(response.get(timeout=_REQUEST_TIMEOUT_S)) for response in responses]

    def fits(self, data: bytes) -> bool:
        return len(data) < MAX_VALUE_BYTES // 2 or len(self._key.encrypt("", data)) <= MAX_VALUE_BYTES

    def _on_state_change(self, state: str) -> None:
        """kazoo's thread exits on an unexpected response and never reconnects, so it must be restarted."""
        if self._client.client_state == KeeperState.CLOSED:
            self._needs_restart.release()

    def _transaction(self, operations: Sequence[Operation]) -> Any:
        transaction = self._client.transaction()
        for operation in operations:
            path = self._root + operation.path
            match operation:
                case Create():
                    transaction.create(path, self._encrypted_data(operation), sequence=path.endswith(SEQUENTIAL))
                case SetData():
                    transaction.set_data(path, self._encrypted_data(operation), operation.version)
                case Delete():
                    transaction.delete(path, operation.version)
                case CheckVersion():
                    transaction.check(path, operation.version)
        return transaction

    def _encrypted_data(self, operation: Create | SetData) -> bytes:
        if not self.fits(operation.data):
            raise InvalidInput("even compressed, this is over the 1 MB that ZooKeeper takes.")
        return self._key.encrypt(_location(operation.path), operation.data)

    def _found_or_join(self, folders: Sequence[str]) -> None:
        """Found the cluster, or check that this node has the cluster's key."""
        key = find_key()
        wrong_key = InvalidInput(
            f"the cluster at {self.address} {'has another key' if key else 'needs its key'}. Copy cluster.key from the "
            f"$TAILRACE_HOME of the node that founded it to {key_file()}, or set ${KEY_VARIABLE}."
        )
        with self._translating_errors():
            if not key and self._client.exists(self._root):
                raise wrong_key
        try:
            with self._translating_errors():
                self._authenticate(key or make_key())
                if self.address.path:
                    self._client.ensure_path(self.address.path, OPEN_ACL_UNSAFE)  # others may share these
            if not self.read([""]) and self.write(Create("")):
                log.warning(
                    "Founded a cluster at %s. Its other nodes need the key in %s", self.address, self._key.source
                )
            self.read([""])
        except NotAuthentic:
            if not key:
                key_file().unlink(missing_ok=True)  # another node founded the cluster first, with its own key
            raise wrong_key from None
        self.write_each([[Create(folder)] for folder in folders])

    def _authenticate(self, key: ClusterKey) -> None:
        self._key = key
        self._client.default_acl = [make_digest_acl(_USER, key.password, all=True)]
        self._client.add_auth("digest", f"{_USER}:{key.password}")

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        no_answer = f"ZooKeeper does not answer at {self.address}."
        if self._needs_restart.acquire(blocking=False):
            self._client.start_async()
        if not self._client.connected:
            raise Unreachable(no_answer)  # kazoo would queue the request, and send it at any later time
        try:
            yield
        except NoAuthError:
            raise NotAuthentic(f"ZooKeeper denies this node access to {self._root}.") from None
        except NoNodeError:
            raise Unreachable(f"{self._root} has been removed from ZooKeeper. Restart the service.") from None
        except (KazooException, KazooTimeoutError, RuntimeError):  # RuntimeError is for a malformed response
            raise Unreachable(no_answer) from None


def _location(path: str) -> str:
    return path.partition(SEQUENTIAL)[0] or "/"


def _succeeded(results: list[Any]) -> bool:
    errors = (each for each in results if isinstance(each, Exception) and not isinstance(each, RolledBackError))
    if (error := next(errors, None)) and not isinstance(error, BadVersionError | NodeExistsError | NoNodeError):
        raise error
    return error is None
