"""Wrong clocks make no good record late, and real jumps still close windows."""

import random

import pytest

from tailrace.stream.engine.events import EndOfInput, SourceOpened, Tick
from tests.stream.rig import BY_KEY, END, HOUR, MINUTE, NOW, SECOND, START, arrived, at, confirmed, quiet, whole_file

PROMPT = {"size": "1m", "lateness": "0s"}
YEAR = 365 * 24 * HOUR
LIVE = NOW // HOUR * HOUR - START
"""The offset of a whole hour shortly before `NOW`."""

FAST_RECORDS = {
    "one": {300},
    "ten in a row": set(range(300, 310)),
    "the first ten": set(range(10)),
    "the last ten": set(range(590, 600)),
    "one host in twenty": set(random.Random(1).sample(range(600), 30)),
}
BURSTS = {
    "one host in twenty that writes 20 lines at a time": {n for n in range(4000) if 140 <= n % 400 < 160},
    "two nearby runs of ten": {*range(100, 110), *range(113, 123)},
    "bursts of 100": {n for n in range(4000) if 140 <= n % 400 < 240},
    "999 in a row": set(range(16, 1015)),
}


def total(store, key="a"):
    return sum(result["value"] for result in store.results if result["key"] == key)


def live(*offsets):
    return [arrived(at(LIVE + offset), arrival=START + LIVE + offset + 50) for offset in offsets]


@pytest.mark.parametrize("fast", FAST_RECORDS)
@pytest.mark.parametrize("step", [100, SECOND, 5 * MINUTE])
def test_fast_records_make_nothing_late_and_hold_nothing_back(rig, fast, step):
    program = rig.prepare(BY_KEY, window={"size": f"{10 * step}ms", "lateness": "0s"})
    for ahead in (step // 2, 3 * step, 50 * MINUTE + 7, YEAR):
        records = [at(n * step + ahead, "fast") if n in FAST_RECORDS[fast] else at(n * step) for n in range(600)]
        store = rig.run(program, [arrived(*records)])
        assert store.causes == []
        assert total(store) > 540
        assert total(rig.run(program, [END], store)) == 600 - len(FAST_RECORDS[fast])


@pytest.mark.parametrize("burst", BURSTS)
@pytest.mark.parametrize("step", [100, SECOND, 5 * MINUTE])
def test_bursts_from_a_fast_clock_make_nothing_late_and_hold_nothing_back(rig, burst, step):
    program, fast = rig.prepare(BY_KEY, window={"size": f"{10 * step}ms", "lateness": "0s"}), BURSTS[burst]
    for ahead in (3000 * step, YEAR):
        records = [at(n * step + ahead, "fast") if n in fast else at(n * step) for n in range(4000)]
        store = rig.run(program, [arrived(*records)])
        assert store.causes == []
        assert total(store) >= 4000 - len(fast) - 30


def test_a_run_that_ends_within_a_burst_makes_nothing_late(rig):
    burst, pause = [at(HOUR, "fast")] * 50, EndOfInput(NOW, close_windows=False)
    store = rig(BY_KEY, [arrived(*(at(n * SECOND) for n in range(30)), *burst), pause], window=PROMPT)
    rig(BY_KEY, [arrived(*burst, at(30 * SECOND), arrival=NOW + 2 * HOUR), END], store, window=PROMPT)
    assert (total(store), store.causes) == (31, [])


def test_a_backlog_is_safe_from_a_fast_clock_that_happens_to_show_the_time_of_arrival(rig):
    good = [at(NOW - START - HOUR + n * SECOND) for n in range(200)]
    store = rig(BY_KEY, [arrived(*good[:100], *[at(NOW - START, "fast")] * 100, *good[100:]), END], window=PROMPT)
    assert (total(store), store.causes) == (200, [])


def test_a_gap_is_believed_after_1000_records_despite_restarts_and_wrong_clocks(rig):
    after = [at(HOUR + n * SECOND) for n in range(960)]
    fast, stopped = [at(YEAR, "fast")] * 20, at(-YEAR, "stopped")
    store = rig(BY_KEY, [arrived(*confirmed(0), *after[:200], stopped, *fast, *after[200:], *fast[1:])], window=PROMPT)
    assert total(store) == 0
    rig(BY_KEY, [arrived(fast[0])], store, window=PROMPT)
    assert total(store) == 16 + 900
    rig(BY_KEY, [arrived(at(HOUR + 960 * SECOND)), END], store, window=PROMPT)
    assert (total(store), len(store.causes)) == (16 + 961, 1)


def test_a_gap_is_believed_once_the_source_has_been_idle_for_ten_minutes(rig):
    store = rig(BY_KEY, [arrived(*confirmed(0), *confirmed(HOUR)), quiet(10 * MINUTE - 1)], window=PROMPT)
    assert total(store) == 16
    assert total(rig(BY_KEY, [quiet(10 * MINUTE)], store, window=PROMPT)) == 32


def test_a_gap_between_a_backlog_and_live_records_is_believed(rig):
    events = [arrived(*confirmed(0), arrival=START + LIVE), *live(*range(0, 1600, 100))]
    assert total(rig(BY_KEY, events, window=PROMPT)) == 16


def test_a_host_whose_clock_is_slow_holds_nothing_back(rig):
    records = [at(n * SECOND - HOUR, "slow") if n % 5 == 4 else at(n * SECOND) for n in range(630)]
    assert total(rig(BY_KEY, [arrived(*records)], window=PROMPT)) == 480


def test_a_fast_record_at_the_end_makes_no_key_silent(rig):
    records = [*(at(n * SECOND) for n in range(100)), at(50 * MINUTE, "fast")]
    script = BY_KEY + "const checkEmit = () => null"
    assert rig(script, whole_file(*records), alerts={"silence": "10m"}).results == []


def test_the_watermark_never_passes_the_time_of_arrival(rig):
    burst = arrived(*[at(LIVE + HOUR, "fast")] * 100, arrival=START + LIVE + SECOND)
    store = rig(BY_KEY, [burst, *live(2 * SECOND, 3 * SECOND), END], window=PROMPT)
    assert (total(store), store.causes) == (2, [])


def test_a_slow_and_regular_source_is_one_record_behind(rig):
    assert total(rig(BY_KEY, [arrived(*(at(n * 5 * MINUTE) for n in range(20)))], window=PROMPT)) == 18


@pytest.mark.parametrize("count", [1, 5, 40])
def test_a_slow_live_source_closes_each_window_on_time(rig, count):
    offsets = [minute * MINUTE for minute in sorted(random.Random(2).sample(range(-300, 0), count))]
    end = START + LIVE + offsets[-1] + MINUTE + 50
    store = rig(BY_KEY, [*live(*offsets), Tick(end - 1, {"in": end - 1})], window=PROMPT)
    assert total(store) == count - 1
    assert total(rig(BY_KEY, [Tick(end, {"in": end})], store, window=PROMPT)) == count


def test_a_late_record_is_told_how_late_it_is_and_the_advice_works(rig):
    store = rig(BY_KEY, [arrived(*confirmed(10 * MINUTE + 10 * SECOND), at(MINUTE))], window="5m")
    assert store.causes == [
        "late by 4m 10s: its window closed at 00:05:00. Raise window.lateness (now 1m) to accept such records."
    ]
    events = [arrived(*confirmed(15 * MINUTE + 10 * SECOND), at(6 * MINUTE, "delayed")), END]
    rig(BY_KEY, events, store, window={"size": "5m", "lateness": "6m"})
    assert (total(store, "delayed"), len(store.causes)) == (1, 1)


def test_a_clock_that_was_a_year_fast_makes_nothing_late_once_it_is_set_back(rig):
    now = START + LIVE
    store = rig(BY_KEY, [*live(*range(20)), quiet(YEAR), arrived(at(LIVE + SECOND), arrival=NOW + YEAR)], window=PROMPT)
    assert total(store) == 20
    rig(BY_KEY, [SourceOpened("in", now + 5 * SECOND), *live(5 * SECOND, MINUTE), END], store, window=PROMPT)
    assert (total(store), len(store.causes)) == (22, 1)
