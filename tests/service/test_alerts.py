"""Open alerts are committed state with a history, and none stays open once nothing could end it."""

import tarfile

import pytest

from tests.store.keep_store import KEPT
from tests.support import eventually, json_lines, stored

pytestmark = [pytest.mark.usefixtures("shared_service"), pytest.mark.slow]

MAP = "function map(json) { const r = JSON.parse(json); return {mapKey: r.host, mapValue: r.load}; }\n"
HIGH_LOAD = MAP + "const update = (k, s, load) => load; const checkEmit = (k, load) => (load > 9 ? {load} : null);"


def rule(script=HIGH_LOAD, **alerts):
    return {"script": script, "alerts": alerts, "tick": "100ms"}


def load(host, value=10):
    return {"host": host, "load": value}


def open_alerts(api, name="/b"):
    return api("GET", f"/api/status{name}")["alerts"]


def history(api, name="/b"):
    return api("GET", f"/api/alerts{name}")["episodes"]


def sent(alerts):
    return [(alert["status"], alert.get("reason")) for alert in alerts]


def test_open_alerts_are_all_shown_however_many_results_follow_them(admin):
    admin.put("/b", stream=rule())
    admin.post("/b", load("first"), *map(load, range(20_002)))
    admin.post("/b", load(7, 1))
    eventually(lambda: admin.status("/b")["open_alerts"] == 20_002)
    assert open_alerts(admin)[-1]["key"] == "first"
    assert b'tailrace_open_alerts{bucket="/b"} 20002' in admin.request("GET", "/metrics").data


def test_the_history_has_each_episode_with_its_start_and_end_in_pages(admin):
    admin.put("/b", stream=rule())
    admin.post("/b", load(2**70), load(2**70, 1), load(2**70, 11), load("b"))
    eventually(lambda: len(history(admin)) == 3)
    first_page = admin("GET", "/api/alerts/b?limit=2")
    last_page = admin("GET", f"/api/alerts/b?limit=2&before={first_page['next']}")
    firing, resolved, *_ = admin.records("/b:results")

    assert [(each["key"], each["ended"]) for each in first_page["episodes"]] == [("b", None), (2**70, None)]
    ended = firing | {"status": "resolved", "started": firing["time"], "ended": resolved["time"], "reason": None}
    assert last_page == {"episodes": [ended], "next": None}
    assert open_alerts(admin) == first_page["episodes"]


def test_the_history_is_only_for_those_who_may_see_the_bucket(admin, viewer):
    admin.put("/b", stream=rule())
    assert viewer.request("GET", "/api/alerts/b").status == viewer.request("GET", "/api/status/b").status >= 400


@pytest.mark.parametrize("is_suspended", [False, True])
def test_a_reset_resolves_open_alerts_and_the_next_episode_is_the_keys_only_one(admin, tmp_path, is_suspended):
    admin.put("/b", stream=rule(), outputs=[{"file": str(output := tmp_path / "alerts.jsonl")}])
    admin.post("/b", load("a"))
    eventually(lambda: admin.status("/b")["open_alerts"] == 1)
    if is_suspended:
        admin.command("bucket", "suspend", "/b")
    admin.command("bucket", "reset", "/b")
    assert open_alerts(admin) == []
    eventually(lambda: admin.status("/b")["open_alerts"] == 0)
    admin("POST", "/api/resume/b")
    admin.post("/b", load("a"))

    eventually(lambda: output.read_text().count("\n") == 3)
    alerts = json_lines(output.read_text())
    assert sent(alerts) == [("firing", None), ("resolved", "reset"), ("firing", None)]
    assert sent(history(admin)) == [("firing", None), ("resolved", "reset")]
    assert alerts[0]["alert_id"] == alerts[1]["alert_id"]
    assert [alert["alert_id"] for alert in open_alerts(admin)] == [alerts[2]["alert_id"]]


def test_without_resolve_an_episode_ends_after_the_cooldown_and_sends_nothing(admin):
    admin.put("/b", stream=rule(resolve=False, cooldown="1s"))
    admin.post("/b", load("a"), load("a", 1))
    eventually(lambda: [each for each in history(admin) if each["ended"]])
    assert open_alerts(admin) == []
    admin.post("/b", load("a"))
    eventually(lambda: len(history(admin)) == 2)
    assert len(open_alerts(admin)) == 1
    admin("POST", "/api/reset/b")
    assert (open_alerts(admin), sent(admin.records("/b:results"))) == ([], [("firing", None)] * 2)


def test_open_alerts_are_counted_again_after_a_purge(admin):
    admin.put("/b", stream=rule())
    admin.post("/b", load("a"), load("b"), load("b", 1))
    eventually(lambda: admin.status("/b")["open_alerts"] == 1)
    admin("DELETE", "/api/records/b")
    admin.post("/b", load("a"), load("b"), load("c"))
    eventually(lambda: admin.status("/b")["open_alerts"] == 3)


def test_a_key_that_is_firing_and_silent_shows_once(admin):
    admin.put("/b", stream=rule(silence="500ms"))
    admin.post("/b", load("a"))
    eventually(lambda: len(history(admin)) == 2 and admin.status("/b")["open_alerts"])
    assert (sent(open_alerts(admin)), admin.status("/b")["open_alerts"]) == ([("silent", None)], 1)


@pytest.mark.parametrize("stream", [None, {"script": "const enrich = (r) => r"}, {"script": MAP, "tick": "100ms"}])
def test_removing_a_rule_resolves_its_alerts_and_putting_it_back_fires_again(admin, stream):
    admin.put("/b", stream=rule())
    admin.post("/b", load("a"))
    eventually(lambda: open_alerts(admin))
    admin.put("/b", stream=stream)
    eventually(lambda: history(admin)[0]["reason"] == "rule changed")
    admin.put("/b", stream=rule())
    admin.post("/b", load("a"))

    eventually(lambda: open_alerts(admin))
    alerts = [result for result in admin.records("/b:results") if "alert_id" in result]  # a plain map gives counts too
    assert sent(alerts) == [("firing", None), ("resolved", "rule changed"), ("firing", None)]


@pytest.mark.parametrize("version", [1, 2])
def test_the_open_alerts_of_an_earlier_release_are_shown_before_and_after_their_bucket_starts(
    stopped, tailrace, tmp_path, monkeypatch, version
):
    with tarfile.open(KEPT / f"format-{version}.tar.gz") as archive:
        archive.extractall(tmp_path / "kept", filter="data")
    monkeypatch.setenv("TAILRACE_HOME", str(tmp_path / "kept/home"))
    latest = {alert["key"]: alert for alert in stored("/orders:results")}
    expected = {alert["alert_id"]: alert["details"] for alert in latest.values() if alert["status"] == "firing"}
    stream = {"script_file": str(tmp_path / "kept/alert.js"), "window": "1h", "alerts": {}, "tick": "1h"}
    stopped.write("orders.json", {"stream": stream, "suspended": True})
    admin = stopped.start().admin

    assert {alert["alert_id"]: alert["details"] for alert in open_alerts(admin, "/orders")} == expected != {}
    eventually(lambda: admin.status("/orders")["open_alerts"] == len(expected))
    stopped.write("orders.json", {"stream": stream})
    eventually(lambda: admin.status("/orders")["state"] == "running")
    assert {episode["alert_id"] for episode in history(admin, "/orders")} >= expected.keys()
