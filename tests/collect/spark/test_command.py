import json
import signal
import subprocess
import sys
import zipfile
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import psutil
import pytest

from tailrace.fs import parse_path
from tests.collect.operators.test_relational import web
from tests.collect.site import DAY, lines
from tests.support import ROOT, eventually, json_lines

pytestmark = pytest.mark.slow


class Installation:
    """A site's own `spark-defaults.conf`, which has Spark keep an event log."""

    def __init__(self, folder):
        self._defaults, self._events = folder / "spark-defaults.conf", folder / "events"
        self._events.mkdir(parents=True)
        self.set("spark.eventLog.enabled", "true")
        self.set("spark.eventLog.dir", self._events.as_uri())
        self.set("spark.eventLog.compress", "false")
        self.set("spark.eventLog.rolling.enabled", "false")

    def set(self, key, value):
        with self._defaults.open("a") as file:
            print(key, value, file=file)

    def event_log(self):
        [log] = self._events.glob("[!.]*")
        return log.read_text()

    def settings_used(self):
        return next(event["Spark Properties"] for event in json_lines(self.event_log()) if "Spark Properties" in event)


@pytest.fixture
def installation(tmp_path, monkeypatch):
    monkeypatch.setenv("SPARK_CONF_DIR", str(tmp_path / "conf"))
    return Installation(tmp_path / "conf")


@pytest.fixture
def submitted(spark_cluster, tmp_path, monkeypatch):
    """The file where `spark-submit` records its arguments. This Spark lacks YARN's jars, so it cannot reach for one."""
    real, home = Path(find_spec("pyspark").origin).parent, tmp_path / "spark"
    for path in [*real.glob("bin/*"), *real.glob("jars/*")]:
        if "yarn" not in path.name and path.name != "spark-submit":
            (home / path.parent.name).mkdir(parents=True, exist_ok=True)
            (home / path.relative_to(real)).symlink_to(path)
    (home / "bin/spark-submit").write_text(
        f"#!{sys.executable}\n{Path(__file__).with_name('recording_submit.py').read_text()}"
    )
    (home / "bin/spark-submit").chmod(0o755)
    (home / "cluster.json").write_text(json.dumps(spark_cluster.conf | {"spark.master": spark_cluster.url}))
    monkeypatch.setenv("SPARK_HOME", str(home))
    return home / "submitted.json"


def test_cmssparks_documented_command_line_works(tailrace, hdfs, submitted, installation, home, request):
    (home / "spark").unlink()  # so that it holds the archives of this job alone
    installation.set("spark.yarn.dist.archives", theirs := "hdfs:///apps/python.zip#python")
    day, top = tailrace.folder / "day", parse_path("hdfs:///")
    make = [sys.executable, ROOT / "benchmarks/collect/make_day.py", "--root", day, "--scale", "0.001", "--jobs", "1"]
    subprocess.run(make, check=True)
    request.addfinalizer((top / "project").remove)
    request.addfinalizer((top / "cms").remove)
    for path in day.glob("project/**/part-*"):
        name = str(path.relative_to(day)).replace("2017/04/12", "2016/09/15")
        (top / name.replace("2017/month=4/day=12", "2016/month=9/day=15")).write_bytes(path.read_bytes())

    flags = "--yarn --date 20160915 --fout hdfs:///cms/users/username/streams --verbose"
    done = tailrace("collect", *flags.split())

    for stream, rows in json.loads((day / "expected.json").read_text()).items():
        part = top / f"cms/users/username/streams/{stream}/2016/09/15/part-00000.csv"
        assert part.read_bytes().count(b"\n") == rows + 1
    assert "4 of 4 streams" in done.stderr
    assert "log4j" in done.stderr
    *words, program = json.loads(submitted.read_text())
    settings = dict(word.split("=", 1) for word in words[1::2])
    assert (set(words[::2]), settings["spark.master"], program) == ({"--conf"}, "yarn", "pyspark-shell")
    first, *ours = installation.settings_used()["spark.yarn.dist.archives"].split(",")
    assert first == theirs
    archives = list(map(urlsplit, ours))
    assert {Path(url2pathname(uri.path)) for uri in archives} == set((home / "spark").iterdir())
    assert all(uri.scheme == "file" and zipfile.is_zipfile(url2pathname(uri.path)) for uri in archives)
    names = {uri.fragment.rpartition("-")[0] for uri in archives}
    assert names >= {"tailrace", "polars", "hdfs-native"}
    assert names.isdisjoint({"duckdb", "boto3", "mini-racer", "pandas"})


def test_a_local_master_is_quiet_ships_nothing_and_takes_the_drivers_settings(site, local_spark, installation, home):
    installation.set("spark.executor.cores", 4)
    installation.set("spark.submit.deployMode", "cluster")
    site.write("in.json", lines({"net": "a", "n": 1}))
    site.declare({"S": web()})
    log = site.folder / "gc.log"
    done = site.command("--master", "local[1]", "--conf", f"spark.driver.extraJavaOptions=-Xlog:gc:file={log}")
    assert (site.text("S"), done.stderr) == ("net,n\na,1\n", "")
    assert log.exists()
    assert not (home / "spark").exists()
    used = installation.settings_used()
    assert (used["spark.executor.memoryOverhead"], used["spark.authenticate"]) == (f"{4 * 1024 + 384}m", "true")


def test_aws_keys_reach_the_executors_and_no_log_or_web_page(site, spark_cluster, s3, installation, monkeypatch):
    secrets = {name: f"dummy-{name.lower()}-value" for name in ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")}
    for name, value in secrets.items():
        monkeypatch.setenv(name, value)
    (s3 / "in.json").write_bytes(lines({"net": "a", "n": 1}).encode())
    site.declare({"S": web()})
    done = site.command("--root", s3, "-v", *spark_cluster.flags(**{"spark.cores.max": 1, "spark.log.level": "DEBUG"}))
    assert site.text("S") == "net,n\na,1\n"
    files = [*spark_cluster.folder.glob("*.log"), *spark_cluster.folder.glob("work/*/*/std*")]
    logs = [done.stderr, installation.event_log(), *(path.read_text(errors="replace") for path in files)]
    assert [name for name, value in secrets.items() if any(value in log for log in logs)] == []
    assert installation.settings_used()["spark.ui.enabled"] == "false"


@pytest.fixture
def mid_job(site, local_spark):
    """A command whose tasks have begun, with the processes below it, Java first."""
    for number in range(400):
        site.write(f"in/{number}.json", lines({"net": "a"}))
    site.declare({"S": web(path="in")})
    flags = ["--date", DAY, "--fout", "out", "--master", "local[1]", "--conf", "spark.tailrace.partMegabytes=0.01"]
    command = site.tailrace.start("collect", site.spec, *flags, stderr=subprocess.PIPE, preexec_fn=restore_sigint)

    def with_a_python_worker():
        children = psutil.Process(command.pid).children(recursive=True)
        return children if len(children) >= 3 and any(map(is_python_worker, children)) else None

    return command, eventually(with_a_python_worker, 200)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_an_interrupt_or_a_kill(site, mid_job, stop):
    command, processes = mid_job
    command.send_signal(stop)
    assert command.communicate()[1].strip() in ("", "Aborted!")
    eventually(lambda: not any(map(is_alive, processes)))
    assert not site.day("S").exists()


def test_the_death_of_sparks_driver_is_one_line(mid_job):
    command, (java, *_) = mid_job
    java.kill()
    [error] = command.communicate()[1].splitlines()
    assert "Spark's driver process ended" in error
    assert command.returncode == 1


def restore_sigint():
    """A shell's background job ignores SIGINT, and its children inherit that. The tests may be such a job."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def is_python_worker(process):
    try:
        return "pyspark.daemon" in process.cmdline()
    except psutil.NoSuchProcess:
        return False


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
