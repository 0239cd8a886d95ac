"""Where a table's input is: the one place that turns paths and bucket names into things to read."""

import glob
import re
import stat
from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import NamedTuple, Self

from tailrace.errors import TailraceError

_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_SCHEME = re.compile(r"([a-z][a-z0-9+]+)://", re.IGNORECASE)
_NAMES = ("yyyy", "mm", "dd", "m", "d", "inst", "INST")


class MissingInput(TailraceError):
    """None of a table's paths exists."""


class File(NamedTuple):
    """One version of a file."""

    path: Path
    size: int
    modified_ns: int
    changed_ns: int
    """Unlike the time of modification, no program can set this back."""

    @classmethod
    def at(cls, path: Path) -> Self:
        if (name := bytes(path).decode(errors="backslashreplace")) != str(path):
            raise TailraceError(f"{name}: the name is not UTF-8, so no manifest can hold it. Rename the file.")
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise TailraceError(f"{path}: not a regular file.")
        return cls(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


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
            return tuple(_files_in(root / pattern))
        if found := glob.glob(str(pattern), root_dir=root, recursive=True):  # noqa: PTH207 (Path.glob refuses "/x/*")
            wanted = (name for name in sorted(found) if all(map(_is_data, set(Path(name).parts) - set(pattern.parts))))
            return tuple(dict.fromkeys(file for name in wanted for file in _files_in(root / name)))
    raise MissingInput(f"no input at {' or '.join(str(root / pattern) for pattern in patterns)}")


def _files_in(path: Path) -> Iterator[File]:
    if not path.is_dir():
        yield File.at(path)
        return
    for child in sorted(path.iterdir()):
        if _is_data(child.name):
            yield from _files_in(child)


def _is_data(name: str) -> bool:
    """Hadoop's rule, which passes over _SUCCESS, .crc files and work in progress."""
    return not name.startswith(("_", "."))
