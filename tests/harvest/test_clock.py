"""Schedules and a script's recovery, on a clock that the test moves."""

import asyncio
from contextlib import closing
from datetime import UTC, datetime, timedelta
from math import inf

import pytest

from tailrace.harvest.run import ScriptRunner
from tailrace.harvest.schedule import parse_schedule
from tailrace.harvest.script import HarvestScript
from tailrace.harvest.settings import HarvestSettings
from tailrace.harvest.supervisor import ScriptSupervisor, StartLimiter, healthy_after_s
from tailrace.harvest.timer import Clock, ScheduleTimer
from tailrace.pipeline.health import Health
from tailrace.store.journal import Journal
from tailrace.store.writer import Store

START = datetime(2027, 3, 26, 10, tzinfo=UTC)
YEAR_S = 365 * 86_400


class FakeTime:
    def __init__(self):
        self.elapsed = self.error = 0
        self.sleeps = []
        self.clock = Clock(
            lambda: START + timedelta(seconds=self.elapsed + self.error), lambda: self.elapsed, self.sleep
        )

    async def sleep(self, seconds):
        self.sleeps.append(seconds)
        end = self.elapsed + seconds
        await until(lambda: self.elapsed >= end)


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.005)


def polls(schedule, seconds, errors, last=START):
    """The elapsed seconds at which polls start, if the system clock is wrong by `errors[second]` from then on."""
    time, started = FakeTime(), []
    timer = ScheduleTimer(parse_schedule(schedule), UTC, last, time.clock)
    for time.elapsed in range(seconds + 1):
        time.error = errors.get(time.elapsed, time.error)
        if timer.seconds_left() <= 0:
            timer.start_run()
            started.append(time.elapsed)
            timer.skip_missed()
    return started


@pytest.mark.parametrize("errors", [{}, {3: YEAR_S, 8: 0}, {3: -YEAR_S, 8: 0}, {3: -30}, {3: -YEAR_S}, {3: YEAR_S}])
def test_an_interval_ignores_every_step_of_the_clock(errors):
    assert polls("2s", 20, errors) == list(range(2, 21, 2))


@pytest.mark.parametrize(
    ("errors", "expected"),
    [
        ({70: YEAR_S, 75: 0}, [60, 70, 120, 180]),
        ({70: -YEAR_S, 75: 0}, [60, 120, 180]),
        ({70: -3600}, [60, 120, 180]),
        ({61: -5}, [60, 125]),  # the minute that comes twice has one poll
    ],
)
def test_a_time_of_day_goes_on_after_a_step_of_the_clock(errors, expected):
    assert polls("* * * * *", 180, errors) == expected


@pytest.mark.parametrize("schedule", ["1m", "* * * * *"])
def test_a_last_poll_that_was_saved_under_a_fast_clock_delays_nothing(schedule):
    assert polls(schedule, 120, {}, last=START + timedelta(seconds=YEAR_S)) == [60, 120]


@pytest.mark.parametrize("schedule", ["7m", "3am", "monday", "*/5 * * * *"])
@pytest.mark.parametrize("took", [0, 300, 420, 86_400, 400 * 86_400 + 1])
def test_the_next_poll_is_never_in_the_past_however_long_a_run_took(schedule, took):
    time = FakeTime()
    timer = ScheduleTimer(parse_schedule(schedule), UTC, START, time.clock)
    time.elapsed = took
    timer.skip_missed()
    assert 0 < timer.seconds_left() <= 7 * 86_400


def test_a_script_that_is_meant_to_end_is_not_healthy_just_for_running_long():
    assert healthy_after_s(HarvestSettings(), next_poll_in_s=5) == 60
    assert healthy_after_s(HarvestSettings(), next_poll_in_s=3600) == 3600
    assert healthy_after_s(HarvestSettings(max_runtime_s=timedelta(hours=1)), next_poll_in_s=0) == inf


@pytest.mark.parametrize(("seconds", "is_failing"), [(59, True), (60, False)])
def test_a_restarted_script_is_failing_until_it_has_run_for_a_minute(tmp_path, seconds, is_failing):
    source = b"test -e started || { touch started; exit 3; }; while true; do echo up; sleep 1; done"
    script, time = HarvestScript("tail", HarvestSettings(), source, (), tmp_path), FakeTime()

    async def supervise(store):
        journal, stopping = Journal(store, echo=lambda entry: None), asyncio.Event()
        health = Health(journal, str, lambda *_: None, lambda *_: None)
        runner, part = ScriptRunner(script, journal, {}, ()), health.of("script")
        supervisor = ScriptSupervisor(
            runner, journal, stopping, StartLimiter(), None, UTC, part, lambda: None, clock=time.clock
        )
        committing, running = map(asyncio.create_task, [journal.keep_committing(), supervisor.keep_running()])
        await until(lambda: time.sleeps == [1])
        time.elapsed += 1
        await until(lambda: journal.counters["raw"])
        assert health.failures
        time.elapsed += seconds
        await asyncio.sleep(0.02)  # the sleeper's turn
        stopping.set()
        await running
        committing.cancel()
        return health.failures

    with closing(Store("/b")) as store:
        assert bool(asyncio.run(supervise(store))) == is_failing
