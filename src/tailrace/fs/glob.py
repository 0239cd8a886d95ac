"""Globs on remote storage, with the rules of Python's `glob`. Only the folders that a pattern leads to are listed."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from tailrace.fs.path import FileInfo, RemotePath

_WILD = re.compile(r"[*?[]")


def matching(pattern: RemotePath, root_key: str = "") -> Iterator[FileInfo]:
    """With `**`, an entry may come more than once. The name of the root, if the pattern lies in it, is no pattern."""
    start = root_key if pattern.key.startswith(f"{root_key}/") else ""
    if _WILD.search(below := pattern.key.removeprefix(f"{start}/")):
        yield from _below(pattern.with_key(start), below.split("/"))


def _below(folder: RemotePath, parts: list[str]) -> Iterator[FileInfo]:
    part, *rest = parts
    if _WILD.search(part):
        if part == "**" and rest:
            yield from _below(folder, rest)
            rest = parts
        for entry in folder.entries():
            if _fits(entry.path.name, part):
                if not rest:
                    yield entry
                elif entry.is_folder:
                    yield from _below(entry.path, rest)
    elif rest:
        yield from _below(folder.child(part), rest)
    elif found := folder.child(part).entry():
        yield found


def _fits(name: str, part: str) -> bool:
    return fnmatchcase(name, part) and (part.startswith(".") or not name.startswith("."))
