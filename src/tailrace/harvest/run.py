"""One run of a script, from its start until all of its processes have ended."""

import asyncio
import os
import subprocess
import time
from asyncio.subprocess import Process
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from urllib.parse import quote

from tailrace.config.values import format_duration
from tailrace.harvest.environment import CURSOR_FILE, script_environment
from tailrace.harvest.output import RecordCopier, ScriptCursor, copy_to_log
from tailrace.harvest.pipe import Pipe
from tailrace.harvest.quota import DiskQuota
from tailrace.harvest.script import HarvestScript
from tailrace.processes.tree import ProcessTree, remove_tree
from tailrace.records.reader import Reader
from tailrace.store.journal import Journal
from tailrace.store.names import PRIVATE

SUBSYSTEM = "ScriptHarvestService"
_DRAIN_IDLE_S = 1.0
_MAX_DRAIN_S = 10.0
_SHUTDOWN = "was stopped"


@dataclass(frozen=True)
class ScriptExit:
    ending: str
    """How the run ended, to follow the script's name in a sentence."""
    duration: timedelta = timedelta()
    records: int = 0
    has_failed: bool = True
    was_interrupted: bool = False
    last_error: str = ""


class ScriptRunner:
    """Runs one script, once for each call of `run`, and stores what it prints."""

    def __init__(
        self, script: HarvestScript, journal: Journal, variables: Mapping[str, str], names: tuple[str, ...]
    ) -> None:
        self.script = script
        self._journal = journal
        self._variables = variables
        self._options = script.settings.read_options(names)
        self._folder = journal.store.folder / "runs" / f"{quote(script.name, safe='')[:200]}.run"
        self._cursor_key = f"harvest/{script.name}/cursor"
        self._quota = DiskQuota(journal.store.folder, script.sandbox.max_disk_bytes if script.sandbox else None)

    async def run(self, stopping: asyncio.Event, preamble: Sequence[str] = ()) -> ScriptExit:
        """Run the script to its end, its limit or `stopping`. What it printed is queued in the journal on return."""
        if self.script.sandbox and (refusal := await self._quota.refusal()):
            return ScriptExit(refusal)
        committed = await self._journal.read(lambda view: view.metadata_value(self._cursor_key)) or b""
        tree = _process_tree(self._folder)
        with ExitStack() as cleanup:
            cleanup.callback(_remove_run_folder, self._folder)
            try:
                stdout, stderr = cleanup.enter_context(closing(Pipe())), cleanup.enter_context(closing(Pipe()))
                self._folder.mkdir(PRIVATE, parents=True)  # new, or a link left there would redirect the writes
                cursor = ScriptCursor(self._cursor_key, self._folder / "cursor", committed)
                process = await self._spawn(tree, preamble, committed, stdout, stderr)
            except OSError as error:
                return ScriptExit(
                    f"could not start: {error.strerror}" + (f" ({error.filename})" if error.filename else "")
                )
            records = RecordCopier(self._journal, Reader(self.script.name, self._options), self.script.settings, cursor)
            return await self._supervise(process, tree, stdout, stderr, records, stopping)

    async def _spawn(
        self, tree: ProcessTree, preamble: Sequence[str], cursor: bytes, stdout: Pipe, stderr: Pipe
    ) -> Process:
        with stdout.script_end, stderr.script_end, (self._folder / "token").open("ab") as token:
            command, environment, working_dir = self._invocation(cursor)
            tree.about_to_start()
            process = await asyncio.create_subprocess_exec(
                *preamble,
                *command,
                stdin=subprocess.DEVNULL,
                stdout=stdout.script_end,
                stderr=stderr.script_end,
                cwd=working_dir,
                env=environment,
                pass_fds=[token.fileno()],
                start_new_session=True,
            )
        tree.started(process.pid)
        return process

    def _invocation(self, cursor: bytes) -> tuple[list[str], dict[str, str], Path]:
        script, folder, store_folder = self.script, self._folder, self._journal.store.folder
        command = script.command(folder)
        scratch = store_folder / "scratch"
        if not (sandbox := script.sandbox):
            if (
                scratch.exists()
            ):  # the bucket was sandboxed once, and may have left links that would misdirect this script
                remove_tree(store_folder / "import" / "temp")
                (store_folder / "import" / "temp").mkdir(PRIVATE)
                remove_tree(scratch)
            return command, script_environment(script, self._variables, cursor, folder, os.environ), script.working_dir
        scratch.mkdir(PRIVATE, exist_ok=True)
        script = replace(script, working_dir=script.settings.working_dir or scratch)
        environment = script_environment(script, self._variables, cursor, folder, sandbox.environment(scratch))
        wrapped = sandbox.wrap(
            command,
            environment,
            run_folder=folder,
            writable=[store_folder / "import", scratch],
            libraries=script.libraries,
            working_dir=script.working_dir,
            max_file_bytes=self._quota.max_file_bytes,
        )
        return wrapped, {CURSOR_FILE: environment[CURSOR_FILE]}, Path("/")

    async def _supervise(
        self,
        process: Process,
        tree: ProcessTree,
        stdout: Pipe,
        stderr: Pipe,
        records: RecordCopier,
        stopping: asyncio.Event,
    ) -> ScriptExit:
        journal, name, started = self._journal, self.script.name, time.monotonic()
        over_quota: list[str] = []
        async with asyncio.TaskGroup() as tasks:
            copiers: list[asyncio.Task[object]] = [
                tasks.create_task(
                    records.copy(stdout)
                    if self.script.settings.stdout == "records"
                    else copy_to_log(stdout, journal, "INFO", f"{name} stdout")
                ),
                stderr_copier := tasks.create_task(copy_to_log(stderr, journal, "WARN", f"{name} stderr")),
            ]
            enforcer = tasks.create_task(self._enforce_quota(tree, over_quota))
            try:
                stopped_because = await self._watch(process, stdout, records, stopping)
                if not stopped_because:
                    stopped_because = await _drain(copiers, stdout, stopping)
            finally:
                stopped = await tree.stop()
            enforcer.cancel()
            stdout.end_here()
            stderr.end_here()
        status = await process.wait()
        if self.script.sandbox and stopped_because != _SHUTDOWN:
            stopped_because = next(iter(over_quota), None) or await self._quota.exceeded() or stopped_because
        if self.script.sandbox and stopped:
            stopped -= 1  # bubblewrap's own init process, which is the last to end
        if stopped and not stopped_because:
            journal.log("WARN", SUBSYSTEM, f"Stopped {stopped} processes that {name} left running.")
        await records.finish(was_cut_off=bool(stopped_because) or status < 0)
        was_interrupted = stopped_because == _SHUTDOWN
        return ScriptExit(
            records.failure or stopped_because or _describe(status),
            timedelta(seconds=time.monotonic() - started),
            records.count,
            has_failed=not was_interrupted and bool(records.failure or stopped_because or status),
            was_interrupted=was_interrupted,
            last_error=stderr_copier.result(),
        )

    async def _enforce_quota(self, tree: ProcessTree, endings: list[str]) -> None:
        """Kill a sandboxed script that is over its quota. It gets no grace, in which it could go on writing."""
        if self.script.sandbox:
            endings.append(await self._quota.until_exceeded(tree))
            await asyncio.to_thread(tree.kill)

    async def _watch(
        self, process: Process, stdout: Pipe, records: RecordCopier, stopping: asyncio.Event
    ) -> str | None:
        """Wait for the script to exit, or for a reason to stop it, which is returned."""
        settings, clock = self.script.settings, asyncio.get_running_loop().time
        started = clock()
        waits = [asyncio.ensure_future(event.wait()) for event in (process, stopping, records.has_failed)]
        try:
            while process.returncode is None:
                if stopping.is_set() or records.failure:
                    return records.failure or _SHUTDOWN
                limits = [
                    (since + limit.total_seconds() - clock(), f"timed out: {what} {format_duration(limit)}")
                    for limit, since, what in [
                        (settings.max_runtime_s, started, "it ran for"),
                        (settings.max_silence_s, stdout.silent_since or clock(), "it printed nothing for"),
                    ]
                    if limit
                ]
                left, reason = min(limits, default=(None, ""))
                if left is not None and left <= 0:
                    return reason
                await asyncio.wait(waits, timeout=left, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for wait in waits:
                wait.cancel()
        return None


async def _drain(copiers: list[asyncio.Task[object]], stdout: Pipe, stopping: asyncio.Event) -> str | None:
    """After a script exits, its output may still be on its way through `> >(tee log)` and the like.

    A child that only holds the pipe open is not waited for. Returns a reason if one is still printing at the end.
    """
    waited, written = 0.0, stdout.bytes_written
    while (await asyncio.wait(copiers, timeout=_DRAIN_IDLE_S))[1] and stdout.silence < _DRAIN_IDLE_S:
        waited += _DRAIN_IDLE_S
        if stopping.is_set():
            return _SHUTDOWN
        if waited >= _MAX_DRAIN_S and stdout.bytes_written > written:
            return "exited while a child went on printing. End the script with `wait`"
    return None


async def stop_orphans(journal: Journal) -> None:
    """Stop the scripts that outlived a crash of Tailrace. Only a crash leaves a run's folder behind."""
    for folder in journal.store.folder.glob("runs/*"):
        if count := await _process_tree(folder).stop():
            journal.log("WARN", SUBSYSTEM, f"Stopped {count} processes that were left from before a crash.")
        _remove_run_folder(folder)


def _process_tree(folder: Path) -> ProcessTree:
    return ProcessTree((CURSOR_FILE, str(folder / "cursor")), folder / "token")


def _remove_run_folder(folder: Path) -> None:
    with suppress(OSError):  # the next run will say that it cannot start
        remove_tree(folder)


def _describe(status: int) -> str:
    return f"exited with status {status}" if status >= 0 else f"was killed by signal {-status}"
