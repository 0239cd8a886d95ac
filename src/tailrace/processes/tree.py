"""Finding and stopping everything that a command started, wherever its children went."""

import asyncio
import os
import shutil
import signal
import subprocess
import time
from array import array
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

import psutil

GRACE_S = 5.0
_POLL_S = 0.05
_GONE = (psutil.Error, OSError)

_sessions: set[int] = set()
"""The sessions of trees that are running. One tree need not inspect the members of another."""


class ProcessTree:
    """The processes of one command, which runs in a session of its own.

    A child can leave the session, lose its parent, clear its environment or close its files, but hardly all four. So
    the command gets a variable and an open file, and a process with either belongs, as do its descendants.
    Both outlast the process that started the command, which lets the next one find what a crash left running.
    """

    def __init__(self, variable: tuple[str, str], token: Path) -> None:
        self._variable = variable
        self._token = str(token.resolve())
        self._session: int | None = None
        self._earlier_pids = array("i")

    def about_to_start(self) -> None:
        self._earlier_pids = array("i", psutil.pids())

    def started(self, leader: int) -> None:
        self._session = leader
        _sessions.add(leader)

    def pids(self) -> set[int]:
        return _pids(self._find())

    async def stop(self) -> int:
        """TERM, then KILL for whoever is left after the grace. Returns how many processes there were."""
        clock = asyncio.get_running_loop().time
        deadline = clock() + GRACE_S
        members = self._find()
        count = len(members)
        try:
            _send(signal.SIGTERM, members)
            _send(signal.SIGCONT, members)  # a stopped process would not see TERM
            # Children that appear meanwhile get no TERM: they are the clean-up that a trap runs.
            while members and clock() < deadline + GRACE_S:
                await asyncio.sleep(_POLL_S)
                members = self._find() | set(filter(_is_alive, members))
                if clock() >= deadline:
                    _send(signal.SIGKILL, members)
        finally:
            _send(signal.SIGKILL, members)
            _sessions.discard(self._session)
        return count

    def kill(self) -> None:
        """Kill the tree at once. The caller need not have started the command, or know its session."""
        sessions: set[int] = set()
        while members := self._find(sessions):
            for member in members:
                with suppress(*_GONE):
                    sessions.add(os.getsid(member.pid))
            sessions.discard(os.getsid(0))
            _send(signal.SIGKILL, members)
            time.sleep(_POLL_S)

    def _find(self, sessions: Container[int] = ()) -> set[psutil.Process]:
        members, parents = set(), {}
        earlier_pids = set(self._earlier_pids)
        for pid in psutil.pids():
            with suppress(*_GONE):
                session = os.getsid(pid)
                if session == self._session or session in sessions:
                    members.add(psutil.Process(pid))
                elif pid not in earlier_pids and session not in _sessions and session != os.getsid(0):
                    process = psutil.Process(pid)
                    parents[process] = process.ppid()
                    if self._is_marked(process):
                        members.add(process)
        while children := {child for child, parent in parents.items() if parent in _pids(members)} - members:
            members |= children
        return set(filter(_is_alive, members))

    def _is_marked(self, process: psutil.Process) -> bool:
        name, value = self._variable
        if process.environ().get(name) == value:
            return True
        # A backup may be reading the token, but only the command has it open for appending.
        return any(file.path == self._token and getattr(file, "mode", "a") == "a" for file in process.open_files())


def remove_tree(folder: Path) -> None:
    """Remove a folder, if it is there, whatever a command has made of its permissions and depth."""
    try:
        shutil.rmtree(folder)
    except (OSError, RecursionError):
        if os.path.lexists(folder):
            subprocess.run(["chmod", "-R", "u+rwx", folder], stderr=subprocess.DEVNULL)
            if subprocess.run(["rm", "-rf", folder], stderr=subprocess.DEVNULL).returncode:
                raise


def _pids(processes: set[psutil.Process]) -> set[int]:
    return {process.pid for process in processes}


def _is_alive(process: psutil.Process) -> bool:
    with suppress(*_GONE):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _send(number: signal.Signals, processes: set[psutil.Process]) -> None:
    # Parents first, or a shell could see its child die and go on to its next command.
    for process in sorted(processes, key=lambda process: (process.create_time(), process.pid)):
        with suppress(*_GONE):
            process.send_signal(number)
