"""Calls to EMR, each with the retries that are safe for it.

RunJobFlow and AddJobFlowSteps take no idempotency token, so boto3's own retries could start the work twice, and are
turned off. Such a call is repeated only when EMR surely did not act on it.
"""

import time
import uuid
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from itertools import count
from typing import Any, TypeVar

from tailrace.errors import TailraceError
from tailrace.launch.interrupts import on_stop_signal, stop
from tailrace.launch.s3 import aws_client, explained

# isort: split
from botocore.exceptions import ClientError, ConnectTimeoutError, EndpointConnectionError, HTTPClientError, SSLError

T = TypeVar("T")

LAUNCH_TAG = "tailrace:launch"
_THROTTLING = (
    "Throttling",
    "ThrottlingException",
    "ThrottledException",
    "TooManyRequestsException",
    "RequestLimitExceeded",
)
_ATTEMPTS_WHEN_THROTTLED = 20
_ATTEMPTS_WHEN_UNREACHABLE = 4
_SEARCHES = 6  # EMR's lists can lag behind what it has accepted
_CLOCK_SKEW = timedelta(minutes=15)


class Pace:
    """The pause between two calls. It only ever grows, and grows faster after trouble."""

    def __init__(self, first: timedelta) -> None:
        self.seconds = first.total_seconds()

    def pause(self, *, troubled: bool = False) -> None:
        growth, longest = (1.5, 120) if troubled else (1.1, 30)
        self.seconds = max(self.seconds, min(self.seconds * growth, longest))
        time.sleep(self.seconds)


def _is_throttling(error: Exception) -> bool:
    return isinstance(error, ClientError) and error.response["Error"].get("Code") in _THROTTLING


def _was_not_sent(error: Exception) -> bool:
    return isinstance(error, EndpointConnectionError | ConnectTimeoutError)


def _is_unanswered(error: Exception) -> bool:
    """Whether EMR may or may not have acted."""
    if isinstance(error, ClientError):
        return error.response["ResponseMetadata"]["HTTPStatusCode"] >= 500 and not _is_throttling(error)
    return isinstance(error, HTTPClientError | SSLError)


class Emr:
    def __init__(self, region: str | None, endpoint: str | None, pause: timedelta, say: Callable[[str], None]) -> None:
        self._client = aws_client("emr", region, endpoint, attempts=1)
        self._first_pause = pause
        self._say = say

    def new_pace(self) -> Pace:
        return Pace(self._first_pause)

    def create_cluster(self, request: dict[str, Any]) -> str:
        tag = {"Key": LAUNCH_TAG, "Value": uuid.uuid4().hex}
        tagged = request | {"Tags": [*request.get("Tags", []), tag]}
        since = datetime.now(UTC) - _CLOCK_SKEW

        def find(pace: Pace) -> str | None:
            recent = self._pages("list_clusters", "Clusters", pace, CreatedAfter=since)
            namesakes = (cluster["Id"] for cluster in recent if cluster["Name"] == request["Name"])
            described = (self.cluster(found, pace, patient=False) for found in namesakes)
            return next((cluster["Id"] for cluster in described if tag in cluster.get("Tags", [])), None)

        action = f'Starting the cluster "{request["Name"]}"'
        return self._at_most_once(action, lambda: str(self._client.run_job_flow(**tagged)["JobFlowId"]), find)

    def add_steps(self, cluster_id: str, steps: list[dict[str, Any]]) -> list[str]:
        def listed(pace: Pace) -> list[dict[str, Any]]:
            return self.steps(cluster_id, pace, patient=False)

        with on_stop_signal(stop):
            earlier = {step["Id"] for step in listed(self.new_pace())}
        wanted = [(step["Name"], step["HadoopJarStep"].get("Args", [])) for step in steps]

        def find(pace: Pace) -> list[str] | None:
            new = [step for step in listed(pace) if step["Id"] not in earlier]
            ours = [step["Id"] for step in new if (step["Name"], step["Config"].get("Args", [])) in wanted]
            return ours if len(ours) == len(steps) else None

        def add() -> list[str]:
            return list(self._client.add_job_flow_steps(JobFlowId=cluster_id, Steps=steps)["StepIds"])

        return self._at_most_once(f"Adding steps to {cluster_id}", add, find)

    def cluster(self, cluster_id: str, pace: Pace, *, patient: bool = True) -> dict[str, Any]:
        return dict(self._repeatable("describe_cluster", pace, patient=patient, ClusterId=cluster_id)["Cluster"])

    def steps(self, cluster_id: str, pace: Pace, *, patient: bool = True) -> list[dict[str, Any]]:
        """Oldest first."""
        return self._pages("list_steps", "Steps", pace, patient=patient, ClusterId=cluster_id)[::-1]

    def terminate(self, cluster_id: str) -> None:
        self._repeatable("terminate_job_flows", self.new_pace(), patient=False, JobFlowIds=[cluster_id])

    def cancel_steps(self, cluster_id: str, step_ids: list[str]) -> None:
        self._repeatable("cancel_steps", self.new_pace(), patient=False, ClusterId=cluster_id, StepIds=step_ids)

    def _pages(self, call: str, key: str, pace: Pace, *, patient: bool = False, **request: Any) -> list[dict[str, Any]]:
        page = self._repeatable(call, pace, patient=patient, **request)
        items = list(page[key])
        while page.get("Marker"):
            page = self._repeatable(call, pace, patient=patient, Marker=page["Marker"], **request)
            items += page[key]
        return items

    def _repeatable(self, call: str, pace: Pace, *, patient: bool, **request: Any) -> Any:
        """A patient call outlasts any outage: the cluster goes on working meanwhile."""
        attempts = count(1)
        with explained(f"EMR's {call}"):
            while True:
                try:
                    return getattr(self._client, call)(**request)
                except Exception as error:
                    is_passing = _is_throttling(error) or _was_not_sent(error) or _is_unanswered(error)
                    if not is_passing or not (patient or next(attempts) < _attempts_for(error)):
                        raise
                    self._slow_down(error, pace)

    def _at_most_once(self, action: str, send: Callable[[], T], find: Callable[[Pace], T | None]) -> T:
        pace, attempts = self.new_pace(), count(1)
        with explained(action):
            while True:
                try:
                    return send()
                except Exception as error:
                    if _is_unanswered(error):
                        return self._outcome(action, find, error)
                    if not (_is_throttling(error) or _was_not_sent(error)) or next(attempts) >= _attempts_for(error):
                        raise
                    with on_stop_signal(stop):  # nothing has been made yet, so it is safe to leave
                        self._slow_down(error, pace)

    def _outcome(self, action: str, find: Callable[[Pace], T | None], error: Exception) -> T:
        self._say(f"{action} got no clear answer. Looking for its result.")
        pace = self.new_pace()
        for _ in range(_SEARCHES):
            try:
                if found := find(pace):
                    return found
            except TailraceError:
                break
            pace.pause(troubled=True)
        raise TailraceError(
            f"{action} got no clear answer ({error}), and no result of it can be found. "
            "It was not repeated, so that nothing runs twice. Look in EMR's console before you try again."
        )

    def _slow_down(self, error: Exception, pace: Pace) -> None:
        self._say("EMR is throttling; slowing down." if _is_throttling(error) else f"Trying again after: {error}")
        pace.pause(troubled=True)


def _attempts_for(error: Exception) -> int:
    return _ATTEMPTS_WHEN_THROTTLED if _is_throttling(error) else _ATTEMPTS_WHEN_UNREACHABLE
