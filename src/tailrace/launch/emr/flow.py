"""A plan on EMR, from the request to the end of its last step."""

import math
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from tailrace.errors import TailraceError
from tailrace.launch.emr.cause import logged_cause, reported_cause
from tailrace.launch.emr.client import Emr
from tailrace.launch.emr.request import cluster_request, step_request
from tailrace.launch.exits import JobEnded
from tailrace.launch.interrupts import Stopped, on_stop_signal, stop, stop_signals_held
from tailrace.launch.plan import Launch, Plan
from tailrace.launch.s3 import S3
from tailrace.launch.secrets import masked

_LOG_DELAY_S = 360  # EMR copies logs to S3 every five minutes
_UNFINISHED = ("PENDING", "RUNNING", "CANCEL_PENDING")
_REACHED: dict[str, Callable[["Status"], object]] = {
    "provisioned": lambda status: status.state != "STARTING",
    "accepted": lambda status: status.cluster.get("MasterPublicDnsName") or status.state in ("RUNNING", "WAITING"),
    "ready": lambda status: status.state not in ("STARTING", "BOOTSTRAPPING"),
}


class Status(NamedTuple):
    cluster: dict[str, Any]
    steps: list[dict[str, Any]]
    """Only this launch's."""

    @property
    def state(self) -> str:
        return _state(self.cluster)

    @property
    def has_ended(self) -> bool:
        return self.state.startswith("TERMINATED")

    @property
    def reason(self) -> str:
        return str(self.cluster["Status"].get("StateChangeReason", {}).get("Message") or "EMR gives no reason")


class Flow:
    def __init__(self, plan: Plan, emr: Emr, s3: S3, say: Callable[[str], None]) -> None:
        self._plan = plan
        self._emr = emr
        self._s3 = s3
        self._say = say
        self._pace = emr.new_pace()
        self._cluster_id = ""
        self._step_ids: list[str] = []
        self._shown: dict[str, str] = {}

    @property
    def launch(self) -> Launch:
        return Launch(self._plan, self._cluster_id, tuple(self._step_ids))

    def start(self) -> None:
        steps = [step_request(step) for step in self._plan.steps]
        # A request that is cut short may still succeed, and nobody would know the id of what it made.
        with self.undone_on_interrupt(), stop_signals_held() as received:
            if self._plan.cluster:
                self._cluster_id = self._emr.create_cluster(cluster_request(self._plan.cluster) | {"Steps": steps})
            elif self._plan.jobflow:
                self._step_ids = self._emr.add_steps(self._plan.jobflow, steps)
                self._cluster_id = self._plan.jobflow
            if received:
                raise Stopped(received[0])

    @contextmanager
    def undone_on_interrupt(self) -> Iterator[None]:
        try:
            with on_stop_signal(stop):
                yield
        except KeyboardInterrupt as interrupt:
            if not self._cluster_id:
                raise
            with stop_signals_held():
                outcome = self._undo()
            raise JobEnded(f"Interrupted. {outcome}", 128 + getattr(interrupt, "number", 2)) from None

    def wait(self) -> None:
        """Until the steps have finished or, without steps, until the cluster is ready for some."""
        if not self._plan.steps:
            self.wait_for_stage("ready")
            return
        status = self._watch(self._is_over)
        failed = [step for step in status.steps if _state(step) == "FAILED"]
        if failed:
            raise TailraceError("\n".join(self._failure(step, status) for step in failed))
        if len(status.steps) < len(self._plan.steps) or any(_state(step) != "COMPLETED" for step in status.steps):
            cause = f"The cluster is {status.state}: {status.reason}"
            raise TailraceError(f"Not every step completed on {self._cluster_id}. {cause}")

    def wait_for_stage(self, stage: str) -> None:
        status = self._watch(lambda status: _REACHED[stage](status) or status.has_ended)
        if status.state == "TERMINATED_WITH_ERRORS" or (status.state.startswith("TERMINAT") and not self._plan.steps):
            raise TailraceError(f"The cluster {self._cluster_id} is {status.state}: {status.reason}")

    def wait_for_step(self, name: str, timeout_s: float) -> dict[str, Any]:
        """The outcome, in the keys that Lemur's `wait-on-step` gave it."""

        def named(status: Status) -> dict[str, Any] | None:
            return next((step for step in reversed(status.steps) if step["Name"] == name), None)

        def is_over(status: Status) -> bool:
            return status.has_ended or ((step := named(status)) is not None and _state(step) not in _UNFINISHED)

        if all(step.name != name for step in self._plan.steps):
            return {"success": False}
        status = self._watch(is_over, timeout_s)
        step = named(status)
        if not is_over(status):
            return {"success": False, "timeout": True}
        if step and _state(step) == "COMPLETED":
            return {"success": True}
        if step and _state(step) == "FAILED":
            self._say(self._failure(step, status))
        return {"success": False, "step-status-detail": step and _state(step), "job-status-detail": status.reason}

    def cluster(self) -> dict[str, Any]:
        return self._emr.cluster(self._cluster_id, self._pace)

    def terminate(self) -> None:
        self._emr.terminate(self._cluster_id)

    def _is_over(self, status: Status) -> bool:
        if any(_state(step) == "FAILED" and step.get("ActionOnFailure") != "CONTINUE" for step in status.steps):
            return True
        finished = sum(_state(step) not in _UNFINISHED for step in status.steps)
        return status.has_ended or finished == len(self._plan.steps)

    def _watch(self, is_over: Callable[[Status], object], timeout_s: float = math.inf) -> Status:
        deadline = time.monotonic() + timeout_s
        with self.undone_on_interrupt():
            try:
                while not is_over(status := self._poll()) and time.monotonic() < deadline:
                    self._pace.pause()
            except TailraceError as error:
                raise TailraceError(f"{error}\nThe job goes on without Tailrace, on {self._cluster_id}.") from error
        return status

    def _poll(self) -> Status:
        # The cluster first: once it has ended, the steps that are read after it are final.
        cluster = self.cluster()
        steps = self._emr.steps(self._cluster_id, self._pace) if self._plan.steps else []
        if self._plan.cluster:  # others may have added steps since, but not before
            self._step_ids = [step["Id"] for step in steps[: len(self._plan.steps)]]
        own = [step for step in steps if step["Id"] in self._step_ids]
        for label, item in [("cluster", cluster), *((step["Name"], step) for step in own)]:
            if self._shown.get(item["Id"]) != _state(item):
                self._shown[item["Id"]] = _state(item)
                self._say(f"{time.strftime('%H:%M:%S')} {label} ({item['Id']}): {_state(item)}")
        return Status(cluster, own)

    def _undo(self) -> str:
        steps = " ".join(self._step_ids)
        try:
            if self._plan.cluster:
                self.terminate()
                return f"The cluster {self._cluster_id} is terminating{steps and f', with the steps {steps}'}."
            unfinished = [found for found in self._step_ids if self._shown.get(found, "PENDING") in _UNFINISHED]
            if unfinished:
                self._emr.cancel_steps(self._cluster_id, unfinished)
            return f"EMR was asked to cancel the steps {' '.join(unfinished)}. The cluster {self._cluster_id} stays."
        except TailraceError as error:
            by_hand = (
                f"terminate-clusters --cluster-ids {self._cluster_id}"
                if self._plan.cluster
                else f"cancel-steps --cluster-id {self._cluster_id} --step-ids {steps}"
            )
            return f"{error}\nThe job is still running. To end it: aws emr {by_hand}"

    def _failure(self, step: dict[str, Any], status: Status) -> str:
        cause = reported_cause(step)
        if log_uri := status.cluster.get("LogUri"):
            logs = f"{re.sub('^s3[an]:', 's3:', log_uri).rstrip('/')}/{self._cluster_id}"
            cause += self._from_logs(logs, step["Id"], worth_waiting=not cause)
        lines = [f'The step "{step["Name"]}" ({step["Id"]}) failed on {self._cluster_id}.', "Probable cause:"]
        return "\n".join(masked([*lines, *(f"  {line}" for line in cause or ["unknown"])], self._plan.secrets))

    def _from_logs(self, logs: str, step_id: str, worth_waiting: bool) -> list[str]:
        folder, deadline = f"{logs}/steps/{step_id}", time.monotonic() + _LOG_DELAY_S
        try:
            found = logged_cause(self._s3, folder)
            # A cluster that has written no log by now is not going to.
            if found is None and worth_waiting and self._s3.kind_at(logs):
                self._say("The step has failed. Waiting for its logs to reach S3; Ctrl-C skips that.")
                while found is None and time.monotonic() < deadline:
                    self._pace.pause()
                    found = logged_cause(self._s3, folder)
        except TailraceError as error:
            return [str(error)]
        except KeyboardInterrupt:
            found = None
        return found or [f"no log tells yet; EMR copies them to {folder}/"]


def _state(described: dict[str, Any]) -> str:
    return str(described["Status"]["State"])
