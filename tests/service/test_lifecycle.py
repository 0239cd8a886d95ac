import pytest

from tailrace.service.buckets.lifecycle import Lifecycle


def report(lifecycle, *, run_is_failing=False, runs_elsewhere=False):
    return lifecycle.report(run_is_failing=run_is_failing, runs_elsewhere=runs_elsewhere)


def retry_delay(lifecycle, now):
    return next(delay for delay in range(100) if lifecycle.is_due_to_start(now + delay, placement_changed=False))


def test_failures_in_a_row_wait_longer_and_a_long_run_clears_them():
    lifecycle, delays = Lifecycle(), []
    for start, end in [(0, 1), (10, 11), (20, 21), (30, 1000)]:
        lifecycle.on_started(start)
        lifecycle.on_run_ended(end)
        lifecycle.on_failed("the disk is full", end)
        delays.append(retry_delay(lifecycle, end))
    assert delays == [1, 2, 4, 1] and report(lifecycle) == ("stopped", "the disk is full")


def test_only_a_waiting_bucket_tries_again_at_once_when_the_placement_changes():
    lifecycle = Lifecycle()
    lifecycle.on_claim_refused("no node has taken it yet", 0)
    assert lifecycle.is_due_to_start(0, placement_changed=True) and retry_delay(lifecycle, 0) == 5
    lifecycle.on_failed("the disk is full", 0)
    assert not lifecycle.is_due_to_start(0, placement_changed=True)
    lifecycle.on_suspended()
    assert not lifecycle.is_due_to_start(1000, placement_changed=True)


def test_users_see_failing_and_standby_and_a_refused_edit_outlasts_a_change_of_state():
    lifecycle = Lifecycle()
    lifecycle.on_claim_refused("an asset is missing", 0)
    assert report(lifecycle) == ("waiting", "It does not run here: an asset is missing.")
    assert report(lifecycle, runs_elsewhere=True) == ("standby", None)
    lifecycle.edit_problem = "unknown key"
    lifecycle.on_started(0)
    assert report(lifecycle, runs_elsewhere=True) == ("running", "unknown key")
    assert report(lifecycle, run_is_failing=True) == ("failing", "unknown key")


def test_a_running_bucket_changes_state_only_once_its_run_has_ended():
    lifecycle = Lifecycle()
    lifecycle.on_started(0)
    with pytest.raises(RuntimeError, match="a running bucket cannot become suspended"):
        lifecycle.on_suspended()
    lifecycle.on_run_ended(1)
    lifecycle.on_suspended()
    assert report(lifecycle) == ("suspended", None)
