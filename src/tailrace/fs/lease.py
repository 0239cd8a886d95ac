"""Mutual exclusion on storage that has no locks.

A process writes a claim file and then lists the other claims. It holds the lease if there are none. The holder rewrites
its claim every few seconds, so a claim that is old by the server's clock belongs to a dead process.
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
    """A lease on `subject`. Its claims are the files beside `subject` whose names start with the same name."""

    def __init__(self, subject: RemotePath) -> None:
        self._subject = subject
        self._claim = subject.parent / f"{subject.name}-{token_hex(8)}"
        self._renewed_at = 0.0
        self._released = threading.Event()

    @contextmanager
    def held(self) -> Iterator["StorageLease"]:
        """Wait for the lease, and keep renewing it until the block ends."""
        renewer = threading.Thread(target=self._keep_renewing, daemon=True)
        try:
            while not self._try_acquire():
                self._claim.remove()
                time.sleep(random.uniform(0.1, 1))
            renewer.start()
            yield self
        finally:
            self._released.set()
            if renewer.is_alive():
                renewer.join()
            with suppress(TailraceError):  # a claim that cannot be removed expires
                self._claim.remove()

    def guarding(self) -> AbstractContextManager[None]:
        """Check the lease before every attempt at a request in the block, because retries can outlast a lease."""
        return guarded(self.check)

    def check(self) -> None:
        """Raise once two thirds of the lease have passed. The last third lets a request in flight arrive."""
        if time.time() >= self._renewed_at + LEASE_S * 2 / 3:  # the monotonic clock stops while a machine sleeps
            raise TailraceError(f"this run stalled, and lost its lease on {self._subject}.")

    def _try_acquire(self) -> bool:
        self._renewed_at = time.time()
        self._claim.write_bytes(b"")
        found = (entry for entry in self._claim.parent.entries() if entry.path.name.startswith(self._subject.name))
        claims = {entry.path: entry.modified_ns / 1e9 for entry in found}
        now = claims.pop(self._claim, None)
        if now is None or any(written >= now - LEASE_S for written in claims.values()):
            return False
        for dead in claims:
            dead.remove()
        return time.time() < self._renewed_at + LEASE_S / 3

    def _keep_renewing(self) -> None:
        """An expired lease is never renewed, since another process may have held it in the meantime."""
        with suppress(TailraceError):
            while not self._released.wait(LEASE_S / 6):
                started = time.time()
                self._claim.write_bytes(b"")
                self.check()
                self._renewed_at = started
