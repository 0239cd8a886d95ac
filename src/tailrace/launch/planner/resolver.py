"""Resolve a job definition, with the cluster and steps that it fired, into a plan."""

import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tailrace.config.document import missing_file
from tailrace.errors import InvalidInput, Problem, Problems
from tailrace.launch.exits import UnlistedArgument, ValidationFailed
from tailrace.launch.job.definition import JobDefinition, Settings
from tailrace.launch.job.keys import REGION
from tailrace.launch.job.user_code import call_with_options
from tailrace.launch.job.validators import run_validators
from tailrace.launch.job.values import flatten, is_set, to_text
from tailrace.launch.plan import ClusterPlan, Plan, StepPlan, TracedValue, Upload
from tailrace.launch.planner import lint
from tailrace.launch.planner.cluster import plan_cluster
from tailrace.launch.planner.layers import DEFAULT, Layers
from tailrace.launch.planner.options import ExpansionCounter, Options
from tailrace.launch.planner.steps import plan_step, program_key, traced_values
from tailrace.launch.planner.uploads import listed_uploads, plan_upload
from tailrace.launch.secrets import find_secrets, masked_problem

ClusterChoice = Settings | Callable[..., Any]
StepsChoice = Sequence[Settings] | Callable[..., Any]

MAX_STEPS = 1000

_ALWAYS_SHOWN = ("app", "run-id", "data-uri", "comment", "username")
_AWS_ENDPOINT = re.compile(r"(?:https://)?elasticmapreduce\.([a-z0-9-]+)\.amazonaws\.com(?:\.cn)?/?")


class Resolver:
    def __init__(self, definition: JobDefinition, cluster: ClusterChoice, steps: StepsChoice) -> None:
        self.definition = definition
        self.command = definition.command
        if self.command == "local":
            definition.add_profiles(["local"])
        self._is_local = self.command in ("local", "dry-run") and "local" in definition.profiles
        self._layers = Layers(definition)
        self._scopes: list[Options] = []
        self._expansion = ExpansionCounter()
        if callable(cluster):
            cluster = call_with_options(cluster, self._scope({}, {}))
        self._require_maps([cluster], "a cluster")
        self._cluster: Any = cluster
        self.options = self._scope(cluster, {})
        """The job-wide options, which validators and hooks receive."""
        fired = list(flatten(call_with_options(steps, self.options) if callable(steps) else list(steps)))
        self._require_maps(fired, "steps")
        if len(fired) > MAX_STEPS:
            raise InvalidInput(self._problem(f"the job has {len(fired):,} steps, and the limit is {MAX_STEPS:,}."))
        scopes = [self._scope(cluster, step) for step in fired]
        self._steps = [scope for scope in scopes if not scope.is_on("skip-step?")]
        Problems([*lint.unknown_profiles(definition, [cluster, *fired]), *lint.misspelled_keys(definition)]).raise_any()

    def plan(self) -> Plan:
        self._validate()
        options, problems = self.options, Problems()
        base_uri = to_text(options["base-uri"])
        for key in (*_ALWAYS_SHOWN, *map(str, flatten(options.get("display-in-metajob")))):
            with problems.gathering():
                options.get(key)
        steps, uploads = self._plan_steps(problems)
        cluster = None
        with problems.gathering():
            uploads += self._cluster_uploads()
        if not self._is_local and self.command != "submit":
            with problems.gathering():
                cluster = plan_cluster(options, uses_spark=any(step.is_spark for step in steps))
                cluster = replace(
                    cluster, unsupported=(*cluster.unsupported, *self._missing_bootstrap_scripts(cluster, uploads))
                )
        problems.extend(_name_collisions(uploads))
        problems.raise_any()
        self._require_remaining_used()
        region, endpoint = _region_and_endpoint(options)
        return Plan(
            command=self.command,
            profiles=tuple(self.definition.profiles),
            steps=() if self.command == "start" else tuple(steps),
            cluster=cluster,
            jobflow=options.text("jobflow") if self.command == "submit" else None,
            region=region,
            endpoint=endpoint,
            base_uri=base_uri,
            data_uri=options.text("data-uri"),
            saved_as=posixpath.join(base_uri, "METAJOB.yml") if is_set(options.get("metajob-file")) else None,
            uploads=tuple({upload[:2]: upload for upload in uploads}.values()),
            show_progress=options.is_on("show-progress?"),
            hooks=len(self.definition.hooks),
            values=tuple(traced_values(options)),
            warnings=tuple(dict.fromkeys(warning for scope in self._scopes for warning in scope.warnings)),
            secrets=self._secrets(steps),
        )

    def step_name(self, step: Settings) -> str:
        return Options(self._layers.merged(self._cluster, step)).text("step-name") or "step"

    def _scope(self, cluster: Any, step: Settings) -> Options:
        entries = self._layers.merged(cluster, step)
        self._scopes.append(Options(entries, self._layers.only_arguments(cluster), self._expansion))
        return self._scopes[-1]

    def _require_maps(self, values: Sequence[Any], wanted: str) -> None:
        for value in values:
            if not isinstance(value, Mapping):
                raise InvalidInput(self._problem(f'expected {wanted} to fire, and got "{to_text(value) or "nil"}".'))

    def _problem(self, message: str) -> Problem:
        return Problem(message, str(self.definition.path))

    def _validate(self) -> None:
        found = [*self.missing_settings(), *run_validators(self.definition.validators, self.options)]
        if found:
            secrets = self._secrets([])
            raise ValidationFailed(*(masked_problem(problem, secrets) for problem in found))
        if unlisted := dict.fromkeys(lint.unlisted_arguments(self._steps)):
            raise UnlistedArgument(*unlisted)

    def missing_settings(self) -> Iterator[Problem]:
        options = self.options
        needs_bucket = self.command in ("run", "start", "submit") and options.entries["base-uri"].layer == DEFAULT
        if needs_bucket and not options.text("bucket"):
            yield self._problem("bucket is required: it is where a run on EMR keeps its files and logs.")
        if not options.text("base-uri"):
            yield self._problem("base-uri is required: the job's other paths start at it.")
        if self.command == "submit" and not options.text("jobflow"):
            yield self._problem("submit needs the id of a cluster: --jobflow j-...")
        for step in self._steps:
            if self.command != "start" and not program_key(step):
                advice = "Set runtime-jar, jar-src-path, step-jar, spark or command."
                yield step.problem("step-name", f'the step "{step.text("step-name")}" has no jar to run. {advice}')

    def _plan_steps(self, problems: Problems) -> tuple[list[StepPlan], list[Upload]]:
        steps: list[StepPlan] = []
        uploads: list[Upload] = []
        for options in self._steps:
            with problems.gathering():
                if self.command != "start":
                    uploads += listed_uploads(options, self.options.text("data-uri"))
                if key := program_key(options):
                    step, program = plan_step(options, key, self.options, self._is_local)
                    steps.append(step)
                    uploads += program
        return steps, uploads

    def _cluster_uploads(self) -> list[Upload]:
        if self.command == "submit":
            return []
        options = self.options
        uploads = list(listed_uploads(options, options.text("data-uri")))
        if not self._is_local and (scripts := options.text("scripts-src-path")):
            uploads.append(
                plan_upload(f"{scripts.rstrip('/')}/", options["std-scripts-uri"], "scripts-src-path", options)
            )
        return uploads

    def _missing_bootstrap_scripts(self, cluster: ClusterPlan, uploads: Sequence[Upload]) -> Iterator[Problem]:
        """Report missing bootstrap scripts now, because EMR notices only once the instances are running and billed."""
        scripts = next((upload for upload in uploads if upload.key == "scripts-src-path"), None)
        if scripts is None or not Path(scripts.source).is_dir() or self.definition.hooks:
            return
        is_own_folder = to_text(self.options["run-id"]) in scripts.destination  # any other may hold scripts already
        if not is_own_folder or sum(upload.destination.startswith(scripts.destination) for upload in uploads) > 1:
            return
        for action in cluster.bootstrap_actions:
            folder, _, name = action.path.rpartition("/")
            if folder == scripts.destination and not (path := Path(scripts.source, name)).exists():
                yield action.location.problem(f"the bootstrap action {path} {missing_file(path)}")

    def _require_remaining_used(self) -> None:
        remaining = self.options.entries["remaining"].value
        hook_may_read = self.definition.hooks and "remaining" in self.definition.mentions
        was_read = self.definition.reads_remaining or any("remaining" in scope.resolved for scope in self._scopes)
        if remaining and not hook_may_read and not was_read:
            raise InvalidInput(lint.unused_arguments(self.definition, remaining))

    def _secrets(self, steps: Sequence[StepPlan]) -> frozenset[str]:
        named = [value for scope in self._scopes for value in traced_values(scope)]
        named += [TracedValue(name, value, "") for scope in self._scopes for name, value in scope.environment.items()]
        return find_secrets(named, steps)


def _name_collisions(uploads: Sequence[Upload]) -> Iterator[Problem]:
    """Report two programs with one file name. Under jar-uri, one would overwrite the other."""
    sources: dict[str, str] = {}
    for source, destination, key, location in uploads:
        if key != "upload" and sources.setdefault(destination, source) != source:
            yield location.problem(f"{source} and {sources[destination]} would both be copied to {destination}.")


def _region_and_endpoint(options: Options) -> tuple[str | None, str | None]:
    # `region` was not reserved in Lemur, so a value that is not an AWS region is the job's own.
    named = REGION.fullmatch(options.text("region") or "")
    region, endpoint = named[0] if named else None, options.text("endpoint")
    if endpoint and (standard := _AWS_ENDPOINT.fullmatch(endpoint)):
        return standard[1], None
    if zone := re.match(r"[a-z-]+-\d+", options.text("availability-zone") or ""):
        region = region or zone[0]
    return region, endpoint if endpoint is None or "://" in endpoint else f"https://{endpoint}"
