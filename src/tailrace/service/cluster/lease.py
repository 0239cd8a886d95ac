"""A lease: how long this node may run scripts without reaching ZooKeeper. An expired lease is never renewed."""

import os
import secrets
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from tailrace.config.home import tailrace_home
from tailrace.fs.local import make_folders
from tailrace.service.cluster import watchdog
from tailrace.store.names import PRIVATE

# Fractions of the failover time. The gap between them is the grace period that scripts get after TERM.
_STOP_AT = 0.45
_KILL_AT = 0.7


def is_fresh(heartbeat_sent: float, failover_s: float) -> bool:
    return watchdog.clock() < heartbeat_sent + _STOP_AT * failover_s


class Lease:
    def __init__(self, failover_s: float, heartbeat_sent: float) -> None:
        """Start the watchdog. Time counts from the sending of a heartbeat, before any other node can have seen it."""
        self._failover_s = failover_s
        self._heartbeat_sent = heartbeat_sent
        self._folder = _leases() / secrets.token_hex(8)
        make_folders(self._folder, PRIVATE)
        self.preamble = watchdog.permit_scripts(self._folder)
        command = [sys.executable, "-P", "-c", f"from {watchdog.__name__} import main; main()"]
        self._watchdog = subprocess.Popen(
            [*command, str(self._folder), self._deadline()], stdin=subprocess.PIPE, bufsize=0, start_new_session=True
        )
        assert self._watchdog.stdin
        self._pipe = self._watchdog.stdin
        os.set_blocking(self._pipe.fileno(), False)

    @property
    def is_valid(self) -> bool:
        return is_fresh(self._heartbeat_sent, self._failover_s) and self._watchdog.poll() is None

    def renew(self, heartbeat_sent: float) -> None:
        if self.is_valid:
            self._heartbeat_sent = heartbeat_sent
            with suppress(BrokenPipeError):
                self._pipe.write(f"{self._deadline()}\n".encode())

    def end(self) -> None:
        """Kill every script that was started under this lease, and return once they are gone."""
        self._pipe.close()
        if self._watchdog.wait():
            watchdog.kill_scripts(self._folder)

    def _deadline(self) -> str:
        return str(self._heartbeat_sent + _KILL_AT * self._failover_s)


def end_earlier_leases() -> None:
    """Kill the scripts of leases whose watchdog died together with the node."""
    for folder in _leases().glob("*"):
        watchdog.kill_scripts(folder)


def _leases() -> Path:
    return tailrace_home() / "service" / "leases"
