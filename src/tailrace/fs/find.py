"""Find the input files that a file name, a folder or a glob stands for, locally or on S3 or HDFS."""

import errno
import os
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple, Self

from tailrace.errors import TailraceError
from tailrace.fs.glob import Glob, expand_braces, scan_remote
from tailrace.fs.path import AnyPath, FileInfo, RemotePath, is_url, parse_path, real_path

_IN_PROGRESS_SUFFIXES = ("._COPYING_", ".tmp")  # `hdfs dfs -put` and Flume use these while they write a file


class MissingInput(TailraceError):
    """None of the given paths exists."""


class File(NamedTuple):
    """A file as it was when it was found. Two are equal only if the file has not changed in between.

    Stored manifests hold a hash of this class's `repr`, so its name and fields must not change.
    """

    path: AnyPath
    target: str
    """The path with every symbolic link resolved."""
    size: int
    modified_ns: int
    changed_ns: int
    """The ctime. Unlike the modification time, no program can set it back."""
    version: str = ""
    """The remote server's identifier for the content, such as an ETag."""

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


def find_files(patterns: Sequence[str], root: AnyPath = Path()) -> tuple[File, ...]:
    """Return the files of the first pattern that matches anything. Relative patterns start at `root`.

    A folder stands for the data files at any depth in it. A path that exists as it is spelled is not taken for a glob.
    """
    for text in patterns:
        path = parse_path(text, root)
        if isinstance(path, RemotePath):
            found = _find_remote(path, root)
        elif isinstance(root, Path) and not is_url(text) and not text.startswith("~"):
            found = _find_local(Path(text), root)
        else:
            found = _find_local(path, Path())
        if found is not None:
            return found
    raise MissingInput(f"no input at {' or '.join(str(parse_path(text, root)) for text in patterns)}")


def _find_local(pattern: Path, root: Path) -> tuple[File, ...] | None:
    if os.path.exists(root / pattern):  # noqa: PTH110 (pathlib's raises if a long pattern is too long for a name)
        return _distinct_files(_local_files(root / pattern))
    scan, is_wanted = Glob(pattern, root).scan(), _match_filter(str(pattern), str(root))
    for folder, cause in scan.unreadable.items():
        if is_wanted(str(folder)):
            raise TailraceError(f"the folder {folder} cannot be read: {cause}.")
    matches = filter(is_wanted, sorted(map(str, scan.paths)))
    return _distinct_files(path for match in matches for path in _local_files(Path(match))) if scan.paths else None


def _find_remote(pattern: RemotePath, root: AnyPath) -> tuple[File, ...] | None:
    root_key = root.key if isinstance(root, RemotePath) else ""
    found = [entry] if (entry := pattern.entry()) else scan_remote(pattern, root_key)
    is_wanted = _match_filter(pattern.key, root_key)
    matches = (entry for entry in sorted(found) if is_wanted(entry.path.key))
    return tuple(dict.fromkeys(file for entry in matches for file in _remote_files(entry))) if found else None


def _remote_files(entry: FileInfo) -> Iterator[File]:
    if not entry.is_folder:
        yield File.of(entry)
        return
    for child in entry.path.entries():
        if _is_data(child.path.name):
            yield from _remote_files(child)


def _local_files(path: Path, ancestors: tuple[str, ...] = ()) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    elif (folder := os.path.realpath(path)) not in ancestors:  # a link may lead back up
        for child in sorted(path.iterdir()):
            if _is_data(child.name):
                yield from _local_files(child, (*ancestors, folder))


def _distinct_files(paths: Iterable[Path]) -> tuple[File, ...]:
    """Keep a file once, under its own name, if a link such as `latest` also leads to it."""
    files: dict[str, File] = {}
    real_folder = cache(os.path.realpath)
    for path in paths:
        file = File.at(path, real_folder)
        if file.target not in files or not path.is_symlink():
            files[file.target] = file
    return tuple(files.values())


def _match_filter(pattern: str, root: str) -> Callable[[str], bool]:
    """Make a test that drops matches which are not data, unless the pattern spells out their name or suffix."""
    alternatives = [PurePosixPath(text) for text in expand_braces(pattern)]
    spelled_out = {name for path in (PurePosixPath(root), *alternatives) for name in path.parts}
    suffixes = tuple({path.suffix for path in alternatives}.intersection(_IN_PROGRESS_SUFFIXES))
    return lambda match: all(
        name in spelled_out or _is_data(name.rpartition(".")[0] if name.endswith(suffixes) else name)
        for name in match.split("/")
    )


def _is_data(name: str) -> bool:
    """False for _SUCCESS, .crc files and files that are still being written."""
    return not name.startswith(("_", ".")) and not name.endswith(_IN_PROGRESS_SUFFIXES)
