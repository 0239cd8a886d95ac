"""Planning and running batch jobs, from a YAML, Clojure or Python file or from a `Job`."""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Literal, TypeAlias, get_args

from tailrace.config.document import read_text
from tailrace.errors import InvalidInput, Problem, Problems, TailraceError, did_you_mean
from tailrace.launch.bases import Source
from tailrace.launch.definition import Command, Definition, Option
from tailrace.launch.exits import JobEnded, ValidationFailed
from tailrace.launch.keys import BUILT_IN_OPTIONS
from tailrace.launch.launcher import Audience, DryRun, Fired, Launcher, checked_plan
from tailrace.launch.mistakes import undefined_names
from tailrace.launch.objects import Cluster, Job, Step, load_objects, load_python
from tailrace.launch.options import Options
from tailrace.launch.plan import Launch, Plan
from tailrace.launch.resolve import Resolver
from tailrace.launch.values import NOWHERE

__all__ = [
    "Cluster",
    "Job",
    "Launch",
    "Option",
    "Options",
    "Plan",
    "Step",
    "check_job",
    "dry_run",
    "job_options",
    "plan_job",
    "run_job",
]

JobSource: TypeAlias = Job | Path | str
Launching = Literal["local", "run", "start", "submit"]


def plan_job(
    job: JobSource,
    args: Sequence[str] = (),
    *,
    command: Launching | Literal["dry-run"] = "dry-run",
    profiles: Sequence[str] = (),
) -> Plan:
    """What `command` would do. It starts nothing and calls no hook."""
    _require_command(command, (*get_args(Launching), "dry-run"))
    return checked_plan(_resolver(job, _definition(job, command, profiles, args)))


def run_job(
    job: JobSource,
    args: Sequence[str] = (),
    *,
    command: Launching = "local",
    profiles: Sequence[str] = (),
    wait: bool = False,
    poll_interval: timedelta = timedelta(seconds=1),
    on_message: Callable[[str], None] = lambda message: print(message, file=sys.stderr),
    on_launch: Callable[[Launch], None] = lambda launch: None,
) -> Launch:
    """Run a job here, or hand it to EMR and, with `wait`, follow it to its end.

    `on_launch` is called as soon as EMR has accepted the job. A job that fails raises `TailraceError`.
    """
    _require_command(command, get_args(Launching))
    definition, launcher = (
        _definition(job, command, profiles, args),
        Launcher(wait, poll_interval, on_message, on_launch),
    )
    try:
        _load(job, definition, launcher)
    except InvalidInput as error:
        if launcher.last is None:
            raise
        raise TailraceError(str(error)) from error  # too late to say that nothing has started
    except JobEnded as ending:
        if ending.exit_code or launcher.last is None:
            raise
        if str(ending):
            on_message(str(ending))
    if launcher.last is None:
        raise _never_fires(definition)
    return launcher.last


def dry_run(job: JobSource, args: Sequence[str] = (), *, profiles: Sequence[str] = ()) -> list[Plan]:
    """A plan for each time that the definition fires, which only one in Clojure can do more than once."""
    definition, audience = _definition(job, "dry-run", profiles, args), DryRun()
    try:
        _load(job, definition, audience)
    except JobEnded:
        if not audience.plans:  # after firing, it quits over the outcome of steps that a dry run never starts
            raise
    if not audience.plans:
        raise _never_fires(definition)
    return audience.plans


def job_options(job: JobSource, *, profiles: Sequence[str] = ()) -> list[Option]:
    """What the job takes from its command line: its own options, then those of every job."""
    definition = _definition(job, "help", profiles, ())
    _read_until_fired(job, definition)
    own = [option for name, option in definition.options.items() if name not in BUILT_IN_OPTIONS]
    return own + [replace(definition.options[name], default=definition.defaults.get(name)) for name in BUILT_IN_OPTIONS]


def check_job(path: Path) -> None:
    """Raise `InvalidInput` with what is wrong in a definition, whatever its command line will be."""
    definition, problems = _definition(path, "dry-run", (), ()), Problems()
    # What validators and `quit` complain of is for a command line to satisfy.
    with problems.gathering(), suppress(JobEnded):
        resolver = _resolver(path, definition)
        try:
            resolver.plan()
        except ValidationFailed:
            problems.extend(resolver.missing())
    if definition.declared:
        problems.extend(found for found in undefined_names(definition) if not _reported(found, problems))
    problems.raise_any()


def _reported(problem: Problem, problems: Problems) -> bool:
    return any((other.file, other.line) == (problem.file, problem.line) for other in problems)


def _require_command(command: str, commands: Sequence[str]) -> None:
    if command not in commands:
        raise InvalidInput(f'"{command}" is not one of {", ".join(commands)}.{did_you_mean(command, commands)}')


def _definition(job: JobSource, command: Command, profiles: Sequence[str], args: Sequence[str]) -> Definition:
    return Definition(Path(job.name if isinstance(job, Job) else job), command, profiles, args)


def _resolver(job: JobSource, definition: Definition) -> Resolver:
    if fired := _read_until_fired(job, definition):
        return Resolver(definition, fired.cluster, fired.steps)
    raise _never_fires(definition)


def _read_until_fired(job: JobSource, definition: Definition) -> Fired | None:
    try:
        _load(job, definition, Audience())
    except Fired as fired:
        return fired
    return None


def _never_fires(definition: Definition) -> InvalidInput:
    return InvalidInput(Problem("the job never fires. End it with (fire! cluster step).", str(definition.path)))


def _load(job: JobSource, definition: Definition, audience: Audience) -> None:
    path = definition.path
    if isinstance(job, Job):
        load_objects(job, definition, audience, NOWHERE)
    elif path.suffix.lower() == ".py":
        load_python(definition, audience)
    elif path.suffix.lower() in (".yaml", ".yml", ".json"):
        from tailrace.launch.yaml_job import load_yaml

        load_yaml(definition, audience)
    else:
        from tailrace.launch.lemur.loader import Loader

        Loader(definition, audience).load(Source(path, read_text(path)), "jobdef")
