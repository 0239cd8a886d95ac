"""Windows on event time, by example. test_watermark.py has the wrong clocks."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tailrace.stream.engine.events import EndOfInput, SourceEnded, SourceOpened, Tick
from tests.stream.rig import (
    BY_KEY,
    END,
    HOUR,
    MINUTE,
    NOW,
    SECOND,
    START,
    Store,
    arrived,
    at,
    confirmed,
    quiet,
    whole_file,
)

PROMPT = {"size": "1m", "lateness": "0s"}


def counts(store):
    return [((result["start"] - START) // SECOND, result["value"]) for result in store.results]


def late(store):
    assert all(cause.startswith("late") for cause in store.causes)
    return len(store.causes)


def test_old_events_fall_in_their_own_windows_whatever_today_is(rig):
    assert rig(BY_KEY, whole_file(at(0), at(9 * SECOND)), window="1s").results == [
        {"key": "a", "value": 1, "start": START + offset, "end": START + offset + SECOND} for offset in (0, 9 * SECOND)
    ]


def test_one_event_and_the_end_of_the_file_give_one_result(rig):
    assert counts(rig(BY_KEY, whole_file(at(0)), window="1m")) == [(0, 1)]


def test_without_a_time_a_record_counts_at_its_arrival(rig):
    [result] = rig("const map = () => ({mapKey: 1})", whole_file({}), window="1s").results
    assert result["start"] == NOW


def test_an_idle_source_closes_its_window_when_the_summary_says_it_will(rig):
    store = rig(BY_KEY, [arrived(at(0), at(1), *confirmed(10 * SECOND))], window="1m")
    assert (store.summary.open_windows, store.summary.wake_at_ms) == (1, NOW + 110 * SECOND)
    assert rig(BY_KEY, [quiet(110 * SECOND - 1)], store, window="1m").results == []
    assert counts(rig(BY_KEY, [quiet(110 * SECOND)], store, window="1m")) == [(0, 18)]
    assert (store.summary.open_windows, store.summary.wake_at_ms) == (0, None)


def test_a_source_with_a_backlog_is_not_idle(rig):
    assert rig(BY_KEY, [arrived(at(0), at(1)), Tick(NOW + HOUR, {})], window="1m").results == []


def test_the_slowest_source_holds_back_the_watermark_until_it_ends(rig):
    ahead = [SourceOpened("slow"), arrived(at(0), *confirmed(5 * MINUTE)), arrived(at(1), at(2), source="slow")]
    store = rig(BY_KEY, ahead, window=PROMPT)
    assert store.results == []
    assert counts(rig(BY_KEY, [SourceEnded("slow")], store, window=PROMPT)) == [(0, 3)]


def test_an_idle_source_that_never_gave_a_time_neither_holds_windows_nor_makes_records_late(rig):
    events = [SourceOpened("idle"), quiet(1, "idle"), arrived(at(0), at(1), *confirmed(2 * MINUTE))]
    store = rig(BY_KEY, events, window=PROMPT)
    assert (counts(store), store.causes) == ([(0, 2)], [])


@given(index=st.integers(0, 5))
def test_one_wrong_timestamp_makes_nothing_late(rig, index):
    records = [at(second * SECOND) for second in range(5)]
    records.insert(index, at(100 * HOUR))
    store = rig(BY_KEY, whole_file(*records), window=PROMPT)
    assert (counts(store), store.causes) == ([(0, 5), (100 * 3600, 1)], [])


def test_a_wrong_first_timestamp_on_live_input_makes_nothing_late(rig):
    store = rig(BY_KEY, [arrived(at(12 * HOUR)), quiet(3 * SECOND), arrived(at(0), at(1), at(2))], window="5m")
    assert store.causes == []
    assert counts(rig(BY_KEY, [arrived(at(0)), quiet(6 * MINUTE)], window="5m")) == [(0, 1)]


def test_a_wrong_first_timestamp_makes_nothing_late_even_after_a_long_idle_time_and_a_restart(rig):
    store = rig(BY_KEY, [arrived(at(12 * HOUR)), quiet(HOUR)], window="5m")
    assert counts(store) == [(12 * 3600, 1)]
    rig(BY_KEY, [arrived(at(0), at(1), at(2), at(7 * MINUTE), arrival=NOW + HOUR), END], store, window="5m")
    assert (counts(store)[1:], store.causes) == ([(0, 3), (300, 1)], [])


@pytest.mark.parametrize("script", [BY_KEY, BY_KEY + "const update = (key, n) => n + 1"], ids=["sliced", "whole"])
def test_a_window_reported_on_a_wrong_first_timestamp_is_not_reported_again(rig, script):
    window = {"size": "2m", "slide": "1m"}
    store = rig(script, [arrived(at(2 * HOUR)), quiet(HOUR)], window=window)
    rig(script, [arrived(at(0), at(1), at(HOUR), arrival=NOW + HOUR), quiet(HOUR + 1)], store, window=window)
    rig(script, [arrived(at(2 * HOUR), at(2 * HOUR + MINUTE), arrival=NOW + HOUR), END], store, window=window)
    assert counts(store) == [(7140, 1), (7200, 1), (-60, 2), (0, 2), (3540, 1), (3600, 1), (7260, 1)]
    assert late(store) == 2


def test_a_wrong_first_timestamp_does_not_reopen_the_reported_windows_of_another_source(rig):
    other = arrived(at(0), at(1), *confirmed(10 * MINUTE), source="other")
    store = rig(BY_KEY, [arrived(at(12 * HOUR)), other, quiet(SECOND)], window=PROMPT)
    assert counts(store) == [(0, 2)]
    rig(BY_KEY, [arrived(at(2), at(5 * MINUTE)), END], store, window=PROMPT)
    assert (counts(store), late(store)) == ([(0, 2), (300, 1), (600, 16), (12 * 3600, 1)], 1)


def test_a_wrong_timestamp_in_a_run_of_one_record_makes_nothing_late_in_the_next(rig):
    store = Store()
    for offset in (12 * HOUR, 0, 1, *[6 * MINUTE] * 15):
        events = [arrived(at(offset)), SourceEnded("in"), EndOfInput(NOW, close_windows=False)]
        rig(BY_KEY, events, store, window="1m")
    assert (counts(store), store.causes) == ([(0, 2)], [])


def test_a_jump_counts_once_the_next_records_confirm_it(rig):
    store = rig(BY_KEY, [arrived(at(0), at(1), *confirmed(5 * HOUR), at(2))], window=PROMPT)
    assert (counts(store), late(store)) == ([(0, 2)], 1)


def test_a_stop_leaves_windows_open_and_the_end_reports_each_only_once(rig):
    store = rig(BY_KEY, [arrived(at(0)), EndOfInput(NOW, close_windows=False)], window="1m")
    assert (store.results, store.summary.open_windows) == ([], 1)
    store = rig(BY_KEY, whole_file(at(1)), rig(BY_KEY, [END], store, window="1m"), window="1m")
    assert (counts(store), late(store)) == ([(0, 1)], 1)
