"""What is on disk. A file or folder that goes away or cannot be read meanwhile is simply not there."""

import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from copy import copy
from pathlib import Path
from typing import NamedTuple

from tailrace.connectors.files.cursor import Cursor, Found
from tailrace.connectors.glob import Glob, Walk


class Listing(NamedTuple):
    files: dict[Path, Found]
    """With links followed."""
    names: dict[Path, Path]
    """The name that matched each."""
    walk: Walk


class Share:
    """One input's part of a bucket's files. A name belongs to the first glob that matches it."""

    def __init__(self, glob: Glob, shares: list["Share"]) -> None:
        """It joins the `shares` of the bucket's earlier inputs."""
        self.glob = glob
        self.cursors: list[Cursor] = []
        self.orphans: list[Cursor] = []
        """Those that were made under names that no glob matches any more."""
        self._earlier = [share.glob for share in shares]
        self._all = shares
        shares.append(self)

    @property
    def is_first(self) -> bool:
        return not self._earlier

    def deal(self, cursors: Iterable[Cursor]) -> None:
        """Give each of the bucket's cursors to the share that it belongs to."""
        for cursor in cursors:
            if owner := next((share for share in self._all if share.glob.matches(cursor.name)), None):
                owner.cursors.append(cursor)
            else:
                for share in self._all:
                    share.orphans.append(copy(cursor))

    def cursors_of_others(self) -> list[Cursor]:
        return [cursor for share in self._all if share is not self for cursor in share.cursors if not cursor.lost_ms]

    def files_of_others(self) -> list[Found]:
        return [found for share in self._all if share is not self for found in share.listing().files.values()]

    def listing(self) -> Listing:
        files, names, walk = {}, {}, self.glob.walk()
        for name in sorted(walk.paths, key=str):
            if any(glob.matches(name) for glob in self._earlier):
                continue
            target = Path(os.path.realpath(name)) if os.path.islink(name) else name  # noqa: PTH114
            if (target not in files or target == name) and (found := Found.at(target)):
                files[target], names[target] = found, name
        return Listing(files, names, walk)


def by_inode(files: Iterable[Found]) -> defaultdict[int, list[Found]]:
    groups = defaultdict(list)
    for found in files:
        groups[found.inode].append(found)
    return groups


def names_in(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208
    except OSError:
        return []


def files_near(folder: Path) -> list[Found]:
    """Those in a folder and in its subfolders, where logrotate's `olddir` often is."""
    entries = [folder / name for name in names_in(folder)]
    below = [entry / name for entry in entries for name in names_in(entry)]
    return list(filter(None, map(Found.at, entries + below)))


def has_changed(folder: Path, since_ns: int) -> bool:
    with suppress(OSError):
        return folder.stat().st_mtime_ns >= since_ns
    return False
