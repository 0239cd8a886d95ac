"""How long this node may run scripts without a word from ZooKeeper. A lease that has ended is never renewed."""

import os
import secrets
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from tailrace.config.home import tailrace_home
from tailrace.fs.local import make_folders
from tailrace.service.cluster import warden
from tailrace.store.names import PRIVATE

# Shares of the failover time. Between the two lies the grace that scripts get after TERM.
_STOP_AT = 0.45
_KILL_AT = 0.7


def is_fresh(beat_sent: float, failover_s: float) -> bool:
    return warden.clock() < beat_sent + _STOP_AT * failover_s


class Lease:
    def __init__(self, failover_s: float, beat_sent: float) -> None:
        """Time counts from when a heartbeat was sent, which is before any other node can have seen it."""
        self._failover_s = failover_s
        self._beat_sent = beat_sent
        self._folder = _leases() / secrets.token_hex(8)
        make_folders(self._folder, PRIVATE)
        self.preamble = warden.permit_scripts(self._folder)
        command = [sys.executable, "-P", "-c", f"from {warden.__name__} import main; main()"]
        self._warden = subprocess.Popen(
            [*command, str(self._folder), self._deadline()], stdin=subprocess.PIPE, bufsize=0, start_new_session=True
        )
        assert self._warden.stdin
        self._pipe = self._warden.stdin
        os.set_blocking(self._pipe.fileno(), False)

    @property
    def is_good(self) -> bool:
        return is_fresh(self._beat_sent, self._failover_s) and self._warden.poll() is None

    def renew(self, beat_sent: float) -> None:
        if self.is_good:
            self._beat_sent = beat_sent
            with suppress(BrokenPipeError):
                self._pipe.write(f"{self._deadline()}\n".encode())

    def end(self) -> None:
        """Returns when nothing that was started under it is left."""
        self._pipe.close()
        if self._warden.wait():
            warden.end_scripts(self._folder)

    def _deadline(self) -> str:
        return str(self._beat_sent + _KILL_AT * self._failover_s)


def end_earlier_leases() -> None:
    """A lease's folder is still there if its warden was killed along with the node."""
    for folder in _leases().glob("*"):
        warden.end_scripts(folder)


def _leases() -> Path:
    return tailrace_home() / "service" / "leases"
