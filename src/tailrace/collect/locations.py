"""Where a table's input is: the one place that turns paths and bucket names into things to read."""

import glob
import os
import re
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import date
from functools import cache
from pathlib import Path
from typing import NamedTuple, Self

from tailrace.errors import TailraceError

_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_SCHEME = re.compile(r"([a-z][a-z0-9+]+)://", re.IGNORECASE)
_NAMES = ("yyyy", "mm", "dd", "m", "d", "inst", "INST")
_UNFINISHED = ("._COPYING_", ".tmp")  # as `hdfs dfs -put` and Flume name a file while they write it


class MissingInput(TailraceError):
    """None of a table's paths exists."""


class File(NamedTuple):
    """One version of a file."""

    path: Path
    target: str
    """The path with every link in it followed."""
    size: int
    modified_ns: int
    changed_ns: int
    """Unlike the time of modification, no program can set this back."""

    @classmethod
    def at(cls, path: Path, real_folder: Callable[[str], str] = os.path.realpath) -> Self:
        if (name := bytes(path).decode(errors="backslashreplace")) != str(path):
            raise TailraceError(f"{name}: the name is not UTF-8, so no manifest can hold it. Rename the file.")
        if stat.S_ISLNK((status := path.lstat()).st_mode):
            target, status = os.path.realpath(path), path.stat()
        else:
            target = f"{real_folder(name.removesuffix(path.name)).rstrip('/')}/{path.name}"
        if not stat.S_ISREG(status.st_mode):
            raise TailraceError(f"{path}: not a regular file.")
        return cls(path, target, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def local_path(text: str, start: Path) -> Path:
    """Raises `ValueError` for remote storage."""
    return (start / Path(_without_scheme(text)).expanduser()).absolute()


def _without_scheme(text: str) -> str:
    scheme = _SCHEME.match(text)
    if scheme and scheme[1].lower() != "file":
        raise ValueError(
            f"{scheme[0]} paths are not supported in this version. Mount or copy {text} to a local folder."
        )
    return text[scheme.end() :] if scheme else text


def check_template(text: str) -> str:
    for name in _PLACEHOLDER.findall(text):
        if name not in _NAMES:
            raise ValueError(f"{{{name}}} is not one of {', '.join(f'{{{known}}}' for known in _NAMES)}.")
    if not text or "\0" in text:
        raise ValueError(f"{text!r} is not a path.")
    return _without_scheme(text)


def placeholders(day: date, instance: str) -> dict[str, str]:
    values = (f"{day.year:04}", f"{day:%m}", f"{day:%d}", str(day.month), str(day.day), instance, instance.upper())
    return dict(zip(_NAMES, values, strict=True))


def find_files(templates: Sequence[str], root: Path, values: Mapping[str, str]) -> tuple[File, ...]:
    """The files of the first path that exists."""
    patterns = [Path(_PLACEHOLDER.sub(lambda name: values[name[1]], text)).expanduser() for text in templates]
    for pattern in patterns:
        if (root / pattern).exists():
            return _once_each(_paths_in(root / pattern))
        if found := glob.glob(str(pattern), root_dir=root, recursive=True):  # noqa: PTH207 (Path.glob refuses "/x/*")
            wanted = (name for name in sorted(found) if _is_wanted(Path(name), pattern))
            return _once_each(path for name in wanted for path in _paths_in(root / name))
    raise MissingInput(f"no input at {' or '.join(str(root / pattern) for pattern in patterns)}")


def _once_each(paths: Iterator[Path]) -> tuple[File, ...]:
    """A link such as `latest` may lead to a file that is found by its own name too."""
    files: dict[str, File] = {}
    real_folder = cache(os.path.realpath)
    for path in paths:
        file = File.at(path, real_folder)
        if file.target not in files or not path.is_symlink():
            files[file.target] = file
    return tuple(files.values())


def _paths_in(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    for child in sorted(path.iterdir()):
        if _is_data(child.name):
            yield from _paths_in(child)


def _is_wanted(match: Path, pattern: Path) -> bool:
    """What a pattern spells out is read, whatever its name."""
    asked_for = pattern.suffix if pattern.suffix in _UNFINISHED else ""
    return all(_is_data(part.removesuffix(asked_for)) for part in set(match.parts) - set(pattern.parts))


def _is_data(name: str) -> bool:
    """Passes over _SUCCESS, .crc files and work in progress."""
    return not name.startswith(("_", ".")) and not name.endswith(_UNFINISHED)
