"""A real HDFS and moto's S3, on loopback. Each starts once for a test process, when a test first asks for it.

The fixtures `hdfs` and `s3` give a fresh folder as a `RemotePath`, and set the environment that leads to its server.
`remote` gives each in turn.
"""

import atexit
import logging
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from secrets import token_hex

import psutil
import pytest

from tailrace.fs import parse_path
from tests.fs.relay import Relay
from tests.support import eventually, free_port

JARS = Path(sys.prefix) / "hadoop-jars"


def write_hadoop_settings(folder, settings):
    folder.mkdir(exist_ok=True)
    entries = (f"<property><name>{name}</name><value>{value}</value></property>" for name, value in settings.items())
    text = f"<configuration>{''.join(entries)}</configuration>"
    for name in ("core-site.xml", "hdfs-site.xml"):  # HDFS's own defaults would win over core-site.xml
        (folder / name).write_text(text)


class Hadoop:
    """A NameNode and a DataNode."""

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="tailrace-hdfs-"))
        self.port = free_port()
        self.settings_folder = self.folder / "conf"
        self._servers = []
        atexit.register(self._stop)
        listeners = ("namenode.http-address", "datanode.address", "datanode.http.address", "datanode.ipc.address")
        settings = {f"dfs.{name}": "127.0.0.1:0" for name in listeners} | {
            "fs.defaultFS": f"hdfs://127.0.0.1:{self.port}",
            "dfs.datanode.hostname": "127.0.0.1",
            "dfs.namenode.redundancy.considerLoad": "false",  # or a busy machine's only DataNode may be passed over
            "dfs.namenode.edits.noeditlogchannelflush": "true",  # no fsync for each change
            "dfs.replication": 1,
            "dfs.blocksize": 4 << 20,  # so that a test's larger files have several blocks
            "hadoop.tmp.dir": self.folder,
        }
        write_hadoop_settings(self.settings_folder, settings)
        (self.settings_folder / "log4j.properties").write_text(_LOG_SETTINGS)
        for name in ("hdfs", "datanode", "static"):
            (self.settings_folder / "webapps" / name).mkdir(parents=True)
        namenode, datanode = (f"hdfs.server.{name.lower()}.{name}" for name in ("NameNode", "DataNode"))
        subprocess.run(self._java(namenode, "-format"), check=True, capture_output=True)
        log = self.folder / "log"
        with log.open("ab") as output:
            self._servers = [
                subprocess.Popen(self._java(server), stdout=output, stderr=output) for server in (namenode, datanode)
            ]
        eventually(lambda: self._has_died() or "Successfully sent block report" in log.read_text(), 240)
        assert not self._has_died(), log.read_text()
        sockets = [each for server in self._servers for each in psutil.Process(server.pid).net_connections()]
        assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}
        self._warm_up()

    def dfs_command(self):
        """What `hdfs dfs` runs."""
        return self._java("fs.FsShell")

    def _java(self, main, *args):
        opens = [f"--add-opens=java.base/{name}=ALL-UNNAMED" for name in ("java.lang", "java.nio", "sun.nio.ch")]
        quick = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx256m", "-Djava.net.preferIPv4Stack=true"]
        return ["java", *opens, *quick, "-cp", f"{self.settings_folder}:{JARS}/*", f"org.apache.hadoop.{main}", *args]

    def _warm_up(self):
        """Make the first, slow requests with a client that has no timeout, so that no test's own request is one."""
        from hdfs_native import Client

        client = Client(f"hdfs://127.0.0.1:{self.port}", config_dir=str(self.settings_folder))
        with client.create("/warm-up") as file:
            file.write(b"x")
        assert client.read("/warm-up").read() == b"x"
        client.delete("/warm-up")

    def _has_died(self):
        return any(server.poll() is not None for server in self._servers)

    def _stop(self):
        for server in self._servers:
            server.kill()
            server.wait()
        shutil.rmtree(self.folder)


_LOG_SETTINGS = """
log4j.rootLogger=ERROR,console
log4j.logger.org.apache.hadoop.hdfs.server.datanode.DataNode=INFO
log4j.logger.org.apache.hadoop.hdfs.server.datanode.DataNode.clienttrace=WARN
log4j.appender.console=org.apache.log4j.ConsoleAppender
log4j.appender.console.target=System.err
log4j.appender.console.layout=org.apache.log4j.SimpleLayout
"""


@cache
def hadoop():
    if not shutil.which("java"):
        pytest.skip("java is not installed")
    if not any(JARS.glob("*.jar")):
        pytest.skip("Hadoop's jars are not here: run make hadoop-jars, which needs Maven")
    return Hadoop()


@cache
def moto_port():
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    return server.get_host_and_port()[1]


def use_moto(monkeypatch):
    """Send all AWS requests of the test and its commands to moto, and return its URL."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", url := f"http://127.0.0.1:{moto_port()}")
    return url


@pytest.fixture
def hdfs(monkeypatch):
    monkeypatch.setenv("HADOOP_CONF_DIR", str(hadoop().settings_folder))
    folder = parse_path(f"hdfs:///test-{token_hex(4)}")
    folder.make_folders()
    return folder


@pytest.fixture
def s3(no_real_aws, monkeypatch):
    import boto3

    use_moto(monkeypatch)
    bucket = f"test-{token_hex(4)}"
    boto3.Session().client("s3").create_bucket(Bucket=bucket)
    return parse_path(f"s3://{bucket}")


@pytest.fixture(params=[pytest.param("hdfs", marks=pytest.mark.slow), "s3"])
def remote(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def relay(remote, tmp_path_factory, monkeypatch):
    """A relay through which the test and its commands reach the server of `remote`."""
    relay = Relay(moto_port() if remote.scheme == "s3" else hadoop().port)
    if remote.scheme == "s3":
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{relay.port}")
    else:
        folder = tmp_path_factory.mktemp("hadoop")
        write_hadoop_settings(folder, {"fs.defaultFS": f"hdfs://127.0.0.1:{relay.port}"})
        monkeypatch.setenv("HADOOP_CONF_DIR", str(folder))
    yield relay
    relay.close()
