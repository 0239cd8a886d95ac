"""Sleeping that an event can cut short."""

import asyncio
from contextlib import suppress


async def sleep_unless(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
