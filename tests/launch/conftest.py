import json
import os
import sys
import urllib.request

import boto3
import pytest

from tests.fs.servers import moto_port, use_moto
from tests.launch.emr_server import EmrServer

HADOOP = """#!{python} -IS
import json, os, sys
with open({record!r}, "a") as record:
    print(json.dumps({{"argv": sys.argv[1:], "env": dict(os.environ)}}), file=record)
sys.exit(int(os.environ.get("FAKE_EXIT", 0)))
"""


@pytest.fixture(autouse=True)
def moto_url(no_real_aws, monkeypatch):
    """Also for the tests that should contact nothing, so that a slip in one stays on this machine."""
    return use_moto(monkeypatch)


@pytest.fixture
def s3(moto_url):
    urllib.request.urlopen(f"{moto_url}/moto-api/reset", b"").close()
    client = boto3.client("s3", endpoint_url=moto_url)
    client.create_bucket(Bucket="bkt")
    return client


@pytest.fixture
def emr(s3, moto_url, monkeypatch):
    server = EmrServer(moto_port())
    server.moto = boto3.client("emr", endpoint_url=moto_url)
    monkeypatch.setenv("AWS_ENDPOINT_URL_EMR", f"http://127.0.0.1:{server.server_port}")
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def hadoop(tmp_path_factory, monkeypatch):
    """A stand-in on PATH. Calling the fixture gives the calls that it has had."""
    folder = tmp_path_factory.mktemp("hadoop")
    record = folder / "calls"
    record.touch()
    (folder / "hadoop").write_text(HADOOP.format(python=sys.executable, record=str(record)))
    (folder / "hadoop").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    return lambda: [json.loads(line) for line in record.read_text().splitlines()]


@pytest.fixture
def dry_run(tailrace):
    """The plan of a definition, as JSON."""
    return lambda *words: json.loads(tailrace("launch", "dry-run", "--json", *words).stdout)


@pytest.fixture
def refusal(tailrace):
    """What a dry run says of a definition that it will not take."""

    def refused(name, definition, *args, status=2):
        tailrace.write(name, definition)
        return tailrace("launch", "dry-run", name, *args, status=status).stderr

    return refused
