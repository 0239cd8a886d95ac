"""The supervisor's side of a worker: requests go out without waiting, and answers come back in their order."""

import asyncio
import pickle
from collections import deque
from dataclasses import dataclass
from typing import Any

from tailrace.stream.engine.workers.process import GAUGE, take_process
from tailrace.stream.engine.workers.wire import (
    BETWEEN_STEPS,
    FRAME_SIZE,
    SLOTS,
    Verdict,
    frame,
    keep_freed_buffers,
)


@dataclass
class WorkerLost(Exception):
    """A request has no answer, because the worker has died."""

    was_running: bool = False
    """Whether the worker died on this very request. Only then do the other fields say anything."""
    step: int = BETWEEN_STEPS
    verdict: Verdict = Verdict.NONE


class Worker:
    def __init__(self) -> None:
        keep_freed_buffers()
        self._loop = asyncio.get_running_loop()
        process = take_process()
        self._process, self._channel, self._shared = process.child, process.channel, process.shared
        self.is_alive = True
        self._answers: deque[tuple[asyncio.Future[Any], int | None]] = deque()
        self._free_slots = list(SLOTS)
        self._requests: asyncio.Queue[bytes] = asyncio.Queue()
        self._tasks = [self._loop.create_task(self._send()), self._loop.create_task(self._receive())]

    @property
    def is_idle(self) -> bool:
        return not self._answers

    def ask(self, method: str, *arguments: object) -> "asyncio.Future[Any]":
        """Call a method of the worker's `Session`."""
        answer = self._loop.create_future()
        if self.is_alive:
            slot = self._free_slots.pop() if self._free_slots else None
            self._answers.append((answer, slot))
            for part in frame((slot, method, arguments)):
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
            _settle(self._answers.popleft()[0], WorkerLost())

    async def end(self) -> None:
        """Kill the process, and wait until all that it held is free."""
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
            pass  # `_receive` hears of it too

    async def _receive(self) -> None:
        try:
            while True:
                (size,) = FRAME_SIZE.unpack(await self._read(FRAME_SIZE.size))
                answer = pickle.loads(await self._read(size) or memoryview(self._shared)[self._answers[0][1] :])
                future, slot = self._answers.popleft()
                _settle(future, answer)
                self._free_slots += [slot] if slot else []
        except ConnectionError:
            step, verdict = GAUGE.unpack_from(self._shared)
            if self._answers:
                _settle(self._answers[0][0], WorkerLost(was_running=True, step=step, verdict=Verdict(verdict)))
            self.kill()

    async def _read(self, size: int) -> bytearray:
        data, filled = bytearray(size), 0
        while filled < size:
            if not (count := await self._loop.sock_recv_into(self._channel, memoryview(data)[filled:])):
                raise ConnectionResetError
            filled += count
        return data


def _settle(future: "asyncio.Future[Any]", answer: object) -> None:
    if future.done():
        return
    if isinstance(answer, Exception):
        future.set_exception(answer)
        future.exception()  # nobody need wait for it: the next request hears of a lost worker too
    else:
        future.set_result(answer)
