"""Turning a full disk and damaged files into failures of the running bucket, and ending them."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

from tailrace.store.damage import REMOVED, Damage
from tailrace.store.health import NO_HEALTH, PartHealth
from tailrace.store.index import DiskFull
from tailrace.store.log import Level
from tailrace.store.verification import is_still_damaged

SUBSYSTEM = "Store"
_DISK = "disk"
_DAMAGE_PREFIX = "damage/"
_WAIT_FOR_ROOM_S = 5.0


class StoreMonitor:
    """The journal owns this object, and calls it on the event loop."""

    def __init__(self, log: Callable[[Level, str, str], None]) -> None:
        self.health: PartHealth = NO_HEALTH
        self.full_disk: str | None = None
        """The cause, while any work waits for room."""
        self._log = log
        self._waiting = 0
        self._deadlines: set[asyncio.Timeout] = set()

    def note(self, notice: str | Damage) -> None:
        if isinstance(notice, str) or notice.cause == REMOVED:
            self._log("WARN", SUBSYSTEM, str(notice))
        elif self.health is NO_HEALTH:
            self._log("ERROR", SUBSYSTEM, str(notice))
        else:
            self.health.fail(str(notice), f"{_DAMAGE_PREFIX}{notice.path}")

    @contextmanager
    def waiting_for_room(self, error: DiskFull) -> Iterator[None]:
        if not self._waiting:
            self.full_disk = str(error)
            self.health.fail(f"{error} Input is paused until there is room.", _DISK)
        for deadline in self._deadlines:
            if deadline.when() is None:
                deadline.reschedule(asyncio.get_running_loop().time() + _WAIT_FOR_ROOM_S)
        self._waiting += 1
        try:
            yield
        finally:
            self._waiting -= 1
            self.full_disk = self.full_disk if self._waiting else None

    @asynccontextmanager
    async def giving_up_on_full_disk(self) -> AsyncIterator[None]:
        """Raise `DiskFull` if the disk fills while the body waits, and the body does not end soon after."""
        deadline = asyncio.timeout(None)
        try:
            async with deadline:
                self._deadlines.add(deadline)
                yield
        except TimeoutError:
            raise DiskFull("The disk is full, so the records are not known to be stored.") from None
        finally:
            self._deadlines.discard(deadline)

    def note_success(self) -> None:
        """A write has worked. A small one may fit while a large one still waits."""
        if not self._waiting and _DISK in self.health.failures:
            self.health.clear(_DISK)
            self._log("INFO", SUBSYSTEM, "The disk has room again.")

    async def clear_repaired(self) -> None:
        """End the failures of files that were repaired, restored or deleted by retention."""
        for name in list(self.health.failures):
            path = Path(name.removeprefix(_DAMAGE_PREFIX))
            if name.startswith(_DAMAGE_PREFIX) and not await asyncio.to_thread(is_still_damaged, path):
                self.health.clear(name)
