"""The connection. Every call blocks, for a few seconds at most, and every value is sealed."""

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
from tailrace.service.cluster.key import VARIABLE, ClusterKey, Forged, find_key, key_file, make_key
from tailrace.service.faults import log

MAX_VALUE_BYTES = 1_000_000  # ZooKeeper hangs up on a request of over 1 MiB
NUMBERED = "~"
"""A path that ends in this gets a serial number from ZooKeeper when it is created."""

_USER = "tailrace"
_SESSION_S = 6  # nothing hangs on the session, but its timeout sets how soon kazoo gives up on a silent server
_ANSWER_S = 5
_FIRST_CONTACT_S = 15


class Unreachable(TailraceError):
    """A write that ends so may have been applied, or not."""


class Value(NamedTuple):
    data: bytes
    version: int


class Create(NamedTuple):
    path: str
    data: bytes = b""


class Replace(NamedTuple):
    path: str
    data: bytes = b""
    version: int = -1


class Delete(NamedTuple):
    path: str
    version: int = -1


class Expect(NamedTuple):
    path: str
    version: int


Step = Create | Replace | Delete | Expect


class ZooKeeper:
    """Paths start at the cluster's own folder, to which only those who have its key are admitted."""

    def __init__(self, address: ClusterAddress, folders: Sequence[str]) -> None:
        self.address = address
        self._root = f"{address.path}/tailrace"
        logging.getLogger("kazoo").setLevel(logging.ERROR)  # it warns at each attempt to connect
        self._client = KazooClient(address.hosts, _SESSION_S, connection_retry={"max_tries": -1, "max_delay": 1})
        try:
            self._client.start(_FIRST_CONTACT_S)
        except KazooTimeoutError:
            raise Unreachable(f"ZooKeeper does not answer at {address}.") from None
        self._has_died = threading.Semaphore(0)
        self._client.add_listener(self._note_death)
        try:
            self._enter(folders)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._client.remove_listener(self._note_death)
        self._client.stop()
        self._client.close()

    def children(self, path: str, on_change: Callable[[Any], None] | None = None) -> list[str]:
        with self._answering():
            return list(self._client.get_children_async(self._root + path, on_change).get(timeout=_ANSWER_S))

    def read(self, paths: Sequence[str]) -> dict[str, Value]:
        """Those that exist. All are asked for at once."""
        values = {}
        with self._answering():
            for path, answer in [(path, self._client.get_async(self._root + path)) for path in paths]:
                with suppress(NoNodeError):
                    sealed, status = answer.get(timeout=_ANSWER_S)
                    values[path] = Value(self._key.unseal(_place(path), sealed or b""), status.version)
        return values

    def write(self, *steps: Step) -> bool:
        """All the steps or none. False if a path was not as its step expected."""
        return self.write_each([steps])[0]

    def write_each(self, transactions: Sequence[Sequence[Step]]) -> list[bool]:
        with self._answering():
            answers = [transaction.commit_async() for transaction in [*map(self._transaction, transactions)]]
            return [_succeeded(answer.get(timeout=_ANSWER_S)) for answer in answers]

    def fits(self, data: bytes) -> bool:
        return len(data) < MAX_VALUE_BYTES // 2 or len(self._key.seal("", data)) <= MAX_VALUE_BYTES

    def _note_death(self, state: str) -> None:
        """kazoo's thread ends on an answer that it did not expect, and would never connect again."""
        if self._client.client_state == KeeperState.CLOSED:
            self._has_died.release()

    def _transaction(self, steps: Sequence[Step]) -> Any:
        transaction = self._client.transaction()
        for step in steps:
            path = self._root + step.path
            match step:
                case Create():
                    transaction.create(path, self._sealed(step), sequence=path.endswith(NUMBERED))
                case Replace():
                    transaction.set_data(path, self._sealed(step), step.version)
                case Delete():
                    transaction.delete(path, step.version)
                case Expect():
                    transaction.check(path, step.version)
        return transaction

    def _sealed(self, step: Create | Replace) -> bytes:
        if not self.fits(step.data):
            raise InvalidInput("even compressed, this is over the 1 MB that ZooKeeper takes.")
        return self._key.seal(_place(step.path), step.data)

    def _enter(self, folders: Sequence[str]) -> None:
        """Found the cluster, or prove to belong to it."""
        key = find_key()
        keyless = InvalidInput(
            f"the cluster at {self.address} {'has another key' if key else 'needs its key'}. Copy cluster.key from the "
            f"$TAILRACE_HOME of the node that founded it to {key_file()}, or set ${VARIABLE}."
        )
        with self._answering():
            if not key and self._client.exists(self._root):
                raise keyless
        try:
            with self._answering():
                self._sign_in(key or make_key())
                if self.address.path:
                    self._client.ensure_path(self.address.path, OPEN_ACL_UNSAFE)  # others may share these
            if not self.read([""]) and self.write(Create("")):
                log.warning(
                    "Founded a cluster at %s. Its other nodes need the key in %s", self.address, self._key.source
                )
            self.read([""])
        except Forged:
            if not key:
                key_file().unlink(missing_ok=True)  # another node was quicker, and this must not be taken for its key
            raise keyless from None
        self.write_each([[Create(folder)] for folder in folders])

    def _sign_in(self, key: ClusterKey) -> None:
        self._key = key
        self._client.default_acl = [make_digest_acl(_USER, key.password, all=True)]
        self._client.add_auth("digest", f"{_USER}:{key.password}")

    @contextmanager
    def _answering(self) -> Iterator[None]:
        silence = f"ZooKeeper does not answer at {self.address}."
        if self._has_died.acquire(blocking=False):
            self._client.start_async()
        if not self._client.connected:
            raise Unreachable(silence)  # kazoo would queue the request, and send it at any later time
        try:
            yield
        except NoAuthError:
            raise Forged(f"ZooKeeper denies this node access to {self._root}.") from None
        except NoNodeError:
            raise Unreachable(f"{self._root} has been removed from ZooKeeper. Restart the service.") from None
        except (KazooException, KazooTimeoutError, RuntimeError):  # the last for an answer that makes no sense
            raise Unreachable(silence) from None


def _place(path: str) -> str:
    return path.partition(NUMBERED)[0] or "/"


def _succeeded(results: list[Any]) -> bool:
    errors = (each for each in results if isinstance(each, Exception) and not isinstance(each, RolledBackError))
    if (error := next(errors, None)) and not isinstance(error, BadVersionError | NodeExistsError | NoNodeError):
        raise error
    return error is None
