"""The change log: who changed what, as append-only JSON lines."""

import getpass
import os
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import msgspec

from tailrace.clock import iso_time, now_ms
from tailrace.fs.local import sync_file


@dataclass(frozen=True)
class LoggedChange:
    time: str
    by: str
    action: str
    subject: str
    """A bucket, library, prefix or collection, or the name of a token."""
    detail: str = ""
    version: int = 1


def local_user() -> str:
    """Who makes a change with a command on this machine, which needs no token."""
    try:
        return f"(user {getpass.getuser()})"
    except (KeyError, OSError):  # a container's user may have no name
        return "(user)"


@dataclass(frozen=True)
class ChangeLog:
    path: Path

    @classmethod
    def under(cls, home: Path) -> Self:
        return cls(home / "service" / "changes.jsonl")

    def add(self, by: str, action: str, subject: str, detail: str = "") -> None:
        line = msgspec.json.encode(LoggedChange(iso_time(now_ms()), by, action, subject, detail)) + b"\n"
        with self.path.open("a+b", buffering=0) as file:
            is_torn = file.tell() and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n"  # a power cut may cut a line
            file.write(b"\n" + line if is_torn else line)
            sync_file(file.fileno())

    def latest(self, count: int, is_wanted: Callable[[LoggedChange], bool]) -> list[LoggedChange]:
        changes: deque[LoggedChange] = deque(maxlen=count)
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            for line in file:
                with suppress(msgspec.DecodeError):
                    if is_wanted(change := msgspec.json.decode(line, type=LoggedChange)):
                        changes.append(change)
        return list(changes)
