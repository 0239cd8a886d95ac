"""One launch on EMR, from the request to the end of its last step."""

import math
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from tailrace.errors import TailraceError
from tailrace.launch.emr.cause import logged_cause, reported_cause
from tailrace.launch.emr.client import EmrClient
from tailrace.launch.emr.request import cluster_request, step_request
from tailrace.launch.exits import JobEnded, Stopped, on_stop_signal, raise_stopped, stop_signals_deferred
from tailrace.launch.plan import Launch, Plan
from tailrace.launch.secrets import masked
from tailrace.launch.uris import file_type

_LOG_DELAY_S = 360  # EMR copies logs to S3 every five minutes
_UNFINISHED = ("PENDING", "RUNNING", "CANCEL_PENDING")
_REACHED: dict[str, Callable[["_ClusterStatus"], object]] = {
    "provisioned": lambda status: status.state != "STARTING",
    "accepted": lambda status: status.cluster.get("MasterPublicDnsName") or status.state in ("RUNNING", "WAITING"),
    "ready": lambda status: status.state not in ("STARTING", "BOOTSTRAPPING"),
}


class _ClusterStatus(NamedTuple):
    cluster: dict[str, Any]
    steps: list[dict[str, Any]]
    """Only the steps that this launch added."""

    @property
    def state(self) -> str:
        return _state(self.cluster)

    @property
    def has_ended(self) -> bool:
        return self.state.startswith("TERMINATED")

    @property
    def reason(self) -> str:
        return str(self.cluster["Status"].get("StateChangeReason", {}).get("Message") or "EMR gives no reason")


class EmrStepResult(NamedTuple):
    state: str | None
    cluster_reason: str
    timed_out: bool


class EmrRun:
    """Submits one plan to EMR, follows it, and cancels it on an interrupt."""

    def __init__(self, plan: Plan, emr: EmrClient, log: Callable[[str], None]) -> None:
        self._plan = plan
        self._emr = emr
        self._log = log
        self._backoff = emr.new_backoff()
        self._cluster_id = ""
        self._step_ids: list[str] = []
        self._logged_states: dict[str, str] = {}

    @property
    def launch(self) -> Launch:
        return Launch(self._plan, self._cluster_id, tuple(self._step_ids))

    def start(self) -> None:
        steps = [step_request(step) for step in self._plan.steps]
        # An interrupted request may still succeed, and then nobody would know the id of the cluster or steps.
        with self.cancelled_on_interrupt(), stop_signals_deferred() as received:
            if self._plan.cluster:
                self._cluster_id = self._emr.create_cluster(cluster_request(self._plan.cluster) | {"Steps": steps})
            elif self._plan.jobflow:
                self._step_ids = self._emr.add_steps(self._plan.jobflow, steps)
                self._cluster_id = self._plan.jobflow
            if received:
                raise Stopped(received[0])

    @contextmanager
    def cancelled_on_interrupt(self) -> Iterator[None]:
        try:
            with on_stop_signal(raise_stopped):
                yield
        except KeyboardInterrupt as interrupt:
            if not self._cluster_id:
                raise
            with stop_signals_deferred():
                outcome = self._cancel()
            raise JobEnded(f"Interrupted. {outcome}", 128 + getattr(interrupt, "number", 2)) from None

    def wait(self) -> None:
        """Wait until the steps have finished or, if the plan has none, until the cluster is ready."""
        if not self._plan.steps:
            self.wait_for_stage("ready")
            return
        status = self._poll_until(self._is_over)
        failed = [step for step in status.steps if _state(step) == "FAILED"]
        if failed:
            raise TailraceError("\n".join(self._describe_failure(step, status) for step in failed))
        if len(status.steps) < len(self._plan.steps) or any(_state(step) != "COMPLETED" for step in status.steps):
            cause = f"The cluster is {status.state}: {status.reason}"
            raise TailraceError(f"Not every step completed on {self._cluster_id}. {cause}")

    def wait_for_stage(self, stage: str) -> None:
        status = self._poll_until(lambda status: _REACHED[stage](status) or status.has_ended)
        if status.state == "TERMINATED_WITH_ERRORS" or (status.state.startswith("TERMINAT") and not self._plan.steps):
            raise TailraceError(f"The cluster {self._cluster_id} is {status.state}: {status.reason}")

    def wait_for_step(self, name: str, timeout_s: float) -> EmrStepResult:
        """Wait until the plan's last step with this name has finished, or the cluster has ended."""

        def named(status: _ClusterStatus) -> dict[str, Any] | None:
            return next((step for step in reversed(status.steps) if step["Name"] == name), None)

        def is_over(status: _ClusterStatus) -> bool:
            return status.has_ended or ((step := named(status)) is not None and _state(step) not in _UNFINISHED)

        status = self._poll_until(is_over, timeout_s)
        step = named(status)
        if step and _state(step) == "FAILED":
            self._log(self._describe_failure(step, status))
        return EmrStepResult(_state(step) if step else None, status.reason, timed_out=not is_over(status))

    def cluster(self) -> dict[str, Any]:
        return self._emr.cluster(self._cluster_id, self._backoff)

    def terminate(self) -> None:
        self._emr.terminate(self._cluster_id)

    def _is_over(self, status: _ClusterStatus) -> bool:
        if any(_state(step) == "FAILED" and step.get("ActionOnFailure") != "CONTINUE" for step in status.steps):
            return True
        finished = sum(_state(step) not in _UNFINISHED for step in status.steps)
        return status.has_ended or finished == len(self._plan.steps)

    def _poll_until(self, is_over: Callable[[_ClusterStatus], object], timeout_s: float = math.inf) -> _ClusterStatus:
        deadline = time.monotonic() + timeout_s
        with self.cancelled_on_interrupt():
            try:
                while not is_over(status := self._poll()) and time.monotonic() < deadline:
                    self._backoff.pause()
            except TailraceError as error:
                raise TailraceError(f"{error}\nThe job goes on without Tailrace, on {self._cluster_id}.") from error
        return status

    def _poll(self) -> _ClusterStatus:
        # Read the cluster first: if it has ended, the steps that are read afterwards are final.
        cluster = self.cluster()
        steps = self._emr.steps(self._cluster_id, self._backoff) if self._plan.steps else []
        if self._plan.cluster:  # others may have added steps since, but not before
            self._step_ids = [step["Id"] for step in steps[: len(self._plan.steps)]]
        own = [step for step in steps if step["Id"] in self._step_ids]
        for label, item in [("cluster", cluster), *((step["Name"], step) for step in own)]:
            if self._logged_states.get(item["Id"]) != _state(item):
                self._logged_states[item["Id"]] = _state(item)
                self._log(f"{time.strftime('%H:%M:%S')} {label} ({item['Id']}): {_state(item)}")
        return _ClusterStatus(cluster, own)

    def _cancel(self) -> str:
        steps = " ".join(self._step_ids)
        try:
            if self._plan.cluster:
                self.terminate()
                return f"The cluster {self._cluster_id} is terminating{steps and f', with the steps {steps}'}."
            unfinished = [found for found in self._step_ids if self._logged_states.get(found, "PENDING") in _UNFINISHED]
            if unfinished:
                self._emr.cancel_steps(self._cluster_id, unfinished)
            return f"EMR was asked to cancel the steps {' '.join(unfinished)}. The cluster {self._cluster_id} stays."
        except TailraceError as error:
            cli_command = (
                f"terminate-clusters --cluster-ids {self._cluster_id}"
                if self._plan.cluster
                else f"cancel-steps --cluster-id {self._cluster_id} --step-ids {steps}"
            )
            return f"{error}\nThe job is still running. To end it: aws emr {cli_command}"

    def _describe_failure(self, step: dict[str, Any], status: _ClusterStatus) -> str:
        cause = reported_cause(step)
        if log_uri := status.cluster.get("LogUri"):
            logs = f"{re.sub('^s3[an]:', 's3:', log_uri).rstrip('/')}/{self._cluster_id}"
            cause += self._cause_from_logs(logs, step["Id"], worth_waiting=not cause)
        lines = [f'The step "{step["Name"]}" ({step["Id"]}) failed on {self._cluster_id}.', "Probable cause:"]
        return "\n".join(masked([*lines, *(f"  {line}" for line in cause or ["unknown"])], self._plan.secrets))

    def _cause_from_logs(self, logs: str, step_id: str, worth_waiting: bool) -> list[str]:
        folder, deadline = f"{logs}/steps/{step_id}", time.monotonic() + _LOG_DELAY_S
        try:
            found = logged_cause(folder, self._plan.region)
            # A cluster that has written no log by now is not going to.
            if found is None and worth_waiting and file_type(logs, self._plan.region):
                self._log("The step has failed. Waiting for its logs to reach S3; Ctrl-C skips that.")
                while found is None and time.monotonic() < deadline:
                    self._backoff.pause()
                    found = logged_cause(folder, self._plan.region)
        except TailraceError as error:
            return [str(error)]
        except KeyboardInterrupt:
            found = None
        return found or [f"no log tells yet; EMR copies them to {folder}/"]


def _state(described: dict[str, Any]) -> str:
    return str(described["Status"]["State"])
