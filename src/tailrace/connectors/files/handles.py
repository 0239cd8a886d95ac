"""Keeping followed files open, which is the only way to finish one that is deleted or moved far away."""

import os
import resource
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from tailrace.connectors.files.cursor import Cursor, Found

MOST_HELD = 256

_SHARE_OF_LIMIT = 4
_all_held: set[int] = set()
"""By all the inputs of this process, which together stay within a share of its limit on open files."""


class Handles:
    def __init__(self) -> None:
        self.deleted: dict[Cursor, float] = {}
        """Those whose file has no name any more, each with when to let go of it unless its writer goes on."""
        self._descriptors: dict[tuple[Cursor, int], int] = {}
        """By cursor and inode, since a cursor may go on in a copy."""

    def hold_only(self, cursors: Sequence[Cursor]) -> None:
        """The first ones, as far as there is room."""
        wanted = dict.fromkeys((cursor, cursor.inode) for cursor in cursors[:MOST_HELD])
        for key in self._descriptors.keys() - wanted:
            _all_held.discard(descriptor := self._descriptors.pop(key))
            os.close(descriptor)
        room = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // _SHARE_OF_LIMIT
        for cursor, inode in wanted:
            if (cursor, inode) not in self._descriptors and len(_all_held) < room:
                with suppress(OSError):  # reading it says why
                    self._hold(cursor)

    def file_of(self, cursor: Cursor) -> Found | None:
        """Under a path that opens it even when it has no name."""
        descriptor = self._descriptors.get((cursor, cursor.inode))
        return None if descriptor is None else Found.of(Path(f"/dev/fd/{descriptor}"), os.fstat(descriptor))

    def way_to(self, cursor: Cursor) -> Path:
        return found.path if cursor in self.deleted and (found := self.file_of(cursor)) else cursor.path

    def named_files(self) -> list[Found]:
        """Those that still have a name, under the one that they have now."""
        held = set(self._descriptors.values())
        with suppress(psutil.Error, OSError):
            paths = [Path(file.path) for file in psutil.Process().open_files() if file.fd in held]
            return list(filter(None, map(Found.at, paths)))
        return []

    def _hold(self, cursor: Cursor) -> None:
        descriptor = os.open(cursor.path, os.O_RDONLY | os.O_NONBLOCK)
        if os.fstat(descriptor).st_ino == cursor.inode:
            self._descriptors[cursor, cursor.inode] = descriptor
            _all_held.add(descriptor)
        else:
            os.close(descriptor)
