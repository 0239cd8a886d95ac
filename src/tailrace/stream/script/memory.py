"""Tells the runtime to stop adding state before the worker reaches `memory_limit`, at which it would be killed.

State must leave room to be saved, restored and reported. Otherwise a stream could commit what it cannot load again.
"""

import time
from collections.abc import Callable
from enum import IntEnum

from tailrace.stream.script.isolate import Isolate

_WORKER_BYTES = 100 << 20
"""Python, V8 and the batches in flight."""
_HEAP_FACTOR = 1.3
"""V8 lets garbage grow by this much before it collects."""
_CHECKPOINT_COPIES = 3
"""A restore holds a full checkpoint, as much again in incremental ones, and the text of one in V8."""
_CHECK_INTERVAL_S = 0.02
_MIN_GROWTH_BYTES = 16 << 20


class MemoryPressure(IntEnum):
    """transaction.js has the same numbers."""

    NONE = 0
    NO_NEW_KEYS = 1
    NO_GROWTH = 2


def pressure_of(base_bytes: int, state_bytes: int, checkpoint_bytes: int, limit: int) -> MemoryPressure:
    """`base_bytes` of the heap are the script and its tables, and `state_bytes` are the rest."""
    room = max(limit - _WORKER_BYTES - base_bytes, limit / 10)
    needed = _HEAP_FACTOR * state_bytes + _CHECKPOINT_COPIES * checkpoint_bytes
    return MemoryPressure((needed > 0.85 * room) + (needed > 0.95 * room))


class MemoryGuard:
    """Owned by the kernel, which creates it after loading the script and before restoring the state."""

    def __init__(self, isolate: Isolate, limit: int, estimate_checkpoint_bytes: Callable[[], int]) -> None:
        self._isolate = isolate
        self._limit = limit
        self._estimate_checkpoint_bytes = estimate_checkpoint_bytes
        self._base_bytes = isolate.heap_bytes()
        self._pressure = MemoryPressure.NONE
        self._next_check = 0.0
        self._measured_bytes = 0

    def pressure(self) -> MemoryPressure:
        """Cheap while memory is ample. An exact answer takes a full garbage collection, so it is a last resort."""
        if (started := time.monotonic()) < self._next_check:
            return self._pressure
        self._next_check = started + _CHECK_INTERVAL_S
        state_bytes = self._state_bytes()
        if not self._pressure and state_bytes < self._measured_bytes + max(_MIN_GROWTH_BYTES, self._limit / 25):
            return self._pressure
        self._measured_bytes = state_bytes
        if not pressure_of(self._base_bytes, state_bytes, state_bytes, self._limit):
            self._pressure = MemoryPressure.NONE
            return self._pressure
        checkpoint_bytes = self._estimate_checkpoint_bytes()
        if pressure_of(self._base_bytes, state_bytes, checkpoint_bytes, self._limit):
            self._isolate.collect_garbage()
            self._measured_bytes = self._state_bytes()
        self._pressure = pressure_of(self._base_bytes, self._measured_bytes, checkpoint_bytes, self._limit)
        if self._pressure:  # the state hardly grows now, so measuring can be kept to a fifth of the time
            self._next_check = started + 5 * (time.monotonic() - started)
        return self._pressure

    def _state_bytes(self) -> int:
        return self._isolate.heap_bytes() - self._base_bytes
