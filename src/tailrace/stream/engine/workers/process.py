"""Starts worker processes. This module imports little, so a command can start workers before it loads the rest."""

import mmap
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from io import BufferedRandom
from pathlib import Path

from tailrace.processes.child import core_count
from tailrace.stream.engine.workers.protocol import BETWEEN_STEPS, SHARED_BYTES, STATUS, StopReason

# Garbage collection during the imports would take a tenth of the start-up time.
_BOOTSTRAP = (
    "import gc, sys; gc.disable(); from tailrace.stream.engine.workers.main import main; main(*map(int, sys.argv[1:]))"
)
_SOCKET_BUFFER = 4 << 20
_INPUT_BYTES_PER_WORKER = 4 << 20
_ENVIRONMENT = {"TZ": "UTC", "LC_ALL": "C.UTF-8"}  # V8 takes its zone and locale from these

_started_early: list["WorkerProcess"] = []


class WorkerProcess:
    def __init__(self, *, forks: bool = False) -> None:
        self.channel, child_end = socket.socketpair()
        for end in (self.channel, child_end):
            with suppress(OSError):  # the large buffer only saves time, and macOS may refuse it
                end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BUFFER)
        self.channel.setblocking(False)
        with child_end, _memory_file() as file:
            file.truncate(SHARED_BYTES)
            self.shared = mmap.mmap(file.fileno(), SHARED_BYTES)
            STATUS.pack_into(self.shared, 0, BETWEEN_STEPS, StopReason.NONE)
            self.child = (_fork if forks else _spawn)(child_end.fileno(), file.fileno())


def workers_for(inputs: Iterable[object], max_workers: int | None) -> int:
    """How many workers the input files are large enough to keep busy."""
    paths = (Path(source) for source in inputs if isinstance(source, str | Path))
    size = sum(path.stat().st_size for path in paths if os.path.isfile(path))  # noqa: PTH113, as this never raises
    return min(max_workers or core_count(), 1 + size // _INPUT_BYTES_PER_WORKER)


def start_early(count: int = 1) -> None:
    """Start workers now, so that they load V8 on other cores. Unused workers exit when this process does.

    Call this only before any thread starts: on Linux the workers are forked, which saves Python's start-up time.
    """
    _started_early.extend(WorkerProcess(forks=sys.platform == "linux") for _ in range(count))


def take_process() -> WorkerProcess:
    return _started_early.pop(0) if _started_early else WorkerProcess()


def _spawn(channel: int, shared_file: int) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [sys.executable, "-P", "-c", _BOOTSTRAP, *map(str, (channel, shared_file, os.getpid()))],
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
        devnull = os.open(os.devnull, os.O_RDWR)
        for descriptor in {*map(int, os.listdir("/proc/self/fd"))} - {channel, shared_file, devnull}:  # noqa: PTH208
            os.dup2(devnull, descriptor)  # not closed: inherited Python objects still refer to these numbers
        os.environ.update(_ENVIRONMENT)
        time.tzset()
        main(channel, shared_file, supervisor)
    finally:
        os._exit(0)


def _memory_file() -> BufferedRandom:
    """A file for shared memory. A full disk must not affect it, so on Linux it is in memory."""
    if hasattr(os, "memfd_create"):  # conda-forge's Python lacks it, even on Linux
        return os.fdopen(os.memfd_create("tailrace-worker"), "r+b")
    import tempfile

    with suppress(OSError):
        return tempfile.TemporaryFile(dir="/dev/shm")
    return tempfile.TemporaryFile()
