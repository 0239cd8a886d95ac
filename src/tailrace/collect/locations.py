"""Where a table's input is: the one place that turns paths and bucket names into things to read."""

import errno
import glob
import os
import re
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import date
from functools import cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple, Self

from tailrace.errors import TailraceError
from tailrace.fs import AnyPath, FileInfo, RemotePath, is_url, parse_path, real_path
from tailrace.fs.glob import matching
from tailrace.fs.local import has_compressed_suffix, is_compressed

_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_NAMES = ("yyyy", "mm", "dd", "m", "d", "inst", "INST")
_UNFINISHED = ("._COPYING_", ".tmp")  # as `hdfs dfs -put` and Flume name a file while they write it


class MissingInput(TailraceError):
    """None of a table's paths exists."""


class File(NamedTuple):
    """One version of a file."""

    path: AnyPath
    target: str
    """The path with every link in it followed."""
    size: int
    modified_ns: int
    changed_ns: int
    """Unlike the time of modification, no program can set this back."""
    version: str = ""
    """What a remote server knows the content by."""

    @classmethod
    def at(cls, path: AnyPath, real_folder: Callable[[str], str] = os.path.realpath) -> Self:
        if isinstance(path, RemotePath):
            if not (entry := path.entry()):
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
            return cls.of(entry)
        if (name := bytes(path).decode(errors="backslashreplace")) != str(path):
            raise TailraceError(f"{name}: the name is not UTF-8, so no manifest can hold it. Rename the file.")
        if stat.S_ISLNK((status := path.lstat()).st_mode):
            target, status = os.path.realpath(path), path.stat()
        else:
            target = f"{real_folder(name.removesuffix(path.name)).rstrip('/')}/{path.name}"
        if not stat.S_ISREG(status.st_mode):
            raise TailraceError(f"{path}: not a regular file.")
        return cls(path, target, status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    @classmethod
    def of(cls, entry: FileInfo) -> Self:
        return cls(entry.path, real_path(entry.path), entry.size, entry.modified_ns, entry.modified_ns, entry.version)

    @property
    def looks_compressed(self) -> bool:
        """Good enough to weigh the work. A look inside each remote file would take a round trip."""
        return is_compressed(self.path) if isinstance(self.path, Path) else has_compressed_suffix(self.path.name)


def check_template(text: str) -> str:
    for name in _PLACEHOLDER.findall(text):
        if name not in _NAMES:
            raise ValueError(f"{{{name}}} is not one of {', '.join(f'{{{known}}}' for known in _NAMES)}.")
    if not text or "\0" in text:
        raise ValueError(f"{text!r} is not a path.")
    parse_path(text)
    return text


def placeholders(day: date, instance: str) -> dict[str, str]:
    values = (f"{day.year:04}", f"{day:%m}", f"{day:%d}", str(day.month), str(day.day), instance, instance.upper())
    return dict(zip(_NAMES, values, strict=True))


def filled_in(template: str, values: Mapping[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda name: values[name[1]], template)


def find_files(templates: Sequence[str], root: AnyPath, values: Mapping[str, str]) -> tuple[File, ...]:
    """The files of the first path that exists. A * or [ in the root's own name is no pattern."""
    texts = [filled_in(text, values) for text in templates]
    for text in texts:
        path = parse_path(text, root)
        if isinstance(path, RemotePath):
            found = _find_remote(path, root)
        elif isinstance(root, Path) and not is_url(text) and not text.startswith("~"):
            found = _find_local(Path(text), root)
        else:
            found = _find_local(path, Path())
        if found is not None:
            return found
    raise MissingInput(f"no input at {' or '.join(str(parse_path(text, root)) for text in texts)}")


def _find_local(pattern: Path, root: Path) -> tuple[File, ...] | None:
    if (root / pattern).exists():
        return _once_each(_paths_in(root / pattern))
    found = glob.glob(str(pattern), root_dir=root, recursive=True)  # noqa: PTH207 (Path.glob refuses "/x/*")
    wanted = (name for name in sorted(found) if _is_wanted(name, str(pattern)))
    return _once_each(path for name in wanted for path in _paths_in(root / name)) if found else None


def _find_remote(pattern: RemotePath, root: AnyPath) -> tuple[File, ...] | None:
    start = root.key if isinstance(root, RemotePath) else ""
    found = [entry] if (entry := pattern.entry()) else list(matching(pattern, start))
    wanted = (entry for entry in sorted(found) if _is_wanted(entry.path.key, pattern.key))
    return tuple(dict.fromkeys(file for entry in wanted for file in _files_in(entry))) if found else None


def _files_in(entry: FileInfo) -> Iterator[File]:
    if not entry.is_folder:
        yield File.of(entry)
        return
    for child in entry.path.entries():
        if _is_data(child.path.name):
            yield from _files_in(child)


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


def _is_wanted(name: str, pattern_text: str) -> bool:
    """What a pattern spells out is read, whatever its name."""
    match, pattern = PurePosixPath(name), PurePosixPath(pattern_text)
    asked_for = pattern.suffix if pattern.suffix in _UNFINISHED else ""
    return all(_is_data(part.removesuffix(asked_for)) for part in set(match.parts) - set(pattern.parts))


def _is_data(name: str) -> bool:
    """Passes over _SUCCESS, .crc files and work in progress."""
    return not name.startswith(("_", ".")) and not name.endswith(_UNFINISHED)
