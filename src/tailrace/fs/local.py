"""Locks, and writes that survive a crash, on the local disk."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from tailrace.errors import TailraceError


class DamagedFile(TailraceError):
    """A file cannot be read to its end."""


def take_lock(path: Path, if_taken: str) -> BinaryIO:
    """A lock that lasts until the file is closed or its process dies. `if_taken` is the error if another has it."""
    file = path.open("ab", buffering=0)
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        raise TailraceError(if_taken) from None
    return file


def sync_file(descriptor: int) -> None:
    """Make a file's bytes durable. On macOS, `fsync` leaves them in the drive's cache, unlike F_FULLFSYNC."""
    if full_sync := getattr(fcntl, "F_FULLFSYNC", None):
        with suppress(OSError):  # some file systems lack it, and SQLite falls back in the same way
            fcntl.fcntl(descriptor, full_sync)
            return
    os.fsync(descriptor)


def sync_folder(folder: Path) -> None:
    """Make the names in a folder durable; syncing a new file does not."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        sync_file(descriptor)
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
            sync_file(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
    sync_folder(path.parent)


def write_atomically(path: Path, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)
