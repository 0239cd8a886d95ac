"""Tells the runtime to stop adding state before the worker reaches `memory_limit`, at which it would be killed.

State must leave room to be saved, restored and reported. Otherwise a stream could commit what it cannot load again.
"""

import resource
import sys
import time
from collections.abc import Callable
from enum import IntEnum

from tailrace.stream.script.isolate import Isolate

_WORKER_BYTES = 140 << 20
"""Python, V8 and the batches in flight."""
_HEAP_FACTOR = 1.3
"""V8 lets garbage grow by this much before it collects."""
_CHECKPOINT_COPIES = 3
"""A restore holds a full checkpoint, as much again in incremental ones, and the text of one in V8."""
_RESULT_COPIES = 3
"""A tick may report every state at once: as text in V8, as bytes, and in the reply."""
_PAGE_COPIES, _STATES_PER_PAGE = 4, 20_000
"""States leave V8 a page at a time. That adds much only if each state is large."""
_CHECK_INTERVAL_S = 0.02


class MemoryPressure(IntEnum):
    """transaction.js has the same numbers."""

    NONE = 0
    NO_NEW_KEYS = 1
    NO_GROWTH = 2


def peak_resident_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def pressure_of(base_bytes: int, state_bytes: int, copied_bytes: int, limit: int) -> MemoryPressure:
    """`base_bytes` of the heap are the script and its tables, and `state_bytes` are the rest.

    `copied_bytes` are needed for a moment, to save, restore or report the state.
    """
    room = max(limit - _WORKER_BYTES - base_bytes, limit / 10)
    needed = _HEAP_FACTOR * state_bytes + copied_bytes
    return MemoryPressure((needed > 0.85 * room) + (needed > 0.95 * room))


class MemoryGuard:
    """Owned by the kernel, which creates it after loading the script and before restoring the state."""

    def __init__(self, isolate: Isolate, limit: int, estimate_saved_bytes: Callable[[], dict[str, int]]) -> None:
        self._isolate = isolate
        self._limit = limit
        self._estimate_saved_bytes = estimate_saved_bytes
        self._base_bytes = isolate.heap_bytes()
        self._pressure = MemoryPressure.NONE
        self._next_check = 0.0
        self._measured_bytes = 0

    def pressure(self) -> MemoryPressure:
        """Cheap while memory is ample. An exact answer takes a full garbage collection, so it is a last resort."""
        if (started := time.monotonic()) < self._next_check:
            return self._pressure
        if peak_resident_bytes() < self._limit / 5:
            return MemoryPressure.NONE  # even asking V8 for the size of its heap costs half a millisecond
        self._next_check = started + _CHECK_INTERVAL_S
        state_bytes = self._state_bytes()
        if not self._pressure and state_bytes < self._measured_bytes + self._limit / 32:
            return self._pressure
        self._measured_bytes = state_bytes
        worst_case = (_CHECKPOINT_COPIES + _RESULT_COPIES + _PAGE_COPIES) * state_bytes
        if not pressure_of(self._base_bytes, state_bytes, worst_case, self._limit):
            self._pressure = MemoryPressure.NONE
            return self._pressure
        saved = self._estimate_saved_bytes()
        copied_bytes = _CHECKPOINT_COPIES * sum(saved.values()) + _RESULT_COPIES * saved["states"]
        copied_bytes += _PAGE_COPIES * min(saved["states"], _STATES_PER_PAGE * saved["perState"])
        if pressure_of(self._base_bytes, state_bytes, copied_bytes, self._limit):
            self._isolate.collect_garbage()
            self._measured_bytes = self._state_bytes()
        self._pressure = pressure_of(self._base_bytes, self._measured_bytes, copied_bytes, self._limit)
        if self._pressure:  # the state hardly grows now, so measuring can be kept to a fifth of the time
            self._next_check = started + 5 * (time.monotonic() - started)
        return self._pressure

    def _state_bytes(self) -> int:
        return self._isolate.heap_bytes() - self._base_bytes
