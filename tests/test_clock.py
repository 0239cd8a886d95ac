import pytest

from tailrace.clock import DAY_MS, SteadyClock

START, YEAR = 1_700_000_000_000, 365 * DAY_MS


def errors(*steps):
    """Each step is (seconds since the start, the system clock's error). Returns the steady clock's error at each."""
    clock = SteadyClock(START, 0)
    return [clock.read(START + at * 1000 + error, at * 1000) - START - at * 1000 for at, error in steps]


@pytest.mark.parametrize("step", [YEAR, -YEAR, 10_000])
def test_a_brief_step_is_ignored_each_time(step):
    assert errors((100, step), (159, step), (160, 0), (200, step), (250, step)) == [0] * 5


@pytest.mark.parametrize("step", [YEAR, -YEAR])
def test_a_lasting_step_is_taken_after_a_minute_and_its_undoing_at_once(step):
    assert errors((100, step), (160, step), (161, 0)) == [0, step, 0]


def test_a_process_that_started_under_a_wrong_clock_takes_the_correction_soon():
    assert errors((5, -YEAR), (14, -YEAR), (15, -YEAR)) == [0, 0, -YEAR]


def test_small_corrections_are_followed_at_once():
    assert errors((1, 1500), (2, 3000), (3, 2900)) == [1500, 3000, 2900]
