"""A bucket from its script to its stored records and results."""

import asyncio
import csv
import json
import re
import subprocess
import sys
from collections import Counter

import pytest

import tailrace as package
from tailrace.bucket.load import load_bucket, load_node_settings
from tailrace.config.document import load_document
from tailrace.pipeline.options import RunOptions
from tailrace.pipeline.supervisor import supervise
from tests.support import eventually, messages, stored

COUNT_BY_MINUTE = {
    "script": "function map(json) { const r = JSON.parse(json); return {mapKey: r.k, time: r.t}; }",
    "window": {"size": "1m", "lateness": "0s"},
}


def events(*seconds):
    return "".join(json.dumps({"k": "a", "t": 1_700_000_040 + second}) + "\n" for second in seconds)


def counts():
    return [result["value"] for result in stored("/b:results")]


@pytest.mark.slow
def test_a_real_access_log_is_parsed_filed_by_day_and_collected(tailrace, shared_data):
    log = shared_data / "web/apache.log"
    script = r"""
        function enrich({message}) {
          const [, ip, stamp, status, bytes] = message.match(/^(\S+) \S+ \S+ \[(.+?)\] ".*?" (\d+) (\S+)/);
          return {ip, ts: parse.time(stamp, "%d/%b/%Y:%H:%M:%S %z"), status: Number(status), bytes};
        }
    """
    tailrace("run", tailrace.bucket(harvest=f"cat {log}", stream={"script": script}, time_field="ts"))
    days = [len(tailrace.records("cat", "/b", "--date", f"2015-05-{day}")) for day in (17, 18, 19, 20)]
    assert days == [1632, 2893, 2896, 2579]

    lines = [re.match(r'(\S+) .*?" (\d+) (\S+) ', line) for line in log.read_text().splitlines() if "[18/May" in line]
    networks = sorted({line[1].rpartition(".")[0] for line in lines})
    owners = {network: f"Owner {number % 7}, Inc." for number, network in enumerate(networks) if number % 3}
    tailrace.write("owners.csv", "network,owner\n" + "".join(f'{net},"{owner}"\n' for net, owner in owners.items()))
    columns = {
        "ip": "ip",
        "network": {"from": "ip", "extract": r"^(.*)\."},
        "status": {"from": "status", "type": "int"},
        "bytes": {"from": "bytes", "type": "int", "null_values": ["-"]},
    }
    collection = {
        "catalogues": {"owners": {"path": "owners.csv", "key": "network", "columns": {"owner": "owner"}}},
        "streams": {"Web": {"bucket": "/b", "columns": columns, "join": {"catalogue": "owners", "key": "network"}}},
    }
    tailrace("collect", tailrace.write("web.json", json.dumps(collection)), "--date", "2015-05-18", "--fout", "out")
    parts = tailrace.folder.glob("out/Web/2015/05/18/part-*.csv")
    rows = [tuple(row) for part in parts for row in list(csv.reader(part.read_text().splitlines()))[1:]]
    assert Counter(rows) == Counter(
        (ip, network := ip.rpartition(".")[0], status, size.strip("-"), owners.get(network, ""))
        for ip, status, size in (line.groups() for line in lines)
    )


def test_a_bucket_keeps_raw_records_results_and_rejects(tailrace):
    script = """
        function enrich(r) { if (r.n === 2) throw new Error("no twos"); r.odd = r.n % 2 === 1; }
        function map(json) { return {mapKey: String(JSON.parse(json).odd)}; }
    """
    lines = '{"n":1}\n\n{"n":2}\n{"n":\n{"n":3}'
    tailrace("run", tailrace.bucket(harvest=f"echo '{lines}'", stream={"script": script}))
    assert stored("/b:raw") == [{"n": 1}, {"n": 2}, {"n": 3}]
    assert stored("/b") == [{"n": 1, "odd": True}, {"n": 3, "odd": True}]
    assert stored("/b:results") == [{"key": "true", "value": 2}]
    broken, thrown = stored("/b:rejects")
    assert (broken["line"], "broken JSON" in broken["cause"]) == (4, True)
    assert (thrown["source"], thrown["line"], thrown["text"]) == ("script", 3, '{"n":2}')
    assert "no twos" in thrown["cause"]


def test_a_record_without_a_readable_time_is_filed_under_its_arrival_and_counted(tailrace):
    lines = '{"at":"2020-02-29T23:30:00-01:00"}\n{"at":"soon"}\n{}'
    [report] = package.run_buckets(tailrace.bucket(harvest=f"echo '{lines}'", time_field="at"))
    assert len(list(package.read_records("/b", "2020-03-01"))) == 1
    assert (report.counts["records"], report.counts["undated"]) == (3, 2)


def test_once_saves_open_windows_and_final_closes_them(tailrace):
    path = tailrace.bucket(harvest="cat in", stream=COUNT_BY_MINUTE)
    tailrace.write("in", events(0, 1, *[60] * 16))
    assert "1 window is open" in tailrace("run", "--once", path).stderr
    assert counts() == [2]
    tailrace.write("in", events(61, 62))
    tailrace("run", "--once", "--final", path)
    assert counts() == [2, 18]
    assert len(tailrace.records("cat", "/b:results", "--date", "2023-11-14")) == 2


@pytest.mark.slow
def test_a_script_that_ends_for_good_closes_its_windows(tailrace):
    tailrace("run", tailrace.bucket(harvest=f"echo '{events(0)}'", stream=COUNT_BY_MINUTE))
    assert counts() == [1]


@pytest.mark.slow
def test_term_saves_open_windows(tailrace):
    running = tailrace.start(
        "run", tailrace.bucket(harvest=f"echo '{events(0)}'; sleep 300", stream=COUNT_BY_MINUTE), stderr=subprocess.PIPE
    )
    eventually(lambda: stored("/b"))
    running.terminate()
    assert ("1 window is open" in running.communicate()[1], running.returncode, counts()) == (True, 0, [])


@pytest.mark.parametrize(
    ("script", "poll"), [("cat in; sleep 300", None), ("cat in; : > in", "1s")], ids=["silent", "polled"]
)
@pytest.mark.slow
def test_a_quiet_source_lets_its_window_close_after_its_worker_was_released(tailrace, script, poll):
    tailrace.write("in", events(52))
    stream = COUNT_BY_MINUTE | {"tick": "0.2s"}
    tailrace.start("run", tailrace.bucket(harvest=script, poll_frequency=poll, stream=stream))
    assert eventually(counts) == [1]


@pytest.mark.slow
def test_a_failing_poll_holds_the_watermark_back(tailrace):
    tailrace.write("in", events(59))
    stream = COUNT_BY_MINUTE | {"tick": "0.2s"}
    tailrace.start("run", tailrace.bucket(harvest="cat in; : > in; [ -e up ]", poll_frequency="0.3s", stream=stream))
    eventually(lambda: sum("exited" in entry for entry in messages("/b:log")) > 10)
    assert counts() == []
    tailrace.write("up", "")
    assert eventually(counts) == [1]


@pytest.mark.slow
def test_changed_windows_are_refused_before_anything_runs(tailrace):
    tailrace("run", "--once", tailrace.bucket(harvest=f"echo '{events(0)}'", stream=COUNT_BY_MINUTE))
    changed = tailrace.bucket(harvest=f"echo '{events(0)}'", stream=COUNT_BY_MINUTE | {"window": "1h"})
    assert "--reset-state" in tailrace("run", changed, status=2).stderr
    assert len(stored("/b:raw")) == 1
    tailrace("run", "--reset-state", changed)
    assert counts() == [1]


@pytest.mark.slow
def test_more_buckets_than_workers_all_make_progress_and_keep_their_globals(tailrace):
    stream = {"script": "let n = 0; function enrich(r) { r.n = ++n; }"}
    plain = {"script": "function enrich(r) { r.n = Number(r.message); }"}
    harvest = "for n in 1 2 3; do echo $n; sleep 0.6; done"
    names = [f"b{number}" for number in range(8)]
    tailrace(
        "run", *(tailrace.bucket(name, harvest=harvest, stream=stream if name < "b3" else plain) for name in names)
    )
    assert [[record["n"] for record in stored(f"/{name}")] for name in names] == [[1, 2, 3]] * 8


def test_the_supervisor_loads_no_engine(tailrace):
    path = tailrace.bucket(harvest="echo a", stream={"script": "function enrich(r) {}"})
    program = f"import sys, tailrace; tailrace.run_buckets({str(path)!r}); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert messages("/b") == ["a"]
    assert {"py_mini_racer", "pyarrow", "duckdb", "polars"}.isdisjoint(loaded)


def test_a_trial_stops_an_endless_script_and_stores_and_sends_nothing(tailrace, home):
    stream = {"script": "function enrich(r) { r.seen = true; }"}
    path = tailrace.bucket(harvest="while :; do echo y; sleep 0.01; done", stream=stream, outputs={"file": "sent"})
    assert tailrace.records("test", path, "--num-objects", 3) == [{"message": "y", "seen": True}] * 3
    assert (list(home.iterdir()), (tailrace.folder / "sent").exists()) == ([], False)


@pytest.mark.slow
def test_a_trial_ends_at_its_time_limit_and_shows_rejects(tailrace):
    done = tailrace("test", tailrace.bucket(harvest="""echo a; echo '{"b'; sleep 300"""), "--max-runtime", 2)
    assert (done.stdout, "Rejected script:2: broken JSON" in done.stderr) == ('{"message":"a"}\n', True)


def test_retention_deletes_what_has_expired_but_spares_the_undelivered(tailrace, monkeypatch):
    monkeypatch.setattr("tailrace.connectors.retries.MAX_TRIES", 1)
    tailrace.write("blocked", "a file, where the output needs a folder")
    path = tailrace.bucket(harvest="echo a", retention="1ms", outputs={"file": "blocked/out"})
    assert package.run_buckets(path, once=True)[0].failures
    assert (messages("/b:raw"), messages("/b")) == ([], ["a"])
    (tailrace.folder / "blocked").unlink()
    package.run_buckets(path, once=True)
    assert (tailrace.folder / "blocked/out").read_text().count("\n") == 2
    assert messages("/b") == []


def test_on_failure_is_told_of_a_failed_run_and_of_rising_rejects(tailrace):
    path = tailrace.bucket(harvest="""echo '{"a'; echo denied >&2; exit 1""", on_failure={"file": "alarms"})
    tailrace("run", "--once", path, status=1)
    alarms = [json.loads(line) for line in (tailrace.folder / "alarms").read_text().splitlines()]
    assert sorted((alarm["bucket"], alarm["kind"]) for alarm in alarms) == [("/b", "rejects"), ("/b", "run")]
    assert any("denied" in alarm["message"] for alarm in alarms)


def test_a_run_that_starts_no_script_still_reads_the_files_that_one_had_dropped(tailrace, home):
    tailrace.write(home / "data/b/managed_bucket/import/ready/a.log", "dropped\n")
    bucket = load_bucket(load_document(tailrace.bucket(harvest="echo harvested")), load_node_settings())
    asyncio.run(supervise([bucket], RunOptions(once=True, harvests=False)))
    assert messages("/b") == ["dropped"]
