"""A last line with no newline: either the file ends that way, or its writer is in the middle of the line."""

import os
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

from tailrace.connectors.files.cursor import Found
from tailrace.records.reader import Reader, decode

_ABANDONED_AFTER_S = 3600


def why_last_line_waits(found: Found, trial: Reader, being_written: Callable[[], set[str]]) -> str | None:
    """`trial` is a copy of the file's reader, and is used up."""
    trial.flush()
    if trial.is_between_records:
        return None
    is_abandoned = time.time() - found.mtime_ns / 1e9 > _ABANDONED_AFTER_S
    if not is_abandoned and any(decode(piece).rejects for piece in trial.finish()):
        return "it is not a whole record yet"
    if str(found.path.resolve()) in being_written():
        return "it has no newline yet, and a program has the file open"
    return None


def files_being_written() -> set[str]:
    """By the processes that this user may inspect. Only Linux tells a writer from a reader."""
    paths = set()
    for pid in psutil.pids():
        likely = "r" if pid == os.getpid() else "w"
        with suppress(psutil.Error, OSError):
            paths |= {file.path for file in psutil.Process(pid).open_files() if getattr(file, "mode", likely) != "r"}
    return paths
