"""The one resolver: a definition, with the cluster and the steps that it fired, becomes a plan."""

import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tailrace.config.document import missing_file
from tailrace.errors import InvalidInput, Problem, Problems
from tailrace.launch import mistakes
from tailrace.launch.cluster import plan_cluster
from tailrace.launch.definition import Definition, Settings
from tailrace.launch.exits import UnlistedArgument, ValidationFailed
from tailrace.launch.keys import REGION
from tailrace.launch.layers import DEFAULT, Layers
from tailrace.launch.options import Growth, Options
from tailrace.launch.plan import ClusterPlan, Plan, StepPlan, Traced, Upload
from tailrace.launch.secrets import find_secrets, masked_problem
from tailrace.launch.steps import plan_step, program_key
from tailrace.launch.tracing import traced
from tailrace.launch.uploads import listed_uploads, plan_upload
from tailrace.launch.user_code import call_with
from tailrace.launch.validators import failures
from tailrace.launch.values import flatten, is_set, text

ClusterChoice = Settings | Callable[..., Any]
StepsChoice = Sequence[Settings] | Callable[..., Any]

MAX_STEPS = 1000

_ALWAYS_SHOWN = ("app", "run-id", "data-uri", "comment", "username")
_AWS_ENDPOINT = re.compile(r"(?:https://)?elasticmapreduce\.([a-z0-9-]+)\.amazonaws\.com(?:\.cn)?/?")


class Resolver:
    def __init__(self, definition: Definition, cluster: ClusterChoice, steps: StepsChoice) -> None:
        self.definition = definition
        self.command = definition.command
        if self.command == "local":
            definition.add_profiles(["local"])
        self._is_local = self.command in ("local", "dry-run") and "local" in definition.profiles
        self._layers = Layers(definition)
        self._scopes: list[Options] = []
        self._growth = Growth()
        if callable(cluster):
            cluster = call_with(cluster, self._scope({}, {}))
        self._require_tables([cluster], "a cluster")
        self._cluster: Any = cluster
        self.options = self._scope(cluster, {})
        """The whole job's, as validators and hooks are given them."""
        fired = list(flatten(call_with(steps, self.options) if callable(steps) else list(steps)))
        self._require_tables(fired, "steps")
        if len(fired) > MAX_STEPS:
            raise InvalidInput(self._problem(f"the job has {len(fired):,} steps, and the limit is {MAX_STEPS:,}."))
        scopes = [self._scope(cluster, step) for step in fired]
        self._steps = [scope for scope in scopes if not scope.is_on("skip-step?")]
        Problems(
            [*mistakes.unknown_profiles(definition, [cluster, *fired]), *mistakes.misspelled_keys(definition)]
        ).raise_any()

    def plan(self) -> Plan:
        self._validate()
        options, problems = self.options, Problems()
        base_uri = text(options["base-uri"])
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
                cluster = replace(cluster, refusals=(*cluster.refusals, *self._absent_scripts(cluster, uploads)))
        problems.extend(_clashes(uploads))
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
            values=tuple(traced(options)),
            warnings=tuple(dict.fromkeys(warning for scope in self._scopes for warning in scope.warnings)),
            secrets=self._secrets(steps),
        )

    def name_of(self, step: Settings) -> str:
        return Options(self._layers.merged(self._cluster, step)).text("step-name") or "step"

    def _scope(self, cluster: Any, step: Settings) -> Options:
        entries = self._layers.merged(cluster, step)
        self._scopes.append(Options(entries, self._layers.only_arguments(cluster), self._growth))
        return self._scopes[-1]

    def _require_tables(self, values: Sequence[Any], wanted: str) -> None:
        for value in values:
            if not isinstance(value, Mapping):
                raise InvalidInput(self._problem(f'expected {wanted} to fire, and got "{text(value) or "nil"}".'))

    def _problem(self, message: str) -> Problem:
        return Problem(message, str(self.definition.path))

    def _validate(self) -> None:
        found = [*self.missing(), *failures(self.definition.validators, self.options)]
        if found:
            secrets = self._secrets([])
            raise ValidationFailed(*(masked_problem(problem, secrets) for problem in found))
        if unlisted := dict.fromkeys(mistakes.unlisted_arguments(self._steps)):
            raise UnlistedArgument(*unlisted)

    def missing(self) -> Iterator[Problem]:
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

    def _absent_scripts(self, cluster: ClusterPlan, uploads: Sequence[Upload]) -> Iterator[Problem]:
        """EMR finds that a script is missing only once the instances are up and paid for."""
        scripts = next((upload for upload in uploads if upload.key == "scripts-src-path"), None)
        if scripts is None or not Path(scripts.source).is_dir() or self.definition.hooks:
            return
        is_own_folder = text(self.options["run-id"]) in scripts.destination  # any other may hold scripts already
        if not is_own_folder or sum(upload.destination.startswith(scripts.destination) for upload in uploads) > 1:
            return
        for action in cluster.bootstrap_actions:
            folder, _, name = action.path.rpartition("/")
            if folder == scripts.destination and not (path := Path(scripts.source, name)).exists():
                yield action.place.problem(f"the bootstrap action {path} {missing_file(path)}")

    def _require_remaining_used(self) -> None:
        remaining = self.options.entries["remaining"].value
        hook_may_read = self.definition.hooks and "remaining" in self.definition.mentions
        was_read = self.definition.reads_remaining or any("remaining" in scope.settled for scope in self._scopes)
        if remaining and not hook_may_read and not was_read:
            raise InvalidInput(mistakes.unused_arguments(self.definition, remaining))

    def _secrets(self, steps: Sequence[StepPlan]) -> frozenset[str]:
        named = [value for scope in self._scopes for value in traced(scope)]
        named += [Traced(name, value, "") for scope in self._scopes for name, value in scope.environment.items()]
        return find_secrets(named, steps)


def _clashes(uploads: Sequence[Upload]) -> Iterator[Problem]:
    """Two programs with one name would overwrite each other under jar-uri, and a step would run the wrong one."""
    sources: dict[str, str] = {}
    for source, destination, key, place in uploads:
        if key != "upload" and sources.setdefault(destination, source) != source:
            yield place.problem(f"{source} and {sources[destination]} would both be copied to {destination}.")


def _region_and_endpoint(options: Options) -> tuple[str | None, str | None]:
    # To Lemur `region` was a key like any other, so a job may mean something of its own by it.
    named = REGION.fullmatch(options.text("region") or "")
    region, endpoint = named[0] if named else None, options.text("endpoint")
    if endpoint and (standard := _AWS_ENDPOINT.fullmatch(endpoint)):
        return standard[1], None
    if zone := re.match(r"[a-z-]+-\d+", options.text("availability-zone") or ""):
        region = region or zone[0]
    return region, endpoint if endpoint is None or "://" in endpoint else f"https://{endpoint}"
