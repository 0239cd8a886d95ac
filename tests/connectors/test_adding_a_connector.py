"""Each test runs a copy of the source that has one more module, and one more line in the table."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from jsonschema import Draft7Validator

from tests.service.server import Service
from tests.support import ROOT, json_lines

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).with_name("example_tcp.py").read_text()


def source_with(folder, module):
    shutil.copytree(ROOT / "src/tailrace", folder / "tailrace")
    (folder / "tailrace/connectors/tcp.py").write_text(module)
    table = folder / "tailrace/connectors/table.py"
    table.write_text(table.read_text().replace("_TABLE = (\n", '_TABLE = (\n    "tcp:TcpOutputSettings",\n'))
    return folder


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return source_with(tmp_path_factory.mktemp("source"), EXAMPLE)


@pytest.fixture(autouse=True)
def use_source(source, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(source))


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        yield server


@pytest.fixture
def output(listener):
    return {"tcp": "127.0.0.1", "port": listener.getsockname()[1]}


def test_the_architecture_page_shows_this_module():
    assert EXAMPLE in (ROOT / "docs/architecture.md").read_text()


def test_the_new_output_gets_a_buckets_records(tailrace, listener, output):
    tailrace("run", "--once", tailrace.bucket(harvest="echo a", outputs=output))
    with listener.accept()[0] as connection:
        assert json_lines(connection.makefile().read()) == [{"message": "a"}]


def test_check_explains_mistakes_in_its_entries(tailrace):
    tailrace.write("b.yaml", "outputs:\n- tpc: a\n- {file: a, port: 1}\n- {tcp: a, port: x}\n- name: a\n")
    assert tailrace("check", "b.yaml", status=2).stderr.splitlines() == [
        'b.yaml:2: unknown key "tpc" in outputs[0]. Did you mean "tcp"?',
        'b.yaml:3: "port" is a setting of tcp, not of file.',
        'b.yaml:4: outputs[2].port: "x" is not a whole number of at least 1.',
        "b.yaml:5: an output needs one of these keys, with a value: tcp, file, webhook, kafka, notify.",
    ]


def test_the_schema_and_the_reference_page_describe_it(tailrace):
    validator = Draft7Validator(json.loads(tailrace("schema", "bucket").stdout))
    assert validator.is_valid({"on_failure": {"tcp": "a", "port": 1}})
    assert not validator.is_valid({"on_failure": {"tcp": "a", "body": "array"}})
    program = "import make_reference; print(make_reference.reference())"
    page = subprocess.check_output([sys.executable, "-B", "-c", program], cwd=ROOT / "docs", text=True)
    assert "| `port` | `5170` | The port on that host. |" in page


def test_the_service_follows_its_grant_and_its_editable_and_visible_keys(tailrace, output):
    service = Service(tailrace).start()
    editor, viewer = service.caller("eve", "editor", "/team"), service.caller("val", "viewer", "/team")
    assert "tailrace bucket grant /team/a tcp" in editor.refusal("/team/a", outputs=output)
    service.admin("POST", "/api/grants/team?grant=tcp")
    assert "timeout is for admins only" in editor.refusal("/team/a", outputs=output | {"timeout": "1s"})
    editor.put("/team/a", outputs=output)
    assert viewer("GET", "/api/buckets/team/a")["outputs"] == output | {"tcp": "********"}


def test_a_connector_that_declares_no_access_is_for_admins_and_is_masked(tailrace, tmp_path, output):
    lines = EXAMPLE.replace("KIND = GRANT", "KIND").splitlines(keepends=True)
    module = "".join(line for line in lines if not line.startswith(("    EDITABLE", "    VISIBLE")))
    service = Service(tailrace).start(env=os.environ | {"PYTHONPATH": str(source_with(tmp_path / "source", module))})
    editor = service.caller("eve", "editor", "/team")
    assert "tcp is for admins only" in editor.refusal("/team/a", outputs=output)
    assert "is not a grant" in service.admin("POST", "/api/grants/team?grant=tcp", status=400)["error"]
    service.admin.put("/team/a", outputs=output)
    assert editor("GET", "/api/buckets/team/a")["outputs"] == {"tcp": "********", "port": "********"}
