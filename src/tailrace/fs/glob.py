r"""Globs on local, S3 and HDFS paths, with bash's forms: `*`, `?`, `[a-z]`, `**`, `{a,b}`, `@(a|b)` and `\*`.

`wcmatch` matches each name. Its own search is not used, because that works only locally and hides unreadable folders.
"""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import takewhile
from pathlib import Path
from typing import Generic, TypeVar

from tailrace.errors import InvalidInput
from tailrace.fs.path import FileInfo, RemotePath

P = TypeVar("P", Path, RemotePath)
Entry = TypeVar("Entry")
Segments = tuple[str, ...]

_ANY_DEPTH = "**"
_WILDCARD = re.compile(r"[*?[\\]|[+@!]\(")
_MAX_ALTERNATIVES = 1000


@dataclass
class GlobScan:
    """What one scan of the local file system found."""

    paths: list[Path] = field(default_factory=list)
    folders: set[Path] = field(default_factory=set)
    """The folders to watch: a new match, or a new folder that may get one, would appear in one of these."""
    unreadable: dict[Path, str] = field(default_factory=dict)
    """The folders that could not be read, each with the cause."""


class Glob:
    """A pattern for local paths. A relative pattern starts at `root`, whose own name is never taken for a pattern.

    A wildcard does not match the dot that starts a name. A segment also matches a name that is spelled exactly like it,
    so `app[1].log` finds the file `app[1].log` as well as `app1.log`.
    """

    def __init__(self, pattern: Path, root: Path = Path()) -> None:
        alternatives = [Path(text) for text in expand_braces(str(pattern))]
        self._branches = [_Branch.of(root, alternative.parts) for alternative in alternatives]
        self._start_parts = [_normal_parts(branch.start) for branch in self._branches]

    def matches(self, path: Path) -> bool:
        """Whether a scan would find `path`, if there were such a file."""
        names = _normal_parts(path)
        return any(
            names[: len(start)] == start and _path_matches(names[len(start) :], branch.segments)
            for start, branch in zip(self._start_parts, self._branches, strict=True)
        )

    def scan(self) -> GlobScan:
        """Find the files and folders that match. Symbolic links are followed, and a loop of links is entered once."""
        scan, visited = GlobScan(), set()

        def children(folder: Path, segments: Segments) -> list[Path] | None:
            try:
                status = folder.stat()
                if segments[0] == _ANY_DEPTH:
                    if (visit := (status.st_dev, status.st_ino, segments)) in visited:
                        return None
                    visited.add(visit)
                scan.folders.add(folder)
                return [folder / name for name in _matching_names(folder, segments[0])]
            except (FileNotFoundError, NotADirectoryError):
                return None
            except OSError as error:
                scan.unreadable[folder] = str(error.strerror)
                return None

        for branch in self._branches:
            scan.folders.add(next(filter(os.path.isdir, (branch.start, *branch.start.parents))))
        scan.paths = _search(self._branches, children, lambda path: path if os.path.isdir(path) else None)  # noqa: PTH112
        return scan


def scan_remote(pattern: RemotePath, root_key: str = "") -> list[FileInfo]:
    """Find what matches on S3 or HDFS, by the rules of `Glob`. Only the folders that the pattern leads to are listed.

    If the pattern lies below `root_key`, that part of it is taken literally.
    """

    def children(folder: RemotePath, segments: Segments) -> list[FileInfo]:
        if not _is_literal(segments[0]):
            matches = _matcher(segments[0])
            return [entry for entry in folder.entries() if matches(entry.path.name)]
        child = folder.child(segments[0])
        entry = FileInfo(child, is_folder=True) if segments[1:] else child.entry()
        return [entry] if entry else []

    root = pattern.with_key(root_key if pattern.key.startswith(f"{root_key}/") else "")
    alternatives = expand_braces(pattern.key.removeprefix(f"{root.key}/"))
    branches = [_Branch.of(root, Path(text.lstrip("/")).parts) for text in alternatives]
    return _search(branches, children, lambda entry: entry.path if entry.is_folder else None)


def may_overlap(pattern: str, folder: str) -> bool:
    """Whether an absolute pattern may match `folder`, something inside it, or a folder that contains it."""
    names = folder.rstrip("/").split("/")
    prefixes = (text.partition(f"/{_ANY_DEPTH}")[0].rstrip("/").split("/") for text in expand_braces(pattern))
    return any(
        all(_matcher(segment)(name) for segment, name in zip(prefix, names, strict=False)) for prefix in prefixes
    )


def expand_braces(pattern: str) -> list[str]:
    """`{a,b}.log` gives `a.log`, `b.log` and the pattern itself, since a file's name may contain braces."""
    if "{" not in pattern:
        return [pattern]
    import bracex

    try:
        alternatives = bracex.expand(pattern, keep_escapes=True, limit=_MAX_ALTERNATIVES)
    except bracex.ExpansionLimitException:
        raise InvalidInput(f"a glob's braces may give at most {_MAX_ALTERNATIVES:,} alternatives. Use *.") from None
    # The service confines a glob to a folder by refusing "..", so braces must not be able to hide one.
    if ".." not in pattern.split("/") and any(".." in text.split("/") for text in alternatives):
        raise InvalidInput('a glob\'s braces may not produce "..". Write it outside the braces.')
    return list(dict.fromkeys([*alternatives, pattern]))


@dataclass(frozen=True)
class _Branch(Generic[P]):
    """A pattern without braces: the folder that its literal start names, and the segments to match below that."""

    start: P
    segments: Segments

    @staticmethod
    def of(root: P, segments: Segments) -> "_Branch[P]":
        segments = segments or (".",)
        if segments[-1] == _ANY_DEPTH:
            segments += ("*",)
        literal = tuple(takewhile(_is_literal, segments[:-1]))
        for name in literal:
            root = root / name
        return _Branch(root, segments[len(literal) :])


def _search(
    branches: Sequence[_Branch[P]],
    children: Callable[[P, Segments], list[Entry] | None],
    as_folder: Callable[[Entry], P | None],
) -> list[Entry]:
    """Search breadth first. `children` gives a folder's entries that match the first segment, or None to skip it."""
    found: list[Entry] = []
    queue = [(branch.start, branch.segments) for branch in branches]
    for folder, segments in queue:
        if (entries := children(folder, segments)) is None:
            continue
        if segments[0] == _ANY_DEPTH:
            queue.append((folder, segments[1:]))
        if rest := _segments_below(segments):
            queue += [(subfolder, rest) for subfolder in map(as_folder, entries) if subfolder]
        else:
            found += entries
    return list(dict.fromkeys(found))


def _matching_names(folder: Path, segment: str) -> list[str]:
    if _is_literal(segment):
        (folder / segment).lstat()  # needs no permission to list the folder
        return [segment]
    return sorted(filter(_matcher(segment), os.listdir(folder)))  # noqa: PTH208


def _path_matches(names: Segments, segments: Segments) -> bool:
    if not names or not segments:
        return names == segments
    if segments[0] == _ANY_DEPTH and _path_matches(names, segments[1:]):
        return True
    return _matcher(segments[0])(names[0]) and _path_matches(names[1:], _segments_below(segments))


def _segments_below(segments: Segments) -> Segments:
    """What is left to match inside a folder that matched the first segment."""
    return segments if segments[0] == _ANY_DEPTH else segments[1:]


@lru_cache(maxsize=4096)
def _matcher(segment: str) -> Callable[[str], bool]:
    if _is_literal(segment):
        return lambda name: name == segment
    from wcmatch import fnmatch

    matches = fnmatch.compile(segment, fnmatch.EXTMATCH | fnmatch.CASE).match
    return lambda name: matches(name) or name == segment


def _is_literal(segment: str) -> bool:
    return not _WILDCARD.search(segment)


def _normal_parts(path: Path) -> Segments:
    return Path(os.path.normpath(path)).parts
