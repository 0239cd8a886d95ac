"""Wall time as Tailrace stores it: epoch milliseconds, and days in UTC."""

import time

DAY_MS = 86_400_000


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def day_of(moment_ms: int) -> str:
    """`YYYY-MM-DD`."""
    return time.strftime("%Y-%m-%d", time.gmtime(moment_ms // 1000))


def iso_time(moment_ms: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(moment_ms // 1000)) + f".{moment_ms % 1000:03}Z"
