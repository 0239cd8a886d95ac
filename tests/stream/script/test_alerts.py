import pytest

from tailrace.stream.engine.events import SourceOpened
from tests.stream.rig import BY_KEY, END, HOUR, MINUTE, NOW, SECOND, arrived, at, quiet, whole_file

AT_FIVE = BY_KEY + "const checkEmit = (key, count) => count >= 5 ? {count} : null;"
NEVER = BY_KEY + "const checkEmit = () => null;"
EACH_MATCH = BY_KEY + "function update(key, state, value) { emit({value}); return 0; }"


def minutes_counting(*counts):
    return [at(minute * MINUTE + i) for minute, count in enumerate(counts) for i in range(count)]


def statuses(store):
    return [alert["status"] for alert in store.results]


def ids(store):
    return [alert["alert_id"] for alert in store.results]


def test_an_episode_fires_once_and_resolves_under_the_same_id(rig):
    store = rig(AT_FIVE, whole_file(*minutes_counting(6, 7, 0, 5)), window="1m", alerts={"cooldown": "3m"})
    first, again = ids(store)[0], ids(store)[2]
    assert store.results[:2] == [
        {"alert_id": first, "status": status, "key": "a", "time": time, "details": {"count": 6}}
        for status, time in [("firing", "2022-01-08T00:01:00.000Z"), ("resolved", "2022-01-08T00:03:00.000Z")]
    ]
    assert statuses(store)[2:] == ["firing"]
    assert again != first
    assert store.counts["suppressed"] == 1


def test_firing_comes_as_the_threshold_is_crossed_even_across_a_restart(rig):
    settings = {"window": "10m", "alerts": {}}
    store = rig(AT_FIVE, [arrived(*minutes_counting(3)), quiet(1)], **settings)
    assert store.results == []
    rig(AT_FIVE, [arrived(*minutes_counting(2)), quiet(2), quiet(3)], store, **settings)
    assert [(alert["status"], alert["details"]) for alert in store.results] == [("firing", {"count": 5})]
    rig(AT_FIVE, [quiet(15 * MINUTE)], store, **settings)
    assert (statuses(store), store.counts["suppressed"]) == (["firing"], 0)
    rig(AT_FIVE, [quiet(store.summary.wake_at_ms - NOW)], store, **settings)
    assert statuses(store) == ["firing", "resolved"]
    assert set(ids(store)) == set(ids(rig(AT_FIVE, whole_file(*minutes_counting(5)), **settings)))


def test_an_early_firing_does_not_change_the_windows_state(rig):
    script = BY_KEY + "function checkEmit(key, count) { reset(key); return count >= 3 ? {count} : null; }"
    events = [arrived(at(0), at(1)), quiet(1), arrived(at(2)), END]
    assert [alert["details"] for alert in rig(script, events, window="1m", alerts={}).results] == [{"count": 3}]


def test_repeats_within_the_cooldown_are_counted_and_not_sent(rig):
    store = rig(EACH_MATCH, whole_file(*(at(i * SECOND) for i in range(200))), alerts={"cooldown": "1h"})
    assert (statuses(store), store.counts["suppressed"]) == (["firing"], 199)


def test_an_episode_that_outlasts_its_cooldown_fires_again_under_its_id(rig):
    store = rig(AT_FIVE, whole_file(*minutes_counting(*[5] * 7)), window="1m", alerts={"cooldown": "3m"})
    assert (statuses(store), len(set(ids(store)))) == (["firing"] * 3, 1)


def test_a_key_that_flaps_fires_once_in_a_cooldown_even_across_a_restart(rig):
    settings, records = {"window": "1m", "alerts": {"cooldown": "6m"}}, minutes_counting(5, 1, 5, 1, 5, 5, 5, 1)
    store = rig(AT_FIVE, whole_file(*records[12:]), rig(AT_FIVE, [arrived(*records[:12])], **settings), **settings)
    sent = [(alert["status"], alert["time"][11:16]) for alert in store.results]
    assert sent == [("firing", "00:01"), ("resolved", "00:02"), ("firing", "00:07"), ("resolved", "00:08")]
    assert ids(store)[0] == ids(store)[1] != ids(store)[2] == ids(store)[3]
    assert store.counts["suppressed"] == 3


def test_without_windows_too_the_cooldown_outlasts_an_episode(rig):
    script = BY_KEY + "const update = (k, s, v) => v; const checkEmit = (k, load) => load > 9 ? {load} : null;"
    loads = [(0, 10), (1, 1), (2, 10), (3, 1), (40 * MINUTE, 1), (61 * MINUTE, 10)]
    events = [event for time, load in loads for event in (arrived(at(time, value=load)), quiet(1))]
    assert statuses(rig(script, events[:-2], alerts={})) == ["firing", "resolved"]
    assert statuses(rig(script, events, alerts={})) == ["firing", "resolved", "firing"]


def test_without_resolve_the_cooldown_holds_over_a_gap(rig):
    store = rig(AT_FIVE, whole_file(*minutes_counting(5, 0, 5)), window="1m", alerts={"resolve": False})
    assert statuses(store) == ["firing"]


def test_without_windows_a_tick_with_no_emission_resolves(rig):
    script = BY_KEY + "const update = (k, s, v) => v; const checkEmit = (k, load) => load > 9 ? {load} : null;"
    events = [arrived(at(0, value=10)), quiet(1), quiet(2), arrived(at(3, value=1)), quiet(4)]
    assert statuses(rig(script, events, alerts={})) == ["firing", "resolved"]


def test_each_host_that_falls_silent_gets_its_alert_even_if_all_input_has_stopped(rig):
    settings = {"alerts": {"silence": "10m"}}
    store = rig(NEVER, [arrived(at(0, "a"), at(0, "b"), at(4 * MINUTE, "b")), quiet(6 * MINUTE)], **settings)
    assert [(alert["status"], alert["key"]) for alert in store.results] == [("silent", "a")]
    rig(NEVER, [quiet(HOUR), arrived(at(HOUR + 5 * MINUTE, "a"), arrival=NOW + HOUR)], store, **settings)
    assert [(alert["status"], alert["key"]) for alert in store.results[1:]] == [("silent", "b"), ("resolved", "a")]
    assert store.results[1]["details"] == {"last_seen": "2022-01-08T00:04:00.000Z"}
    assert ids(store)[0] == ids(store)[2] != ids(store)[1]


@pytest.mark.parametrize("held_by", [[], [SourceOpened("unread")]])
@pytest.mark.parametrize("gap", [30 * MINUTE, 3 * HOUR])
def test_a_gap_is_noticed_however_long_it_is_and_whatever_holds_the_watermark_back(rig, gap, held_by):
    events = [*held_by, *whole_file(at(0), at(MINUTE), *(at(gap + n * MINUTE) for n in range(3)))]
    assert statuses(rig(NEVER, events, alerts={"silence": "10m"})) == ["silent", "resolved"]
    assert [result["value"] for result in rig(BY_KEY, events, ttl="10m").results] == [2, 3]


def test_a_later_file_may_fill_a_gap(rig):
    events = [SourceOpened("late"), arrived(at(0), at(1), at(15 * MINUTE)), arrived(at(8 * MINUTE), source="late"), END]
    assert rig(NEVER, events, alerts={"silence": "10m"}).results == []


def test_one_wrong_timestamp_does_not_disable_a_keys_silence_alert(rig):
    records = [at(0), at(MINUTE), at(23 * HOUR), *(at(minute * MINUTE, "b") for minute in (2, 9, 16))]
    assert statuses(rig(NEVER, whole_file(*records), alerts={"silence": "10m"})) == ["silent"]
