import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tailrace.bucket.aleph2.scripting import with_scripts
from tailrace.bucket.load import load_buckets, load_node_settings
from tailrace.config.document import load_document, parse_document
from tailrace.errors import InvalidInput
from tailrace.harvest.schedule import parse_schedule
from tailrace.store.names import parse_bucket_name, signature
from tests.support import messages, stored

CASES = json.loads(Path(__file__).with_name("aleph2.json").read_text())
TOPOLOGIES = "com.ikanow.aleph2.storm.samples.topology."
COUNT = """
function map(jsonIn) {
  var out = new (Java.type("java.util.HashMap"))();
  out.put("mapkey", eval('(' + jsonIn + ')').ip);
  out.put("mapValueJson", jsonIn);
  return out;
}
"""


def test_signatures_are_aleph2s():
    assert [signature(case["full_name"]) for case in CASES["signatures"]] == [
        c["signature"] for c in CASES["signatures"]
    ]


@pytest.mark.parametrize("case", CASES["bucket_names"], ids=lambda case: case["full_name"])
def test_names_are_judged_as_aleph2_did(case):
    if case["format_ok"]:
        assert parse_bucket_name(case["full_name"]) == case["full_name"]
    else:
        with pytest.raises(ValueError, match="not a bucket name"):
            parse_bucket_name(case["full_name"])


def test_poll_frequencies_wait_as_long_as_in_aleph2():
    base = datetime.fromisoformat(CASES["poll_base_time"])
    waits = {
        c["text"]: (parse_schedule(c["text"]).after(base, UTC) - base).total_seconds() for c in CASES["poll_frequency"]
    }
    assert waits == {case["text"]: case["seconds"] for case in CASES["poll_frequency"]}


@pytest.mark.parametrize("case", CASES["scripting"], ids=lambda case: case["name"])
def test_the_scripting_block_is_substituted(case):
    document = parse_document(json.dumps(case["bucket"]), Path("b.json"))
    if "error" in case:
        with pytest.raises(InvalidInput, match=case["error"]):
            with_scripts(document)
    else:
        assert with_scripts(document).data == case["result"]


def v1_source(cycle):
    script = 'echo hello; cd "$A2_BUCKET_HDFS_PATH/managed_bucket/import"\nprintf "$LINES" > temp/x; mv temp/x ready'
    lines = '{"ip":"a","at":"2016-01-13T10:00:00Z"}\\n' * 2
    bucket = {
        "_id": "old",
        "full_name": "/old/source",
        "harvest_technology_name_or_id": "/app/aleph2/library/script_harvester.jar",
        "harvest_configs": [
            {"name": "one", "enabled": True, "config": {"script": "$$SCRIPT_bash$$", "args": {"LINES": lines}}},
            {"name": "two", "enabled": False, "config": {"for": "another harvester"}},
        ],
        "streaming_enrichment_topology": {
            "entry_point": TOPOLOGIES + "JavaScriptTopology2",
            "config": {"userScript": "$$SCRIPT_js_2$$"},
        },
        "data_schema": {"temporal_schema": {"time_field": "at"}, "search_index_schema": {"enabled": True}},
        "scripting": {
            "bash": {"script": script},
            "js": {"script": f"not this(//ALEPH2_MODULE--\n{COUNT}", "separator_regex": "//ALEPH2_MODULE-.*"},
        },
    }
    return json.dumps(
        {"title": "Old", "searchCycle_secs": cycle, "processingPipeline": [{"data_bucket": bucket}]}, indent=1
    )


def test_a_v1_source_runs_unchanged(tailrace):
    tailrace("run", "--once", tailrace.write("source.json", v1_source(3600)))
    assert len(tailrace.records("cat", "/old/source", "--date", "2016-01-13")) == len(stored("/old/source")) == 2
    assert stored("/old/source:results") == [{"key": "a", "value": 2}]
    assert "hello" in messages("/old/source:log")


def test_a_suspended_source_is_skipped(tailrace):
    assert "suspended" in tailrace("run", tailrace.write("source.json", v1_source(-3600))).stderr
    assert stored("/old/source:log") == []


def test_check_lists_the_fields_without_effect_on_their_lines(tailrace):
    lines = v1_source(60).splitlines()
    notes = tailrace("check", tailrace.write("source.json", "\n".join(lines)).name).stderr.splitlines()[:-1]
    places = [(lines[int(note.split(":")[1]) - 1].split('"')[1], note.split('"')[1]) for note in notes]
    assert places == [("_id", "_id"), ("search_index_schema", "search_index_schema")]


@pytest.mark.slow
def test_an_analytic_job_reads_another_bucket(tailrace):
    config = {"script": 'for n in 1 2 3; do echo \'{"ip":"a"}\'; done', "stdout": "records"}
    first = tailrace.bucket("first", harvest_configs=[{"config": config}])
    job = {
        "entry_point": TOPOLOGIES + "JavaScriptTopology2",
        "inputs": [{"data_service": "stream", "resource_name_or_id": "/first"}],
        "config": {"globalScript": "var unused = 1;", "userScript": COUNT},
    }
    tailrace("run", "--once", tailrace.bucket("second", analytic_thread={"jobs": [job]}), first)
    assert stored("/second:results") == [{"key": "a", "value": 3}]


@pytest.mark.slow
def test_each_of_several_jobs_runs_as_a_bucket_below_the_first(tailrace):
    config = {"script": 'printf \'{"ip":"%s"}\\n\' a a b', "stdout": "records"}
    keys = "function map(jsonIn) { return {mapkey: 'keys', mapValueJson: jsonIn}; }"
    jobs = [
        {"name": "by ip", "config": {"userScript": COUNT}},
        {"name": "off", "enabled": False},
        {"name": "keys", "inputs": [{"resource_name_or_id": "by ip"}], "config": {"userScript": keys}},
    ]
    path = tailrace.bucket(harvest_configs=[{"config": config}], analytic_thread={"jobs": jobs})
    assert "this job runs as the bucket /b/by_ip." in tailrace("check", path).stderr
    tailrace("run", "--once", path)
    assert stored("/b/by_ip:results") == [{"key": "a", "value": 2}, {"key": "b", "value": 1}]
    assert stored("/b/keys:results") == [{"key": "keys", "value": 2}]


@pytest.mark.slow
def test_jobs_run_on_every_node_if_their_bucket_does(tailrace):
    jobs = [{"name": name, "config": {"userScript": COUNT}} for name in "xy"]
    path = tailrace.bucket(multi_node_enabled=True, analytic_thread={"jobs": jobs})
    buckets = load_buckets(load_document(path), load_node_settings())
    assert [bucket.settings.multi_node_enabled for bucket in buckets] == [True] * 3


def test_jobs_need_names_of_their_own_and_inputs_that_exist(tailrace):
    jobs = [{"name": "a"}, {"name": "a"}, {"name": "b", "inputs": [{"resource_name_or_id": "c"}]}]
    twice, unknown = tailrace("check", tailrace.bucket(analytic_thread={"jobs": jobs}), status=2).stderr.splitlines()
    assert 'two jobs are named "a"' in twice
    assert 'the input "c" is neither a bucket' in unknown


def test_what_tailrace_does_not_have_is_an_error(tailrace):
    path = tailrace.bucket(
        harvest_technology_name_or_id="/app/aleph2/library/flume_harvester.jar",
        streaming_enrichment_topology={"entry_point": "org.example.WordCount"},
        harvest_configs=[{"config": {"script": "true", "max_runtime": 5}}],
    )
    errors = tailrace("check", path.name, status=2).stderr.splitlines()
    assert len(errors) == 3
    assert "flume_harvester.jar" in errors[0]
    assert "org.example.WordCount" in errors[1]
    assert errors[2].endswith('in harvest_configs[0].config. Did you mean "max_runtime_s"?')
