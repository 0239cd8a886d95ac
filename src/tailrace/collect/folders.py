"""Temporary work folders. A run removes its own, and those that killed runs left behind."""

import fcntl
import os
import re
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from tailrace.errors import TailraceError
from tailrace.fs import AnyPath, RemotePath, writing
from tailrace.fs.local import sync_file

KEEP_MARKER = "_KEEP"
"""A remote work folder that holds this file is not removed, because a later run must finish its commit."""

_ABANDONED_AFTER_S = 2 * 86_400
_CREATED_AT = re.compile(r"(\d{10})-[0-9a-f]{12}$")


@contextmanager
def locked(folder: Path, *, wait: bool = True) -> Iterator[None]:
    """Hold an exclusive lock on a folder. The system releases the lock if the process dies."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def sizes_in(folder: AnyPath) -> dict[str, int | None]:
    """Map each name in a folder to the file's size, or to `None` for a subfolder. A missing folder is empty."""
    if isinstance(folder, RemotePath):
        return {entry.path.name: None if entry.is_folder else entry.size for entry in folder.entries()}
    return {path.name: path.stat().st_size if path.is_file() else None for path in folder.glob("*")}


@contextmanager
def new_file(path: AnyPath) -> Iterator[BinaryIO]:
    """Create a file in a work folder. The file is durable when the block ends."""
    if isinstance(path, RemotePath):
        with writing(path) as file:
            yield file
    else:
        with path.open("xb") as file:
            yield file
            file.flush()
            sync_file(file.fileno())


@contextmanager
def local_work_folder(parent: Path, prefix: str) -> Iterator[Path]:
    """The folder is locked while in use, so an unlocked folder with the same prefix is abandoned."""
    folder = parent / f"{prefix}{secrets.token_hex(6)}"
    with ExitStack() as stack:
        with locked(parent):
            remove_abandoned(parent, prefix)
            folder.mkdir()
            stack.enter_context(locked(folder))
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        yield folder


def remove_abandoned(parent: Path, prefix: str) -> None:
    """Call this while `parent` is locked, or a folder that was just created could be removed."""
    for folder in parent.glob(f"{prefix}*"):
        with suppress(OSError), locked(folder, wait=False):
            shutil.rmtree(folder)


@contextmanager
def remote_work_folder(parent: RemotePath, prefix: str) -> Iterator[RemotePath]:
    """Remote storage cannot show whether a folder's run is alive, so a folder counts as abandoned by its age."""
    for entry in parent.entries():
        if (created := _CREATED_AT.search(entry.path.name)) and int(created[1]) < time.time() - _ABANDONED_AFTER_S:
            _discard(entry.path)
    folder = parent / f"{prefix}{time.time():010.0f}-{secrets.token_hex(6)}"
    folder.make_folders()
    try:
        yield folder
    finally:
        _discard(folder)


def _discard(folder: RemotePath) -> None:
    with suppress(TailraceError):
        if not (folder / KEEP_MARKER).exists():
            folder.remove()
