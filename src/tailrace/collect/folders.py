"""Work folders that outlive no run: what a killed run left, a later one removes."""

import fcntl
import os
import re
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, overload

from tailrace.errors import TailraceError
from tailrace.fs import AnyPath, RemotePath, writing

KEEP = "_KEEP"
"""A remote work folder that holds this file is left for another run to finish."""

_ABANDONED_S = 2 * 86_400
_MADE_AT = re.compile(r"(\d{10})-[0-9a-f]{12}$")


@contextmanager
def locked(folder: Path, *, wait: bool = True) -> Iterator[None]:
    """The system lets go of this lock when its process dies."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def sizes_in(folder: AnyPath) -> dict[str, int | None]:
    """Everything in a folder by name, with the size of each file. A folder that is not there has nothing."""
    if isinstance(folder, RemotePath):
        return {entry.path.name: None if entry.is_folder else entry.size for entry in folder.entries()}
    return {path.name: path.stat().st_size if path.is_file() else None for path in folder.glob("*")}


@contextmanager
def new_file(path: AnyPath) -> Iterator[BinaryIO]:
    """A file in a work folder. It is stored when the block ends."""
    if isinstance(path, RemotePath):
        with writing(path) as file:
            yield file
    else:
        with path.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())


@overload
def work_folder(parent: Path, prefix: str) -> AbstractContextManager[Path]: ...
@overload
def work_folder(parent: RemotePath, prefix: str) -> AbstractContextManager[RemotePath]: ...
def work_folder(parent: AnyPath, prefix: str) -> AbstractContextManager[AnyPath]:
    return _local(parent, prefix) if isinstance(parent, Path) else _remote(parent, prefix)


@contextmanager
def _local(parent: Path, prefix: str) -> Iterator[Path]:
    folder = parent / f"{prefix}{secrets.token_hex(6)}"
    with ExitStack() as stack:
        with locked(parent):
            for abandoned in parent.glob(f"{prefix}*"):
                with suppress(OSError), locked(abandoned, wait=False):
                    shutil.rmtree(abandoned)
            folder.mkdir()
            stack.enter_context(locked(folder))
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        yield folder


@contextmanager
def _remote(parent: RemotePath, prefix: str) -> Iterator[RemotePath]:
    """Nothing shows whether a folder's run is alive, so only its age tells."""
    for entry in parent.entries():
        if (made := _MADE_AT.search(entry.path.name)) and int(made[1]) < time.time() - _ABANDONED_S:
            _discard(entry.path)
    folder = parent / f"{prefix}{time.time():010.0f}-{secrets.token_hex(6)}"
    folder.make_folders()
    try:
        yield folder
    finally:
        _discard(folder)


def _discard(folder: RemotePath) -> None:
    with suppress(TailraceError):
        if not (folder / KEEP).exists():
            folder.remove()
