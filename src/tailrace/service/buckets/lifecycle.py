"""Which state a served bucket is in, and why. Nothing here does I/O, and callers pass in the time.

    INVALID     no version of the bucket can run
    SUSPENDED   by a command, or by its own document
    WAITING     it may not run on this node now; the placement is asked again every few seconds
    STOPPED     its run has ended or could not start; after a failure it is retried with a backoff
    RUNNING     it has a run, and leaves this state only for STOPPED, when that run has ended

Users see two more states, which `Lifecycle.report` derives from these: `failing` and `standby`.
"""

from enum import StrEnum

from tailrace.retry import LONGEST_DELAY, backoff
from tailrace.service.status import LastError, ReportedState

CLAIM_INTERVAL_S = 5


class BucketState(StrEnum):
    INVALID = "invalid"
    SUSPENDED = "suspended"
    WAITING = "waiting"
    STOPPED = "stopped"
    RUNNING = "running"


# Each attempt to start decides the state afresh, so an idle state may lead to any other.
_TRANSITIONS = dict.fromkeys(BucketState, frozenset(BucketState)) | {
    BucketState.RUNNING: frozenset([BucketState.STOPPED])
}


class Lifecycle:
    """The state machine of one `ServedBucket`, which alone calls its `on_…` transitions."""

    def __init__(self) -> None:
        self.state = BucketState.INVALID
        self.edit_problem: str | None = None
        """Why the latest edit was refused. The last good version may still run."""
        self.last_error: LastError | None = None
        self._reason: str | None = None
        self._retry_at: float | None = None
        self._started_at = 0.0
        self._failures = 0

    def report(self, *, run_is_failing: bool, runs_elsewhere: bool) -> tuple[ReportedState, str | None]:
        """Return the state that users see, and the problem to show with it."""
        if self.state is BucketState.RUNNING and run_is_failing:
            return "failing", self.edit_problem
        if self.state is BucketState.WAITING and runs_elsewhere:
            return "standby", self.edit_problem
        return self.state.value, self.edit_problem or self._reason

    def is_due_to_start(self, now: float, *, placement_changed: bool) -> bool:
        if self._retry_at is None:
            return False
        return self._retry_at <= now or (placement_changed and self.state is BucketState.WAITING)

    def cancel_retry(self) -> None:
        self._retry_at = None

    def on_no_version(self) -> None:
        self._enter(BucketState.INVALID)

    def on_suspended(self) -> None:
        self._enter(BucketState.SUSPENDED)

    def on_claim_refused(self, reason: str, now: float) -> None:
        self._enter(BucketState.WAITING, f"It does not run here: {reason}.", now + CLAIM_INTERVAL_S)

    def on_ownership_revoked(self, now: float) -> None:
        self._enter(BucketState.WAITING, retry_at=now)

    def on_started(self, now: float) -> None:
        self._enter(BucketState.RUNNING)
        self._started_at = now

    def on_run_ended(self, now: float) -> None:
        """A run that lasted longer than the longest backoff clears the count of failures."""
        self._enter(BucketState.STOPPED)
        if now - self._started_at > LONGEST_DELAY.total_seconds():
            self._failures = 0

    def on_failed(self, reason: str, now: float) -> None:
        self._failures += 1
        self._enter(BucketState.STOPPED, reason, now + backoff(self._failures).total_seconds())

    def on_unable_to_start(self, reason: str) -> None:
        """Only an edit or a reset can help, so there is no retry."""
        self._enter(BucketState.STOPPED, reason)

    def _enter(self, state: BucketState, reason: str | None = None, retry_at: float | None = None) -> None:
        if state not in _TRANSITIONS[self.state]:
            raise RuntimeError(f"a {self.state} bucket cannot become {state}")
        self.state, self._reason, self._retry_at = state, reason, retry_at
