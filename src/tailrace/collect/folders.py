"""Work folders that outlive no run: what a killed run left, the next one removes."""

import fcntl
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path


@contextmanager
def locked(folder: Path, *, wait: bool = True) -> Iterator[None]:
    """The system lets go of this lock when its process dies."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def work_folder(parent: Path, prefix: str) -> Iterator[Path]:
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
