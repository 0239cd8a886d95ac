"""What the supervisor and a worker agree on: the frames on their socket, and the gauge that they share."""

import pickle
import struct
from enum import IntEnum

FRAME_SIZE = struct.Struct("=Q")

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


def frame(message: object) -> tuple[bytes, bytes]:
    body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return FRAME_SIZE.pack(len(body)), body
