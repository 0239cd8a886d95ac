"""Waking when a folder changes, so that an idle input costs nothing.

This is a hint and no more. Only Linux gives it, a network mount stays silent, and watches can run out, so whoever
waits on one also looks for itself now and then.
"""

import asyncio
import sys
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

if sys.platform == "linux":
    from inotify_simple import INotify, flags

_GATHER_S = 0.01  # a busy writer would otherwise wake the supervisor for each line
_SHORTEST_PAUSE_S = 0.025
_LONGEST_PAUSE_S = 10.0
_LONGEST_BLIND_PAUSE_S = 0.1


class Changes(NamedTuple):
    written: set[Path]
    may_have_moved: bool
    """Whether a file may have come, gone or been renamed."""


class Watch:
    def __init__(self) -> None:
        self._notifier = _NOTIFIERS.setdefault(asyncio.get_running_loop(), _Notifier())
        self._watched: set[int] = set()
        self._is_blind = True
        self._pause_s = _SHORTEST_PAUSE_S
        self._written: set[Path] = set()
        self._may_have_moved = False
        self._has_news = asyncio.Event()

    def cover(self, folders: Collection[Path]) -> bool:
        """Watch just these folders. Returns whether any is new, and so may have changed unseen."""
        handles = [self._notifier.add(folder, self) for folder in folders]
        before, self._watched = self._watched, set(filter(None, handles))
        self._is_blind = None in handles
        for handle in before - self._watched:
            self._notifier.remove(handle, self)
        return bool(self._watched - before)

    def close(self) -> None:
        self.cover(())

    def look_soon(self) -> None:
        """Start again from the shortest pause, as more changes are likely."""
        self._pause_s = _SHORTEST_PAUSE_S

    def next_pause_s(self) -> float:
        """How long to trust the silence: twice as long each time, up to a limit."""
        self._pause_s = min(2 * self._pause_s, _LONGEST_BLIND_PAUSE_S if self._is_blind else _LONGEST_PAUSE_S)
        return self._pause_s

    async def wait(self, seconds: float) -> Changes:
        """What has changed since the last call, waiting that long for anything to."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._has_news.wait()
        changes = Changes(self._written, self._may_have_moved)
        self._written, self._may_have_moved = set(), False
        self._has_news.clear()
        return changes

    def tell(self, written: Path | None) -> None:
        if written:
            self._written.add(written)
        else:
            self._may_have_moved = True
        self._has_news.set()


class _Notifier:
    """One inotify instance for all the buckets of a supervisor, since a user may have only 128."""

    def __init__(self) -> None:
        self._inotify: INotify | None = None
        self._watches: defaultdict[int, dict[Watch, Path]] = defaultdict(dict)

    def add(self, folder: Path, watch: Watch) -> int | None:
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
        self._watches[handle][watch] = folder
        return handle

    def remove(self, handle: int, watch: Watch) -> None:
        assert self._inotify
        del self._watches[handle][watch]
        if not self._watches[handle]:
            del self._watches[handle]
            with suppress(OSError):  # the watch went with its folder
                self._inotify.rm_watch(handle)
        if not self._watches:
            asyncio.get_running_loop().remove_reader(self._inotify)
            self._inotify.close()
            self._inotify = None

    def _listen(self) -> None:
        if self._inotify:
            asyncio.get_running_loop().add_reader(self._inotify, self._pass_on)

    def _pass_on(self) -> None:
        assert self._inotify
        for handle, mask, _, name in set(self._inotify.read(timeout=0)):
            for concerned in self._watches.values() if mask & flags.Q_OVERFLOW else [self._watches.get(handle, {})]:
                for watch, folder in concerned.items():
                    watch.tell(folder / name if mask & flags.MODIFY else None)
        loop = asyncio.get_running_loop()
        loop.remove_reader(self._inotify)
        loop.call_later(_GATHER_S, self._listen)


_NOTIFIERS: WeakKeyDictionary[asyncio.AbstractEventLoop, _Notifier] = WeakKeyDictionary()
