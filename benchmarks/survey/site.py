"""What a case of the survey works with, and what it hands back."""

import json
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness import TAILRACE
from benchmarks.service.suite import listening
from benchmarks.survey.logs import Log, log


@dataclass
class Job:
    command: list
    count: Callable[[], int]
    """How many records came of it."""
    expected: int
    status: int = 0


@dataclass
class Site:
    """An empty folder, which is also the working folder and holds the store."""

    folder: Path
    worth: int
    servers: ExitStack

    def log(self, form: str = "JSON lines") -> Log:
        return log(form, self.worth)

    def write(self, name: str, content: str | dict) -> Path:
        (self.folder / name).write_text(content if isinstance(content, str) else json.dumps(content, default=str))
        return self.folder / name

    def bucket(self, name: str = "b", **settings: object) -> Path:
        return self.write(f"{name}.json", settings)

    def serve(self) -> tuple[str, str]:
        """Start the service. Returns its port and an admin's token."""
        token = subprocess.check_output([TAILRACE, "token", "create", "survey", "--role", "admin"], text=True)
        command = ["env", f"TAILRACE_HOME={self.folder}/home", TAILRACE, "serve", "--listen"]
        port, _ = self.servers.enter_context(listening(command, ":"))
        return str(port), token.strip()

    def store(self, form: str = "JSON lines", name: str = "b", **settings: object) -> int:
        """Fill a bucket before the timing starts."""
        log = self.log(form)
        file = self.bucket(name, harvest=f"cat {log.files[0]}", **settings)
        subprocess.run([TAILRACE, "run", file], check=True, stderr=subprocess.DEVNULL)
        return log.records


Case = Callable[[Site], Job]


def tailrace(*args: object) -> list[str]:
    """The command, with its stdout in the file `out`."""
    return ["sh", "-c", 'exec "$0" "$@" > out', TAILRACE, *map(str, args)]


def python(code: str) -> list[str]:
    """A program that prints the value of an expression into the file `out`."""
    return [sys.executable, "-c", f"import json, tailrace; print({code}, file=open('out', 'w'))"]


def lines_out() -> int:
    return Path("out").read_bytes().count(b"\n")


def number_out() -> int:
    return int(Path("out").read_text())


def total_out(field: str) -> Callable[[], int]:
    return lambda: sum(json.loads(line)[field] for line in Path("out").read_text().splitlines())
