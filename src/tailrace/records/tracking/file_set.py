"""The files and the cursors of one reader. A file or folder that disappears or cannot be listed is left out."""

import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from tailrace.records.tracking.cursor import Cursor
from tailrace.records.tracking.fingerprint import FileStat


class ListedFile(NamedTuple):
    """A file that a reader should read. `name` and `origin` are as in `Cursor`."""

    file: FileStat
    name: Path
    origin: Path


Listing = dict[Path, ListedFile]
"""Keyed by path, with links followed."""


class FileSet:
    """What a scan works on: a fixed list of names, as `tailrace stream` has.

    A bucket's file input overrides the methods, because it has a glob, holds files open, and has sibling inputs.
    """

    includes_unlisted_rotations = False
    """Whether `app.log.1` is read when only `app.log` is listed."""

    def __init__(self, cursors: Iterable[Cursor] = (), names: Iterable[Path] = ()) -> None:
        self.cursors = list(cursors)
        self.orphans: list[Cursor] = []
        """Cursors that no input owns, because their glob was edited. The set adopts one if it lists its file."""
        self._names = list(names)

    def list_files(self) -> Listing:
        return list_files(self._names)

    def source_name(self, name: Path) -> str:
        return str(name)

    def is_missing(self, cursor: Cursor) -> bool:
        """Whether an earlier scan gave up the search for a cursor's file."""
        return False

    def held_file(self, cursor: Cursor) -> FileStat | None:
        """Return the cursor's file if it is held open, under a path that works even after the file is deleted."""
        return None

    def files_elsewhere(self) -> list[FileStat]:
        """Return unlisted files that a cursor's file may have been moved to."""
        return []

    def other_cursors(self) -> list[Cursor]:
        """Return the cursors of the bucket's other inputs."""
        return []


def list_files(names: Iterable[Path]) -> Listing:
    listing: Listing = {}
    for name in names:
        target = Path(os.path.realpath(name)) if os.path.islink(name) else name  # noqa: PTH114
        if (target not in listing or target == name) and (file := FileStat.at(target)):
            listing[target] = ListedFile(file, name, target)
    return listing


def names_in(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208
    except OSError:
        return []


def files_near(folder: Path) -> list[FileStat]:
    """Return the files in a folder and in its direct subfolders, where logrotate's `olddir` often is."""
    entries = [folder / name for name in names_in(folder)]
    below = [entry / name for entry in entries for name in names_in(entry)]
    return list(filter(None, map(FileStat.at, entries + below)))


def files_in_siblings(origins: Iterable[Path]) -> list[FileStat]:
    """Return the files that are named like these logs in the folders beside their own, as with `olddir ../old`.

    A folder that has a log of the same name is left out, because its rotations are that log's.
    """
    logs_below: defaultdict[Path, set[str]] = defaultdict(set)
    for origin in origins:
        logs_below[origin.parent.parent].add(origin.name)
    paths = []
    for parent, logs in logs_below.items():
        for folder in (parent / name for name in names_in(parent)):
            names = names_in(folder)
            stems = tuple({log.partition(".")[0] for log in logs.difference(names)})
            paths += [folder / name for name in names if name.startswith(stems)]
    return list(filter(None, map(FileStat.at, paths)))


def by_inode(files: Iterable[FileStat]) -> defaultdict[int, list[FileStat]]:
    groups = defaultdict(list)
    for file in files:
        groups[file.inode].append(file)
    return groups
