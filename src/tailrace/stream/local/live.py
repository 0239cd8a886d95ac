"""Events from a pipe or a terminal, whose next record may be a long time coming."""

import asyncio
import fcntl
import os
import select
import stat
import sys
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import timedelta

from tailrace.clock import now_ms
from tailrace.errors import TailraceError
from tailrace.records.batch import BATCH_BYTES, Batch, Chunk
from tailrace.records.reader import Reader
from tailrace.stream.engine.events import Tick

_COMPRESSED_STARTS = (b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh91AY")
_FLUSH_SECONDS = 2.0
"""How long a record that may have more lines, such as a stack trace, waits for them."""


async def read_live(
    descriptor: int, reader: Reader, tick: timedelta, stop: asyncio.Event
) -> AsyncIterator[Batch | Chunk | Tick]:
    loop = asyncio.get_running_loop()
    if sys.platform == "linux":
        with suppress(OSError):  # it may be no pipe
            fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, BATCH_BYTES)
    has_timer = not stat.S_ISREG(os.fstat(descriptor).st_mode)
    next_tick, last_heard = loop.time() + tick.total_seconds(), loop.time()
    is_at_start = True
    while not stop.is_set():
        if _is_readable(descriptor):
            data, last_heard = _read_waiting(descriptor), loop.time()
            if not data:
                break
            if is_at_start and data.startswith(_COMPRESSED_STARTS):
                raise TailraceError(f"{reader.source}: the input is compressed. Name the file, or decompress it first.")
            pieces, is_at_start = reader.feed(data), False
        elif reader.is_waiting and loop.time() >= last_heard + _FLUSH_SECONDS:
            pieces, last_heard = reader.flush(), loop.time()
        else:
            until = min(next_tick, last_heard + _FLUSH_SECONDS) if reader.is_waiting else next_tick
            await _wait_readable(descriptor, until - loop.time(), stop)
            pieces = []
        for piece in pieces:
            yield piece
        if has_timer and loop.time() >= next_tick:
            now, next_tick = now_ms(), loop.time() + tick.total_seconds()
            yield Tick(now, {} if _is_readable(descriptor) else {reader.source: now})
    for piece in reader.finish(cut_off=stop.is_set()):
        yield piece


def _is_readable(descriptor: int) -> bool:
    return bool(select.select([descriptor], [], [], 0)[0])


def _read_waiting(descriptor: int) -> bytes:
    """Up to a batch of what can be had without waiting. Empty at the end of the input."""
    data = os.read(descriptor, BATCH_BYTES)
    # A terminal tells of the end only once.
    while 0 < len(data) < BATCH_BYTES and not os.isatty(descriptor) and _is_readable(descriptor):
        if not (more := os.read(descriptor, BATCH_BYTES - len(data))):
            break
        data += more
    return data


async def _wait_readable(descriptor: int, seconds: float, stop: asyncio.Event) -> None:
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor, readable.set)
    waits = [asyncio.create_task(event.wait()) for event in (readable, stop)]
    try:
        await asyncio.wait(waits, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    finally:
        loop.remove_reader(descriptor)
        for wait in waits:
            wait.cancel()
