"""The supervisor's side of a worker: requests go out without waiting, and answers come back in their order."""

import asyncio
import mmap
import os
import pickle
import socket
import struct
import subprocess
import sys
import tempfile
from collections import deque
from dataclasses import dataclass
from typing import Any

from tailrace.runner.workers.wire import BETWEEN_STEPS, FRAME_SIZE, Verdict, frame

_SOCKET_BUFFER = 4 << 20
_ENVIRONMENT = {
    "TZ": "UTC",
    "LC_MESSAGES": "C",  # V8 takes its locale from this
    # Else glibc gives each batch's buffers back to the system, and the next batch faults them in again.
    "MALLOC_MMAP_THRESHOLD_": str(8 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(32 << 20),
}


@dataclass
class WorkerLost(Exception):
    """A request has no answer, because the worker has died."""

    was_running: bool = False
    """Whether the worker died on this very request. Only then do the other fields say anything."""
    step: int = BETWEEN_STEPS
    verdict: Verdict = Verdict.NONE


class Worker:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._channel, theirs = socket.socketpair()
        for end in (self._channel, theirs):
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BUFFER)
        self._channel.setblocking(False)
        with theirs, _page_file() as page:
            page.write(struct.pack("=ii", BETWEEN_STEPS, Verdict.NONE).ljust(mmap.PAGESIZE, b"\0"))
            page.flush()
            self._gauge = mmap.mmap(page.fileno(), mmap.PAGESIZE)
            shared = [theirs.fileno(), page.fileno()]
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", "from tailrace.runner.workers.main import main; main()"]
                + [str(number) for number in (*shared, os.getpid())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,  # V8 prints pages when it runs out of memory
                pass_fds=shared,
                start_new_session=True,
                env=os.environ | _ENVIRONMENT,
            )
        self.is_alive = True
        self._answers: deque[asyncio.Future[Any]] = deque()
        self._requests: asyncio.Queue[bytes] = asyncio.Queue()
        self._tasks = [self._loop.create_task(self._send()), self._loop.create_task(self._receive())]

    @property
    def is_idle(self) -> bool:
        return not self._answers

    def ask(self, method: str, *arguments: object) -> "asyncio.Future[Any]":
        """Call a method of the worker's `Session`."""
        answer = self._loop.create_future()
        if self.is_alive:
            self._answers.append(answer)
            for part in frame((method, arguments)):
                self._requests.put_nowait(part)
        else:
            answer.set_exception(WorkerLost())
        return answer

    def kill(self) -> None:
        if not self.is_alive:
            return
        self.is_alive = False
        self._process.kill()
        for task in self._tasks:
            task.cancel()
        while self._answers:
            _settle(self._answers.popleft(), WorkerLost())

    async def end(self) -> None:
        """Kill the process, and wait until all that it held is free."""
        self.kill()
        await asyncio.wait(self._tasks)
        self._process.wait()
        self._channel.close()
        self._gauge.close()

    async def _send(self) -> None:
        try:
            while True:
                await self._loop.sock_sendall(self._channel, await self._requests.get())
        except ConnectionError:
            pass  # `_receive` hears of it too

    async def _receive(self) -> None:
        buffer = bytearray(1 << 16)
        try:
            while True:
                (size,) = FRAME_SIZE.unpack(await self._fill(memoryview(buffer)[: FRAME_SIZE.size]))
                if not size <= len(buffer) <= max(size, _SOCKET_BUFFER):
                    buffer = bytearray(size + size // 8)
                answer = pickle.loads(await self._fill(memoryview(buffer)[:size]))
                _settle(self._answers.popleft(), answer)
        except ConnectionError:
            step, verdict = struct.unpack_from("=ii", self._gauge)
            if self._answers:
                _settle(self._answers.popleft(), WorkerLost(was_running=True, step=step, verdict=Verdict(verdict)))
            self.kill()

    async def _fill(self, view: memoryview) -> memoryview:
        filled = 0
        while filled < len(view):
            if not (count := await self._loop.sock_recv_into(self._channel, view[filled:])):
                raise ConnectionResetError
            filled += count
        return view


def _settle(future: "asyncio.Future[Any]", answer: object) -> None:
    if future.done():
        return
    if isinstance(answer, Exception):
        future.set_exception(answer)
        future.exception()  # nobody need wait for it: the next request hears of a lost worker too
    else:
        future.set_result(answer)


def _page_file() -> Any:
    if sys.platform == "linux":
        return os.fdopen(os.memfd_create("tailrace-gauge"), "r+b")  # which a full disk cannot touch
    return tempfile.TemporaryFile()
