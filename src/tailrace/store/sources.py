"""A bucket's open sources, as it stores them for the buckets that read it.

A reader must know which sources are still to come, or it would close windows sooner than the bucket itself would.
"""

import fcntl
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import msgspec

from tailrace.clock import now_ms
from tailrace.store.reading import StoreView

BEHIND = 0
"""A state in `Journal.sources`: the source has unread records, so it holds the watermark back."""
CAUGHT_UP = None
"""A state in `Journal.sources`: all that the source has now is in the journal."""

_KEY = "sources/open"
_RUNNING_FILE = "running"
_MAX_LISTED = 1000


class OpenSources(msgspec.Struct):
    states: dict[str, int | None]
    """As in `Journal.sources`. The name "" stands for more sources than are worth listing in each commit."""
    stored_ms: int


class SourcePublisher:
    """Owned by the journal. While its lock is held, readers may take the stored states to be current."""

    def __init__(self, folder: Path, sources: Mapping[str, int | None]) -> None:
        self._path = folder / _RUNNING_FILE
        self._sources = sources
        self._published: dict[str, int | None] = {}
        self._lock: BinaryIO | None = None

    @property
    def has_changes(self) -> bool:
        return self._states() != self._published

    def take_metadata(self) -> dict[str, bytes]:
        if not self.has_changes:
            return {}
        self._published = self._states()
        return {_KEY: msgspec.msgpack.encode(OpenSources(self._published, now_ms()))}

    def note_commit(self) -> None:
        if self._published and not self._lock:
            with suppress(OSError):  # on a full disk, the next commit tries again
                self._lock = self._path.open("ab", buffering=0)
                fcntl.flock(self._lock, fcntl.LOCK_EX)  # a reader holds it only for an instant

    def close(self) -> None:
        if self._lock:
            self._lock.close()

    def _states(self) -> dict[str, int | None]:
        if len(self._sources) <= _MAX_LISTED:
            return dict(self._sources)
        return {"": BEHIND if BEHIND in self._sources.values() else CAUGHT_UP}


def stored_sources(view: StoreView) -> OpenSources | None:
    """`None` for a bucket that has not had a source since the release that began to store them."""
    data = view.metadata_value(_KEY)
    return msgspec.msgpack.decode(data, type=OpenSources) if data else None


def is_publishing(folder: Path) -> bool:
    """Whether a running bucket keeps the stored sources in `folder` up to date."""
    try:
        with (folder / _RUNNING_FILE).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
