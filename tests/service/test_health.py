"""A bucket that is not doing its job is `failing`, and the backlog and the change log say what is true."""

from datetime import date

import pytest

from tailrace.config.home import tailrace_home
from tailrace.config.values import parse_day
from tailrace.service.registry import Registry, Suspension
from tests.service.server import jar
from tests.support import eventually, free_port

pytestmark = pytest.mark.slow

PICKY = "function enrich(r) { if (r.bad) throw new Error(`no price in order ${r.n}`); return r }"


def state(api, name):
    return api.status(name)["state"]


def causes(api, name):
    return [failure["cause"] for failure in api.status(name)["failures"]]


def changes(api):
    return [(each["action"], each["subject"], each["detail"]) for each in api("GET", "/api/changes")]


def test_a_failed_poll_is_failing_through_a_restart_a_resume_and_edits_until_a_run_succeeds(stopped):
    def put(script, **settings):
        harvest = {"script": script, "args": {"API_TOKEN": "hunter2"}}
        return admin.put("/a", poll_frequency="1h", harvest=harvest, **settings)

    admin, broken = stopped.start().admin, 'echo "$API_TOKEN is refused" >&2; exit 3'
    put(broken)
    [failure] = eventually(lambda: admin.status("/a")["failures"])
    assert failure["part"] == "script" and "status 3" in failure["cause"] and "hunter2" not in failure["cause"]
    stopped.stop()
    assert stopped.start().admin.status("/a")["failures"] == [failure] and state(admin, "/a") == "failing"
    assert admin("POST", "/api/suspend/a")["failures"] == [failure]
    assert admin("POST", "/api/resume/a")["state"] == put(broken, description="new")["state"] == "failing"
    assert b'tailrace_bucket_failures{bucket="/a",part="script"} 1.0' in admin.request("GET", "/metrics").data
    assert "status 3" in admin.command("bucket", "list").stdout and len(admin.runs("/a")) == 1

    assert put("exit 4")["state"] == "failing"
    eventually(lambda: "status 4" in causes(admin, "/a")[0])
    assert admin.status("/a")["failures"][0]["since"] == failure["since"]
    put("echo fixed")
    assert eventually(lambda: admin.messages("/a")) == ["fixed"]
    eventually(lambda: state(admin, "/a") == "running" and not causes(admin, "/a"))


def test_a_script_file_that_is_repaired_in_place_runs_at_once_and_a_removed_script_fails_no_more(stopped):
    stopped.write("fetch.sh", "exit 3")
    stopped.write("a.yaml", "poll_frequency: 1h\nharvest: {local_script_url: fetch.sh}")
    stopped.write("b.yaml", "poll_frequency: 1h\nharvest: exit 3")
    admin = stopped.start().admin
    eventually(lambda: causes(admin, "/a") and causes(admin, "/b"))
    stopped.write("fetch.sh", "echo fixed")
    stopped.write("b.yaml", "description: only posts")
    eventually(lambda: state(admin, "/a") == state(admin, "/b") == "running")
    eventually(lambda: ("change", "/a", "fetch.sh") in changes(admin))


def test_bucket_run_starts_idle_scripts_now(service, admin):
    scripts = [{"name": "poll", "script": "echo polled"}, {"name": "once", "script": "true", "watchdog_enabled": False}]
    admin.put("/a", poll_frequency="1h", harvest=scripts)
    admin.put("/busy", harvest="echo up; sleep 600")
    admin.put("/posts", description="no script")
    eventually(lambda: len(admin.runs("/a")) == 2 and admin.messages("/busy"))
    assert "Started poll, once of /a" in admin.command("bucket", "run", "/a").stderr
    eventually(lambda: len(admin.runs("/a")) == 4)
    assert eventually(lambda: admin("POST", "/api/run/a?script=poll")["scripts"]) == ["poll"]
    eventually(lambda: admin.messages("/a") == ["polled"] * 3)
    assert "running already" in admin.command("bucket", "run", "/busy", status=1).stderr
    assert 'Did you mean "poll"' in admin("POST", "/api/run/a?script=pol", status=404)["error"]
    assert "no harvest script" in admin("POST", "/api/run/posts", status=409)["error"]
    admin("POST", "/api/suspend/a")
    assert "suspended" in admin("POST", "/api/run/a", status=409)["error"]
    assert [each for each in changes(admin) if each[0] == "run"] == [("run", "/a", "poll, once"), ("run", "/a", "poll")]


def test_a_bucket_is_failing_while_most_recent_records_are_rejected(stopped):
    admin = stopped.start().admin
    admin.put("/a", stream={"script": PICKY})
    admin.post("/a", *({"n": n, "bad": n % 10 == 0} for n in range(1000)))
    eventually(lambda: admin.status("/a")["counts"]["records"] == 900)
    assert state(admin, "/a") == "running"
    eventually(lambda: admin.post("/a", *({"n": n, "bad": True} for n in range(200))) and causes(admin, "/a"))
    stopped.stop()
    [cause] = causes(stopped.start().admin, "/a")
    assert "no price in order" in cause and state(admin, "/a") == "failing"
    admin.post("/a", {"n": 1})
    eventually(lambda: state(admin, "/a") == "running")

    bad = stopped.tailrace.bucket(harvest="""echo '{"bad": 1}'""", stream={"script": PICKY})
    assert "Most records were rejected" in admin.command("test", bad, status=1).stderr


def test_a_suspended_bucket_shows_its_backlog_also_after_a_restart(stopped):
    def backlog():
        return admin.status("/a")["lag"], admin.status("/a")["undelivered"]

    admin = stopped.start().admin
    admin.put("/a", outputs=[{"webhook": f"http://127.0.0.1:{free_port()}/"}])
    admin.post("/a", *({"n": n} for n in range(2000)))
    admin("POST", "/api/suspend/a")
    assert backlog() == (0, 2000)
    stopped.stop()
    assert stopped.start() and backlog() == (0, 2000)

    slow = "function enrich(r) { for (let i = 0; i < 2e7; i++) r.n += i % 3; return r }"
    admin.put("/slow", stream={"script": slow})
    admin.post("/slow", *({"n": n} for n in range(2000)))
    stopped.kill()
    Registry.under(tailrace_home()).suspensions.put("/slow", Suspension("/slow", "root"))
    status = stopped.start().admin.status("/slow")
    assert status["state"] == "suspended" and status["lag"] == 2000 - status["counts"]["records"] > 0


def test_the_lag_of_a_suspended_bucket_counts_what_waits_in_the_bucket_that_it_reads(stopped):
    admin = stopped.start().admin
    admin.put("/up")
    admin.put("/down", inputs=[{"bucket": "/up"}])
    admin.post("/up", *({"n": n} for n in range(50)))
    eventually(lambda: admin.status("/down")["counts"]["records"] == 50)
    admin("POST", "/api/suspend/down")
    admin.post("/up", *({"n": n} for n in range(300)))
    eventually(lambda: admin.status("/down")["lag"] == 300)
    stopped.stop()
    assert stopped.start().admin.status("/down")["lag"] == 300
    admin("POST", "/api/resume/down")
    eventually(lambda: admin.status("/down")["counts"]["records"] == 350)
    assert admin.status("/down")["lag"] == 0


def test_edits_are_logged_whether_or_not_the_service_runs_and_so_is_a_replay(stopped):
    stopped.write("parse.js", "const enrich = (r) => r")
    stopped.write("a.yaml", "stream: {script_file: parse.js}")
    for name in ["same", "edited", "removed"]:
        stopped.write(f"{name}.yaml", f"full_name: /x/{name}")
    admin = stopped.start().admin
    admin.post("/a", {"n": 1})
    eventually(lambda: admin.records("/a"))
    stopped.write("parse.js", "const enrich = (r) => ({...r, v: 2})")
    eventually(lambda: changes(admin)[-1] == ("change", "/a", "parse.js"))
    seen = len(changes(admin))
    stopped.stop()

    stopped.write("parse.js", "const enrich = (r) => ({...r, v: 3})")
    stopped.write("same.yaml", "full_name: /x/same")
    stopped.write("edited.yaml", "full_name: /x/edited\ndescription: new")
    stopped.write("new.yaml", "description: new")
    (stopped.folder / "removed.yaml").unlink()
    days = f"{date(2020, 1, 1)}..{parse_day('today')}"
    stopped.tailrace("replay", stopped.folder / "a.yaml", "--date", days)
    assert changes(stopped.start().admin)[seen:] == [
        ("replay", "/a", days),
        ("change", "/a", "parse.js"),
        ("change", "/x/edited", "edited.yaml"),
        ("add", "/new", "new.yaml"),
        ("delete", "/x/removed", "removed.yaml"),
    ]


def test_an_action_that_changes_nothing_is_not_logged(admin):
    library = jar(a="")
    for _ in range(2):
        admin.put("/a", description="a")
        admin("POST", "/api/resume/a")
        admin("POST", "/api/reset/a")
        admin("POST", "/api/grants/a?grant=network")
        admin("PUT", "/api/libraries/a.jar", library)
    for action in ["suspend", "suspend", "resume", "resume"]:
        admin("POST", f"/api/{action}/a")
    assert [action for action, _, _ in changes(admin)] == ["add", "grant", "upload", "suspend", "resume"]
