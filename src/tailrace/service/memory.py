"""One budget of memory for the bodies of all requests, and for the records that they become.

A request reserves bytes as it comes to hold them. When memory runs short, an unfinished request of the token that
holds the most is evicted: it is answered with 429. So nobody can keep others out by holding memory.
"""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

from tailrace.errors import InvalidInput
from tailrace.service.access import Overloaded

MAX_RESERVED_BYTES = 208 << 20
"""The rest of the documented 256 MB is for the working memory of the parser and of commits."""
MAX_TOKEN_BYTES = 176 << 20

_SMALL_BYTES = 2 << 20
_MAX_WAIT_S = 5
_EVICTED = "the service is still taking in other requests."


class Reservation:
    """The memory that one request holds."""

    def __init__(self, budget: "MemoryBudget", token: str) -> None:
        self._budget = budget
        self._eviction: asyncio.Timeout | None = None
        self.token = token
        self.size = 0

    @property
    def is_evictable(self) -> bool:
        return self._eviction is not None

    @asynccontextmanager
    async def evictable(self) -> AsyncIterator[None]:
        """A block that an eviction ends with `Overloaded`. Its work must have no effect yet."""
        try:
            async with asyncio.timeout(None) as eviction:
                self._eviction = eviction
                yield
                was_evicted = not self.is_evictable  # the block may end before the cancellation reaches it
        except TimeoutError:
            if not eviction.expired():
                raise
            was_evicted = True
        finally:
            self._eviction = None
        if was_evicted:
            raise Overloaded(_EVICTED)

    async def grow(self, size: int) -> None:
        """Reserve more bytes, inside `evictable`."""
        if self.size + size > MAX_TOKEN_BYTES:
            raise InvalidInput(f"the body and its records are over {MAX_TOKEN_BYTES >> 20} MB. Send it in parts.")
        if self.is_evictable and size:
            await self._budget.grow(self, size)
        if not self.is_evictable:
            raise Overloaded(_EVICTED)

    def shrink(self, size: int) -> None:
        self._budget.resize(self, -min(size, self.size))

    def evict(self) -> None:
        if self._eviction:
            self._eviction.reschedule(0)
        self._eviction = None
        self.shrink(self.size)


class MemoryBudget:
    def __init__(self) -> None:
        self._reservations: dict[Reservation, None] = {}  # oldest first
        self._held = Counter[str]()
        self._total = 0
        self._released = asyncio.Event()

    @contextmanager
    def reservation(self, token: str) -> Iterator[Reservation]:
        reservation = Reservation(self, token)
        self._reservations[reservation] = None
        try:
            yield reservation
        finally:
            reservation.shrink(reservation.size)
            del self._reservations[reservation]
            self._released.set()

    async def grow(self, reservation: Reservation, size: int) -> None:
        self.resize(reservation, size)
        token = reservation.token
        if reservation.size > _SMALL_BYTES and self._excess(token):
            await self._wait_for_commits(token)
        while reservation.is_evictable and self._excess(token):
            self._victim(token).evict()

    def resize(self, reservation: Reservation, change: int) -> None:
        reservation.size += change
        self._held[reservation.token] += change
        self._total += change

    def _excess(self, token: str) -> int:
        return max(0, self._held[token] - MAX_TOKEN_BYTES, self._total - MAX_RESERVED_BYTES)

    def _rivals(self, token: str) -> list[Reservation]:
        """The reservations whose end would make room for the token."""
        is_over_share = self._held[token] > MAX_TOKEN_BYTES
        return [each for each in self._reservations if each.token == token or not is_over_share]

    async def _wait_for_commits(self, token: str) -> None:
        """Nobody need be evicted if the requests that are being stored will free enough."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_MAX_WAIT_S):
                while 0 < self._excess(token) <= sum(r.size for r in self._rivals(token) if not r.is_evictable):
                    self._released.clear()
                    await self._released.wait()

    def _victim(self, token: str) -> Reservation:
        """Of large requests the newest goes, so the oldest can finish. Of small ones the oldest, which has stalled."""
        evictable = [each for each in self._rivals(token) if each.is_evictable and each.size]
        greediest = max((each.token for each in evictable), key=self._held.__getitem__)
        candidates = [each for each in evictable if each.token == greediest]
        return next((each for each in reversed(candidates) if each.size > _SMALL_BYTES), candidates[0])
