"""Starting a worker's process. This imports little, so that a command can start one before it has loaded the rest."""

import mmap
import os
import socket
import struct
import subprocess
import sys
from io import BufferedRandom

from tailrace.runner.workers.wire import BETWEEN_STEPS, SHARED_BYTES, Verdict

GAUGE = struct.Struct("=ii")

# Collecting garbage among the imports would take a tenth of the start.
_PROGRAM = "import gc; gc.disable(); from tailrace.runner.workers.main import main; main()"
_SOCKET_BUFFER = 4 << 20
_ENVIRONMENT = {"TZ": "UTC", "LC_ALL": "C.UTF-8"}  # V8 takes its zone and locale from these

_started_early: list["WorkerProcess"] = []


class WorkerProcess:
    def __init__(self) -> None:
        self.channel, theirs = socket.socketpair()
        for end in (self.channel, theirs):
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BUFFER)
        self.channel.setblocking(False)
        with theirs, _memory_file() as file:
            file.truncate(SHARED_BYTES)
            self.shared = mmap.mmap(file.fileno(), SHARED_BYTES)
            GAUGE.pack_into(self.shared, 0, BETWEEN_STEPS, Verdict.NONE)
            shared = [theirs.fileno(), file.fileno()]
            self.child = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM] + [str(number) for number in (*shared, os.getpid())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,  # V8 prints pages when it runs out of memory
                pass_fds=shared,
                start_new_session=True,
                env=os.environ | _ENVIRONMENT,
            )


def start_early() -> None:
    """Let the first worker load on another core meanwhile. If nobody takes it, it ends when this process does."""
    _started_early.append(WorkerProcess())


def take_process() -> WorkerProcess:
    return _started_early.pop() if _started_early else WorkerProcess()


def _memory_file() -> BufferedRandom:
    if sys.platform == "linux":
        return os.fdopen(os.memfd_create("tailrace-worker"), "r+b")  # which a full disk cannot touch
    import tempfile

    return tempfile.TemporaryFile()
