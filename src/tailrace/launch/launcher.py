"""What happens when a definition fires. A Clojure definition does so part-way through, and may go on to wait."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from tailrace.errors import InvalidInput, Problems, TailraceError
from tailrace.launch.definition import Definition, Settings
from tailrace.launch.emr.limits import refusals
from tailrace.launch.exits import JobEnded
from tailrace.launch.options import Options
from tailrace.launch.plan import Launch, Plan
from tailrace.launch.resolve import ClusterChoice, Resolver, StepsChoice
from tailrace.launch.secrets import masked, masked_problem
from tailrace.launch.transfer import Transfers, missing_sources
from tailrace.launch.user_code import arities, call
from tailrace.launch.values import Keyword

if TYPE_CHECKING:
    from tailrace.launch.emr.flow import Flow


class Fired(BaseException):
    """Ends the reading of a definition, past any `catch` in it."""

    def __init__(self, cluster: ClusterChoice, steps: StepsChoice) -> None:
        self.cluster = cluster
        self.steps = steps


class Audience:
    """Who a definition fires at. This one stops it there, so that nothing after the firing runs."""

    def fire(self, definition: Definition, cluster: ClusterChoice, steps: StepsChoice) -> None:
        raise Fired(cluster, steps)

    def wait_for_stage(self, stage: str) -> None:
        """There is something to wait for only on EMR."""

    def wait_for_step(self, step: Settings, timeout_s: float) -> dict[Keyword, Any] | None:
        return None

    def cluster(self) -> dict[str, Any]:
        """As EMR describes it."""
        return {}

    def terminate(self) -> None:
        """There is a cluster to end only on EMR."""


class DryRun(Audience):
    def __init__(self) -> None:
        self.plans: list[Plan] = []

    def fire(self, definition: Definition, cluster: ClusterChoice, steps: StepsChoice) -> None:
        self.plans.append(checked_plan(Resolver(definition, cluster, steps)))


def checked_plan(resolver: Resolver) -> Plan:
    """A plan that its backend can take, as far as can be told without contacting anything."""
    plan = resolver.plan()
    for_emr = [] if plan.command == "local" else list(refusals(plan))
    is_dry = plan.command == "dry-run"
    # A hook may be what makes a file, and a jar need not be built yet to look at a plan.
    due = [upload for upload in plan.uploads if not plan.hooks and (upload.key == "upload" or not is_dry)]
    faults = [*missing_sources(due), *([] if is_dry else for_emr)]
    Problems(masked_problem(fault, plan.secrets) for fault in faults).raise_any()
    if not is_dry:
        return plan
    ahead = [*missing_sources(plan.uploads), *([] if "local" in plan.profiles else for_emr)]
    warnings = (replace(problem, message=f"run would refuse this: {problem.message}") for problem in ahead)
    return replace(plan, warnings=(*plan.warnings, *(masked_problem(warning, plan.secrets) for warning in warnings)))


class Launcher(Audience):
    def __init__(
        self, wait: bool, poll_interval: timedelta, say: Callable[[str], None], launched: Callable[[Launch], None]
    ) -> None:
        self.last: Launch | None = None
        self._wait = wait
        self._poll_interval = poll_interval
        self._say = say
        self._launched = launched
        self._resolver: Resolver | None = None
        self._flow: Flow | None = None

    def fire(self, definition: Definition, cluster: ClusterChoice, steps: StepsChoice) -> None:
        resolver = self._resolver = Resolver(definition, cluster, steps)
        plan = checked_plan(resolver)
        for warning in plan.warnings:
            self._say(str(warning))
        with _without_secrets(plan):
            if plan.command == "local":
                self._run_here(definition, plan, resolver.options)
            else:
                self._run_on_emr(definition, plan, resolver.options)

    def wait_for_stage(self, stage: str) -> None:
        if self._flow:
            self._flow.wait_for_stage(stage)

    def wait_for_step(self, step: Settings, timeout_s: float) -> dict[Keyword, Any] | None:
        if self._flow and self._resolver and self._flow.launch.plan.steps:
            outcome = self._flow.wait_for_step(self._resolver.name_of(step), timeout_s)
            return {Keyword(key): value for key, value in outcome.items()}
        return None

    def cluster(self) -> dict[str, Any]:
        return self._flow.cluster() if self._flow else {}

    def terminate(self) -> None:
        if self._flow:
            self._flow.terminate()

    def _run_here(self, definition: Definition, plan: Plan, options: Options) -> None:
        from tailrace.launch import local

        local.check_steps(plan)
        with local.fresh_folder(plan, definition.path, self._say):
            finish_hooks = _start_hooks(definition, options)
            Transfers(plan.region, self._say).stage(plan)
            self.last = Launch(plan)
            local.run_steps(plan, self._say)
            finish_hooks()

    def _run_on_emr(self, definition: Definition, plan: Plan, options: Options) -> None:
        transfers = Transfers(plan.region, self._say)
        s3 = transfers.s3  # first, because it says so if the extra is missing
        from tailrace.launch.emr.client import Emr
        from tailrace.launch.emr.flow import Flow

        flow = self._flow = Flow(plan, Emr(plan.region, plan.endpoint, self._poll_interval, self._say), s3, self._say)
        finish_hooks = _start_hooks(definition, options)
        transfers.stage(plan)
        with flow.undone_on_interrupt() if self._wait else nullcontext():
            flow.start()
            self.last = flow.launch
            definition.context["jobflow-id"] = flow.launch.cluster_id
            self._launched(flow.launch)
            finish_hooks()
            if self._wait:
                flow.wait()
                self.last = flow.launch


def _start_hooks(definition: Definition, options: Options) -> Callable[[], None]:
    """Call the hooks that take one argument, and give back what calls those that take two, in reverse order."""
    results = [(hook, call(hook, options) if 1 in arities(hook) else None) for hook in definition.hooks]

    def finish() -> None:
        for hook, result in reversed(results):
            if 2 in arities(hook):
                call(hook, options, result)

    return finish


@contextmanager
def _without_secrets(plan: Plan) -> Iterator[None]:
    """AWS and web servers quote requests in their errors."""
    try:
        yield
    except TailraceError as error:
        if (safe := masked(str(error), plan.secrets)) == str(error):
            raise
        raise (InvalidInput(safe) if isinstance(error, InvalidInput) else JobEnded(safe, error.exit_code)) from None
