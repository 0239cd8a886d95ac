"""The fencing watchdog: a process that kills a node's scripts when the node dies, hangs or lets its lease expire.

It reads deadlines from stdin, and acts when the latest deadline has passed or stdin has closed.

Each lease has a folder with a `permit` file and a `token` file. A script first opens the token, and then checks for the
permit. The watchdog first removes the permit, and then kills whatever has the token open. A script is therefore either
killed or never started.
"""

import os
import select
import shutil
import signal
import sys
import time
from pathlib import Path

from tailrace.processes.tree import ProcessTree, remove_tree

_VARIABLE = "TAILRACE_LEASE"
_START_UNDER_LEASE = (
    f'export {_VARIABLE}="$0"; exec 9>>"$0/token" && [ -e "$0/permit" ] && exec "$@"; '
    'echo "This node has lost its lease." >&2; exit 75'
)
_POLL_INTERVAL_S = 0.1


def clock() -> float:
    """Return a time that all processes share, and that on Linux keeps running while the machine sleeps."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


def permit_scripts(folder: Path) -> list[str]:
    """Create the permit, and return the command prefix that starts a script under this lease."""
    (folder / "permit").touch()
    return [shutil.which("bash") or "/bin/bash", "--norc", "-p", "-c", _START_UNDER_LEASE, str(folder)]


def kill_scripts(folder: Path) -> None:
    (folder / "permit").unlink(missing_ok=True)
    ProcessTree((_VARIABLE, str(folder)), folder / "token").kill()
    remove_tree(folder)


def main() -> None:
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    folder, deadline = Path(sys.argv[1]), float(sys.argv[2])
    while (is_readable := select.select([0], [], [], _POLL_INTERVAL_S)[0]) or clock() < deadline:
        if is_readable:
            if not (deadlines := os.read(0, 1 << 20).split()):
                break
            deadline = float(deadlines[-1])
    kill_scripts(folder)
