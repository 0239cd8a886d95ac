"""Knowing a log again, after it has grown or been renamed, copied aside or compressed."""

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from typing import BinaryIO

import msgspec

from tailrace.fs.local import is_compressed, open_input

SAMPLE_BYTES = 4 << 10


class FileMark(msgspec.Struct, frozen=True):
    """A place in a file's content, which compressing the file does not move."""

    inode: int
    offset: int
    head: str
    """A digest of the content's start. With `tail`, it tells a log that has grown from one that has been replaced."""
    tail: str = ""
    """A digest of what lies just before `offset`."""
    reader: bytes | None = None
    """What the reader held there. A file that is read in spans has none."""
    spent_size: int | None = None
    """The size of a compressed file that has been read to its end, so that it need not be unpacked again."""


def digest(sample: bytes) -> str:
    import hashlib

    return hashlib.sha256(sample).hexdigest()


def open_content(path: Path) -> AbstractContextManager[BinaryIO]:
    return open_input(path) if is_compressed(path) else path.open("rb")


class KnownFiles:
    def __init__(self, marks: Iterable[tuple[str, FileMark]]) -> None:
        self._by_identity = defaultdict[str | int, list[FileMark]](list)
        self._by_stem = defaultdict[str, list[tuple[str, FileMark]]](list)
        for name, mark in marks:
            self._by_identity[name].append(mark)
            self._by_identity[mark.inode].append(mark)
            self._by_stem[Path(name).name.partition(".")[0]].append((name, mark))
        self._start_of = cache(lambda name: _sample(name, SAMPLE_BYTES))

    def mark_of(self, name: str) -> FileMark | None:
        """The furthest mark that fits a file's content.

        Two sources may write the same bytes. So a mark passes to a new file only if that is named as rotated logs are,
        `app.log.1.gz` or `app-0102.log.gz` for `app.log`, and the content is no longer where it was read.
        """
        own = {*self._by_identity[name], *self._by_identity[Path(name).stat().st_ino]}
        fitting = [mark for mark in own if self._fits(name, mark)]
        if not any(mark.spent_size for mark in fitting):
            base = Path(name).name
            stems = {base, *(base[: found.start()] for found in re.finditer(r"[\W_]", base))}
            kin = (entry for stem in stems for entry in self._by_stem[stem] if entry[1] not in own)
            fitting += (mark for place, mark in kin if self._fits(name, mark) and not self._fits(place, mark))
        return max(fitting, key=lambda mark: (mark.offset, bool(mark.spent_size)), default=None)

    def _fits(self, name: str, mark: FileMark) -> bool:
        if digest(self._start_of(name)[: mark.offset]) != mark.head:
            return False
        return not mark.tail or is_spent(Path(name), mark) or digest(_sample(name, mark.offset)) == mark.tail


def mark_of_start(path: Path) -> FileMark:
    """Enough to know a file again, where it is never read on."""
    head = _sample(str(path), SAMPLE_BYTES)
    return FileMark(path.stat().st_ino, len(head), digest(head))


def is_spent(path: Path, mark: FileMark) -> bool:
    status = path.stat()
    return (status.st_ino, status.st_size) == (mark.inode, mark.spent_size)


def _sample(name: str, end: int) -> bytes:
    """The content just before a place. A damaged file raises: it may be a known log that is still being compressed."""
    try:
        with open_content(Path(name)) as file:
            file.seek(max(end - SAMPLE_BYTES, 0))
            return file.read(min(end, SAMPLE_BYTES))
    except FileNotFoundError:
        return b""
