"""The reading end of a script's stdout or stderr."""

import asyncio
import fcntl
import os
import sys
import termios
from array import array
from contextlib import suppress

from tailrace.records.batch import BATCH_BYTES

_USUAL_CAPACITY = 64 << 10


class Pipe:
    """Reads only when asked to, so a slow store makes the script wait and nothing piles up here."""

    def __init__(self) -> None:
        self._descriptor, script_end = os.pipe()
        self.script_end = os.fdopen(script_end, "wb", buffering=0)
        os.set_blocking(self._descriptor, False)
        self._loop = asyncio.get_running_loop()
        self._wake = asyncio.Event()
        self._is_wide = False
        self._last_byte: int | None = None
        self.bytes_read = 0
        self.silent_since: float | None = None
        """The loop's time at which the pipe was first found empty. Time spent waiting for the store is no silence."""

    @property
    def bytes_written(self) -> int:
        waiting = array("i", [0])
        fcntl.ioctl(self._descriptor, termios.FIONREAD, waiting)
        return self.bytes_read + waiting[0]

    @property
    def silence(self) -> float:
        return 0 if self.silent_since is None else self._loop.time() - self.silent_since

    async def read(self, patience: float | None = None) -> bytes | None:
        """The next bytes; empty at the end; `None` if nothing came within `patience` seconds."""
        await asyncio.sleep(0)  # a pipe that is never empty must not starve the other tasks
        while self._last_byte is None or self.bytes_read < self._last_byte:
            try:
                data = os.read(self._descriptor, BATCH_BYTES if self._is_wide else _USUAL_CAPACITY)
            except BlockingIOError:
                self.silent_since = self.silent_since or self._loop.time()
                if not await self._readable(patience):
                    return None
            else:
                self.silent_since = None if data else self.silent_since or self._loop.time()
                self.bytes_read += len(data)
                if len(data) == _USUAL_CAPACITY and not self._is_wide:
                    self._widen()
                return data
        return b""

    def end_here(self) -> None:
        """End after what is written now, even if some process still holds the other end."""
        self._last_byte = self.bytes_written
        self._wake.set()

    def close(self) -> None:
        self.script_end.close()
        os.close(self._descriptor)

    async def _readable(self, patience: float | None) -> bool:
        self._wake.clear()
        self._loop.add_reader(self._descriptor, self._wake.set)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(patience):
                    await self._wake.wait()
        finally:
            self._loop.remove_reader(self._descriptor)
        return self._wake.is_set()

    def _widen(self) -> None:
        """Only busy pipes grow, since a user has a limited share of pipe memory."""
        self._is_wide = True
        if sys.platform == "linux":
            with suppress(PermissionError):
                fcntl.fcntl(self._descriptor, fcntl.F_SETPIPE_SZ, 2 * BATCH_BYTES)
