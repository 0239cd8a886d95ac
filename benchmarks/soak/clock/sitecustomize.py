"""Steps the system clock of each Python that has this folder on its path, by the seconds that a file holds.

The real clock is the whole machine's, so the soak must not set it.
"""

import mmap
import os
import sys
import time

with open(os.environ["SOAK_CLOCK_FILE"], "rb") as _file:  # noqa: PTH123
    _step_s = memoryview(mmap.mmap(_file.fileno(), 8, access=mmap.ACCESS_READ)).cast("q")
_real_ns = time.time_ns


def _stepped_ns(caller: int = 1) -> int:
    # Files get their times from the real clock, and the file tracker compares those with this one.
    is_for_files = "/tracking/" in sys._getframe(caller).f_code.co_filename
    return _real_ns() + (0 if is_for_files else _step_s[0] * 10**9)


time.time_ns = _stepped_ns
time.time = lambda: _stepped_ns(caller=2) / 1e9
