"""Calls to EMR, each with the retries that are safe for it.

RunJobFlow and AddJobFlowSteps take no idempotency token, so boto3's own retries could start the work twice, and are
turned off. Such a call is repeated only when EMR surely did not act on it.
"""

import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from itertools import count
from typing import Any, TypeVar

from tailrace.errors import TailraceError, needs_extra
from tailrace.launch.exits import on_stop_signal, raise_stopped

with needs_extra("aws", "Launching on EMR"):
    from botocore import exceptions as failures
    from botocore.config import Config

    from tailrace.fs.s3 import aws_client

T = TypeVar("T")

LAUNCH_TAG = "tailrace:launch"
_CONFIG = Config(retries={"mode": "standard", "total_max_attempts": 1}, connect_timeout=15)
_THROTTLING = (
    "Throttling",
    "ThrottlingException",
    "ThrottledException",
    "TooManyRequestsException",
    "RequestLimitExceeded",
)
_ATTEMPTS_WHEN_THROTTLED = 20
_ATTEMPTS_WHEN_UNREACHABLE = 4
_FIND_ATTEMPTS = 6  # EMR's lists can lag behind what it has accepted
_CLOCK_SKEW = timedelta(minutes=15)


class PollBackoff:
    """The pause between two calls. It never shrinks, and grows faster after an error."""

    def __init__(self, first: timedelta) -> None:
        self.seconds = first.total_seconds()

    def pause(self, *, after_error: bool = False) -> None:
        growth, max_seconds = (1.5, 120) if after_error else (1.1, 30)
        self.seconds = max(self.seconds, min(self.seconds * growth, max_seconds))
        time.sleep(self.seconds)


def _is_throttling(error: Exception) -> bool:
    return isinstance(error, failures.ClientError) and error.response["Error"].get("Code") in _THROTTLING


def _was_not_sent(error: Exception) -> bool:
    return isinstance(error, failures.EndpointConnectionError | failures.ConnectTimeoutError)


def _is_ambiguous(error: Exception) -> bool:
    """Whether the error leaves it unknown if EMR acted on the request."""
    if isinstance(error, failures.ClientError):
        return error.response["ResponseMetadata"]["HTTPStatusCode"] >= 500 and not _is_throttling(error)
    return isinstance(error, failures.HTTPClientError | failures.SSLError)


class EmrClient:
    def __init__(self, region: str | None, endpoint: str | None, pause: timedelta, log: Callable[[str], None]) -> None:
        self._client = aws_client("emr", _CONFIG, region, endpoint)
        self._first_pause = pause
        self._log = log

    def new_backoff(self) -> PollBackoff:
        return PollBackoff(self._first_pause)

    def create_cluster(self, request: dict[str, Any]) -> str:
        tag = {"Key": LAUNCH_TAG, "Value": uuid.uuid4().hex}
        tagged = request | {"Tags": [*request.get("Tags", []), tag]}
        since = datetime.now(UTC) - _CLOCK_SKEW

        def find(backoff: PollBackoff) -> str | None:
            recent = self._pages("list_clusters", "Clusters", backoff, CreatedAfter=since)
            same_name = (cluster["Id"] for cluster in recent if cluster["Name"] == request["Name"])
            described = (self.cluster(found, backoff, retry_forever=False) for found in same_name)
            return next((cluster["Id"] for cluster in described if tag in cluster.get("Tags", [])), None)

        action = f'Starting the cluster "{request["Name"]}"'
        return self._at_most_once(action, lambda: str(self._client.run_job_flow(**tagged)["JobFlowId"]), find)

    def add_steps(self, cluster_id: str, steps: list[dict[str, Any]]) -> list[str]:
        def listed(backoff: PollBackoff) -> list[dict[str, Any]]:
            return self.steps(cluster_id, backoff, retry_forever=False)

        with on_stop_signal(raise_stopped):
            earlier = {step["Id"] for step in listed(self.new_backoff())}
        wanted = [(step["Name"], step["HadoopJarStep"].get("Args", [])) for step in steps]

        def find(backoff: PollBackoff) -> list[str] | None:
            new = [step for step in listed(backoff) if step["Id"] not in earlier]
            ours = [step["Id"] for step in new if (step["Name"], step["Config"].get("Args", [])) in wanted]
            return ours if len(ours) == len(steps) else None

        def add() -> list[str]:
            return list(self._client.add_job_flow_steps(JobFlowId=cluster_id, Steps=steps)["StepIds"])

        return self._at_most_once(f"Adding steps to {cluster_id}", add, find)

    def cluster(self, cluster_id: str, backoff: PollBackoff, *, retry_forever: bool = True) -> dict[str, Any]:
        return dict(
            self._call_with_retries("describe_cluster", backoff, retry_forever=retry_forever, ClusterId=cluster_id)[
                "Cluster"
            ]
        )

    def steps(self, cluster_id: str, backoff: PollBackoff, *, retry_forever: bool = True) -> list[dict[str, Any]]:
        """The cluster's steps, oldest first."""
        return self._pages("list_steps", "Steps", backoff, retry_forever=retry_forever, ClusterId=cluster_id)[::-1]

    def terminate(self, cluster_id: str) -> None:
        self._call_with_retries("terminate_job_flows", self.new_backoff(), retry_forever=False, JobFlowIds=[cluster_id])

    def cancel_steps(self, cluster_id: str, step_ids: list[str]) -> None:
        self._call_with_retries(
            "cancel_steps", self.new_backoff(), retry_forever=False, ClusterId=cluster_id, StepIds=step_ids
        )

    def _pages(
        self, call: str, key: str, backoff: PollBackoff, *, retry_forever: bool = False, **request: Any
    ) -> list[dict[str, Any]]:
        page = self._call_with_retries(call, backoff, retry_forever=retry_forever, **request)
        items = list(page[key])
        while page.get("Marker"):
            page = self._call_with_retries(call, backoff, retry_forever=retry_forever, Marker=page["Marker"], **request)
            items += page[key]
        return items

    def _call_with_retries(self, call: str, backoff: PollBackoff, *, retry_forever: bool, **request: Any) -> Any:
        """Make an idempotent call. With `retry_forever` it outlasts any outage, as the cluster keeps working."""
        attempts = count(1)
        with _errors_described_as(f"EMR's {call}"):
            while True:
                try:
                    return getattr(self._client, call)(**request)
                except Exception as error:
                    is_transient = _is_throttling(error) or _was_not_sent(error) or _is_ambiguous(error)
                    if not is_transient or not (retry_forever or next(attempts) < _attempts_for(error)):
                        raise
                    self._back_off(error, backoff)

    def _at_most_once(self, action: str, send: Callable[[], T], find: Callable[[PollBackoff], T | None]) -> T:
        backoff, attempts = self.new_backoff(), count(1)
        with _errors_described_as(action):
            while True:
                try:
                    return send()
                except Exception as error:
                    if _is_ambiguous(error):
                        return self._find_result(action, find, error)
                    if not (_is_throttling(error) or _was_not_sent(error)) or next(attempts) >= _attempts_for(error):
                        raise
                    with on_stop_signal(raise_stopped):  # nothing has been made yet, so it is safe to leave
                        self._back_off(error, backoff)

    def _find_result(self, action: str, find: Callable[[PollBackoff], T | None], error: Exception) -> T:
        self._log(f"{action} got no clear answer. Looking for its result.")
        backoff = self.new_backoff()
        for _ in range(_FIND_ATTEMPTS):
            try:
                if found := find(backoff):
                    return found
            except TailraceError:
                break
            backoff.pause(after_error=True)
        raise TailraceError(
            f"{action} got no clear answer ({error}), and no result of it can be found. "
            "It was not repeated, so that nothing runs twice. Look in EMR's console before you try again."
        )

    def _back_off(self, error: Exception, backoff: PollBackoff) -> None:
        self._log("EMR is throttling; slowing down." if _is_throttling(error) else f"Trying again after: {error}")
        backoff.pause(after_error=True)


def _attempts_for(error: Exception) -> int:
    return _ATTEMPTS_WHEN_THROTTLED if _is_throttling(error) else _ATTEMPTS_WHEN_UNREACHABLE


@contextmanager
def _errors_described_as(action: str) -> Iterator[None]:
    try:
        yield
    except (failures.BotoCoreError, failures.ClientError, ValueError) as error:
        raise TailraceError(f"{action} failed: {error}") from error
