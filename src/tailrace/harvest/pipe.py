"""The reading end of a script's stdout or stderr."""

import asyncio
import fcntl
import os
import sys
import termios
from array import array
from contextlib import suppress

from tailrace.records.batch import BATCH_BYTES

_DEFAULT_CAPACITY = 64 << 10


class Pipe:
    """Reads only when asked to, so a slow store makes the script wait and nothing piles up here."""

    def __init__(self) -> None:
        self._descriptor, script_end = os.pipe()
        self.script_end = os.fdopen(script_end, "wb", buffering=0)
        os.set_blocking(self._descriptor, False)
        self._loop = asyncio.get_running_loop()
        self._wake = asyncio.Event()
        self._is_enlarged = False
        self._end_offset: int | None = None
        self.bytes_read = 0
        self.silent_since: float | None = None
        """The loop's time at which the pipe was first found empty. Waiting for the store does not count as silence."""

    @property
    def bytes_written(self) -> int:
        waiting = array("i", [0])
        fcntl.ioctl(self._descriptor, termios.FIONREAD, waiting)
        return self.bytes_read + waiting[0]

    @property
    def silence(self) -> float:
        return 0 if self.silent_since is None else self._loop.time() - self.silent_since

    async def read(self, timeout: float | None = None) -> bytes | None:
        """Return the next bytes, empty bytes at the end, or `None` if nothing came within `timeout` seconds."""
        await asyncio.sleep(0)  # a pipe that is never empty must not starve the other tasks
        while self._end_offset is None or self.bytes_read < self._end_offset:
            try:
                data = os.read(self._descriptor, BATCH_BYTES if self._is_enlarged else _DEFAULT_CAPACITY)
            except BlockingIOError:
                self.silent_since = self.silent_since or self._loop.time()
                if not await self._wait_readable(timeout):
                    return None
            else:
                self.silent_since = None if data else self.silent_since or self._loop.time()
                self.bytes_read += len(data)
                if len(data) == _DEFAULT_CAPACITY and not self._is_enlarged:
                    self._enlarge()
                return data
        return b""

    def end_here(self) -> None:
        """Stop reading after the bytes that are written so far, even if a process still holds the other end."""
        self._end_offset = self.bytes_written
        self._wake.set()

    def close(self) -> None:
        self.script_end.close()
        os.close(self._descriptor)

    async def _wait_readable(self, timeout: float | None) -> bool:
        self._wake.clear()
        self._loop.add_reader(self._descriptor, self._wake.set)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await self._wake.wait()
        finally:
            self._loop.remove_reader(self._descriptor)
        return self._wake.is_set()

    def _enlarge(self) -> None:
        """Only busy pipes grow, since a user has a limited share of pipe memory."""
        self._is_enlarged = True
        if sys.platform == "linux":
            with suppress(PermissionError):
                fcntl.fcntl(self._descriptor, fcntl.F_SETPIPE_SZ, 2 * BATCH_BYTES)
