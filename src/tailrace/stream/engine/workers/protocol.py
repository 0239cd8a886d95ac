"""The protocol between the supervisor and a worker: pickled frames on a socket, and shared memory.

The first page of that memory holds the worker's status. The rest is slots for replies, which cost a third of what the
socket would. Each request names a free slot. A reply that fits is written there, and its frame is empty.
"""

import mmap
import pickle
import struct
from enum import IntEnum
from types import SimpleNamespace

FRAME_SIZE = struct.Struct("=Q")

SLOT_BYTES = 4 << 20
SLOTS = range(mmap.PAGESIZE, mmap.PAGESIZE + 8 * SLOT_BYTES, SLOT_BYTES)
SHARED_BYTES = SLOTS.stop

STATUS = struct.Struct("=ii")
STEP, STOP_REASON = 0, 1
"""The words of the status: the current-record marker (see `Isolate`), and the watchdog's `StopReason`."""

BETWEEN_STEPS = -1


class StopReason(IntEnum):
    NONE = 0
    CPU_LIMIT = 1
    STEP_MEMORY = 2
    """A single step allocated much of the memory limit."""
    TOTAL_MEMORY = 3
    """Memory grew gradually to the limit, so no single step is responsible."""


def keep_freed_buffers() -> None:
    """Free one large buffer, which raises glibc's mmap threshold. Batch buffers are then reused without page faults."""
    bytes(16 << 20)


def frame(message: object) -> list[bytes]:
    """Serialise a message as a list of parts, which lets pickle pass large byte strings without a copy."""
    parts: list[bytes] = []
    pickle.dump(message, SimpleNamespace(write=parts.append), pickle.HIGHEST_PROTOCOL)
    return [FRAME_SIZE.pack(sum(map(len, parts))), *parts]
