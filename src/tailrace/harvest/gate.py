"""Spreading out the starts of scripts. Hundreds of buckets that poll together would all hold their buffers at once."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

_STARTS_AT_ONCE = 16
_START_S = 0.5


class StartGate:
    """One is shared by all the buckets of a process."""

    def __init__(self) -> None:
        self.preamble: Sequence[str] = ()
        """A command that each script is started through. A node of a cluster ties scripts to its lease with one."""
        self._places = asyncio.Semaphore(_STARTS_AT_ONCE)

    @asynccontextmanager
    async def passing(self) -> AsyncIterator[None]:
        """Holds a place until the run has ended or is no longer starting."""
        await self._places.acquire()
        starting = asyncio.create_task(asyncio.sleep(_START_S))
        starting.add_done_callback(lambda _: self._places.release())
        try:
            yield
        finally:
            starting.cancel()
