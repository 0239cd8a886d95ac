"""The files and cursors of one file input, and the files that it holds open."""

import os
import resource
from collections.abc import Iterable, Sequence
from contextlib import suppress
from copy import copy
from pathlib import Path

import psutil

from tailrace.connectors.secrets import ExpandedPath
from tailrace.fs.glob import Glob, GlobScan
from tailrace.records.tracking.cursor import Cursor
from tailrace.records.tracking.file_set import FileSet, Listing, list_files
from tailrace.records.tracking.fingerprint import FileStat

MAX_HELD_FILES = 256

_SHARE_OF_FILE_LIMIT = 4
_held_by_process: set[int] = set()
"""The descriptors of all inputs, which together stay within a quarter of the process's limit on open files."""


class GlobFileSet(FileSet):
    """One input's part of a bucket's files. A name belongs to the first input whose glob matches it."""

    includes_unlisted_rotations = True

    def __init__(self, setting: ExpandedPath, bucket_sets: list["GlobFileSet"]) -> None:
        """`bucket_sets` holds the sets of the bucket's earlier inputs. The new set appends itself."""
        super().__init__()
        self.setting = setting
        self.glob = Glob(setting.value, setting.folder)
        self.glob_scan = GlobScan()
        """What the glob found in the last scan."""
        self.deleted: dict[Cursor, float] = {}
        """The cursors of deleted files, each with the time at which to close the file unless it grows."""
        self.is_first = not bucket_sets
        self._earlier_globs = [earlier.glob for earlier in bucket_sets]
        self._bucket_sets = bucket_sets
        self._descriptors: dict[tuple[Cursor, int], int] = {}
        """Keyed by cursor and inode, since a cursor may move to a copy."""
        bucket_sets.append(self)

    def assign(self, cursors: Iterable[Cursor]) -> None:
        """Give each of the bucket's stored cursors to the input that owns it. Every input may adopt an orphan."""
        for cursor in cursors:
            if owner := next((each for each in self._bucket_sets if each.glob.matches(cursor.name)), None):
                owner.cursors.append(cursor)
            else:
                for each in self._bucket_sets:
                    each.orphans.append(copy(cursor))

    def list_files(self) -> Listing:
        self.glob_scan = self.glob.scan()
        return self._own_files(self.glob_scan)

    def source_name(self, name: Path) -> str:
        return self.setting.shown(os.path.normpath(name))

    def is_missing(self, cursor: Cursor) -> bool:
        return bool(cursor.lost_ms) or cursor in self.deleted

    def held_file(self, cursor: Cursor) -> FileStat | None:
        descriptor = self._descriptors.get((cursor, cursor.inode))
        return None if descriptor is None else FileStat.of(Path(f"/dev/fd/{descriptor}"), os.fstat(descriptor))

    def files_elsewhere(self) -> list[FileStat]:
        """Return the held files under their current names, and the files of the other inputs."""
        held, paths = set(self._descriptors.values()), []
        with suppress(psutil.Error, OSError):
            paths = [Path(file.path) for file in psutil.Process().open_files() if file.fd in held]
        listings = [other._own_files(other.glob.scan()) for other in self._bucket_sets if other is not self]
        return [*filter(None, map(FileStat.at, paths)), *(each.file for files in listings for each in files.values())]

    def other_cursors(self) -> list[Cursor]:
        others = (other for other in self._bucket_sets if other is not self)
        return [cursor for other in others for cursor in other.cursors if not cursor.lost_ms]

    def path_to_open(self, cursor: Cursor) -> Path:
        return file.path if cursor in self.deleted and (file := self.held_file(cursor)) else cursor.path

    def hold_open(self, cursors: Sequence[Cursor]) -> None:
        """Hold the first cursors' files open, as far as the limits allow, and close all others.

        An open descriptor is the only way to finish a file that is deleted or moved far away.
        """
        wanted = dict.fromkeys((cursor, cursor.inode) for cursor in cursors[:MAX_HELD_FILES])
        for key in self._descriptors.keys() - wanted:
            _held_by_process.discard(descriptor := self._descriptors.pop(key))
            os.close(descriptor)
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // _SHARE_OF_FILE_LIMIT
        for cursor, inode in wanted:
            if (cursor, inode) not in self._descriptors and len(_held_by_process) < limit:
                with suppress(OSError):  # reading the file reports the cause
                    self._open(cursor)

    def _open(self, cursor: Cursor) -> None:
        descriptor = os.open(cursor.path, os.O_RDONLY | os.O_NONBLOCK)
        if os.fstat(descriptor).st_ino == cursor.inode:
            self._descriptors[cursor, cursor.inode] = descriptor
            _held_by_process.add(descriptor)
        else:
            os.close(descriptor)

    def _own_files(self, glob_scan: GlobScan) -> Listing:
        names = sorted(glob_scan.paths, key=str)
        return list_files(name for name in names if not any(glob.matches(name) for glob in self._earlier_globs))
