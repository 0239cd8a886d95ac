import json
from datetime import UTC, datetime, timedelta

import pytest

import tailrace as package
from tailrace.clock import DAY_MS
from tests.pipeline.test_pipeline import COUNT_BY_MINUTE, counts, events
from tests.support import json_lines, shift_clock, stored


def tagging(tag):
    return {"script": f"function enrich(r) {{ if (r.message === '{tag}') throw new Error('no'); r.tag = '{tag}'; }}"}


@pytest.fixture
def run_days_ago(monkeypatch):
    """Runs a bucket in this process, with the wall clock set back."""

    def run(path, days, **options):
        with monkeypatch.context() as patch:
            shift_clock(patch, -days * DAY_MS)
            package.run_buckets(path, once=True, **options)
        return str(datetime.now(UTC).date() - timedelta(days=days))

    return run


def test_replay_swaps_the_chosen_days_and_leaves_the_others(tailrace, run_days_ago):
    harvest = """echo old; echo fine; echo '{"broken'"""
    path = tailrace.bucket(harvest=harvest, stream=tagging("old"))
    run_days_ago(path, 2)
    day = run_days_ago(path, 1)
    tailrace("replay", tailrace.bucket(harvest=harvest, stream=tagging("new")), "--date", day)
    assert [(record["message"], record["tag"]) for record in stored("/b")] == [
        ("fine", "old"),
        ("old", "new"),
        ("fine", "new"),
    ]
    assert sorted(reject["text"] for reject in stored("/b:rejects")) == ['{"broken', '{"broken', '{"message":"old"}']


@pytest.mark.parametrize("final", [False, True], ids=["open overnight", "closed each day"])
@pytest.mark.slow
def test_replaying_any_day_neither_loses_nor_doubles_a_window(tailrace, run_days_ago, final):
    path, days = tailrace.bucket(harvest="cat in", stream=COUNT_BY_MINUTE), []
    for ago, seconds in [(3, [0, 60, 61]), (2, [120, 121, 122, 180]), (1, [240, 300])]:
        tailrace.write("in", events(*seconds))
        days.append(run_days_ago(path, ago, final=final))
    before = sorted(map(json.dumps, stored("/b:results")))
    for day in [*days, f"{days[0]}..{days[2]}"]:
        package.replay_bucket(path, day)
        assert sorted(map(json.dumps, stored("/b:results"))) == before, day
    tailrace.write("in", "")
    tailrace("run", "--once", "--final", path)
    assert sorted(counts()) == [1, 1, 1, 1, 2, 3]


@pytest.mark.parametrize(("flags", "sent"), [([], ["old"]), (["--send"], ["old", "new"])])
@pytest.mark.slow
def test_outputs_get_replayed_data_only_when_asked(tailrace, flags, sent):
    tailrace("run", tailrace.bucket(harvest="echo a", stream=tagging("old"), outputs={"file": "out"}))
    path = tailrace.bucket(harvest="true", stream=tagging("new"), outputs={"file": "out"})
    tailrace("replay", path, "--date", "yesterday..today", *flags)
    tailrace("run", path)
    assert [record["tag"] for record in json_lines((tailrace.folder / "out").read_text())] == sent


@pytest.mark.slow
def test_a_bucket_that_had_no_script_can_be_replayed_with_one(tailrace):
    tailrace("run", tailrace.bucket(harvest="echo a"))
    path = tailrace.bucket(harvest="echo a", stream={"script": "function map() { return {mapKey: 'all'}; }"})
    tailrace("replay", path, "--date", "yesterday..today")
    assert (stored("/b"), counts()) == ([{"message": "a"}], [1])


def test_days_without_input_are_an_error_that_names_those_with_some(tailrace):
    path = tailrace.bucket(harvest="echo a")
    tailrace("run", path)
    assert "It has some from 20" in tailrace("replay", path, "--date", "2015-05-18", status=2).stderr


@pytest.mark.slow
def test_a_removed_output_does_not_cause_replayed_data_to_be_sent(tailrace):
    tailrace("run", tailrace.bucket(harvest="echo a", outputs={"file": "old"}))
    path = tailrace.bucket(harvest="echo b", outputs={"file": "new"})
    tailrace("run", path)
    tailrace("replay", path, "--date", "yesterday..today")
    tailrace("run", path)
    assert [record["message"] for record in json_lines((tailrace.folder / "new").read_text())] == ["a", "b", "b"]


@pytest.mark.slow
def test_a_script_that_rejects_everything_replaces_nothing(tailrace):
    tailrace("run", tailrace.bucket(harvest="echo a"))
    broken = tailrace.bucket(harvest="echo a", stream={"script": "function enrich(r) { r.no.such = 1; }"})
    assert "TypeError" in tailrace("replay", broken, "--date", "yesterday..today", status=1).stderr
    assert stored("/b") == [{"message": "a"}]


@pytest.mark.parametrize(
    ("broken", "problem"),
    [
        ("function enrich(r) { if (r.message !== 'a') throw new Error('oops'); }", "Most records were rejected"),
        ("function checkEmit(key, state) { throw new Error('oops'); }", "Most calls of checkEmit failed"),
    ],
    ids=["records", "checks"],
)
@pytest.mark.slow
def test_a_script_that_mostly_fails_replaces_nothing(tailrace, broken, problem):
    script = "function map() { return {mapKey: 'all'}; }\n"
    tailrace("run", tailrace.bucket(harvest="echo a; echo b; echo c", stream={"script": script}))
    before = stored("/b"), stored("/b:results")
    path = tailrace.bucket(harvest="true", stream={"script": script + broken})
    stderr = tailrace("replay", path, "--date", "yesterday..today", status=1).stderr
    assert problem in stderr and "oops" in stderr
    assert all(before) and (stored("/b"), stored("/b:results")) == before
