"""What makes `run --once` and `test` fail, and what counts as most recent records."""

import asyncio
from contextlib import closing

import pytest

import tailrace as library
from tailrace.bucket.load import load_bucket, load_node_settings
from tailrace.config.document import load_document
from tailrace.pipeline.health import Health
from tailrace.pipeline.options import RunOptions
from tailrace.pipeline.rejects import RECENT_S, RecentRecords, RejectMonitor, Tally, commonest_cause
from tailrace.pipeline.supervisor import supervise
from tailrace.records.batch import Reject
from tailrace.store.journal import Journal
from tailrace.store.writer import Store
from tests.support import json_lines

THROWS = "function enrich(r) { if (r.n % 10) throw new Error(`no price in order ${r.n}`); return r }"


def tally(records, **rejects):
    counted = Tally()
    counted.add(records, [Reject(cause, "", 1, "") for cause, count in rejects.items() for _ in range(count)])
    return counted


@pytest.mark.parametrize(
    ("read", "processed", "cause"),
    [
        (tally(10, broken=5), tally(5), None),
        (tally(10, broken=6), tally(0), "broken"),
        (tally(10), tally(10, late=2, thrown=4), "thrown"),
        (tally(100, broken=40), tally(60, thrown=20), "broken"),  # neither stage alone rejects most
        (tally(100_000, broken=10_000), tally(10), None),  # the script is far behind
        (tally(50_000, rare=9, common=40_000), tally(0), "common"),
    ],
)
def test_over_half_rejected_by_reader_and_script_together_names_the_commonest_cause(read, processed, cause):
    assert commonest_cause(read, processed) == cause


def test_causes_that_differ_only_in_their_values_count_as_one():
    causes = ["no id", "no id", "late by 4m 10s: 09:05:00", "late by 9s: 09:10:00", "late by 1h: 09:15:00"]
    processed = Tally()
    processed.add(5, [Reject(cause, "", 1, "") for cause in causes])
    assert commonest_cause(Tally(), processed) == causes[2]


@pytest.mark.parametrize(
    ("rejected", "seconds_later", "is_most"), [(50, 1, False), (51, 1, True), (1, 3600, False), (6, RECENT_S + 1, True)]
)
def test_a_long_good_past_hides_no_outage_and_one_bad_line_is_none(rejected, seconds_later, is_most):
    recent = RecentRecords()
    recent.add(tally(1_000_000), 0)
    recent.add(tally(rejected, broken=rejected), seconds_later)
    assert bool(commonest_cause(recent.total(seconds_later), Tally())) == is_most


def test_the_python_reports_fail_when_the_reader_rejects_most_records_until_a_run_is_good(tailrace):
    path = tailrace.bucket(harvest={"script": "cat in.log", "format": "json"})
    for text, has_failed in [("{}\nx\ny\n", True), ("", True), ("{}\n{}\nx\n", False), ("", False)]:
        tailrace.write("in.log", text)
        [report] = library.run_buckets(path, once=True)
        assert ["Most records were rejected" in each for each in report.failures] == [True] * has_failed
    tailrace.write("in.log", "x\n")
    assert "Most records were rejected" in library.try_bucket(path).failures[0]


@pytest.mark.slow
def test_run_once_and_test_exit_1_when_the_script_rejects_most_records(tailrace):
    harvest = """seq 1000 | sed 's/.*/{"n": &}/'"""
    path = tailrace.bucket(harvest=harvest, stream={"script": THROWS}, on_failure={"file": "alarms"})
    for command in [("test",), ("run", "--once"), ("run",)]:
        assert "no price in order" in tailrace(*command, path, status=1).stderr.splitlines()[-1]
    assert [alarm["kind"] for alarm in json_lines((tailrace.folder / "alarms").read_text())] == ["rejects"] * 2


@pytest.mark.slow
@pytest.mark.parametrize("remedy", ["const checkEmit = () => null", ""])
def test_a_check_that_always_fails_is_a_failure_however_many_records_are_accepted(tailrace, remedy):
    def run(check, minute, status):
        tailrace.write("in.log", "".join(f'{{"t": {1_700_000_000 + 60 * minute + i}}}\n' for i in range(300)))
        script = "const map = (json) => ({mapKey: 1, time: JSON.parse(json).t});" + check
        path = tailrace.bucket(harvest="cat in.log", stream={"script": script, "window": "1m", "alerts": {}})
        return tailrace("run", "--once", path, status=status).stderr.splitlines()[-1]

    message = run("function checkEmit() { throw new Error('no limit') }", 0, status=1)
    assert "Most calls of checkEmit failed" in message
    assert "no limit" in message
    run(remedy, 5, status=0)


@pytest.mark.slow
def test_records_that_a_script_filters_out_are_not_rejects(tailrace):
    script = "function enrich(r) { if (r.message == 1) throw 'odd'; return null }"
    tailrace("run", "--once", tailrace.bucket(harvest="seq 10", stream={"script": script}))


def test_a_renamed_script_keeps_its_failure_and_a_removed_one_loses_it(tailrace):
    def failures(*scripts, harvests=False):
        bucket = load_bucket(load_document(tailrace.bucket(harvest=list(scripts))), load_node_settings())
        [report] = asyncio.run(supervise([bucket], RunOptions(once=True, harvests=harvests)))
        return report.failures

    good = {"name": "good", "script": "true"}
    [cause] = failures(good, {"name": "old", "script": "exit 3"}, harvests=True)
    assert failures(good, {"name": "new", "script": "exit 3"}) == [cause]
    assert failures(good) == []


def test_records_that_only_the_reader_has_accepted_do_not_clear_the_scripts_failure():
    async def failures_after_each_stage(store):
        health = Health(Journal(store, echo=lambda entry: None), str, lambda *_: None, lambda *_: None)
        (part := health.of("rejects")).fail("from before a restart")
        monitor = RejectMonitor(
            part, "/b", has_script=True, has_check_emit=False, judges_whole_run=False, has_history=True
        )
        for stage in (monitor.on_read, monitor.on_processed):
            stage(20, [])
            monitor.judge()
            counts.append(len(health.failures))

    counts = []
    with closing(Store("/b")) as store:
        asyncio.run(failures_after_each_stage(store))
    assert counts == [1, 0]
