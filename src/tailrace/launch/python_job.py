"""A job definition as Python objects."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from os import PathLike
from typing import Any, TypeAlias

from tailrace.config.document import read_text
from tailrace.errors import InvalidInput, Problem
from tailrace.launch.job.definition import JobDefinition, Option
from tailrace.launch.job.user_code import arities, errors_reported_at, location_of
from tailrace.launch.job.values import Setting, SettingsMap, SourceLocation, nested_settings
from tailrace.launch.launcher import FireHandler
from tailrace.launch.planner.options import Options

Scalar: TypeAlias = str | int | float | bool | PathLike[str] | None
Value: TypeAlias = "Scalar | Sequence[Value] | Mapping[str, Value] | Callable[[Options], Value]"
"""Text may hold `${key}`, and a function is given the job's options."""


@dataclass(frozen=True, kw_only=True)
class _Scope:
    upload: Value = None
    """Sources, and `(source, destination)` pairs."""
    settings: Mapping[str, Value] = field(default_factory=dict)
    """Any other key, spelled as in YAML."""
    profiles: Mapping[str, Mapping[str, Value]] = field(default_factory=dict)
    """For each profile, the keys that it changes: `{"local": {"args.days": 1}}`."""


@dataclass(frozen=True, kw_only=True)
class Cluster(_Scope):
    """The cluster, and the keys that all steps share."""

    bucket: Value = None
    region: Value = None
    release_label: Value = None
    num_instances: Value = None
    master_instance_type: Value = None
    slave_instance_type: Value = None
    spot_task_group: Value = None
    subnet_id: Value = None
    keypair: Value = None
    tags: Value = None


@dataclass(frozen=True)
class Step(_Scope):
    """One program: a `jar`, a `spark` application or a `command`."""

    name: str
    jar: Value = field(default=None, kw_only=True, metadata={"key": "step-jar"})
    main_class: Value = field(default=None, kw_only=True)
    spark: Value = field(default=None, kw_only=True)
    spark_args: Value = field(default=None, kw_only=True)
    command: Value = field(default=None, kw_only=True, metadata={"key": "step-command"})
    args: Mapping[str, Value] = field(default_factory=dict, kw_only=True)
    """In order, and without `args.` before each name: `{"days": 7, "passthrough": True}`."""


@dataclass(frozen=True, kw_only=True)
class Job:
    name: str
    """The default of `app`, which names the job's folders."""
    steps: Sequence[Step] = ()
    cluster: Cluster = Cluster()
    options: Sequence[Option] = ()
    validators: Sequence[Callable[[Options], str | Sequence[str] | bool | None]] = ()
    """Each validator returns what is wrong, or None."""
    hooks: Sequence[Callable[[Options], object] | Callable[[Options, None], object]] = ()
    """A hook with one parameter runs before the launch, and a hook with two runs after it."""


def load_python(definition: JobDefinition, handler: FireHandler) -> None:
    """Load a Python file that assigns a `Job` to the name `job`."""
    import runpy

    file = str(definition.path)
    read_text(definition.path)  # raises a clear error if the file cannot be read
    with errors_reported_at(SourceLocation(file)):
        job = runpy.run_path(file).get("job")
    if not isinstance(job, Job):
        raise InvalidInput(Problem("the file must assign a tailrace.Job to the name job.", file))
    load_objects(job, definition, handler, SourceLocation(file))


def load_objects(job: Job, definition: JobDefinition, handler: FireHandler, location: SourceLocation) -> None:
    definition.defaults["app"] = job.name
    for option in job.options:
        is_flag = isinstance(option.default, bool) and not option.is_flag
        definition.add_option(Option(option.name + "?" * is_flag, option.help, option.default), location)
    for hook in job.hooks:
        if not arities(hook) & {1, 2}:
            raise InvalidInput(
                location_of(hook).problem("a hook takes the options, and a second parameter to run after.")
            )
    definition.validators += job.validators
    definition.hooks += job.hooks
    cluster = definition.add_cluster(job.name, _settings(job.cluster, location), location)
    steps = [definition.add_step(step.name, list(_settings(step, location)), location) for step in job.steps]
    written = [setting for table in definition.declared for setting in nested_settings(table)]
    if job.hooks or job.validators or any(callable(getattr(value, "default", value)) for _, value, _ in written):
        definition.mentions.update(key for key, _, _ in written)  # a function may read any of them
    handler.fire(definition, cluster, steps)


def _settings(scope: Cluster | Step, location: SourceLocation) -> Iterator[Setting]:
    keys: dict[str, Any] = {}
    for declared in fields(scope):
        value = getattr(scope, declared.name)
        if declared.name not in ("name", "args", "settings", "profiles") and value is not None:
            keys[declared.metadata.get("key", declared.name.replace("_", "-"))] = value
    if isinstance(scope, Step):
        keys |= {f"args.{name}": value for name, value in scope.args.items()}
    keys |= scope.settings
    keys |= {
        name: SettingsMap(Setting(*pair, location) for pair in changes.items())
        for name, changes in scope.profiles.items()
    }
    return (Setting(key, value, location) for key, value in keys.items())
