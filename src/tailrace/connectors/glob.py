"""A glob. Python's own cannot test a name, hides why a folder is closed to it, and gets lost in a loop of links."""

import fnmatch
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

from tailrace.connectors.secrets import ExpandedPath

_ANY_DEPTH = "**"


@dataclass
class Walk:
    paths: list[Path] = field(default_factory=list)
    folders: set[Path] = field(default_factory=set)
    """Where a new match, or a new folder that may get one, would appear."""
    closed: dict[Path, str] = field(default_factory=dict)
    """The folders that could not be looked into, and why."""

    @contextmanager
    def looking_into(self, folder: Path) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError as error:
            self.closed[folder] = str(error.strerror)


class Glob:
    def __init__(self, setting: ExpandedPath) -> None:
        self.setting = setting
        parts = setting.value.parts or (".",)
        parts += ("*",) if parts[-1] == _ANY_DEPTH else ()
        fixed = tuple(takewhile(_is_plain, parts[:-1]))
        self._start = setting.folder.joinpath(*fixed)
        self._start_parts = _normal_parts(self._start)
        self._parts = parts[len(fixed) :]

    def matches(self, path: Path) -> bool:
        """Whether it would find this path, if there were such a file."""
        names, depth = _normal_parts(path), len(self._start_parts)
        return names[:depth] == self._start_parts and _fit(names[depth:], self._parts)

    def walk(self) -> Walk:
        walk = Walk()
        walk.folders.add(next(filter(os.path.isdir, (self._start, *self._start.parents))))
        waiting, seen = [(self._start, self._parts)], set()
        for folder, parts in waiting:
            with walk.looking_into(folder):
                status = folder.stat()
                if (visit := (status.st_dev, status.st_ino, parts)) in seen:
                    continue
                seen.add(visit)
                walk.folders.add(folder)
                paths = [folder / name for name in _names(folder, parts[0])]
                if parts[0] == _ANY_DEPTH:
                    waiting += [(folder, parts[1:]), *((path, parts) for path in filter(os.path.isdir, paths))]
                elif parts[1:]:
                    waiting += [(path, parts[1:]) for path in filter(os.path.isdir, paths)]
                else:
                    walk.paths += paths
        return walk


def _names(folder: Path, part: str) -> list[str]:
    if not _is_plain(part):
        return _fitting(sorted(os.listdir(folder)), part)  # noqa: PTH208
    (folder / part).lstat()  # which needs no right to list the folder
    return [part]


def _fitting(names: list[str], part: str) -> list[str]:
    """As in a shell, only a dot matches the dot that starts a name."""
    return [name for name in fnmatch.filter(names, part) if part.startswith(".") or not name.startswith(".")]


def _fit(names: tuple[str, ...], parts: tuple[str, ...]) -> bool:
    if not names or not parts:
        return names == parts
    if parts[0] == _ANY_DEPTH and _fit(names, parts[1:]):
        return True
    return bool(_fitting([names[0]], parts[0])) and _fit(names[1:], parts if parts[0] == _ANY_DEPTH else parts[1:])


def _is_plain(part: str) -> bool:
    return set(part).isdisjoint("*?[")


def _normal_parts(path: Path) -> tuple[str, ...]:
    return Path(os.path.normpath(path)).parts
