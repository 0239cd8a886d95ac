"""A worker process. It answers each request with a method of `Session`, in order, until its socket closes."""

import asyncio
import gc
import mmap
import os
import pickle
import resource
import signal
import socket
import traceback
from collections.abc import Sequence
from typing import Any

from tailrace.errors import TailraceError
from tailrace.records.batch import Batch, Chunk, LineFormat, Span
from tailrace.records.spans import load
from tailrace.stream.engine.workers.watchdog import Watchdog
from tailrace.stream.engine.workers.wire import (
    BETWEEN_STEPS,
    FRAME_SIZE,
    SLOT_BYTES,
    SLOTS,
    STEP,
    frame,
    keep_freed_buffers,
)
from tailrace.stream.script.definition import DayPartitioning, Script
from tailrace.stream.script.isolate import load_v8
from tailrace.stream.script.kernel import Kernel, Skipped


class Session:
    """Each script gets a context of its own."""

    def __init__(self, shared_file: int, supervisor: int) -> None:
        self._shared_file = shared_file
        self._gauge = memoryview(mmap.mmap(shared_file, mmap.PAGESIZE)).cast("i")
        self._kernel: Kernel | None = None
        self.watchdog = Watchdog(self._gauge, supervisor)

    def examine(self, script: Script, names: list[str]) -> object:
        return self._open(script).examine(names)

    def start(self, script: Script, filing: DayPartitioning | None, checkpoints: Sequence[bytes]) -> None:
        kernel = self._kernel if self._kernel and self._kernel.adopt(script) else self._open(script)
        kernel.start(filing, checkpoints)

    def take(
        self, method: str, piece: Batch | Chunk | Span, format: LineFormat, arrival_ms: int, skipped: Skipped
    ) -> object:
        return self.call(method, load(piece, format), arrival_ms, skipped)

    def call(self, method: str, *arguments: Any) -> object:
        return getattr(self._kernel, method)(*arguments)

    def close(self) -> None:
        """A script that has only been examined stays loaded, since it is likely to be started next."""
        if self._kernel and not self._kernel.is_only_examined:
            self._kernel.close()
            self._kernel = None

    def _open(self, script: Script) -> Kernel:
        if self._kernel:
            self._kernel.close()
        self._kernel = None
        self.watchdog.set_limits(script.settings.cpu_limit.total_seconds(), script.settings.memory_limit)
        self._kernel = Kernel(script, self._shared_file)
        self._gauge[STEP] = BETWEEN_STEPS + 1  # a script's top level has the limits of a record
        return self._kernel


async def _serve(channel: socket.socket, shared_file: int, session: Session) -> None:
    """Nothing here awaits. Inside a running loop, mini-racer calls V8 without a detour through a third thread."""
    requests = channel.makefile("rb")
    slots = {start: mmap.mmap(shared_file, SLOT_BYTES, offset=start) for start in SLOTS}
    while header := requests.read(FRAME_SIZE.size):
        slot, method, arguments = pickle.loads(requests.read(*FRAME_SIZE.unpack(header)))
        _reply(frame(_answer(session, method, arguments)), channel, slots.get(slot))


def _answer(session: Session, method: str, arguments: tuple[object, ...]) -> object:
    try:
        with session.watchdog:
            return getattr(session, method)(*arguments)
    except (TailraceError, OSError) as error:
        return error
    except Exception:
        return RuntimeError(f"a worker failed:\n{traceback.format_exc()}")


def _reply(parts: list[bytes], channel: socket.socket, slot: mmap.mmap | None) -> None:
    if slot is not None and sum(map(len, parts)) <= SLOT_BYTES:
        slot.seek(0)
        for part in parts[1:]:
            slot.write(part)
        parts = [FRAME_SIZE.pack(0)]
    for part in parts:
        channel.sendall(part)


def main(channel: int, shared_file: int, supervisor: int) -> None:
    # A service manager signals every process of a unit, and the supervisor needs its workers for the last commit.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    keep_freed_buffers()
    gc.freeze()
    gc.enable()
    try:
        load_v8()
        asyncio.run(_serve(socket.socket(fileno=channel), shared_file, Session(shared_file, supervisor)))
    finally:
        os._exit(0)
