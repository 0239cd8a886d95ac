"""The quota on the disk space that a bucket's sandboxed scripts hold.

Only root can set a file system's own quota. So the folders are measured, whenever the disk has lost enough free space
that they could be over the quota. A script can overshoot by what it writes between two checks.
"""

import asyncio
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain
from pathlib import Path

from tailrace.processes.tree import ProcessTree

_FOLDERS = ("scratch", "import", "runs", "dropped")
"""What scripts can write to, under the store's folder, and where their dropped files wait or are kept."""

_MIN_QUOTA_BYTES = 16 << 20
_ENTRY_BYTES = 4 << 10  # the least that a file counts for, so that empty ones cannot use up the inodes
_CLEAN_UP_BYTES = 1 << 20
_CHECK_INTERVAL_S = 0.1
_MEASURE_INTERVAL_S = 15.0
_measurers = ThreadPoolExecutor(2, "quota")  # not the threads that commits use


def quota_bytes(max_bytes: int | None, used: int, free: int) -> int:
    """A bucket may hold at most half of the space that would be free without its files."""
    share = max((used + free) // 2, _MIN_QUOTA_BYTES)
    return min(share, max_bytes or share)


class DiskQuota:
    """The quota as one script meets it, over all of that script's runs."""

    def __init__(self, store_folder: Path, max_bytes: int | None) -> None:
        self._folder = store_folder
        self._max_bytes = max_bytes
        self._used = self._quota = self._ceiling = 0
        self._may_clean_up = True
        self._unmeasurable = ""

    @property
    def max_file_bytes(self) -> int:
        return min(self._quota, quota_bytes(self._max_bytes, 0, self._free_space()[0]))

    async def refusal(self) -> str | None:
        """Explain why a run cannot start. The first run always can, so that an edited script can delete files."""
        await self._measure(tuple)
        may_clean_up, self._may_clean_up = self._may_clean_up, False
        self._ceiling = self._used + _CLEAN_UP_BYTES if may_clean_up and self._used >= self._quota else 0
        if may_clean_up or not (excess := self._excess()):
            return None
        return f"was not started: {excess}"

    async def until_exceeded(self, tree: ProcessTree) -> str:
        """Wait until the running script is over the quota, and return how its run ends."""
        before, taken, measured_at = self._free_space(), 0, time.monotonic()
        while True:
            await asyncio.sleep(_CHECK_INTERVAL_S)
            (free, inodes), (had_free, had_inodes) = (now := self._free_space()), before
            before, taken = now, taken + max(had_free - free, (had_inodes - inodes) * _ENTRY_BYTES, 0)
            is_due = time.monotonic() - measured_at > _MEASURE_INTERVAL_S
            if is_due or self._used + taken >= max(self._quota, self._ceiling):
                if ending := await self.exceeded(tree.pids):
                    return ending
                taken, measured_at = 0, time.monotonic()

    async def exceeded(self, pids: Callable[[], Iterable[int]] = tuple) -> str | None:
        await self._measure(pids)
        self._ceiling = min(self._ceiling, self._used + _CLEAN_UP_BYTES)
        return f"was stopped: {excess}" if (excess := self._excess()) else None

    def _excess(self) -> str | None:
        if self._unmeasurable:
            return f"its bucket's files cannot be measured for the disk quota ({self._unmeasurable})"
        if self._used < max(self._quota, self._ceiling):
            return None
        return (
            f"its bucket's scratch and import folders hold {self._used >> 20:,} MB, and the disk quota is "
            f"{self._quota >> 20:,} MB. Edit the script to delete files first, or purge the bucket"
        )

    async def _measure(self, pids: Callable[[], Iterable[int]]) -> None:
        def measure() -> int:
            folders = (_entries_under(self._folder / name) for name in _FOLDERS)
            return _size_of(chain(*folders, _deleted_but_open(pids())))

        try:
            self._used = await asyncio.get_running_loop().run_in_executor(_measurers, measure)
            self._unmeasurable = ""
        except OSError as error:
            self._unmeasurable = f"a folder gives: {error.strerror}"
        self._quota = quota_bytes(self._max_bytes, self._used, self._free_space()[0])

    def _free_space(self) -> tuple[int, int]:
        """Return the disk's free bytes and free inodes."""
        with suppress(FileNotFoundError):  # the store reports that its folder has gone
            disk = os.statvfs(self._folder)
            return disk.f_bavail * disk.f_frsize, disk.f_favail
        return 0, 0


def _size_of(entries: Iterable[os.stat_result]) -> int:
    """A file with several names counts once."""
    total, seen = 0, set()
    for entry in entries:
        is_new = (identity := (entry.st_dev, entry.st_ino)) not in seen
        total += max(entry.st_blocks * 512 if is_new else 0, _ENTRY_BYTES)
        if entry.st_nlink != 1:
            seen.add(identity)
    return total


def _entries_under(root: Path) -> Iterator[os.stat_result]:
    """Follows no link. A folder that is locked or too deep raises `OSError`, since it could hide anything."""
    folders = [str(root)]
    while folders:
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folders.pop()) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    yield (found := entry.stat(follow_symlinks=False))
                    if stat.S_ISDIR(found.st_mode):
                        folders.append(entry.path)


def _deleted_but_open(pids: Iterable[int]) -> Iterator[os.stat_result]:
    """A deleted file takes space for as long as a process has it open."""
    for pid in pids:
        with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as descriptors:
            for descriptor in descriptors:
                with suppress(OSError):
                    if stat.S_ISREG((found := descriptor.stat()).st_mode) and not found.st_nlink:
                        yield found
