import dataclasses
import json
import re
import typing

import pytest

from tailrace.bucket.aleph2.keys import Aleph2Bucket
from tailrace.config.settings import BesideFile, Settings
from tailrace.connectors.secrets import ExpandedPath
from tailrace.service.buckets.vetting import PATH_KEYS, document_requirements, is_linear
from tests.service.server import jar
from tests.support import eventually, needs_program

pytestmark = pytest.mark.usefixtures("shared_service")


def documents_naming(path):
    marker = {"scripting": {"key": {"script": "script_file"}}, "stream": {"$$SCRIPT_key$$": path}}
    topology = {"streaming_enrichment_topology": {"config": {"script_file": path}}}
    return [
        {"stream": {"script_file": path}},
        *({"stream": {"tables": {name: {"path": path, "key": "k"}}}} for name in ["t", "tables", "params", "options"]),
        *({"harvest": {"script": "true", key: path}} for key in ["working_dir", "required_assets"]),
        {"harvest": [{"local_script_url": path}]},
        *({"archive": place} for place in [path, f"file://{path}"]),
        {"harvest": {"local_script_url": f"file://{path}"}},
        {"harvest": {"resource_name": "run", "library_ids_or_names": [path]}},
        {"harvest_configs": [{"config": {"resource_name": "run"}, "library_names_or_ids": [path]}]},
        {"harvest_configs": [{"config": {"local_script_url": path}}]},
        *({section: [{"file": path}]} for section in ["inputs", "outputs", "on_failure"]),
        {"processingPipeline": [{"data_bucket": topology}]},
        topology,
        marker,
    ]


@pytest.mark.slow
@pytest.mark.usefixtures("stopped")
def test_a_refusal_is_the_same_whether_or_not_a_path_exists(service, editor, tmp_path):
    service.write("aaa.js", "swordfish")
    (tmp_path / "aaa.js").write_text("swordfish")
    for folder in [f"{tmp_path}/", "", "../", "~/"]:
        for there, missing in zip(*(documents_naming(folder + name) for name in ["aaa.js", "aab.js"]), strict=True):
            for method, kind in [("PUT", "buckets"), ("POST", "trials")]:
                one, other = (editor.request(method, f"/api/{kind}/team/a", each) for each in (there, missing))
                assert one.status in (400, 403), there
                assert one.data.replace(b"aaa", b"aab") == other.data and b"swordfish" not in one.data


def test_every_setting_that_is_a_path_is_vetted():
    def path_keys(kind):
        hints = typing.get_type_hints(kind, include_extras=True)
        for field in dataclasses.fields(kind):
            parts = [hints[field.name]]
            for part in parts:
                parts += typing.get_args(part)
                if isinstance(part, BesideFile) or part is ExpandedPath:
                    yield field.name
                elif isinstance(part, type) and issubclass(part, Settings):
                    yield from path_keys(part)

    assert set(path_keys(Aleph2Bucket)) | {"local_script_url"} == {*PATH_KEYS, "file"}


@pytest.mark.slow
def test_whatever_reaches_beyond_the_sandbox_names_the_grant_that_it_needs(stopped, tmp_path, monkeypatch):
    monkeypatch.setenv("HOOK_KEY", "swordfish")
    admin, editor = stopped.start().admin, stopped.caller("eve", "editor", "/team")
    hook = f"{stopped.url}/healthz"
    cases = [
        ({"outputs": {"webhook": hook}}, "webhook"),
        ({"outputs": {"webhook": hook, "headers": {"args": "${ENV.HOOK_KEY}"}}}, "env:HOOK_KEY"),
        ({"on_failure": {"notify": hook.replace("http", "json")}}, "notify"),
        ({"inputs": {"kafka": {"brokers": stopped.url.removeprefix("http://")}}, "suspended": True}, "kafka"),
        ({"inputs": {"file": f"{tmp_path}/logs/*/a.log"}}, f"path:{tmp_path}/logs"),
        ({"archive": "s3a://logs/all/../team/", "suspended": True}, "archive:s3://logs/team"),
        ({"archive": "s3://logs/teammate", "suspended": True}, "archive:s3://logs/teammate"),
        ({"archive": f"{tmp_path}/archive", "suspended": True}, f"write:{tmp_path}/archive"),
        ({"inputs": {"bucket": "/teammate:results"}}, "prefix:/teammate"),
        ({"analytic_thread": {"jobs": [{"inputs": [{"resource_name_or_id": "/other"}]}]}}, "prefix:/other"),
        ({"inputs": {"file": f"{tmp_path}/logs/b", "multiline": {"start": "^(a+)+$"}}}, "patterns"),
        ({"stream": {"script": "const enrich = (record) => record", "memory_limit": "8GB"}}, "limits"),
    ]
    assert "grant /team/a kafka" in editor.refusal("/team/a", outputs=["kafka"])
    for document, grant in cases:
        assert "/team/a:1: " in (refusal := editor.refusal("/team/a", document))
        assert f"tailrace bucket grant /team/a {grant}" in refusal
        admin("POST", f"/api/grants/team/a?grant={grant}")
        editor.put("/team/a", document)
        editor.refusal("/team/ab", document)
    for path in [
        f"{tmp_path}/logs/../x",
        f"{tmp_path}/logs2/x",
        f"{tmp_path}/logs*/x",
        f"{tmp_path}/logs/${{ENV.HOOK_KEY}}",
    ]:
        editor.refusal("/team/a", inputs={"file": path})
    assert "admins only" in editor.refusal("/team/a", outputs={"kafka": {"options": {"plugin.library.paths": "x"}}})


@pytest.mark.slow
def test_a_bucket_stops_when_a_grant_that_it_needs_is_withdrawn(service, admin, editor):
    admin.command("bucket", "grant", "/team", "prefix:/other")
    editor.put("/team/a", inputs={"bucket": "/other"})
    assert "prefix:/other" in editor.command("bucket", "grants").stdout
    admin.command("bucket", "grant", "/team", "prefix:/other", "--withdraw")
    assert (status := editor.status("/team/a"))["state"] == "invalid" and "needs a grant" in status["problem"]
    admin.command("bucket", "grant", "/", "prefix:/")
    assert editor.status("/team/a")["state"] == "running"


@pytest.mark.slow
def test_no_grant_gives_away_the_services_own_folder(admin, home):
    for path in ["/", home, home.parent, home / "service", "/proc/self"]:
        assert "give away" in admin("POST", f"/api/grants/team?grant=path:{path}", status=400)["error"]


@needs_program("bwrap")
@pytest.mark.slow
def test_an_editor_uses_the_libraries_under_its_prefix_and_gets_each_new_upload(admin, editor, tailrace):
    admin("PUT", "/api/libraries/teammate/x.jar", jar(run="echo theirs"))
    harvest = {"resource_name": "run", "library_ids_or_names": "/teammate/x.jar"}
    assert "prefix:/teammate/x.jar" in editor.refusal("/team/a", harvest=harvest, status=400)
    assert "/team/x.jar" in editor.command("library", "add", tailrace.write("x.jar", jar(run="echo one"))).stderr
    editor.put("/team/a", json.dumps({"harvest": harvest | {"library_ids_or_names": "x.jar"}}))
    eventually(lambda: editor.runs("/team/a"))
    editor("PUT", "/api/libraries/team/x.jar", jar(run="echo two"))
    eventually(lambda: editor.messages("/team/a") == ["one", "two"])
    assert "not a zip" in editor("PUT", "/api/libraries/team/y.jar", "text", status=400)["error"]


@pytest.mark.parametrize(
    ("glob", "folder"), [("/logs/{a,b}/x", "/logs"), ("/logs/@(a|b)/x", "/logs"), ("/logs/a (old)/*", "/logs/a (old)")]
)
def test_a_glob_needs_a_grant_for_the_folder_before_its_first_wildcard(glob, folder):
    [requirement] = document_requirements({"inputs": {"file": glob}})
    assert str(requirement.grant) == f"path:{folder}"


@pytest.mark.parametrize("pattern", [r"^\d{4}-", r"^\S", r"^\[|^\d+ ", r"//ALEPH2_MODULE-.*", r"^[A-Z]+:"])
def test_the_usual_patterns_need_no_grant(pattern):
    assert is_linear(pattern) and re.compile(pattern)


@pytest.mark.parametrize("pattern", ["^(a+)+$", "a.*b", "^a*a*b", "^a|b*c", r"(.)\1", "^a{1,999}a{1,999}b", "[]a]*b"])
def test_a_pattern_that_could_backtrack_is_told_from_them(pattern):
    assert not is_linear(pattern)


def test_a_pattern_without_a_grant_has_at_most_200_characters():
    assert [is_linear("^".ljust(length, "a")) for length in (200, 201)] == [True, False]


@pytest.mark.slow
@pytest.mark.usefixtures("stopped")
def test_reading_is_not_writing_and_no_grant_reaches_the_served_folder(service, admin, editor, tmp_path):
    admin("POST", f"/api/grants/team?grant=path:{tmp_path}")
    assert f"write:{tmp_path}/out" in editor.refusal("/team/a", outputs={"file": f"{tmp_path}/out"})
    admin("POST", f"/api/grants/team?grant=write:{tmp_path}")
    editor.put("/team/a", outputs={"file": f"{tmp_path}/out"})
    for section, path in [
        ("inputs", service.folder / "a.yaml"),
        ("inputs", tmp_path / "*/*"),
        ("outputs", service.folder / "b"),
    ]:
        assert "served folder" in editor.refusal("/team/a", {section: {"file": str(path)}})


@pytest.mark.slow
def test_an_editors_upload_leaves_other_buckets_alone(admin, editor, tailrace):
    admin.put("/ops", stream={"script_file": str(tailrace.write("s.js", "const enrich = (record) => record"))})
    tailrace.write("s.js", "const enrich = (")
    editor("PUT", "/api/libraries/team/s.js", jar(a=""))
    assert (admin.status("/ops")["state"], admin.status("/ops")["problem"]) == ("running", None)
