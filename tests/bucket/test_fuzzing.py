"""Any document gives a bucket, or problems that name the file."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tailrace.bucket.load import load_buckets
from tailrace.bucket.settings import NodeSettings
from tailrace.config.document import parse_document
from tailrace.errors import InvalidInput
from tests.fuzzing import damaged, fuzz, soup, trees

JOB = {"name": "a", "entry_point": "JavaScriptTopology2", "config": {"userScript": "$$SCRIPT_js_1$$", "threshold": 1}}
ALEPH2 = {
    "full_name": "/old",
    "poll_frequency": "5 minutes",
    "node_list_rules": ["+web*"],
    "harvest_configs": [{"name": "a", "enabled": True, "config": {"script": "$$SCRIPT_js$$", "args": {"A": "1"}}}],
    "streaming_enrichment_topology": JOB,
    "streaming_enrichment_configs": [{"enabled": False}],
    "analytic_thread": {"jobs": [JOB, JOB | {"name": "b", "inputs": [{"resource_name_or_id": "a"}]}]},
    "data_schema": {"temporal_schema": {"time_field": "at"}},
    "scripting": {"sub_prefix": "$$SCRIPT_", "js": {"script": "a\n//-\nb", "separator_regex": "//-.*"}},
}
V1 = {"searchCycle_secs": 60, "processingPipeline": [{"data_bucket": ALEPH2}]}
NATIVE = {
    "timezone": "UTC",
    "retention": "30d",
    "poll_frequency": "0 3 * * *",
    "harvest": [
        {"local_script_url": "b.json", "working_dir": ".", "encoding": "cp1252", "required_assets": ["b.json"]},
        {"resource_name": "a", "library_ids_or_names": ["b.json"], "enabled": False},
    ],
    "inputs": [{"file": "*.log", "multiline": {"start": "^a", "timeout": "1s"}}, {"bucket": "/other"}],
    "dedupe": {"key": "id", "for": "1d"},
    "stream": {"script_file": "b.json", "window": {"size": "1m"}, "params": {"a": 1}},
    "outputs": [{"file": "out.jsonl"}],
}
TEXTS = soup(r"a / . .. * ( [ \ $$SCRIPT_js$$ ${ENV.A} ~ ~x 0 -1 1e999 é false file:", " ", "\0", "x" * 300, size=3)
KEYS = st.sampled_from(["enabled", "config", "script", "name", "ignored", "jobs", "inputs", "data_bucket", "", "a"])
VALUES = TEXTS | trees(st.none() | st.booleans() | st.integers(-1, 1) | TEXTS, KEYS)


def load(data, folder):
    path = folder / "b.json"
    path.touch()
    return load_buckets(parse_document(json.dumps(data), path), NodeSettings())


def test_the_documents_that_get_damaged_are_good(tmp_path):
    assert [len(load(data, tmp_path)) for data in (ALEPH2, V1, NATIVE)] == [3, 3, 1]


@fuzz(400)
@given(data=st.one_of(damaged(good, VALUES) for good in (ALEPH2, V1, NATIVE)))
@pytest.mark.slow
def test_a_damaged_bucket_file_loads_or_is_refused_by_name(tmp_path, data):
    try:
        assert load(data, tmp_path)
    except InvalidInput as error:
        assert {problem.file for problem in error.problems} == {str(tmp_path / "b.json")}
