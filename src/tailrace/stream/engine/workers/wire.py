"""What the supervisor and a worker agree on: the frames on their socket, and the memory that they share.

That memory starts with the gauge's page. The rest is slots for answers, which cost a third of what the socket would.
A request names a free slot. An answer that fits is left there, and its frame on the socket is empty.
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

STEP, VERDICT = 0, 1
"""The gauge's words: the step that the runtime is on (see `stream.sandbox`), and why the watchdog ended the worker."""

BETWEEN_STEPS = -1


class Verdict(IntEnum):
    NONE = 0
    TOO_SLOW = 1
    TOO_GREEDY = 2
    """One step took much of the memory."""
    FULL = 3
    """The memory ran out bit by bit."""


def keep_freed_buffers() -> None:
    """glibc gives a batch's buffers back to the system, to be faulted in again, until it has freed a larger one."""
    bytes(16 << 20)


def frame(message: object) -> list[bytes]:
    """In parts, since pickle then passes large bytes on without a copy."""
    parts: list[bytes] = []
    pickle.dump(message, SimpleNamespace(write=parts.append), pickle.HIGHEST_PROTOCOL)
    return [FRAME_SIZE.pack(sum(map(len, parts))), *parts]
