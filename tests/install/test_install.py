"""Installs Tailrace into empty environments, as a stranger would, and uses it far from the checkout."""

import subprocess
import sys

import pytest

from tests.connectors.test_kafka import Cluster as Kafka
from tests.service.server import Service
from tests.support import ROOT, eventually, needs_program

pytestmark = pytest.mark.slow

COLLECT = ["collect", ROOT / "examples/collect-web/web.yaml", "--date", "2026-03-14", "--streams", "Requests"]


def uv(*args):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *args], check=True)


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """Built from the source archive, so that a file which either of them lacks is missed."""
    folder = tmp_path_factory.mktemp("dist")
    uv("build", "--out-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


@pytest.fixture
def install(tmp_path_factory, monkeypatch):
    """Makes the `tailrace` fixture run the command of a new environment, and gives a function that installs there."""
    folder = tmp_path_factory.mktemp("environment")
    uv("venv", "--python", sys.executable, folder)
    monkeypatch.setattr("tests.support.COMMAND", str(folder / "bin/tailrace"))
    return lambda what: uv("pip", "install", "--python", folder, "--constraint", ROOT / "constraints.txt", what)


@pytest.fixture
def add_extra(tailrace, install, wheel):
    """Without the extra, the command says in one line what to install. That is then installed, and nothing else."""

    def add(extra, *command):
        install(wheel)
        [refusal] = tailrace(*command, status=2).stderr.splitlines()
        assert refusal.endswith(f"pip install 'tailrace[{extra}]'")
        install(f"{wheel}[{extra}]")
        return command

    return add


def test_the_demo_works_from_a_wheel_with_no_extras(tailrace, install, wheel):
    install(wheel)
    assert "Try next" in tailrace("demo", "here").stdout
    assert "poll_frequency" in tailrace("schema", "bucket").stdout
    assert "CMSSW" in tailrace("collect", "--print").stdout


@needs_program("git")
@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is not a clone")
def test_the_demo_works_from_a_git_url(tailrace, install):
    install(f"tailrace @ git+{ROOT.as_uri()}")
    assert "Try next" in tailrace("demo", "here").stdout


@pytest.mark.parametrize(("extra", "storage"), [("aws", "s3"), ("hdfs", "hdfs")])
def test_an_extra_for_remote_files_works_alone(tailrace, add_extra, extra, storage, request):
    folder = request.getfixturevalue(storage)
    tailrace(*add_extra(extra, *COLLECT, "--fout", folder))
    assert (folder / "Requests/2026/03/14/_SUCCESS").exists()


def test_the_spark_extra_works_alone(tailrace, add_extra, local_spark):
    tailrace(*add_extra("spark", *COLLECT, "--fout", "tables", "--master", "local[1]"))
    assert (tailrace.folder / "tables/Requests/2026/03/14/_SUCCESS").exists()
    script, log = tailrace.write("s.js", "const map = () => ({mapKey: 'k'})"), tailrace.write("log", "a\nb\n")
    assert tailrace.records("stream", script, log, "--master", "local[1]") == [{"key": "k", "value": 2}]


def test_the_clojure_extra_works_alone(tailrace, add_extra):
    job = '(defcluster c :bucket "b") (defstep s :command ["echo" (str (+ 40 2))]) (fire! c s)'
    assert tailrace(*add_extra("clojure", "launch", "local", tailrace.write("job.clj", job))).stdout == "42\n"


def test_the_kafka_extra_works_alone(tailrace, add_extra):
    kafka = Kafka()
    tailrace(*add_extra("kafka", "run", tailrace.bucket(harvest="echo a", outputs=kafka.topic())))
    assert [message.value() for message in kafka.consume()] == [b'{"message":"a"}']


def test_the_notify_extra_works_alone(tailrace, add_extra, server):
    bucket = tailrace.bucket(harvest="echo a", outputs={"notify": f"json://{server.address}"})
    tailrace(*add_extra("notify", "run", bucket))
    assert len(server.accepted) == 1


def test_the_serve_extra_works_alone(tailrace, add_extra):
    add_extra("serve", "serve", "--listen", "127.0.0.1:0")
    assert Service(tailrace).start().admin.output_of("/b", "echo a") == "a"


def test_the_cluster_extra_works_alone(add_extra, cluster):
    add_extra("cluster", "serve", "--listen", "127.0.0.1:0", "--cluster", f"zk://127.0.0.1:{cluster.zookeeper.port}")
    [node] = cluster.add(1)
    node.admin.put("/b", harvest="echo a")
    eventually(lambda: cluster.runner("/b", node).admin.messages("/b") == ["a"])
