import json
import shutil
import socket
import subprocess

import psutil
import pytest
import urllib3
from prometheus_client.parser import text_string_to_metric_families

from tests.service.server import is_alive
from tests.support import ROOT, eventually, messages, needs_program, stored

pytestmark = pytest.mark.usefixtures("shared_service")

FOREVER = "echo $$; sleep 600"
COUNTING = "const map = (json) => ({mapKey: 'all'})"


def test_files_are_picked_up_and_only_the_changed_bucket_restarts(stopped):
    for name in ["same", "edited", "removed"]:
        stopped.write(f"{name}.yaml", f"harvest: {FOREVER}")
    admin = stopped.start().admin
    [same], [edited], [removed] = (eventually(lambda: messages(f"/{n}")) for n in ["same", "edited", "removed"])  # noqa: B023
    stopped.write("same.yaml", f"# only a comment\nharvest: {FOREVER}")
    stopped.write("edited.yaml", f"harvest: {FOREVER}0")
    stopped.write("added.yaml", "harvest: echo new")
    (stopped.folder / "removed.yaml").unlink()
    eventually(lambda: len(admin("GET", "/api/changes")) == 3 + 4)
    eventually(lambda: len(messages("/edited")) == 2 and messages("/added"))
    assert is_alive(same) and not is_alive(edited) and not is_alive(removed)
    assert admin.status("/removed") is None and admin.messages("/removed") == [removed]


@pytest.mark.slow
def test_each_job_of_an_aleph2_file_runs_as_a_bucket_until_it_leaves_the_file(stopped):
    def write(*names):
        jobs = [{"name": name, "config": {"userScript": f"const enrich = () => ({{by: '{name}'}})"}} for name in names]
        stopped.write("a.json", {"full_name": "/a", "analytic_thread": {"jobs": jobs}})

    write("x", "y")
    admin = stopped.start().admin
    admin.post("/a", {})
    eventually(lambda: [admin.records(f"/a/{name}") for name in "xy"] == [[{"by": "x"}], [{"by": "y"}]])
    write("x", "z")
    eventually(lambda: [each["name"] for each in admin("GET", "/api/buckets")] == ["/a", "/a/x", "/a/z"])
    assert admin("POST", "/api/reset/a/z")["state"] == "running"
    assert "defined by a.json" in admin.refusal("/a/x", description="mine", status=409)
    (stopped.folder / "a.json").unlink()
    eventually(lambda: not admin("GET", "/api/buckets"))


@pytest.mark.slow
def test_a_broken_edit_is_reported_while_the_last_good_version_runs_on(stopped):
    stopped.write("a.yaml", f"harvest: {FOREVER}")
    admin, viewer = stopped.start().admin, stopped.caller("vic", "viewer")
    [pid] = eventually(lambda: messages("/a"))
    stopped.write("a.yaml", f"harvest: {FOREVER}\npoll_frequncy: 5m")
    assert 'a.yaml:2: unknown key "poll_frequncy"' in eventually(lambda: admin.status("/a")["problem"])
    assert "admins can see" in viewer.status("/a")["problem"]
    stopped.write("a.yaml", f"harvest: {FOREVER}")
    eventually(lambda: not admin.status("/a")["problem"])
    assert is_alive(pid) and messages("/a") == [pid]


@pytest.mark.slow
def test_the_last_good_version_of_a_file_and_of_its_script_outlasts_a_restart(stopped):
    stopped.write("a.yaml", "description: good")
    stopped.write("b.js", "const enrich = () => ({version: 1})")
    stopped.write("b.yaml", "stream: {script_file: b.js}")
    stopped.start().stop()
    stopped.write("a.yaml", "description: [")
    stopped.write("b.js", "const enrich = (")
    admin = stopped.start().admin
    assert [(each["state"], bool(each["problem"])) for each in admin("GET", "/api/buckets")] == [("running", True)] * 2
    admin.post("/b", {})
    assert eventually(lambda: admin.records("/b")) == [{"version": 1}]
    stopped.write("b.js", "const enrich = () => ({version: 2})")
    eventually(lambda: admin.post("/b", {}) and {"version": 2} in admin.records("/b"))

    stopped.stop()
    (stopped.folder / "a.yaml").unlink()
    stopped.start().stop()
    stopped.write("a.yaml", "description: [")
    assert stopped.start().admin.status("/a")["state"] == "invalid"


@pytest.mark.slow
def test_a_bucket_that_is_slow_to_stop_does_not_delay_the_next_edit(stopped):
    stopped.write("slow.json", {"stream": {"script": "function enrich() { for (;;); }", "cpu_limit": "1h"}})
    admin = stopped.start().admin
    admin.post("/slow", {})
    stopped.write("slow.json", {"description": "stopping"})
    eventually(lambda: admin.status("/slow")["description"])
    stopped.write("next.yaml", "description: added")
    eventually(lambda: "add /next" in stopped.log and "change /slow" in stopped.log)
    assert stopped.log.index("add /next") < stopped.log.index("change /slow")


@pytest.mark.slow
def test_a_changed_script_file_is_picked_up_and_a_table_is_no_broken_bucket(stopped):
    stopped.write("a.js", "const enrich = () => ({version: 1})")
    stopped.write("owners.json", '{"ip": "1"}')
    stopped.write("a.yaml", "stream: {script_file: a.js, tables: {owners: {path: owners.json, key: ip}}}")
    admin = stopped.start().admin
    assert [status["name"] for status in admin("GET", "/api/buckets")] == ["/a"]
    stopped.write("a.js", "const enrich = () => ({version: 2})")
    eventually(lambda: admin.post("/a", {}) and {"version": 2} in admin.records("/a"))


def test_a_name_belongs_to_one_file_or_to_the_api(stopped):
    stopped.write("a.yaml", "description: first")
    stopped.write("b.yaml", "full_name: /a")
    admin = stopped.start().admin
    assert "is the name of" in admin.status("/b")["problem"]
    assert "Edit that file" in admin.refusal("/a", description="x", status=409)
    admin("DELETE", "/api/buckets/a", status=409)
    assert "full_name is /c" in admin.refusal("/d", full_name="/c", status=400)


def test_buckets_that_would_feed_each_other_are_refused(admin):
    admin.put("/a", inputs={"bucket": "/b"})
    assert "feed each other" in admin.refusal("/b", inputs={"bucket": "/a"}, status=400)
    assert admin.status("/b") is None


def test_an_edit_that_the_saved_state_does_not_fit_is_refused_until_the_state_is_reset(admin):
    admin.put("/a", stream={"script": COUNTING, "window": "1h"})
    admin.post("/a", {})
    eventually(lambda: admin.status("/a")["counts"]["records"])
    changed = {"stream": {"script": COUNTING, "window": "2h"}}
    assert "--reset-state" in admin.refusal("/a", changed, status=400)
    assert admin.status("/a")["state"] == "running" and admin("GET", "/api/buckets/a")["stream"]["window"] == "1h"
    assert admin.put("/a?reset_state=true", changed)["state"] == "running"


@pytest.mark.usefixtures("stopped")
@pytest.mark.slow
def test_buckets_suspensions_and_ended_scripts_are_remembered_across_restarts(service, admin):
    admin.put("/ended", harvest="echo once")
    admin.put("/failed", harvest={"script": "echo once; exit 3", "watchdog_enabled": False})
    admin.put("/paused", harvest=FOREVER)
    admin.put("/live", harvest=FOREVER)
    eventually(lambda: admin.runs("/ended") and admin.runs("/failed") and messages("/paused") and messages("/live"))
    assert admin.status("/failed")["state"] == "failing"
    admin("POST", "/api/suspend/paused")
    service.stop()
    assert not is_alive(messages("/live")[0])
    service.start()
    eventually(lambda: len(messages("/live")) == 2)
    for name in ["/ended", "/failed"]:
        eventually(lambda: any("ended for good" in entry["message"] for entry in stored(f"{name}:log")))  # noqa: B023
        assert messages(name) == ["once"]
    assert "status 3" in admin.status("/failed")["last_error"]["message"]
    assert admin.status("/paused")["state"] == "suspended" and admin.status("/paused")["counts"]["records"] == 1
    admin("POST", "/api/resume/paused")
    admin.put("/ended", harvest="echo again")
    eventually(lambda: len(messages("/paused")) == 2 and messages("/ended") == ["once", "again"])


@pytest.mark.slow
def test_deleting_keeps_data_and_purging_spares_the_buckets_below(admin, editor, tailrace):
    for name in ["/team", "/team/a"]:
        editor.put(name, description="x")
        editor.post(name, {"n": 1})
    editor.command("bucket", "purge", "/team", input="n\n", status=1)
    editor.command("bucket", "purge", "/team", status=2)
    assert editor.records("/team") == [{"n": 1}]
    editor.command("bucket", "purge", "/team", input="y\n")
    editor.post("/team", {"n": 2})
    assert editor.records("/team") == [{"n": 2}] and editor.status("/team")["counts"]["records"] == 1
    editor.command("bucket", "delete", "/team/a")
    assert editor.status("/team/a") is None and editor.records("/team/a") == [{"n": 1}]
    editor.command("bucket", "purge", "/team/a", "--yes")
    editor("GET", "/api/records/team/a", status=404)


@pytest.mark.slow
def test_a_bucket_waits_for_its_assets_and_for_its_store(service, admin, tailrace, tmp_path):
    running = tailrace.start("run", tailrace.bucket("held", harvest=FOREVER), stderr=subprocess.DEVNULL)
    eventually(lambda: messages("/held"))
    assert "running already" in admin.put("/held", description="x")["problem"]
    assert (
        "is missing"
        in admin.put("/a", harvest={"script": "echo hi", "required_assets": str(tmp_path / "key")})["problem"]
    )
    (tmp_path / "key").touch()
    running.terminate()
    eventually(lambda: messages("/a") and admin.status("/held")["state"] == "running")


def test_an_aleph2_document_is_taken(admin):
    script = {"script": "echo $A2_BUCKET_PATH", "stdout": "records"}
    admin.put("/old", {"processingPipeline": [{"data_bucket": {"_id": "1", "harvest_configs": [{"config": script}]}}]})
    assert eventually(lambda: messages("/old")) == ["/old"]


def test_metrics_give_each_buckets_counts_and_state(admin):
    admin.put('/a"b', description="x")
    admin("POST", "/api/records/a%22b", '{}\n{"\n{}\n')
    families = text_string_to_metric_families(admin.request("GET", "/metrics").data.decode())
    values = {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}
    assert values["tailrace_records_total", '/a"b'] == 2 and values["tailrace_rejects_total", '/a"b'] == 1
    assert values["tailrace_bucket_state", '/a"b', "running"] == 1


@pytest.mark.usefixtures("stopped")
@pytest.mark.slow
def test_the_service_loads_no_engine(service, admin):
    shutil.copytree(ROOT / "examples/collect-web", service.folder, dirs_exist_ok=True)
    service.write("web.yaml", (service.folder / "web.yaml").read_text() + "schedule: 3am\nfout: out\n")
    admin.put("/a", stream={"script": COUNTING})
    admin.post("/a", {})
    assert admin("POST", "/api/playground/a", COUNTING)["outputs"] == ['{"key":"all","value":1}']
    eventually(lambda: admin("GET", "/api/collections"))
    loaded = " ".join(each.path for each in psutil.Process(service.process.pid).memory_maps())
    assert "msgspec" in loaded and not any(name in loaded for name in ["mini_racer", "pyarrow", "polars", "duckdb"])


@pytest.mark.slow
def test_the_commands_work_through_the_api(admin, tailrace):
    file = tailrace.write("web.yaml", "# as written\nharvest: echo hi; echo oops >&2\n")
    assert admin.command("test", file).stdout == '{"message":"hi"}\n' and admin.status("/web") is None
    assert admin.command("bucket", "add", file).stderr == "/web is running.\n"
    eventually(lambda: admin.runs("/web"))
    assert admin.command("cat", "/web", "--date", "yesterday..today").stdout == '{"message":"hi"}\n'
    assert "script stderr: oops" in admin.command("logs", "/web").stdout
    assert admin.command("bucket", "show", "/web").stdout == file.read_text()
    admin.command("bucket", "suspend", "/web")
    assert admin.command("bucket", "list").stdout.splitlines()[1].split() == ["/web", "suspended", "1", "0", "0"]
    admin.command("bucket", "resume", "/web")
    assert json.loads(admin.command("bucket", "list", "--json").stdout)["state"] == "running"
    tailrace.write("web.yaml", "description: x\nharvets: y")
    assert admin.command("bucket", "add", "web.yaml", status=2).stderr.startswith('web.yaml:2: unknown key "harvets"')


@pytest.mark.usefixtures("stopped")
@pytest.mark.slow
def test_the_client_needs_no_extra_and_says_what_is_wrong(service, admin, tailrace, monkeypatch):
    for name in ["fastapi", "uvicorn", "starlette", "prometheus_client"]:
        tailrace.write(f"absent/{name}.py", "raise ModuleNotFoundError")
    monkeypatch.setenv("PYTHONPATH", str(tailrace.folder / "absent"))
    monkeypatch.setenv("TAILRACE_SERVER", service.url)
    assert "pip install 'tailrace[serve]'" in tailrace("serve", status=2).stderr
    assert "TAILRACE_TOKEN" in tailrace("bucket", "list", status=2).stderr
    assert "revoked" in tailrace("bucket", "list", "--token", "wrong", status=1).stderr
    monkeypatch.setenv("TAILRACE_TOKEN", tailrace("token", "create", "ann", "--role", "viewer").stdout)
    tailrace("library", "list")
    service.stop()
    assert "Is tailrace serve running" in tailrace("cat", "/a", status=1).stderr


@pytest.mark.slow
def test_a_second_service_and_plain_http_beyond_loopback_are_refused(service, tailrace):
    assert "another tailrace serve" in tailrace("serve", "--listen", "127.0.0.1:0", status=1).stderr
    assert "--behind-proxy" in tailrace("serve", "--listen", "0.0.0.0:0", status=2).stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "cannot listen" in tailrace("serve", "--listen", f":{taken.getsockname()[1]}", status=1).stderr


@needs_program("openssl")
@pytest.mark.slow
def test_tls_is_served_and_the_client_checks_the_certificate(stopped, tmp_path, monkeypatch):
    making = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=x -addext"
    subprocess.run([*making.split(), "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, capture_output=True, check=True)
    admin = stopped.start("--tls-cert", "cert", "--tls-key", "key").admin
    with pytest.raises(urllib3.exceptions.SSLError):
        admin("GET", "/healthz")
    assert "certificate" in admin.command("bucket", "list", status=1).stderr
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
    admin.command("bucket", "list")


@pytest.mark.usefixtures("stopped")
@pytest.mark.slow
def test_a_second_signal_stops_at_once_and_leaves_no_script(service, admin):
    admin.put("/a", harvest="trap 'echo stubborn' TERM; echo $$; while :; do sleep 1; done")
    [pid] = eventually(lambda: messages("/a"))
    service.process.terminate()
    eventually(lambda: "stubborn" in messages("/a"))
    service.process.terminate()
    service.process.wait(60)
    eventually(lambda: not is_alive(pid))


@pytest.mark.usefixtures("stopped")
@pytest.mark.slow
def test_status_gives_a_failed_scripts_stderr_and_what_an_output_has_yet_to_send(service, admin):
    admin.put("/a", harvest="echo the API is down >&2; exit 22", poll_frequency="1h")
    eventually(lambda: "the API is down" in str(admin.status("/a")["last_error"]))
    token = {"Authorization": f"Bearer {admin.token}"}
    admin.put("/b", outputs={"webhook": f"{service.url}/api/records/c", "headers": token})
    admin.put("/c", harvest={"script": "true", "required_assets": "ready"})
    admin.post("/b", {"n": 1}, {"n": 2})
    assert admin.status("/b")["undelivered"] == 2
    service.write("ready", "")
    eventually(lambda: admin.status("/b")["undelivered"] == 0)
    assert admin.records("/c") == [{"n": 1}, {"n": 2}]


@pytest.mark.slow
def test_a_file_whose_state_does_not_fit_says_how_to_reset_it_even_after_a_restart(stopped):
    stopped.write("a.json", {"stream": {"script": COUNTING, "window": "1h"}})
    admin = stopped.start().admin
    admin.post("/a", {})
    stopped.stop()
    stopped.write("a.json", {"stream": {"script": COUNTING, "window": "2h"}})
    assert "tailrace bucket reset /a" in stopped.start().admin.status("/a")["problem"]
    assert admin.command("bucket", "reset", "/a").stderr == "/a is running.\n"


@pytest.mark.slow
def test_a_bucket_that_cannot_start_takes_no_other_with_it(stopped):
    stopped.write("a.json", {"harvest": {"script": "true", "required_assets": "x" * 300}})
    stopped.write("b.json", {"harvest": "echo hi"})
    assert "too long" in stopped.start().admin.status("/a")["problem"]
    assert eventually(lambda: messages("/b")) == ["hi"]


@pytest.mark.slow
def test_a_typo_that_makes_a_file_look_like_another_kind_is_a_broken_edit(stopped):
    collection = "fout: out\nstreams: {A: {path: a.json, columns: {n: n}}}\n"
    stopped.write("a.json", {"stream": {"script": COUNTING}})
    stopped.write("night.yaml", f"{collection}schedule: 3am")
    admin = stopped.start().admin
    stopped.write("a.json", {"streams": {"script": COUNTING}})
    stopped.write("night.yaml", f"{collection}shedule: 3am")
    assert "streams" in eventually(lambda: admin.status("/a")["problem"])
    eventually(lambda: "schedule" in str(admin("GET", "/api/collections")[0]["problem"]))
    assert admin.status("/a")["state"] == "running"


@pytest.mark.slow
def test_a_script_that_is_far_too_slow_can_be_replaced_and_loses_nothing(admin):
    admin.put("/a", stream={"script": "function enrich() { for (;;); }", "cpu_limit": "1h"})
    admin.post("/a", {"n": 1})
    admin.put("/a", stream={"script": "const enrich = (record) => record"})
    assert eventually(lambda: admin.records("/a")) == [{"n": 1}]
