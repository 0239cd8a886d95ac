"""Planning and running batch jobs, from a YAML, Clojure or Python file or from a `Job`."""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Literal, TypeAlias, get_args

from tailrace.errors import InvalidInput, Problem, Problems, TailraceError, did_you_mean
from tailrace.launch.exits import JobEnded, ValidationFailed
from tailrace.launch.job.definition import Command, JobDefinition, Option
from tailrace.launch.job.keys import BUILT_IN_OPTIONS
from tailrace.launch.job.values import UNKNOWN_LOCATION
from tailrace.launch.launcher import DryRunHandler, FireHandler, JobFired, Launcher, checked_plan
from tailrace.launch.plan import Launch, Plan
from tailrace.launch.planner.lint import undefined_names
from tailrace.launch.planner.options import Options
from tailrace.launch.planner.resolver import Resolver
from tailrace.launch.python_job import Cluster, Job, Step, load_objects, load_python
from tailrace.launch.report import options_text, options_yaml, plan_data, plan_text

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
    "options_text",
    "options_yaml",
    "plan_data",
    "plan_job",
    "plan_text",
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
    """Return what `command` would do, without starting anything or calling any hook."""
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
    definition = _definition(job, command, profiles, args)
    launcher = Launcher(wait, poll_interval, on_message, on_launch)
    try:
        _load(job, definition, launcher)
    except InvalidInput as error:
        if launcher.last is None:
            raise
        raise TailraceError(str(error)) from error  # InvalidInput would imply that nothing has started
    except JobEnded as ending:
        if ending.exit_code or launcher.last is None:
            raise
        if str(ending):
            on_message(str(ending))
    if launcher.last is None:
        raise _never_fires(definition)
    return launcher.last


def dry_run(job: JobSource, args: Sequence[str] = (), *, profiles: Sequence[str] = ()) -> list[Plan]:
    """Return a plan for each time that the definition fires. Only a Clojure job can fire more than once."""
    definition, handler = _definition(job, "dry-run", profiles, args), DryRunHandler()
    try:
        _load(job, definition, handler)
    except JobEnded:
        if not handler.plans:  # a job may quit after firing, because a dry run's steps have no result
            raise
    if not handler.plans:
        raise _never_fires(definition)
    return handler.plans


def job_options(job: JobSource, *, profiles: Sequence[str] = ()) -> list[Option]:
    """List the options of the job's command line: its own, and then the built-in ones."""
    definition = _definition(job, "help", profiles, ())
    _read_until_fired(job, definition)
    own = [option for name, option in definition.options.items() if name not in BUILT_IN_OPTIONS]
    return own + [replace(definition.options[name], default=definition.defaults.get(name)) for name in BUILT_IN_OPTIONS]


def check_job(path: Path) -> None:
    """Raise `InvalidInput` with the problems that a definition has regardless of its command line."""
    definition, problems = _definition(path, "dry-run", (), ()), Problems()
    # Failed validators and `quit` depend on the command line, so they are not problems of the file.
    with problems.gathering(), suppress(JobEnded):
        resolver = _resolver(path, definition)
        try:
            resolver.plan()
        except ValidationFailed:
            problems.extend(resolver.missing_settings())
    if definition.declared:
        problems.extend(found for found in undefined_names(definition) if not _reported(found, problems))
    problems.raise_any()


def _reported(problem: Problem, problems: Problems) -> bool:
    return any((other.file, other.line) == (problem.file, problem.line) for other in problems)


def _require_command(command: str, commands: Sequence[str]) -> None:
    if command not in commands:
        raise InvalidInput(f'"{command}" is not one of {", ".join(commands)}.{did_you_mean(command, commands)}')


def _definition(job: JobSource, command: Command, profiles: Sequence[str], args: Sequence[str]) -> JobDefinition:
    return JobDefinition(Path(job.name if isinstance(job, Job) else job), command, profiles, args)


def _resolver(job: JobSource, definition: JobDefinition) -> Resolver:
    if fired := _read_until_fired(job, definition):
        return Resolver(definition, fired.cluster, fired.steps)
    raise _never_fires(definition)


def _read_until_fired(job: JobSource, definition: JobDefinition) -> JobFired | None:
    try:
        _load(job, definition, FireHandler())
    except JobFired as fired:
        return fired
    return None


def _never_fires(definition: JobDefinition) -> InvalidInput:
    from tailrace.launch.lemur.loader import never_fires  # only a Clojure job can end without firing

    return never_fires(definition)


def _load(job: JobSource, definition: JobDefinition, handler: FireHandler) -> None:
    path = definition.path
    if isinstance(job, Job):
        load_objects(job, definition, handler, UNKNOWN_LOCATION)
    elif path.suffix.lower() == ".py":
        load_python(definition, handler)
    elif path.suffix.lower() in (".yaml", ".yml", ".json"):
        from tailrace.launch.yaml_job import load_yaml

        load_yaml(definition, handler)
    else:
        from tailrace.launch.lemur.loader import load_clojure

        load_clojure(definition, handler)
