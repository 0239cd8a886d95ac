import json
import os
import subprocess
import sys
import urllib.request

import boto3
import pytest

from tailrace.cli import main
from tests.fs.servers import moto_port, use_moto
from tests.launch.emr_server import EmrServer
from tests.support import Tailrace

HADOOP = """#!{python} -IS
import json, os, sys
with open({record!r}, "a") as record:
    print(json.dumps({{"argv": sys.argv[1:], "env": dict(os.environ)}}), file=record)
sys.exit(int(os.environ.get("FAKE_EXIT", 0)))
"""


class InProcessTailrace(Tailrace):
    """Runs a command in this process, so that boto3 and Basilisp load only once. `start` still makes a process."""

    def __init__(self, folder, capfd):
        super().__init__(folder)
        self._capfd = capfd

    def __call__(self, *args, status=0):
        self._capfd.readouterr()
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(self.folder)
            patch.setattr("sys.argv", ["tailrace", *map(str, args)])
            patch.setattr("gc.freeze", lambda: None)
            with pytest.raises(SystemExit) as ended:
                main()
        done = subprocess.CompletedProcess(args, ended.value.code, *self._capfd.readouterr())
        assert done.returncode == status, done.stderr
        return done


@pytest.fixture
def tailrace(request, tailrace, capfd):
    """In a module that sets `IN_PROCESS`, the command runs in the test's own process."""
    if not getattr(request.module, "IN_PROCESS", False):
        return tailrace
    command = InProcessTailrace(tailrace.folder, capfd)
    command.started = tailrace.started
    return command


@pytest.fixture(autouse=True)
def moto_url(no_real_aws, monkeypatch):
    """Every test uses moto, so that an unexpected request stays on this machine."""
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
    """The error message of a dry run that refuses a definition."""

    def refused(name, definition, *args, status=2):
        tailrace.write(name, definition)
        return tailrace("launch", "dry-run", name, *args, status=status).stderr

    return refused
