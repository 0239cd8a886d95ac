"""Starting Tailrace's processes, and finding one to kill."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.harness import TAILRACE


class Broken(Exception):
    """Tailrace has gone wrong in a way that leaves nothing to count."""


class Command:
    """A command that is run again and again, with all its messages in one file."""

    def __init__(self, name: str, *args: str, **variables: str) -> None:
        self._variables = variables
        self._args = [TAILRACE, name, *args]
        self._messages = Path(f"{name}.messages")
        self._messages.touch()
        self._process: subprocess.Popen | None = None
        self._start_of_run = 0

    @property
    def is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def messages(self) -> str:
        return self._messages.read_text()

    @property
    def last_messages(self) -> str:
        """Those of the latest run."""
        return self._messages.read_bytes()[self._start_of_run :].decode(errors="replace")

    def start(self, *more: str) -> None:
        self._start_of_run = self._messages.stat().st_size
        with self._messages.open("a") as file:
            self._process = subprocess.Popen(
                [*self._args, *more],
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                env=os.environ | self._variables,
            )

    def wait(self) -> int:
        try:
            return self._process.wait(300)
        except subprocess.TimeoutExpired:
            raise Broken(f"{self._args[1]} did not end:\n{self.last_messages[-5000:]}") from None

    def stop(self) -> int:
        self._process.terminate()
        return self.wait()

    def itself(self) -> list[psutil.Process]:
        return [psutil.Process(self._process.pid)] if self.is_running else []

    def descendants(self, having: str = "") -> list[psutil.Process]:
        """Those with some text in their command line."""
        found = []
        with suppress(psutil.Error):
            for process in self.itself():
                found += (child for child in process.children(recursive=True) if having in " ".join(child.cmdline()))
        return found


def kill(process: psutil.Process) -> bool:
    """Whether it was still there to be killed."""
    with suppress(psutil.NoSuchProcess):
        if process.status() != psutil.STATUS_ZOMBIE:
            process.kill()
            return True
    return False
