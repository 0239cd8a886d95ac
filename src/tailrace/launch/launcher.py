"""What happens when a job definition fires, which is Lemur's word for submitting a cluster and its steps.

A YAML or Python job fires once, at its end. A Clojure job fires wherever it calls `fire!`, and may then go on.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING

from tailrace.errors import InvalidInput, Problems, TailraceError
from tailrace.launch.emr.limits import limit_problems
from tailrace.launch.exits import JobEnded
from tailrace.launch.job.definition import JobDefinition
from tailrace.launch.job.user_code import arities, call
from tailrace.launch.plan import Launch, Plan
from tailrace.launch.planner.options import Options
from tailrace.launch.planner.resolver import ClusterChoice, Resolver, StepsChoice
from tailrace.launch.secrets import masked, masked_problem
from tailrace.launch.transfer import FileCopier, missing_sources

if TYPE_CHECKING:
    from tailrace.launch.emr.run import EmrRun


class JobFired(BaseException):
    """Stops the loading of a definition at the point where it fires. No `catch` in the definition sees it."""

    def __init__(self, cluster: ClusterChoice, steps: StepsChoice) -> None:
        self.cluster = cluster
        self.steps = steps


class FireHandler:
    """Receives a definition's cluster and steps. This base class launches nothing, and stops the definition there."""

    resolver: Resolver | None = None
    emr_run: "EmrRun | None" = None
    """The latest launch on EMR, which the rest of the definition may wait for."""

    def fire(self, definition: JobDefinition, cluster: ClusterChoice, steps: StepsChoice) -> None:
        raise JobFired(cluster, steps)


class DryRunHandler(FireHandler):
    def __init__(self) -> None:
        self.plans: list[Plan] = []

    def fire(self, definition: JobDefinition, cluster: ClusterChoice, steps: StepsChoice) -> None:
        self.plans.append(checked_plan(Resolver(definition, cluster, steps)))


def checked_plan(resolver: Resolver) -> Plan:
    """Resolve a plan, and check it for its backend as far as is possible without a network request."""
    plan = resolver.plan()
    for_emr = [] if plan.command == "local" else list(limit_problems(plan))
    is_dry = plan.command == "dry-run"
    # A hook may create a file, and a dry run does not need the jar to be built yet.
    required_uploads = [upload for upload in plan.uploads if not plan.hooks and (upload.key == "upload" or not is_dry)]
    problems = [*missing_sources(required_uploads), *([] if is_dry else for_emr)]
    Problems(masked_problem(fault, plan.secrets) for fault in problems).raise_any()
    if not is_dry:
        return plan
    later_problems = [*missing_sources(plan.uploads), *([] if "local" in plan.profiles else for_emr)]
    warnings = (replace(problem, message=f"run would refuse this: {problem.message}") for problem in later_problems)
    return replace(plan, warnings=(*plan.warnings, *(masked_problem(warning, plan.secrets) for warning in warnings)))


class Launcher(FireHandler):
    """Runs what a definition fires: the hooks, the uploads, and the steps on this machine or on EMR."""

    def __init__(
        self, wait: bool, poll_interval: timedelta, log: Callable[[str], None], on_launch: Callable[[Launch], None]
    ) -> None:
        self.last: Launch | None = None
        self._wait = wait
        self._poll_interval = poll_interval
        self._log = log
        self._on_launch = on_launch

    def fire(self, definition: JobDefinition, cluster: ClusterChoice, steps: StepsChoice) -> None:
        resolver = self.resolver = Resolver(definition, cluster, steps)
        plan = checked_plan(resolver)
        for warning in plan.warnings:
            self._log(str(warning))
        with _without_secrets(plan):
            if plan.command == "local":
                self._run_locally(definition, plan, resolver.options)
            else:
                self._run_on_emr(definition, plan, resolver.options)

    def _run_locally(self, definition: JobDefinition, plan: Plan, options: Options) -> None:
        from tailrace.launch import local

        local.check_steps(plan)
        with local.fresh_folder(plan, definition.path, self._log):
            finish_hooks = _start_hooks(definition, options)
            FileCopier(plan.region, self._log).stage(plan)
            self.last = Launch(plan)
            local.run_steps(plan, self._log)
            finish_hooks()

    def _run_on_emr(self, definition: JobDefinition, plan: Plan, options: Options) -> None:
        from tailrace.launch.emr.client import EmrClient
        from tailrace.launch.emr.run import EmrRun

        run = self.emr_run = EmrRun(
            plan, EmrClient(plan.region, plan.endpoint, self._poll_interval, self._log), self._log
        )
        finish_hooks = _start_hooks(definition, options)
        FileCopier(plan.region, self._log).stage(plan)
        with run.cancelled_on_interrupt() if self._wait else nullcontext():
            run.start()
            self.last = run.launch
            self._on_launch(run.launch)
            finish_hooks()
            if self._wait:
                run.wait()
                self.last = run.launch


def _start_hooks(definition: JobDefinition, options: Options) -> Callable[[], None]:
    """Call the hooks that take one argument. Return a function that calls those that take two, in reverse order."""
    results = [(hook, call(hook, options) if 1 in arities(hook) else None) for hook in definition.hooks]

    def finish() -> None:
        for hook, result in reversed(results):
            if 2 in arities(hook):
                call(hook, options, result)

    return finish


@contextmanager
def _without_secrets(plan: Plan) -> Iterator[None]:
    """Mask secrets in errors, because AWS and web servers quote the request in theirs."""
    try:
        yield
    except TailraceError as error:
        if (safe := masked(str(error), plan.secrets)) == str(error):
            raise
        raise (InvalidInput(safe) if isinstance(error, InvalidInput) else JobEnded(safe, error.exit_code)) from None
