import pytest

from tailrace.errors import InvalidInput
from tailrace.stream.engine.events import SourceEnded, SourceOpened
from tests.stream.rig import BY_KEY, END, HOUR, MINUTE, NOW, SECOND, arrived, at, quiet, whole_file

AT_FIVE = BY_KEY + "const checkEmit = (key, count) => count >= 5 ? {count} : null;"
NEVER = BY_KEY + "const checkEmit = () => null;"
EACH_MATCH = BY_KEY + "function update(key, state, value) { emit({value}); return 0; }"
HIGH_LOAD = BY_KEY + "const update = (k, s, v) => v; const checkEmit = (k, load) => load > 9 ? {load} : null;"


def minutes_counting(*counts):
    return [at(minute * MINUTE + i) for minute, count in enumerate(counts) for i in range(count)]


def statuses(store):
    return [alert["status"] for alert in store.results]


def sent(store):
    return [f"{alert['status']} {alert['time'][11:16]}" for alert in store.results]


def loads(*values):
    return [at(minute * MINUTE, value=value) for minute, value in enumerate(values)]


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


@pytest.mark.parametrize(
    ("alerts", "expected"),
    [({}, ["firing 00:01", "resolved 00:05"]), ({"for": "2m"}, ["firing 00:04", "resolved 00:05"])],
)
def test_a_check_that_fails_ends_no_episode(rig, alerts, expected):
    script = BY_KEY + "function checkEmit(key, n) { if (n === 9) throw 'odd'; return n >= 5 ? {n} : null }"
    store = rig(script, whole_file(*minutes_counting(5, 9, 9, 5, 1, 9, 1)), window="1m", alerts=alerts)
    assert (sent(store), len(store.causes)) == (expected, 3)


@pytest.mark.parametrize("window", ["1m", {"size": "2m", "slide": "1m"}])
def test_a_flood_of_keys_makes_a_firing_key_neither_resolved_nor_silent(rig, window):
    steady = [at(second * SECOND) for second in range(0, 600, 2)]
    flood = [at(minute * MINUTE, f"x{n}") for minute in (3, 4) for n in range(20)]
    records = sorted(flood + steady, key=lambda record: record["t"])
    records += [at(second * SECOND, "b") for second in range(600, 900, 2)]
    store = rig(AT_FIVE, whole_file(*records), window=window, max_keys=10, alerts={"silence": "50s"})
    own = [(alert["status"], alert["time"][11:16]) for alert in store.results if alert["key"] == "a"]
    assert own == [("firing", "00:01"), ("silent", "00:10"), ("resolved", "00:11" if window == "1m" else "00:12")]


def test_a_ratio_is_not_judged_on_a_window_that_has_just_begun(rig):
    script = (
        BY_KEY
        + """
    const update = (key, s, isError) => ({n: (s?.n ?? 0) + 1, errors: (s?.errors ?? 0) + isError});
    const checkEmit = (key, {n, errors}) => (n >= 20 && errors / n > 0.05 ? {n, errors} : null);"""
    )
    requests = [at(i * 40, value=int(i < 10)) for i in range(1500)]
    events = [arrived(*requests[:30]), quiet(1), arrived(*requests[30:]), END]
    assert rig(script, events, window={"size": "5m", "slide": "1m"}, alerts={}).results == []


def test_an_early_alert_comes_as_the_threshold_is_crossed_even_across_a_restart(rig):
    settings, records = {"window": "10m", "alerts": {"early": True}}, minutes_counting(6)
    store = rig(AT_FIVE, [arrived(*records[:3]), quiet(1)], **settings)
    assert store.results == []
    rig(AT_FIVE, [arrived(*records[3:]), quiet(2), quiet(3)], store, **settings)
    assert [(alert["time"][11:], alert["details"]) for alert in store.results] == [("00:00:00.004Z", {"count": 5})]
    rig(AT_FIVE, [quiet(15 * MINUTE)], store, **settings)
    assert (statuses(store), store.counts["suppressed"]) == (["firing"], 0)
    rig(AT_FIVE, [quiet(store.summary.wake_at_ms - NOW)], store, **settings)
    assert statuses(store) == ["firing", "resolved"]
    assert store.results[:1] == rig(AT_FIVE, whole_file(*records), **settings).results


def test_early_alerts_find_each_episode_when_the_newer_file_is_named_first(rig):
    newer, older = [at(30 * MINUTE + i) for i in range(5)], minutes_counting(5)
    events = [SourceOpened("older"), arrived(*newer), SourceEnded("in"), arrived(*older, source="older"), END]
    store = rig(AT_FIVE, events, window="1m", alerts={"early": True})
    assert sent(store) == ["firing 00:00", "resolved 00:02", "firing 00:30"]


def test_early_needs_a_window(rig):
    with pytest.raises(InvalidInput, match=r"alerts\.early needs a window"):
        rig.prepare(AT_FIVE, alerts={"early": True})


@pytest.mark.parametrize(("early", "time"), [(False, "00:01"), (True, "00:00")])
def test_emit_in_update_waits_for_its_window_unless_alerts_are_early(rig, early, time):
    store = rig(EACH_MATCH, whole_file(at(0, value=1), at(1, value=2)), window="1m", alerts={"early": early})
    assert (sent(store), store.results[0]["details"]) == ([f"firing {time}"], {"value": 1})


def test_an_early_firing_does_not_change_the_windows_state(rig):
    script = BY_KEY + "function checkEmit(key, count) { reset(key); return count >= 3 ? {count} : null; }"
    events = [arrived(at(0), at(1)), quiet(1), arrived(at(2)), END]
    assert [alert["details"] for alert in rig(script, events, window="1m", alerts={"early": True}).results] == [
        {"count": 3}
    ]


def test_repeats_within_the_cooldown_are_counted_and_not_sent(rig):
    store = rig(EACH_MATCH, whole_file(*(at(i * SECOND) for i in range(200))), alerts={"cooldown": "1h"})
    assert (statuses(store), store.counts["suppressed"]) == (["firing"], 199)


def test_an_episode_that_outlasts_its_cooldown_fires_again_under_its_id(rig):
    store = rig(AT_FIVE, whole_file(*minutes_counting(*[5] * 7)), window="1m", alerts={"cooldown": "3m"})
    assert (statuses(store), len(set(ids(store)))) == (["firing"] * 3, 1)


def test_a_new_episode_fires_within_the_cooldown_even_across_a_restart(rig):
    settings, records = {"window": "1m", "alerts": {}}, minutes_counting(5, 1, 5, 5, 1)
    store = rig(AT_FIVE, whole_file(*records[6:]), rig(AT_FIVE, [arrived(*records[:6])], **settings), **settings)
    assert sent(store) == ["firing 00:01", "resolved 00:02", "firing 00:03", "resolved 00:05"]
    assert ids(store)[0] == ids(store)[1] != ids(store)[2] == ids(store)[3]
    assert store.counts["suppressed"] == 1


@pytest.mark.parametrize(
    ("alerts", "expected"),
    [
        ({"for": "2m"}, ["firing 00:06", "resolved 00:07"]),
        ({"for": "90s"}, ["firing 00:06", "resolved 00:07"]),
        ({"for": "2m", "early": True}, ["firing 00:05", "resolved 00:07"]),
        ({"for": "3m"}, []),
        ({"keep_firing_for": "1m"}, ["firing 00:01", "resolved 00:08", "firing 00:09", "resolved 00:11"]),
        ({"keep_firing_for": "2m"}, ["firing 00:01", "resolved 00:12"]),
        ({"for": "2m", "keep_firing_for": "2m"}, ["firing 00:06", "resolved 00:12"]),
    ],
)
def test_for_and_keep_firing_for_count_from_the_first_true_and_the_first_false_window(rig, alerts, expected):
    records = minutes_counting(5, 5, 0, 5, 5, 5, 1, 0, 5, 0, 0, 0, 1)
    assert sent(rig(AT_FIVE, whole_file(*records), window="1m", alerts=alerts)) == expected


@pytest.mark.parametrize(
    ("alerts", "expected"),
    [
        ({}, ["firing 00:00", "resolved 00:01", "firing 00:02", "resolved 00:05"]),
        ({"for": "90s"}, ["firing 00:03", "resolved 00:05"]),
        ({"keep_firing_for": "2m"}, ["firing 00:00", "resolved 00:07"]),
        ({"cooldown": "2m", "resolve": False}, ["firing 00:00", "firing 00:02", "firing 00:04"]),
    ],
)
def test_without_windows_each_record_is_judged_whenever_the_ticks_fall(rig, alerts, expected):
    records = loads(10, 1, 10, 10, 10, 1, 1, 1, 1)
    replayed = rig(HIGH_LOAD, whole_file(*records), alerts=alerts)
    live = rig(HIGH_LOAD, [*(event for record in records for event in (arrived(record), quiet(1))), END], alerts=alerts)
    assert sent(replayed) == expected
    assert live.results == replayed.results


def test_episodes_that_begin_at_the_same_time_have_their_own_ids(rig):
    store = rig(HIGH_LOAD, whole_file(*(at(0, value=load) for load in (10, 1, 10, 1, 10))), alerts={})
    assert (len(store.results), len(set(ids(store)))) == (5, 3)


def test_one_wrong_timestamp_neither_mutes_a_key_nor_keeps_it_pending(rig):
    records = [at(400 * 24 * HOUR, value=10), *loads(10, 10, 10)]
    assert sent(rig(HIGH_LOAD, [arrived(*records)], alerts={"for": "2m"})) == ["firing 00:02"]
    assert sent(rig(EACH_MATCH, [arrived(*records)], alerts={"cooldown": "2m"}))[1:] == ["firing 00:00", "firing 00:02"]


def test_a_check_that_changes_the_state_runs_once_in_each_tick(rig):
    script = BY_KEY + "function checkEmit(key, count) { reset(key); return count >= 3 ? {count} : null; }"
    store = rig(script, [arrived(*minutes_counting(4)), quiet(1), quiet(2)], alerts={})
    assert (statuses(store), store.results[0]["details"]) == (["firing", "resolved"], {"count": 4})


def test_a_large_state_is_not_copied_for_every_record(rig):
    script = (
        BY_KEY
        + """
    const update = (key, seen, value) => (seen ?? new Set()).add(value);
    function checkEmit(key, seen) { return seen.size >= 1000 ? {size: seen.size} : null; }"""
    )
    store = rig(script, whole_file(*(at(i, value=i) for i in range(3000))), alerts={})
    assert 1000 <= store.results[0]["details"]["size"] <= 1010
    assert store.counts["suppressed"] < 150


def test_without_resolve_the_cooldown_holds_over_a_gap(rig):
    store = rig(AT_FIVE, whole_file(*minutes_counting(5, 0, 5)), window="1m", alerts={"resolve": False})
    assert statuses(store) == ["firing"]


@pytest.mark.parametrize("window", [None, "1m"])
def test_silence_without_a_check_gives_only_silent_alerts(rig, window):
    records = [at(0, "dead"), *(at(minute * MINUTE, "healthy") for minute in range(30))]
    store = rig(BY_KEY, whole_file(*records), window=window, alerts={"silence": "10m"})
    assert [(alert["status"], alert["key"]) for alert in store.results] == [("silent", "dead")]


def test_ttl_ends_the_alerts_of_the_key_that_it_forgets(rig):
    store = rig(HIGH_LOAD, [arrived(*loads(10, 10)), quiet(HOUR)], ttl="20m", alerts={"silence": "10m"})
    assert sent(store) == ["firing 00:00", "silent 00:11", "resolved 00:21", "resolved 00:21"]
    assert store.results[-1]["reason"] == "expired"


@pytest.mark.parametrize(
    ("script", "alerts", "ended"),
    [
        (HIGH_LOAD, None, ["firing", "silent"]),
        (HIGH_LOAD, {}, ["silent"]),
        (BY_KEY, {"silence": "10m"}, ["firing"]),
        (BY_KEY, {}, ["silent", "firing"]),
        (HIGH_LOAD.replace("> 9", "> 99"), {"silence": "10m"}, ["firing"]),
    ],
)
def test_an_edit_resolves_the_alerts_that_the_new_rule_would_not(rig, script, alerts, ended):
    store = rig(HIGH_LOAD, [arrived(*loads(10, 10)), quiet(HOUR)], alerts={"silence": "10m"})
    opened = {alert["alert_id"]: alert["status"] for alert in store.results}
    assert rig(script, [], store, alerts=alerts).summary.wake_at_ms is not None
    rig(script, [quiet(2 * HOUR), quiet(3 * HOUR)], store, alerts=alerts)
    assert [opened[alert["alert_id"]] for alert in store.results if alert.get("status") == "resolved"] == ended


def test_each_host_that_falls_silent_gets_its_alert_even_if_all_input_has_stopped(rig):
    settings = {"alerts": {"silence": "10m"}}
    store = rig(NEVER, [arrived(at(0, "a"), at(0, "b"), at(4 * MINUTE, "b")), quiet(10 * MINUTE)], **settings)
    assert [(alert["status"], alert["key"]) for alert in store.results] == [("silent", "a")]
    rig(NEVER, [quiet(HOUR), arrived(at(HOUR + 5 * MINUTE, "a"), arrival=NOW + HOUR), END], store, **settings)
    assert [(alert["status"], alert["key"]) for alert in store.results[1:]] == [("silent", "b"), ("resolved", "a")]
    assert store.results[1]["details"] == {"last_seen": "2022-01-08T00:04:00.000Z"}
    assert ids(store)[0] == ids(store)[2] != ids(store)[1]


@pytest.mark.parametrize("held_by", [[], [SourceOpened("unread")]])
@pytest.mark.parametrize("gap", [30 * MINUTE, 3 * HOUR])
def test_a_gap_is_noticed_however_long_it_is_and_whatever_holds_the_watermark_back(rig, gap, held_by):
    events = [*held_by, *whole_file(at(0), at(MINUTE), *(at(gap + n * MINUTE) for n in range(3)))]
    assert statuses(rig(NEVER, events, alerts={"silence": "10m"})) == ["silent", "resolved"]
    assert [result["value"] for result in rig(BY_KEY, events, ttl="10m").results] == [2, 3]


def test_a_silence_ends_at_the_keys_earliest_record_however_the_watermark_lags(rig):
    others = [at(minute * MINUTE, "b") for minute in range(40)]
    returns = [at(31 * MINUTE), at(30 * MINUTE), at(32 * MINUTE)]
    for split in (5, 31):
        store = rig(NEVER, whole_file(at(0), *others[:split], *returns, *others[split:]), alerts={"silence": "10m"})
        assert sent(store) == ["silent 00:10", "resolved 00:30"]


def test_a_later_file_may_fill_a_gap(rig):
    events = [SourceOpened("late"), arrived(at(0), at(1), at(15 * MINUTE)), arrived(at(8 * MINUTE), source="late"), END]
    assert rig(NEVER, events, alerts={"silence": "10m"}).results == []


def test_one_wrong_timestamp_does_not_disable_a_keys_silence_alert(rig):
    records = [at(0), at(MINUTE), at(23 * HOUR), *(at(minute * MINUTE, "b") for minute in (2, 9, 16))]
    assert statuses(rig(NEVER, whole_file(*records), alerts={"silence": "10m"})) == ["silent"]
