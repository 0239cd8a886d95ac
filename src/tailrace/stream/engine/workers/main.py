"""The inside of a worker process. It serves requests in order with `KernelHost`, until its socket closes."""

import asyncio
import gc
import mmap
import os
import pickle
import resource
import signal
import socket
import sys
import time
import traceback
from collections.abc import Sequence
from threading import Event, Thread
from typing import Any, NoReturn

from tailrace.errors import TailraceError
from tailrace.records.batch import Batch, Chunk, LineFormat
from tailrace.records.splits import InputSplit, load
from tailrace.stream.engine.workers import protocol
from tailrace.stream.engine.workers.protocol import BETWEEN_STEPS, FRAME_SIZE, SLOT_BYTES, STEP, STOP_REASON, StopReason
from tailrace.stream.script.definition import DayPartitioning, Script
from tailrace.stream.script.isolate import load_v8
from tailrace.stream.script.kernel import Kernel, Skipped

_POLL_SECONDS = 0.02
_V8_RESERVED_BYTES = 512 << 20
_BETWEEN_STEPS_SECONDS = 120
"""The minimum processor time allowed between steps, where a large state may be saved or restored."""


class KernelHost:
    """The methods that the supervisor can call. Each script gets a new kernel, so scripts share nothing."""

    def __init__(self, shared_file: int, supervisor: int) -> None:
        self._shared_file = shared_file
        self._status = memoryview(mmap.mmap(shared_file, mmap.PAGESIZE)).cast("i")
        self._kernel: Kernel | None = None
        self.watchdog = Watchdog(self._status, supervisor)

    def examine(self, script: Script, names: list[str], paths: Sequence[tuple[str, ...]]) -> object:
        kernel = self._open(script)
        return *kernel.examine(names), kernel.missing_names(paths)

    def start(self, script: Script, partitioning: DayPartitioning | None, checkpoints: Sequence[bytes]) -> None:
        kernel = self._kernel if self._kernel and self._kernel.adopt(script) else self._open(script)
        kernel.start(partitioning, checkpoints)

    def run_batch(
        self, method: str, records: Batch | Chunk | InputSplit, format: LineFormat, arrival_ms: int, skipped: Skipped
    ) -> object:
        return self.call(method, load(records, format), arrival_ms, skipped)

    def call(self, method: str, *arguments: Any) -> object:
        return getattr(self._kernel, method)(*arguments)

    def close(self) -> None:
        """Close the kernel, unless its script was only examined: that script is likely to be started next."""
        if self._kernel and not self._kernel.is_only_examined:
            self._kernel.close()
            self._kernel = None

    def _open(self, script: Script) -> Kernel:
        if self._kernel:
            self._kernel.close()
        self._kernel = None
        self.watchdog.set_limits(script.settings.cpu_limit.total_seconds(), script.settings.memory_limit)
        self._kernel = Kernel(script, self._shared_file)
        self._status[STEP] = BETWEEN_STEPS + 1  # a script's top level has the limits of a record
        return self._kernel


async def _serve(channel: socket.socket, shared_file: int, host: KernelHost) -> None:
    """Async although it never awaits: inside a running loop, mini-racer calls V8 without a third thread."""
    requests = channel.makefile("rb")
    slots = {start: mmap.mmap(shared_file, SLOT_BYTES, offset=start) for start in protocol.SLOTS}
    while header := requests.read(FRAME_SIZE.size):
        slot, method, arguments = pickle.loads(requests.read(*FRAME_SIZE.unpack(header)))
        _send_reply(protocol.frame(_handle(host, method, arguments)), channel, slots.get(slot))


def _handle(host: KernelHost, method: str, arguments: tuple[object, ...]) -> object:
    try:
        with host.watchdog:
            return getattr(host, method)(*arguments)
    except (TailraceError, OSError) as error:
        return error
    except Exception:
        return RuntimeError(f"a worker failed:\n{traceback.format_exc()}")


def _send_reply(parts: list[bytes], channel: socket.socket, slot: mmap.mmap | None) -> None:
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
    protocol.keep_freed_buffers()
    gc.freeze()
    gc.enable()
    try:
        load_v8()
        asyncio.run(_serve(socket.socket(fileno=channel), shared_file, KernelHost(shared_file, supervisor)))
    finally:
        os._exit(0)


class Watchdog:
    """Stops the worker when a script exceeds a limit. V8's own limits miss buffers, and cannot stop every built-in.

    Enter the watchdog for each request. An idle worker needs no watching, because it exits when its socket closes.
    """

    def __init__(self, status: "memoryview[int]", supervisor: int) -> None:
        self._status = status
        self._supervisor = supervisor
        self._cpu_seconds = self._memory_limit = float("inf")
        self._calls = 0
        self._is_busy = Event()
        Thread(target=self._watch, daemon=True).start()

    def set_limits(self, cpu_seconds: float, memory: int) -> None:
        self._cpu_seconds, self._memory_limit = cpu_seconds, memory
        # An operating-system limit as well, for an allocation that is too sudden for polling.
        hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
        soft = memory * 3 // 2 + _V8_RESERVED_BYTES
        if sys.platform == "linux" and (hard == resource.RLIM_INFINITY or soft < hard):
            resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))

    def __enter__(self) -> None:
        self._calls += 1
        self._is_busy.set()

    def __exit__(self, *_: object) -> None:
        self._is_busy.clear()

    def _watch(self) -> NoReturn:
        watched, cpu_before, memory_before = None, 0.0, 0
        while True:
            self._is_busy.wait()
            if os.getppid() != self._supervisor:
                os._exit(1)
            step, cpu, memory = self._status[STEP], time.process_time(), self._resident_bytes()
            if watched != (self._calls, step):
                watched, cpu_before, memory_before = (self._calls, step), cpu, memory
            allowed = max(self._cpu_seconds, _BETWEEN_STEPS_SECONDS) if step == BETWEEN_STEPS else self._cpu_seconds
            if cpu - cpu_before > allowed:
                self._stop_worker(StopReason.CPU_LIMIT)
            if memory > self._memory_limit:
                is_sudden = memory - memory_before > self._memory_limit / 4
                self._stop_worker(StopReason.STEP_MEMORY if is_sudden else StopReason.TOTAL_MEMORY)
            time.sleep(_POLL_SECONDS)

    def _resident_bytes(self) -> int:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        if peak < self._memory_limit / 4:
            return peak  # accurate enough far below the limit, and most workers then never import psutil
        import psutil

        return psutil.Process().memory_info().rss

    def _stop_worker(self, stop_reason: StopReason) -> NoReturn:
        self._status[STOP_REASON] = stop_reason
        os._exit(1)
