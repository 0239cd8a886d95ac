"""Lemur's `emr` namespace: steps and bootstrap actions as values, and functions on the running cluster."""

from collections.abc import Callable
from functools import partial
from typing import Any

from tailrace.launch.exits import JobEnded
from tailrace.launch.job.definition import Settings
from tailrace.launch.job.values import Keyword, to_strings, to_text
from tailrace.launch.launcher import FireHandler
from tailrace.launch.lemur.libraries import key_value_pairs

STAGES = ("provisioned", "accepted", "ready")


class EmrFunctions:
    """Lemur's functions on the cluster that the job has fired. They do nothing in a local run or a dry run."""

    def __init__(self, handler: FireHandler, context: dict[str, Any]) -> None:
        self._handler = handler
        self._context = context

    def functions(self) -> dict[str, Callable[..., Any]]:
        on_cluster: dict[str, Callable[..., Any]] = {
            **{f"wait-until-{stage}": partial(self.wait_for_stage, stage) for stage in STAGES},
            "wait-on-step": lambda name, timeout_s, _interval_s=0: self.wait_for_step({"step-name": name}, timeout_s),
            "wait-and-exit": self._wait_and_exit,
            "jobflow-status": lambda: self._describe_cluster().get("Status", {}).get("State"),
            "jobflow-master": lambda: self._describe_cluster().get("MasterPublicDnsName"),
            "terminate-flow-id": lambda: self._handler.emr_run.terminate() if self._handler.emr_run else None,
        }
        return {
            "bootstrap": lambda *name_path_args: list(name_path_args),
            "step-config": _step_config,
            "debug-step-config": lambda: None,
            **{name: self._taking_cluster_id(function) for name, function in on_cluster.items()},
        }

    def cluster_id(self) -> Any:
        run = self._handler.emr_run
        return (run and run.launch.cluster_id) or self._context.get("jobflow-id")

    def wait_for_stage(self, stage: str) -> None:
        if run := self._handler.emr_run:
            run.wait_for_stage(stage)

    def wait_for_step(self, step: Settings, timeout_s: float) -> dict[Keyword, Any] | None:
        """Return the result in the keys that Lemur's `wait-on-step` used."""
        run, resolver, timeout_s = self._handler.emr_run, self._handler.resolver, float(timeout_s)
        if not (run and resolver and run.launch.plan.steps):
            return None
        name, details = resolver.step_name(step), dict[str, Any]()
        if any(planned.name == name for planned in run.launch.plan.steps):
            result = run.wait_for_step(name, timeout_s)
            if result.timed_out:
                details = {"timeout": True}
            elif result.state == "COMPLETED":
                details = {"success": True}
            else:
                details = {"step-status-detail": result.state, "job-status-detail": result.cluster_reason}
        return {Keyword(key): value for key, value in ({"success": False} | details).items()}

    def _wait_and_exit(self, name: str, timeout_s: float) -> None:
        if (result := self.wait_for_step({"step-name": name}, timeout_s)) is None:
            return
        if result.get(Keyword("timeout")):
            raise JobEnded(f'The wait is over, and the step "{name}" is still running.', 255)
        if result[Keyword("success")]:
            raise JobEnded(f'The step "{name}" completed.', 0)
        raise JobEnded(f'The step "{name}" did not complete.', 1 if "step-status-detail" in result else 2)

    def _describe_cluster(self) -> dict[str, Any]:
        return self._handler.emr_run.cluster() if self._handler.emr_run else {}

    def _taking_cluster_id(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(cluster_id: str | None, *arguments: Any) -> Any:
            if cluster_id != self.cluster_id():
                raise ValueError(f"{to_text(cluster_id)} is not this job's cluster, which is (context-get :jobflow-id)")
            return function(*arguments)

        return call


def _step_config(name: str, alive: bool, jar: str, main_class: str | None, args: Any, *more: Any) -> dict[Keyword, Any]:
    step = {
        "step-name": name,
        "keep-alive?": alive,
        "step-jar": jar,
        "main-class": main_class,
        "args-order": [Keyword("args.positional")],
        "args.positional": [word.replace("${", "$${") for word in to_strings(args)],  # Lemur did not interpolate these
    }
    return {Keyword(key): value for key, value in [*step.items(), *key_value_pairs(more)]}
