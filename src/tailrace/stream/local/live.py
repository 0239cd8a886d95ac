"""Reading a pipe or a terminal, with timer ticks while it is idle."""

import asyncio
import fcntl
import os
import select
import stat
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import timedelta

from tailrace.clock import now_ms
from tailrace.records.batch import BATCH_BYTES, Batch, Chunk
from tailrace.records.reader import Reader
from tailrace.stream.engine.events import Tick

_FLUSH_SECONDS = 2.0
"""How long a record that may have more lines, such as a stack trace, waits for them."""
_STOP_POLL_SECONDS = 0.2


async def read_live(
    descriptor: int,
    reader: Reader,
    tick: timedelta,
    stop: threading.Event,
) -> AsyncIterator[Batch | Chunk | Tick]:
    loop = asyncio.get_running_loop()
    if sys.platform == "linux":
        with suppress(OSError):  # the input may not be a pipe
            fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, BATCH_BYTES)
    has_timer = not stat.S_ISREG(os.fstat(descriptor).st_mode)
    next_tick, last_read = loop.time() + tick.total_seconds(), loop.time()
    while not stop.is_set():
        if _is_readable(descriptor):
            data, last_read = _read_available(descriptor), loop.time()
            if not data:
                break
            batches = reader.feed(data)
        elif reader.is_waiting and loop.time() >= last_read + _FLUSH_SECONDS:
            batches, last_read = reader.flush(), loop.time()
        else:
            deadline = min(next_tick, last_read + _FLUSH_SECONDS) if reader.is_waiting else next_tick
            await _wait_readable(descriptor, min(deadline - loop.time(), _STOP_POLL_SECONDS))
            batches = []
        for batch in batches:
            yield batch
        if has_timer and loop.time() >= next_tick:
            now, next_tick = now_ms(), loop.time() + tick.total_seconds()
            yield Tick(now, {} if _is_readable(descriptor) else {reader.source: now})
    for batch in reader.finish(cut_off=stop.is_set()):
        yield batch


def _is_readable(descriptor: int) -> bool:
    return bool(select.select([descriptor], [], [], 0)[0])


def _read_available(descriptor: int) -> bytes:
    """Read up to a batch without blocking. The result is empty at the end of the input."""
    data = os.read(descriptor, BATCH_BYTES)
    # A terminal reports the end of its input only once.
    while 0 < len(data) < BATCH_BYTES and not os.isatty(descriptor) and _is_readable(descriptor):
        if not (more := os.read(descriptor, BATCH_BYTES - len(data))):
            break
        data += more
    return data


async def _wait_readable(descriptor: int, seconds: float) -> None:
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor, readable.set)
    timeout = loop.call_later(seconds, readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(descriptor)
        timeout.cancel()
