"""Taking turns on storage that has no locks.

Whoever wants the turn writes a claim and then looks for others' claims; it has the turn if there are none. A claim is
written anew every few seconds, and one that the server's own clock shows to be old is that of a dead process.
"""

import random
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from secrets import token_hex

from tailrace.errors import TailraceError
from tailrace.fs.filesystem import guarded
from tailrace.fs.path import RemotePath

LEASE_S = 30.0


class StorageLease:
    """Claims are the files whose names start as `subject`'s does."""

    def __init__(self, subject: RemotePath) -> None:
        self._subject = subject
        self._claim = subject.parent / f"{subject.name}-{token_hex(8)}"
        self._renewed = 0.0
        self._is_over = threading.Event()

    @contextmanager
    def held(self) -> Iterator["StorageLease"]:
        """Waits for the turn."""
        keeper = threading.Thread(target=self._keep, daemon=True)
        try:
            while not self._take():
                self._claim.remove()
                time.sleep(random.uniform(0.1, 1))
            keeper.start()
            yield self
        finally:
            self._is_over.set()
            if keeper.is_alive():
                keeper.join()
            with suppress(TailraceError):  # then it runs out
                self._claim.remove()

    def guarding(self) -> AbstractContextManager[None]:
        """Make each change within this. Retries outlast a lease, so one look before the first try is not enough."""
        return guarded(self.check)

    def check(self) -> None:
        """The last third of the lease is the time that a request has to arrive."""
        if time.time() >= self._renewed + LEASE_S * 2 / 3:  # the monotonic clock stops while a machine sleeps
            raise TailraceError(f"this run stalled, and lost its turn at {self._subject}.")

    def _take(self) -> bool:
        self._renewed = time.time()
        self._claim.write_bytes(b"")
        found = (entry for entry in self._claim.parent.entries() if entry.path.name.startswith(self._subject.name))
        claims = {entry.path: entry.modified_ns / 1e9 for entry in found}
        now = claims.pop(self._claim, None)
        if now is None or any(written >= now - LEASE_S for written in claims.values()):
            return False
        for dead in claims:
            dead.remove()
        return time.time() < self._renewed + LEASE_S / 3

    def _keep(self) -> None:
        """A lease that has once run out stays so, since another may have had its turn meanwhile."""
        with suppress(TailraceError):
            while not self._is_over.wait(LEASE_S / 6):
                started = time.time()
                self._claim.write_bytes(b"")
                self.check()
                self._renewed = started
