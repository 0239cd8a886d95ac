"""Lemur's `emr` namespace: steps and bootstrap actions as values, and the cluster that the job has fired at."""

from collections.abc import Callable
from functools import partial
from typing import Any

from tailrace.launch.definition import Definition
from tailrace.launch.exits import JobEnded
from tailrace.launch.launcher import Audience
from tailrace.launch.lemur.libraries import keyed
from tailrace.launch.values import Keyword, text, words

STAGES = ("provisioned", "accepted", "ready")


def emr_words(definition: Definition, audience: Audience) -> dict[str, Callable[..., Any]]:
    def on_own_cluster(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(cluster_id: str | None, *arguments: Any) -> Any:
            if cluster_id != definition.context.get("jobflow-id"):
                raise ValueError(f"{text(cluster_id)} is not this job's cluster, which is (context-get :jobflow-id)")
            return function(*arguments)

        return call

    def wait_on_step(name: str, timeout_s: float, _interval_s: float = 0) -> dict[Keyword, Any] | None:
        return audience.wait_for_step({"step-name": name}, float(timeout_s))

    def wait_and_exit(name: str, timeout_s: float) -> None:
        if (outcome := wait_on_step(name, timeout_s)) is None:
            return
        if outcome.get(Keyword("timeout")):
            raise JobEnded(f'The wait is over, and the step "{name}" is still running.', 255)
        if outcome[Keyword("success")]:
            raise JobEnded(f'The step "{name}" completed.', 0)
        raise JobEnded(f'The step "{name}" did not complete.', 1 if "step-status-detail" in outcome else 2)

    about_cluster: dict[str, Callable[..., Any]] = {
        **{f"wait-until-{stage}": partial(audience.wait_for_stage, stage) for stage in STAGES},
        "wait-on-step": wait_on_step,
        "wait-and-exit": wait_and_exit,
        "jobflow-status": lambda: audience.cluster().get("Status", {}).get("State"),
        "jobflow-master": lambda: audience.cluster().get("MasterPublicDnsName"),
        "terminate-flow-id": audience.terminate,
    }
    values: dict[str, Callable[..., Any]] = {
        "bootstrap": lambda *name_path_args: list(name_path_args),
        "step-config": _step_config,
        "debug-step-config": lambda: None,
    }
    return values | {name: on_own_cluster(function) for name, function in about_cluster.items()}


def _step_config(name: str, alive: bool, jar: str, main_class: str | None, args: Any, *more: Any) -> dict[Keyword, Any]:
    step = {
        "step-name": name,
        "keep-alive?": alive,
        "step-jar": jar,
        "main-class": main_class,
        "args-order": [Keyword("args.positional")],
        "args.positional": [word.replace("${", "$${") for word in words(args)],  # Lemur filled nothing in here
    }
    return {Keyword(key): value for key, value in [*step.items(), *keyed(more)]}
