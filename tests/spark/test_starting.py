"""What Spark is started with. Each reason why it cannot start is one line."""

import os
import socket
import sys

import psutil
import pytest

import tailrace as api
from tailrace.spark.session import open_spark
from tailrace.spark.target import choose_target
from tests.support import ROOT

SPEC = ROOT / "examples/collect-web/web.yaml"


def errors_of(tailrace, *flags, status=2):
    done = tailrace("collect", SPEC, "--date", "2026-03-14", "--fout", "out", *flags, status=status)
    assert not (tailrace.folder / "out").exists()
    return done.stderr.splitlines()


def test_every_wrong_flag_is_named_at_once(tailrace, local_spark):
    wrong = {
        "memory": "is not KEY=VALUE",
        "executor.memory=1g": "Spark would ignore",
        "spark.master=local": "name the master with --master",
        "spark.submit.deployMode=cluster": 'can only be "client"',
        "spark.tailrace.shop=false": 'Did you mean "spark.tailrace.ship"?',
        "spark.tailrace.partMegabytes=0": "is a number above 0",
    }
    problems = errors_of(tailrace, "--master", "host:7077", "--workers", 2, *(f"--conf={text}" for text in wrong))
    causes = [*wrong.values(), '"host:7077" is not a Spark master', "--workers is for one machine"]
    assert [cause for cause, problem in zip(causes, problems, strict=True) if cause not in problem] == []
    assert errors_of(tailrace, "--yarn", "--master", "local") == [
        "--yarn and --master name two clusters. Leave one out."
    ]


@pytest.mark.slow
def test_yarn_needs_java_and_hadoops_settings(tailrace, local_spark, monkeypatch):
    for name in ("JAVA_HOME", "HADOOP_CONF_DIR", "YARN_CONF_DIR", "SPARK_HOME", "SPARK_CONF_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", str(tailrace.folder))
    assert errors_of(tailrace, "--yarn") == [
        "--yarn needs Hadoop's settings: set HADOOP_CONF_DIR to the folder that holds yarn-site.xml.",
        "Spark needs Java 17 or later. Install it, or set JAVA_HOME.",
    ]


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyspark", None)
    with pytest.raises(api.InvalidInput, match=r"^--master needs the spark extra: pip install 'tailrace\[spark\]'"):
        api.run_collection(SPEC, fout=tmp_path, master="local")


@pytest.mark.slow
def test_a_master_that_does_not_answer_is_named(tailrace, local_spark):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        url = f"spark://127.0.0.1:{not_listening.getsockname()[1]}"
        [problem] = errors_of(tailrace, "--master", url, status=1)
    assert problem.startswith(f"no Spark master answers at {url}.")


@pytest.mark.parametrize(
    ("setting", "cause"),
    [("spark.driver.memory=lots", "Invalid maximum heap size"), ("spark.driver.memory=100m", "must be at least")],
)
@pytest.mark.slow
def test_a_setting_that_spark_refuses_gives_its_reason(tailrace, local_spark, setting, cause):
    [problem] = errors_of(tailrace, "--master", "local", "--conf", setting, status=1)
    assert problem.startswith("Spark did not start: ")
    assert cause in problem


@pytest.mark.slow
def test_waiting_for_an_executor_on_a_full_cluster_times_out(tailrace, spark_cluster):
    conf = {"spark.executor.memory": "99g", "spark.tailrace.startSeconds": 1, "spark.tailrace.ship": "false"}
    [problem] = errors_of(tailrace, *spark_cluster.flags(**conf), status=1)
    assert problem.startswith("Spark gave no executor within 1 s.")


@pytest.mark.slow
def test_secret_settings_reach_spark_but_not_its_command_line(local_spark):
    conf = {"spark.hadoop.fs.s3a.secret.key": "hush-1", "spark.tailrace.kafka.sasl.jaas.config": "hush-2"}
    with open_spark(choose_target("local", conf), "test", []) as spark:
        assert {key: spark.context.getConf().get(key) for key in conf} == conf
        command_line = " ".join(psutil.Process(spark.context._gateway.proc.pid).cmdline())
    assert "spark.app.name=test" in command_line
    assert "hush" not in command_line


def test_a_cluster_on_this_machine_is_told_to_listen_on_loopback(tailrace, local_spark, monkeypatch):
    tailrace.write("site/bin/spark-submit", '#!/bin/sh\necho "listens on $SPARK_LOCAL_IP"; exit 1\n').chmod(0o755)
    monkeypatch.setenv("SPARK_HOME", str(tailrace.folder / "site"))
    monkeypatch.delenv("SPARK_LOCAL_IP")
    with pytest.raises(api.TailraceError, match=r"listens on 127\.0\.0\.1$"):
        api.run_collection(
            SPEC, fout=tailrace.folder, master="local-cluster[1,1,512]", conf={"spark.tailrace.ship": False}
        )
    assert "SPARK_LOCAL_IP" not in os.environ
