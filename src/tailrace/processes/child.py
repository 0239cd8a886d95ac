"""What Tailrace's own child processes share. Each imports this module as it starts, so keep its imports light."""

import os
import threading


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def end_with_parent() -> None:
    """Exit when stdin ends. The parent holds the other end of that pipe, and even `kill -9` closes it."""

    def wait() -> None:
        os.read(0, 1)
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()
