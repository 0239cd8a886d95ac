"""Ends the worker when a script goes past a limit. V8's own limits miss buffers, and cannot stop every built-in."""

import os
import resource
import sys
import time
from threading import Event, Thread
from typing import NoReturn

from tailrace.stream.engine.workers.wire import BETWEEN_STEPS, STEP, VERDICT, Verdict

_POLL_SECONDS = 0.02
_V8_RESERVES = 512 << 20
_OWN_WORK_SECONDS = 120
"""The least time allowed between steps, where a large state is saved or restored."""


class Watchdog:
    """Watches while it is entered. An idle worker needs no watching: it sees its socket close."""

    def __init__(self, gauge: "memoryview[int]", supervisor: int) -> None:
        self._gauge = gauge
        self._supervisor = supervisor
        self._cpu_seconds = self._memory = float("inf")
        self._calls = 0
        self._is_busy = Event()
        Thread(target=self._watch, daemon=True).start()

    def set_limits(self, cpu_seconds: float, memory: int) -> None:
        self._cpu_seconds, self._memory = cpu_seconds, memory
        # The backstop, for an allocation too sudden for the watchdog.
        hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
        soft = memory * 3 // 2 + _V8_RESERVES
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
            step, cpu, memory = self._gauge[STEP], time.process_time(), self._resident()
            if watched != (self._calls, step):
                watched, cpu_before, memory_before = (self._calls, step), cpu, memory
            allowed = max(self._cpu_seconds, _OWN_WORK_SECONDS) if step == BETWEEN_STEPS else self._cpu_seconds
            if cpu - cpu_before > allowed:
                self._end(Verdict.TOO_SLOW)
            if memory > self._memory:
                self._end(Verdict.TOO_GREEDY if memory - memory_before > self._memory / 4 else Verdict.FULL)
            time.sleep(_POLL_SECONDS)

    def _resident(self) -> int:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        if peak < self._memory / 4:
            return peak  # near enough, and it spares most workers the import
        import psutil

        return psutil.Process().memory_info().rss

    def _end(self, verdict: Verdict) -> NoReturn:
        self._gauge[VERDICT] = verdict
        os._exit(1)
