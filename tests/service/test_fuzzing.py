import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

pytestmark = [pytest.mark.usefixtures("shared_service"), pytest.mark.slow]

KEY_NAMES = """harvest script args inputs outputs file bucket stream tables path multiline start scripting config
    separator_regex processingPipeline data_bucket harvest_configs full_name node_list_rules library_ids_or_names
    resource_name sub_prefix dedupe key timezone poll_frequency window kafka options headers"""
KEYS = st.sampled_from(KEY_NAMES.split())
WORDS = st.sampled_from(["", "true", "/team/a", "/team/b", "(", "1s", "kafka", "\0", "\ud800", "x" * 300, "${ENV.A}"])
VALUES = st.recursive(
    st.none() | st.integers() | WORDS,
    lambda values: st.lists(values, max_size=2) | st.dictionaries(KEYS, values, max_size=3),
    max_leaves=8,
)


@pytest.mark.usefixtures("stopped")
def test_schemathesis_finds_no_server_error(service, tmp_path):
    service.admin.put("/web/access", stream={"script": "const enrich = (record) => record"})
    service.admin.post("/web/access", {"n": 1})
    # A followed stream never ends.
    (tmp_path / "schemathesis.toml").write_text('[parameters]\n"query.follow" = false\n')
    fuzz = [Path(sys.executable).with_name("schemathesis"), "run", f"{service.url}/openapi.json"]
    fuzz += ["--header", f"Authorization: Bearer {service.admin.token}", "--checks", "not_a_server_error"]
    fuzz += ["--phases", "examples,fuzzing", "--max-examples", "15", "--seed", "1", "--request-timeout", "120"]
    fuzz += ["--suppress-health-check", "all"]
    done = subprocess.run(fuzz, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_no_document_and_no_body_is_a_server_error(editor):
    editor.put("/team/posted", dedupe={"key": "a", "for": "1h"})

    @settings(max_examples=300)
    @given(
        st.dictionaries(KEYS, VALUES, min_size=1, max_size=2),
        st.binary(),
        st.sampled_from(["utf-8", "utf-16", "idna", "x"]),
    )
    def send(document, body, charset):
        assert editor.request("PUT", "/api/buckets/team/a", {"suspended": True} | document).status < 500
        assert editor.request("PUT", "/api/buckets/team/a", body).status < 500
        for kind in ["csv", "plain"]:
            headers = {"Content-Type": f"text/{kind}; charset={charset}"}
            assert editor.request("POST", "/api/records/team/posted", body, headers).status < 500

    send()
