"""Starting a worker's process. This imports little, so that a command can start some before it has loaded the rest."""

import mmap
import os
import signal
import socket
import struct
import subprocess
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from io import BufferedRandom
from pathlib import Path

from tailrace.processes.child import core_count
from tailrace.stream.engine.workers.wire import BETWEEN_STEPS, SHARED_BYTES, Verdict

GAUGE = struct.Struct("=ii")

# Collecting garbage among the imports would take a tenth of the start.
_PROGRAM = (
    "import gc, sys; gc.disable(); from tailrace.stream.engine.workers.main import main; main(*map(int, sys.argv[1:]))"
)
_SOCKET_BUFFER = 4 << 20
_BYTES_WORTH_A_WORKER = 4 << 20
_ENVIRONMENT = {"TZ": "UTC", "LC_ALL": "C.UTF-8"}  # V8 takes its zone and locale from these

_started_early: list["WorkerProcess"] = []


class WorkerProcess:
    def __init__(self, *, forks: bool = False) -> None:
        self.channel, theirs = socket.socketpair()
        for end in (self.channel, theirs):
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BUFFER)
        self.channel.setblocking(False)
        with theirs, _memory_file() as file:
            file.truncate(SHARED_BYTES)
            self.shared = mmap.mmap(file.fileno(), SHARED_BYTES)
            GAUGE.pack_into(self.shared, 0, BETWEEN_STEPS, Verdict.NONE)
            self.child = (_fork if forks else _spawn)(theirs.fileno(), file.fileno())


def workers_for(inputs: Iterable[object], most: int | None) -> int:
    """How many workers some inputs are sure to keep busy."""
    paths = (Path(source) for source in inputs if isinstance(source, str | Path))
    size = sum(path.stat().st_size for path in paths if os.path.isfile(path))  # noqa: PTH113, as this never raises
    return min(most or core_count(), 1 + size // _BYTES_WORTH_A_WORKER)


def start_early(count: int = 1) -> None:
    """Let workers load V8 on other cores meanwhile. Those that nobody takes end when this process does.

    Only for a process that has no threads yet: on Linux they are forked, which spares each of them Python's start.
    """
    _started_early.extend(WorkerProcess(forks=sys.platform == "linux") for _ in range(count))


def take_process() -> WorkerProcess:
    return _started_early.pop(0) if _started_early else WorkerProcess()


def _spawn(channel: int, shared_file: int) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [sys.executable, "-P", "-c", _PROGRAM, *map(str, (channel, shared_file, os.getpid()))],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,  # V8 prints pages when it runs out of memory
        pass_fds=(channel, shared_file),
        start_new_session=True,
        env=os.environ | _ENVIRONMENT,
    )


@dataclass(frozen=True)
class _Forked:
    pid: int

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            os.kill(self.pid, signal.SIGKILL)

    def wait(self) -> None:
        with suppress(ChildProcessError):  # SIGCHLD may be ignored
            os.waitpid(self.pid, 0)


def _fork(channel: int, shared_file: int) -> _Forked:
    from tailrace.stream.engine.workers.main import main

    supervisor = os.getpid()
    if pid := os.fork():
        return _Forked(pid)
    try:
        os.setsid()
        nowhere = os.open(os.devnull, os.O_RDWR)
        for descriptor in {*map(int, os.listdir("/proc/self/fd"))} - {channel, shared_file, nowhere}:  # noqa: PTH208
            os.dup2(nowhere, descriptor)  # not closed, as the supervisor's objects still have their numbers
        os.environ.update(_ENVIRONMENT)
        time.tzset()
        main(channel, shared_file, supervisor)
    finally:
        os._exit(0)


def _memory_file() -> BufferedRandom:
    if sys.platform == "linux":
        return os.fdopen(os.memfd_create("tailrace-worker"), "r+b")  # which a full disk cannot touch
    import tempfile

    return tempfile.TemporaryFile()
