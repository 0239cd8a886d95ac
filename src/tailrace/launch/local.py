"""The local backend: each step is a process on this machine, started without a shell."""

import fcntl
import os
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tailrace.errors import InvalidInput, Problem, Problems
from tailrace.launch.exits import JobEnded, MissingProgram, on_stop_signal
from tailrace.launch.plan import Plan, StepPlan
from tailrace.launch.secrets import masked
from tailrace.launch.uris import is_remote
from tailrace.processes.text import os_text

_MARKER = ".made-by-tailrace"
_MAX_ARGUMENT_BYTES = 131_071  # Linux's limit
_BIN_FOLDER = str(Path(sys.executable).parent)


def check_steps(plan: Plan) -> None:
    Problems(problem for step in plan.steps for problem in _invalid_arguments(step)).raise_any()
    for step in plan.steps:
        program = step.command[0]
        # A program given by its path may be one that an upload or an earlier step makes.
        if "/" not in program and not shutil.which(program, path=_environment(step)["PATH"]):
            raise MissingProgram(
                step.location.problem(f'the step "{step.name}" needs {program}, which is not on PATH.')
            )


def _invalid_arguments(step: StepPlan) -> Iterator[Problem]:
    def problem(cause: str) -> Problem:
        return step.location.problem(f'the step "{step.name}" has {cause}.')

    for word in (*step.argv, *(part for pair in step.env for part in pair)):
        try:
            encoded = word.encode(errors="surrogateescape")
        except UnicodeEncodeError:
            yield problem("an argument that is not valid Unicode")
            continue
        if b"\0" in encoded:
            yield problem("a NUL character in an argument, which no program can be given")
        if len(encoded) > _MAX_ARGUMENT_BYTES:
            yield problem(f"an argument of more than {_MAX_ARGUMENT_BYTES:,} bytes")
    if step.is_spark and any("\r" in word for word in step.args):
        yield problem("a carriage return in an argument, which spark-submit would delete")
    if any(not name or "=" in name for name, _ in step.env):
        yield problem("a name in hadoop-env that no variable can have")


@contextmanager
def fresh_folder(plan: Plan, definition_path: Path, log: Callable[[str], None]) -> Iterator[None]:
    """Empty base-uri, and lock it against other runs for the duration of the block."""
    if is_remote(plan.base_uri):
        yield
        return
    folder = Path(plan.base_uri)
    if folder.exists() and not folder.is_dir():
        raise InvalidInput(f"base-uri is {folder}, which is not a folder.")
    folder.mkdir(parents=True, exist_ok=True)
    lock = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            log(f"Waiting for another run to finish with {folder}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        sources = [Path(upload.source) for upload in plan.uploads if not is_remote(upload.source)]
        jars = [Path(step.jar) for step in plan.steps if step.jar]
        copies = {Path(upload.destination) for upload in plan.uploads}
        _clear(folder, needed=[definition_path, Path.cwd(), *(sources if not plan.hooks else []), *set(jars) - copies])
        if plan.data_uri and not is_remote(plan.data_uri):
            Path(plan.data_uri).mkdir(parents=True, exist_ok=True)
        yield
    finally:
        os.close(lock)


def _clear(folder: Path, needed: list[Path]) -> None:
    marker, contents = folder / _MARKER, list(folder.iterdir())
    if contents and not (marker.is_file() and marker.lstat().st_uid == os.getuid()):
        raise InvalidInput(
            f"base-uri is {folder}, which holds files that Tailrace did not put there. "
            "A local run starts with it empty: move them, or choose another folder with --base-uri."
        )
    for path in needed:
        if path.exists() and path.resolve().is_relative_to(folder.resolve()):
            raise InvalidInput(f"{path} is inside base-uri, which a local run empties first. Move it elsewhere.")
    for path in contents:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        elif path != marker:
            path.unlink()
    marker.touch()


def run_steps(plan: Plan, log: Callable[[str], None]) -> None:
    for step in plan.steps:
        log(f"{step.name}: {shlex.join(masked(step.argv, plan.secrets))}")
        _run(step)


def _run(step: StepPlan) -> None:
    sys.stdout.flush()  # what hooks have printed comes before the step's output
    try:
        process = subprocess.Popen([*step.command, *map(os_text, step.args)], env=_environment(step))
    except OSError as error:
        raise JobEnded(f'The step "{step.name}" could not start {step.command[0]}: {error.strerror}.', 127) from None
    received = []

    def forward(number: int) -> None:
        received.append(number)
        if number != signal.SIGINT or not _in_foreground():  # a terminal has sent its Ctrl-C to the step too
            process.send_signal(number)

    with on_stop_signal(forward):
        status = process.wait()
    if received or status < 0:
        number = received[0] if received else -status
        raise JobEnded(f'The step "{step.name}" was stopped: {signal.strsignal(number)}.', 128 + number)
    if status:
        raise JobEnded(f'The step "{step.name}" failed with exit code {status}.', status)


def _in_foreground() -> bool:
    try:
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except (OSError, ValueError):
        return False


def _environment(step: StepPlan) -> dict[str, str]:
    """The step's environment. If PATH lacks the program, add Tailrace's own bin folder, which has spark-submit."""
    environment = {"PATH": os.defpath} | os.environ | {os_text(name): os_text(value) for name, value in step.env}
    if not shutil.which(step.command[0], path=environment["PATH"]):
        environment["PATH"] = os.pathsep.join([_BIN_FOLDER, environment["PATH"]])
    return environment
