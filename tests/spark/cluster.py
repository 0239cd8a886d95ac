"""A standalone Spark cluster on loopback. Its executors are processes of their own, and their Python has no packages.

Import the fixtures that you need into a conftest.py. The cluster starts once, however many folders do.
"""

import atexit
import functools
import os
import shutil
import subprocess
import tempfile
import venv
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest

from tests.support import DUMMY_AWS, eventually, free_port

ENVIRONMENT = {"SPARK_LOCAL_IP": "127.0.0.1", "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"}
AWS_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
SECURITY = {"spark.authenticate": "true", "spark.network.crypto.enabled": "true"}


class Cluster:
    def __init__(self, secret=None):
        """With a secret, the cluster authenticates, and can encrypt. A job that sends no secret need not encrypt."""
        self.security = SECURITY | {"spark.authenticate.secret": secret} if secret else {}
        self.folder = Path(tempfile.mkdtemp(prefix="tailrace-spark-"))
        self.url = f"spark://127.0.0.1:{(port := free_port())}"
        venv.create(self.folder / "python", symlinks=True)
        self.conf = {
            "spark.pyspark.python": str(self.folder / "python/bin/python"),
            "spark.cores.max": "2",
            "spark.executor.cores": "1",
            "spark.executor.memory": "600m",
            "spark.driver.host": "127.0.0.1",
            **({"spark.authenticate": "true", "spark.authenticate.secret": secret} if secret else {}),
        }
        self._daemons = []
        atexit.register(self.stop)
        self._start("master.Master", "I have been elected leader", "--port", port)
        resources = ["--cores", 8, "--memory", "8g", "--work-dir", self.folder / "work"]
        self._start("worker.Worker", "Successfully registered", *resources, self.url)

    def flags(self, **conf):
        """For a command. It takes two executors, or one with `**{"spark.cores.max": 1}`."""
        return ["--master", self.url, *(f"--conf={key}={value}" for key, value in (self.conf | conf).items())]

    def executors(self, application=""):
        """The Java processes, of all applications or of the one with this id."""
        found = []
        for child in self._daemons[-1].children():
            with suppress(psutil.Error):
                if application in " ".join(child.cmdline()) and child.status() != psutil.STATUS_ZOMBIE:
                    found.append(child)
        return found

    @contextmanager
    def session(self, **conf):
        """A SparkSession like a user's own, to pass as `master`. A process can have only one at a time."""
        from pyspark.sql import SparkSession

        from tailrace.spark.driver import running_driver
        from tailrace.spark.failures import quiet_pyspark

        settings = {"spark.master": self.url, "spark.app.name": "tests"}
        settings |= {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false"}
        settings |= {f"spark.executorEnv.{name}": DUMMY_AWS[name] for name in AWS_KEYS}  # in place of a role
        with pytest.MonkeyPatch.context() as patch:
            for name, value in (ENVIRONMENT | {"PYSPARK_PYTHON": self.conf["spark.pyspark.python"]}).items():
                patch.setenv(name, value)
            with quiet_pyspark(), running_driver(settings | self.conf | conf, verbose=False):
                yield SparkSession.builder.getOrCreate()

    def share_archives(self, home):
        """Packing the libraries takes seconds, and each test has a home of its own."""
        (self.folder / "archives").mkdir(exist_ok=True)
        (home / "spark").symlink_to(self.folder / "archives")

    def stop(self):
        for daemon in self._daemons:
            for process in [daemon, *daemon.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            daemon.wait()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _start(self, role, when_ready, *args):
        home, log = Path(find_spec("pyspark").origin).parent, self.folder / f"{role}.log"
        command = [home / "bin/spark-class", f"org.apache.spark.deploy.{role}", "--host", "127.0.0.1"]
        own = {
            "PATH": os.environ["PATH"],
            "JAVA_HOME": os.environ.get("JAVA_HOME", ""),
            "SPARK_HOME": str(home),
            "SPARK_LOCAL_DIRS": str(self.folder),
            "SPARK_DAEMON_MEMORY": "256m",
            "SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false",
            "SPARK_DAEMON_JAVA_OPTS": " ".join(f"-D{key}={value}" for key, value in self.security.items()),
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        with log.open("w") as output:
            words = [*map(str, [*command, "--webui-port", free_port(), *args])]
            daemon = psutil.Popen(words, env=ENVIRONMENT | own, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        self._daemons.append(daemon)
        eventually(lambda: when_ready in log.read_text() or daemon.poll() is not None, 240)
        assert daemon.poll() is None, log.read_text()


@functools.cache
def running_cluster():
    skip_without_spark()
    return Cluster("cluster-secret")


def skip_without_spark():
    if not (shutil.which("java") and find_spec("pyspark")):
        pytest.skip("Spark needs Java and the spark extra")


@pytest.fixture
def local_spark(monkeypatch):
    """Lets a test start Spark, on loopback and quickly."""
    skip_without_spark()
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def spark_cluster(local_spark, home, request, monkeypatch):
    cluster = running_cluster()
    cluster.share_archives(home)
    if "spark_session" in request.fixturenames:  # it does not encrypt, so it refuses to send keys from the environment
        keys = cluster.folder / "credentials"
        keys.write_text("[default]\n" + "".join(f"{name.lower()} = {DUMMY_AWS[name]}\n" for name in AWS_KEYS))
        monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(keys))
        for name in AWS_KEYS:
            monkeypatch.delenv(name)
    return cluster


@pytest.fixture(scope="module")
def spark_session():
    """One session on the cluster for a whole test file. Ask for `spark_cluster` too."""
    with running_cluster().session() as session:
        yield session
