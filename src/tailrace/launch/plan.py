"""The plan that a job definition resolves to. A plan is immutable, and holds all that a backend needs."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NamedTuple

from tailrace.errors import Problem
from tailrace.launch.job.values import SourceLocation

Pairs = tuple[tuple[str, str], ...]


class TracedValue(NamedTuple):
    """A value, and the layer, file and line that it came from."""

    key: str
    value: Any
    origin: str


class Upload(NamedTuple):
    source: str
    destination: str
    """A destination that ends in a slash is the folder that the source goes into."""
    key: str
    location: SourceLocation


class BootstrapAction(NamedTuple):
    name: str
    path: str
    args: tuple[str, ...]
    location: SourceLocation


class SpotGroup(NamedTuple):
    instance_type: str
    price: str
    """Dollars an hour or, with `%`, a share of the on-demand price."""
    size: int


@dataclass(frozen=True, kw_only=True)
class StepPlan:
    name: str
    command: tuple[str, ...]
    """What comes before the arguments: `hadoop jar JAR MAIN`, `spark-submit APP`, or the step's own command."""
    args: tuple[str, ...]
    jar: str | None
    main_class: str | None
    is_spark: bool
    env: Pairs
    properties: Pairs
    action_on_failure: str
    values: tuple[TracedValue, ...]
    """The step's values that differ from the plan's."""
    location: SourceLocation

    @property
    def argv(self) -> tuple[str, ...]:
        return (*self.command, *self.args)


@dataclass(frozen=True, kw_only=True)
class ClusterPlan:
    name: str
    release_label: str
    applications: tuple[str, ...]
    master_instance_type: str
    core_instance_type: str
    num_instances: int
    spot_group: SpotGroup | None
    keep_alive: bool
    idle_timeout: timedelta | None
    keypair: str | None
    availability_zone: str | None
    subnet_id: str | None
    service_role: str
    job_flow_role: str
    log_uri: str | None
    tags: Pairs
    configurations: tuple[tuple[str, Pairs], ...]
    bootstrap_actions: tuple[BootstrapAction, ...]
    unsupported: tuple[Problem, ...]
    """The settings that EMR no longer accepts. They prevent a launch on EMR, but not a dry run."""


@dataclass(frozen=True, kw_only=True)
class Plan:
    command: str
    profiles: tuple[str, ...]
    steps: tuple[StepPlan, ...]
    cluster: ClusterPlan | None
    """None where no cluster is made: for a local plan, and for `submit`."""
    jobflow: str | None
    region: str | None
    endpoint: str | None
    base_uri: str
    data_uri: str | None
    saved_as: str | None
    uploads: tuple[Upload, ...]
    show_progress: bool
    hooks: int
    values: tuple[TracedValue, ...]
    warnings: tuple[Problem, ...]
    secrets: frozenset[str]

    def __repr__(self) -> str:
        """Leave out all values, since they may be secret and a repr may end up in a log."""
        return f"<Plan to {self.command}: {', '.join(step.name for step in self.steps)}>"


@dataclass(frozen=True)
class Launch:
    """A plan that has been carried out, or handed to EMR."""

    plan: Plan
    cluster_id: str | None = None
    step_ids: tuple[str, ...] = ()
