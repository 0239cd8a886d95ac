"""Event time in running buckets: through `bucket` inputs, and across steps of the system clock."""

import json
import os
import time

import pytest

import tailrace as package
from tailrace.clock import DAY_MS, now_ms
from tests.connectors.support import append
from tests.support import eventually, shift_clock, stored

BY_HOST = "function map(json) { const r = JSON.parse(json); return {mapKey: r.host, time: r.t}; }"
BY_ARRIVAL = "const map = () => ({mapKey: 'all'})"
COPY = {"script": "function enrich(r) { r.seen = true; }"}


def write_hosts(tailrace):
    for host in "ab":
        records = ({"host": host, "t": 1_700_000_100 + 300 * n} for n in range(40))
        tailrace.write(f"{host}.log", "".join(json.dumps(record) + "\n" for record in records))


@pytest.mark.slow
@pytest.mark.parametrize("between", [[None], [COPY, None]], ids=["one bucket", "a chain"])
def test_windows_and_silence_are_the_same_through_other_buckets_and_in_a_replay(tailrace, between):
    write_hosts(tailrace)
    source = {"file": "*.log"}
    rule = {"script": BY_HOST, "window": "5m"}
    silence = {"script": BY_HOST + "const checkEmit = () => null", "alerts": {"silence": "10m"}}
    package.run_buckets(tailrace.bucket(name="direct", inputs=[source], stream=rule), once=True)
    for number, stream in enumerate(between):
        settings = {"stream": stream} if stream else {}
        package.run_buckets(tailrace.bucket(name=f"hop{number}", inputs=[source], **settings), once=True)
        source = {"bucket": f"/hop{number}"}
    package.run_buckets(tailrace.bucket(name="silence", inputs=[source], stream=silence), once=True)
    path = tailrace.bucket(name="rule", inputs=[source], stream=rule)
    package.run_buckets(path, once=True)

    assert len(stored("/direct:results")) == 2 * 37
    assert (stored("/rule:results"), stored("/rule:rejects")) == (stored("/direct:results"), [])
    assert stored("/silence:results") == []
    package.replay_bucket(path, "yesterday..today")
    assert (stored("/rule:results"), stored("/rule:rejects")) == (stored("/direct:results"), [])


@pytest.mark.slow
def test_a_record_keeps_its_source_and_arrival_time_through_a_chain_and_a_replay(tailrace, monkeypatch):
    log, first = tailrace.write("in.log", ""), tailrace.bucket(name="first", inputs=[{"file": "in.log"}], stream=COPY)
    days = []
    for ago in (3, 2, 0):  # the last run seals the earlier days
        shift_clock(monkeypatch, -ago * DAY_MS)
        days.append(now_ms() // DAY_MS * DAY_MS)
        append(log, "{}\n")
        package.run_buckets(first, once=True)
    package.run_buckets(tailrace.bucket(name="second", inputs=[{"bucket": "/first"}]), once=True)
    source = {"bucket": "/second", "source_field": "from"}
    path = tailrace.bucket(name="third", inputs=[source], stream={"script": BY_ARRIVAL, "window": "1d"})
    package.run_buckets(path, once=True, final=True)

    assert [record["from"] for record in stored("/third")] == [str(log)] * 3
    assert [result["start"] for result in stored("/third:results")] == days
    package.replay_bucket(path, "yesterday..today")
    assert [result["start"] for result in stored("/third:results")] == days


def start_chain(tailrace):
    """/first follows a log, and /rule counts it in windows of a second."""
    first = tailrace.bucket(name="first", inputs=[{"file": "in.log"}])
    stream = {"script": BY_HOST, "window": {"size": "1s", "lateness": "1s"}, "tick": "100ms"}
    log, process = tailrace.write("in.log", ""), tailrace.start("run", first)
    tailrace.start("run", tailrace.bucket(name="rule", inputs=[{"bucket": "/first"}], stream=stream))
    return log, first, process


def log_now(log, count=1):
    append(log, (json.dumps({"host": "a", "t": now_ms()}) + "\n") * count)


def counted(bucket):
    return sum(result["value"] for result in stored(f"{bucket}:results"))


@pytest.mark.slow
def test_what_was_logged_while_the_first_bucket_was_down_is_not_late_in_its_reader(tailrace):
    log, first, process = start_chain(tailrace)
    log_now(log, 20)
    eventually(lambda: counted("/rule") == 20)
    process.kill()
    eventually(lambda: any("/first is not running" in entry["message"] for entry in stored("/rule:log")))
    log_now(log, 20)
    time.sleep(3)  # longer than the window and its lateness
    tailrace.start("run", first)
    eventually(lambda: counted("/rule") == 40)
    assert stored("/rule:rejects") == []


STEPPED_CLOCK = """
import os, pathlib, time
real, step = time.time_ns, pathlib.Path(os.environ["CLOCK_STEP_FILE"])
time.time_ns = lambda: real() + int(step.read_text()) * 86_400 * 10**9
time.time = lambda: time.time_ns() / 1e9
"""


@pytest.fixture
def step_clock(tailrace, monkeypatch):
    """Steps the system clock of the commands that the test starts, by a number of days from the true time."""

    def step(days):
        tailrace.write("step.new", str(days)).replace(tailrace.folder / "step")

    step(0)
    tailrace.write("site/sitecustomize.py", STEPPED_CLOCK)
    monkeypatch.setenv("PYTHONPATH", str(tailrace.folder / "site"), prepend=os.pathsep)
    monkeypatch.setenv("CLOCK_STEP_FILE", str(tailrace.folder / "step"))
    return step


def following(tailrace):
    stream = {"script": BY_HOST, "window": {"size": "1s", "lateness": "2s"}, "tick": "100ms"}
    return tailrace.write("in.log", ""), tailrace.bucket(inputs=[{"file": "in.log"}], stream=stream)


@pytest.mark.slow
@pytest.mark.parametrize("days", [365, -365])
def test_a_brief_step_of_the_system_clock_changes_nothing(tailrace, step_clock, days):
    log, path = following(tailrace)
    tailrace.start("run", path)
    for number, step in enumerate((0, days, 0), 1):
        step_clock(step)
        log_now(log, 20)
        eventually(lambda number=number: counted("/b") == 20 * number)
    assert stored("/b:rejects") == []


@pytest.mark.slow
def test_a_bucket_that_was_restarted_under_a_fast_clock_recovers(tailrace, step_clock):
    log, path = following(tailrace)
    for number, step in enumerate((0, 365, 0), 1):
        step_clock(step)
        process = tailrace.start("run", path)
        eventually(lambda number=number: sum("Done" in entry["message"] for entry in stored("/b:log")) == number - 1)
        log_now(log, 20)
        eventually(lambda number=number: counted("/b") == 20 * number)
        process.terminate()
        process.wait()
    assert stored("/b:rejects") == []
