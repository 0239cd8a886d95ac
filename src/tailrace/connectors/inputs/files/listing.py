"""What is on disk. A file or folder that goes away or cannot be read meanwhile is simply not there."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tailrace.connectors.glob import Glob, Walk
from tailrace.connectors.inputs.files.cursor import Found


class Listing(NamedTuple):
    files: dict[Path, Found]
    """With links followed."""
    names: dict[Path, Path]
    """The name that matched each."""
    walk: Walk


class Share:
    """One input's part of a bucket's files. A name belongs to the first glob that matches it."""

    def __init__(self, glob: Glob, all_globs: Sequence[Glob]) -> None:
        self.glob = glob
        self._all = all_globs
        self._earlier = all_globs[: all_globs.index(glob)]

    def owner_of(self, name: Path) -> Glob | None:
        return next((glob for glob in self._all if glob.matches(name)), None)

    def listing(self) -> Listing:
        files, names, walk = {}, {}, self.glob.walk()
        for name in sorted(walk.paths, key=str):
            if any(glob.matches(name) for glob in self._earlier):
                continue
            target = Path(os.path.realpath(name)) if os.path.islink(name) else name  # noqa: PTH114
            if (target not in files or target == name) and (found := Found.at(target)):
                files[target], names[target] = found, name
        return Listing(files, names, walk)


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
