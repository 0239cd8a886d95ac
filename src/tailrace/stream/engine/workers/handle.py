"""The supervisor's side of a worker: pipelined requests, and the decision about what to do after a crash."""

import asyncio
import pickle
import time
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from tailrace.config.values import format_duration
from tailrace.errors import TailraceError
from tailrace.stream.engine.workers import protocol
from tailrace.stream.engine.workers.process import take_process
from tailrace.stream.engine.workers.protocol import BETWEEN_STEPS, FRAME_SIZE, SLOTS, STATUS, StopReason
from tailrace.stream.script.definition import Script

MAX_UNEXPLAINED_CRASHES = 3
_MEMORY_ADVICE = " Raise memory_limit, as with --memory-limit 4GB."


@dataclass
class WorkerLost(Exception):
    """A request got no reply, because the worker died."""

    was_running: bool = False
    """Whether the worker died while running this request. The other fields are meaningful only then."""
    step: int = BETWEEN_STEPS
    stop_reason: StopReason = StopReason.NONE

    @property
    def is_out_of_memory(self) -> bool:
        """When an allocation fails, V8 aborts before the watchdog can record a reason."""
        has_aborted = self.stop_reason == StopReason.NONE and self.step != BETWEEN_STEPS
        return has_aborted or self.stop_reason in (StopReason.TOTAL_MEMORY, StopReason.STEP_MEMORY)

    def cause(self, script: Script) -> str:
        if self.stop_reason == StopReason.CPU_LIMIT:
            return f"it ran for over {format_duration(script.settings.cpu_limit)} of processor time (cpu_limit)"
        if self.is_out_of_memory:
            return f"it needed over {script.settings.memory_limit >> 20} MB of memory (memory_limit)"
        return "its worker was killed or could not start"


class Worker:
    """A handle on one worker process. The `WorkerPool` owns it, and leases it to one driver at a time."""

    def __init__(self) -> None:
        protocol.keep_freed_buffers()
        self._loop = asyncio.get_running_loop()
        process = take_process()
        self._process, self._channel, self._shared = process.child, process.channel, process.shared
        self.is_alive = True
        self._replies: deque[tuple[asyncio.Future[Any], int | None]] = deque()
        self._free_slots = list(SLOTS)
        self._busy_since: float | None = None
        """When the worker began its current request. `None` until its first reply, as start-up may be slow."""
        self._requests: asyncio.Queue[bytes] = asyncio.Queue()
        self._tasks = [self._loop.create_task(self._send()), self._loop.create_task(self._receive())]

    @property
    def is_idle(self) -> bool:
        return not self._replies

    @property
    def busy_seconds(self) -> float:
        """How long the worker has been on its current request."""
        return time.monotonic() - self._busy_since if self._replies and self._busy_since else 0

    def request(self, method: str, *arguments: object) -> "asyncio.Future[Any]":
        """Call a method of the worker's `KernelHost` without waiting. Replies arrive in the order of the requests."""
        reply = self._loop.create_future()
        if self.is_alive:
            if self.is_idle and self._busy_since:
                self._busy_since = time.monotonic()
            slot = self._free_slots.pop() if self._free_slots else None
            self._replies.append((reply, slot))
            for part in protocol.frame((slot, method, arguments)):
                self._requests.put_nowait(part)
        else:
            reply.set_exception(WorkerLost())
        return reply

    def kill(self) -> None:
        if not self.is_alive:
            return
        self.is_alive = False
        self._process.kill()
        for task in self._tasks:
            task.cancel()
        while self._replies:
            _resolve(self._replies.popleft()[0], WorkerLost())

    async def close(self) -> None:
        """Kill the process, wait for it to exit, and free its socket and shared memory."""
        self.kill()
        await asyncio.wait(self._tasks)
        self._process.wait()
        self._channel.close()
        self._shared.close()

    async def _send(self) -> None:
        try:
            while True:
                await self._loop.sock_sendall(self._channel, await self._requests.get())
        except ConnectionError:
            pass  # `_receive` gets the error too, and handles it

    async def _receive(self) -> None:
        try:
            while True:
                (size,) = FRAME_SIZE.unpack(await self._read(FRAME_SIZE.size))
                reply = pickle.loads(await self._read(size) or memoryview(self._shared)[self._replies[0][1] :])
                future, slot = self._replies.popleft()
                self._busy_since = time.monotonic()
                _resolve(future, reply)
                self._free_slots += [slot] if slot else []
        except ConnectionError:
            step, reason = STATUS.unpack_from(self._shared)
            if self._replies:
                _resolve(self._replies[0][0], WorkerLost(was_running=True, step=step, stop_reason=StopReason(reason)))
            self.kill()

    async def _read(self, size: int) -> bytearray:
        data, filled = bytearray(size), 0
        while filled < size:
            if not (count := await self._loop.sock_recv_into(self._channel, memoryview(data)[filled:])):
                raise ConnectionResetError
            filled += count
        return data


def _resolve(future: "asyncio.Future[Any]", reply: object) -> None:
    if future.done():
        return
    if isinstance(reply, Exception):
        future.set_exception(reply)
        future.exception()  # mark it as retrieved: if nobody awaits it, the next request reports the loss
    else:
        future.set_result(reply)


@dataclass
class CrashHistory:
    """The worker crashes during one event. A step that caused one is skipped and rejected when the event is retried."""

    skipped: list[tuple[int, str]] = field(default_factory=list)
    """The steps to skip on the retry, each with the cause for its reject."""
    _unexplained: list[int] = field(default_factory=list)

    def record(self, loss: WorkerLost, script: Script) -> None:
        """Record a crash. Raises `TailraceError` if no step is responsible and retries have not helped."""
        if not loss.was_running:
            return
        cause = loss.cause(script)
        # Without a stop reason, either V8 aborted or the worker was killed. Only an abort repeats at the same step.
        is_step_at_fault = loss.stop_reason in (StopReason.CPU_LIMIT, StopReason.STEP_MEMORY) or (
            loss.stop_reason == StopReason.NONE and loss.step in self._unexplained
        )
        if is_step_at_fault and loss.step != BETWEEN_STEPS and loss.step not in dict(self.skipped):
            self.skipped.append((loss.step, f"{script.name}: the script was stopped: {cause}"))
            self._unexplained.clear()
            return
        self._unexplained.append(loss.step)
        if len(self._unexplained) >= MAX_UNEXPLAINED_CRASHES:
            advice = _MEMORY_ADVICE if loss.is_out_of_memory else ""
            raise TailraceError(f"{script.name}: the stream cannot go on: {cause}.{advice} What was committed is safe.")
