"""Waking when a folder changes, so that an idle input costs nothing.

Change events are only a hint. Only Linux sends them, only for local disks, and inotify watches can run out. So an
input also polls: rarely if all its folders are watched, and often otherwise.
"""

import asyncio
import os
import sys
import time
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

import psutil

from tailrace.processes.threads import SerialExecutor

if sys.platform == "linux":
    from inotify_simple import INotify, flags

_DEBOUNCE_S = 0.01  # a busy writer would otherwise wake the supervisor for each line
_LOCAL_FILE_SYSTEMS = {"btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "tmpfs", "xfs", "zfs"}


def poll_interval_s(quiet_s: float, *, is_watched: bool) -> float:
    """How long to wait before the next poll. The interval grows while a source stays quiet."""
    return min(max(quiet_s, 0.02), 120) if is_watched else min(max(quiet_s / 100, 0.05), 2)


class FolderChanges(NamedTuple):
    written: set[Path]
    may_have_moved: bool
    """Whether a file may have come, gone or been renamed."""


class FolderWatcher:
    """Collects the changes in a set of folders. Each input has its own."""

    def __init__(self) -> None:
        self._notifier = _NOTIFIERS.setdefault(asyncio.get_running_loop(), _Notifier())
        self._watched: set[int] = set()
        self._folders: set[Path] = set()
        self._local_folders: list[Path] = []
        self._is_fully_watched = False
        self._quiet_since = time.monotonic()
        self._written: set[Path] = set()
        self._may_have_moved = False
        self._has_changes = asyncio.Event()

    async def watch(self, folders: set[Path]) -> bool:
        """Watch exactly these folders. Return whether any watch is new: its folder may have changed before now."""
        if folders != self._folders:
            self._folders, self._local_folders = folders, await SerialExecutor().call(lambda: _on_local_disks(folders))
        handles = list(filter(None, (self._notifier.add(folder, self) for folder in self._local_folders)))
        self._is_fully_watched = 0 < len(handles) == len(folders)
        before, self._watched = self._watched, set(handles)
        for handle in before - self._watched:
            self._notifier.remove(handle, self)
        return bool(self._watched - before)

    def close(self) -> None:
        while self._watched:
            self._notifier.remove(self._watched.pop(), self)

    def reset_backoff(self) -> None:
        """Go back to the shortest poll interval, because more changes are likely."""
        self._quiet_since = time.monotonic()

    def poll_interval_s(self) -> float:
        return poll_interval_s(time.monotonic() - self._quiet_since, is_watched=self._is_fully_watched)

    async def wait(self, seconds: float) -> FolderChanges:
        """Return the changes since the last call. If there are none yet, wait up to `seconds` for one."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._has_changes.wait()
        changes = FolderChanges(self._written, self._may_have_moved)
        self._written, self._may_have_moved = set(), False
        self._has_changes.clear()
        return changes

    def on_event(self, written: Path | None) -> None:
        if written:
            self._written.add(written)
        else:
            self._may_have_moved = True
        self._has_changes.set()


def _on_local_disks(folders: Collection[Path]) -> list[Path]:
    """Leave out network mounts. They accept a watch, but send no events for what other machines write."""
    kinds = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}

    def kind_of(folder: Path) -> str | None:
        return next((kinds[parent] for parent in (folder, *folder.parents) if parent in kinds), None)

    return [folder for folder in folders if kind_of(Path(os.path.realpath(folder))) in _LOCAL_FILE_SYSTEMS]


class _Notifier:
    """One inotify instance for all the buckets of a supervisor, since a user may have only 128."""

    def __init__(self) -> None:
        self._inotify: INotify | None = None
        self._watches: defaultdict[int, dict[FolderWatcher, Path]] = defaultdict(dict)

    def add(self, folder: Path, watcher: FolderWatcher) -> int | None:
        if sys.platform != "linux":
            return None
        try:
            if not self._inotify:
                self._inotify = INotify()
                self._listen()
            moves = flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO | flags.MOVE_SELF | flags.ATTRIB
            handle: int = self._inotify.add_watch(folder, flags.MODIFY | moves)
        except OSError:
            return None
        self._watches[handle][watcher] = folder
        return handle

    def remove(self, handle: int, watcher: FolderWatcher) -> None:
        assert self._inotify
        del self._watches[handle][watcher]
        if not self._watches[handle]:
            del self._watches[handle]
            with suppress(OSError):  # the kernel removed the watch with its folder
                self._inotify.rm_watch(handle)
        if not self._watches:
            asyncio.get_running_loop().remove_reader(self._inotify)
            self._inotify.close()
            self._inotify = None

    def _listen(self) -> None:
        if self._inotify:
            asyncio.get_running_loop().add_reader(self._inotify, self._dispatch)

    def _dispatch(self) -> None:
        assert self._inotify
        for handle, mask, _, name in set(self._inotify.read(timeout=0)):
            for watchers in self._watches.values() if mask & flags.Q_OVERFLOW else [self._watches.get(handle, {})]:
                for watcher, folder in watchers.items():
                    watcher.on_event(folder / name if mask & flags.MODIFY else None)
        loop = asyncio.get_running_loop()
        loop.remove_reader(self._inotify)
        loop.call_later(_DEBOUNCE_S, self._listen)


_NOTIFIERS: WeakKeyDictionary[asyncio.AbstractEventLoop, _Notifier] = WeakKeyDictionary()
