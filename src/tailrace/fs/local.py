"""Locks, and writes that survive a crash, on the local disk."""

import fcntl
import lzma
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path
from typing import Any, BinaryIO, Literal, Protocol, cast

from tailrace.errors import TailraceError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

__all__ = [
    "DamagedFile",
    "Readable",
    "is_compressed",
    "make_folders",
    "open_input",
    "replacing",
    "sync_folder",
    "take_lock",
    "write_atomically",
    "zstd",
]

_GZIP_START = b"\x1f\x8b"
_COMPRESSED_STARTS = (_GZIP_START, b"\x28\xb5\x2f\xfd", b"BZh", b"\xfd7zXZ")


class DamagedFile(TailraceError):
    """A file cannot be read to its end."""


# TRANSITIONAL: Readable, is_compressed, open_input, zstd and their constants -> records.formats
class Readable(Protocol):
    """A local path or a remote one."""

    def open(self, mode: Literal["rb"], /) -> BinaryIO: ...


def is_compressed(path: Readable) -> bool:
    with path.open("rb") as file:
        return file.read(5).startswith(_COMPRESSED_STARTS)


@contextmanager
def open_input(path: Readable) -> Iterator[BinaryIO]:
    """Open a plain, gzip, zstd, bzip2 or xz file. Damage that is met while reading raises `DamagedFile`."""
    from isal import isal_zlib
    from xopen import xopen
    from zlib_ng import gzip_ng, zlib_ng

    damage: tuple[Any, ...] = (EOFError, OSError, zlib_ng.error, isal_zlib.error, lzma.LZMAError, zstd.ZstdError)
    with cast(BufferedReader, path.open("rb")) as packed:
        # xopen takes ISA-L for gzip, which on ARM needs 60% more time than zlib-ng.
        is_gzip_on_arm = os.uname().machine in ("aarch64", "arm64") and packed.peek(2).startswith(_GZIP_START)
        try:
            with gzip_ng.open(packed) if is_gzip_on_arm else xopen(packed, "rb", threads=0) as file:
                yield file
        except damage as error:
            if isinstance(error, OSError) and error.errno is not None:
                raise  # the system's trouble, such as a full disk, and not this file's
            raise DamagedFile(f"{path}: the file is damaged or cut short ({error})") from error


def take_lock(path: Path, if_taken: str) -> BinaryIO:
    """A lock that lasts until the file is closed or its process dies. `if_taken` is the error if another has it."""
    file = path.open("ab", buffering=0)
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        raise TailraceError(if_taken) from None
    return file


def sync_folder(folder: Path) -> None:
    """Make the names in a folder durable; syncing a new file does not."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_folders(folder: Path, mode: int = 0o777) -> None:
    """Create a folder and its missing parents, durably and all with one mode."""
    if not folder.is_dir():
        make_folders(folder.parent, mode)
        folder.mkdir(mode, exist_ok=True)
        sync_folder(folder.parent)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Replace a file so that a crash leaves the old content or the new, never a mix."""
    temporary = path.with_name(f".{path.name[:48]}.{os.urandom(4).hex()}")  # the name may be as long as any can be
    try:
        with temporary.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
    sync_folder(path.parent)


def write_atomically(path: Path, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)
