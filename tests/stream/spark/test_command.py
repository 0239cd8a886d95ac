import re
import signal
import subprocess

import psutil
import pytest

import tailrace as api
from tailrace.stream.spark.kafka import FollowedTopic
from tests.stream.spark.cases import BY_KEY, IN_ORDER, records, write_lines
from tests.support import eventually, json_lines

pytestmark = pytest.mark.slow

LOCAL = ("--master", "local[2]")


@pytest.fixture
def submitted(tailrace, local_spark, monkeypatch):
    """Replaces spark-submit with a script that records its arguments and fails."""
    stand_in = tailrace.write("spark/bin/spark-submit", '#!/bin/sh\nprintf "%s\\n" "$@" > "$SPARK_HOME/args"\nexit 1\n')
    stand_in.chmod(0o755)
    monkeypatch.setenv("SPARK_HOME", str(stand_in.parent.parent))
    tailrace.write("s.js", BY_KEY)
    write_lines(tailrace.folder / "in/a.jsonl", [{"k": "a"}])
    return tailrace.folder / "spark/args"


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        ("in/a.jsonl", {"script": "total.js"}, 'needs a single worker, because it may change the global "total"'),
        (None, {"records": [{}]}, "cannot read records="),
        ("in/b.jsonl", {}, 'Did you mean "a.jsonl"?'),
        ("in/a.jsonl", {"output": "in/a.jsonl"}, "writing to it would destroy it"),
        ("in/a.jsonl", {"state": "state"}, "one batch that keeps no --state"),
        ("in", {}, "needs --state DIR"),
        (["in", "in/a.jsonl"], {"state": "state"}, "must be the only input"),
        ("in", {"state": "state", "output": "in/out"}, "would be read as input"),
        ("kafka://topic", {"state": "state"}, "kafka://HOST:PORT/TOPIC"),
        ("in/a.jsonl", {"state": "hdfs:/state", "master": None}, "writing to hdfs:// needs Spark"),
        ("in/a.jsonl", {"output": "s3n://bucket/out", "master": None}, "writing to s3n:// needs Spark"),
        ("kafka://127.0.0.1:9/topic", {"master": None}, "needs Spark. Add --master URL"),
        ("in/a.jsonl", {"conf": ["spark.a=b"], "master": None}, "--conf is for Spark"),
    ],
)
def test_what_cannot_work_is_refused_before_spark_starts(tailrace, submitted, monkeypatch, inputs, options, message):
    tailrace.write("total.js", "let total = 0; function enrich(r) { r.n = ++total; }")
    monkeypatch.chdir(tailrace.folder)

    with pytest.raises(api.InvalidInput, match=re.escape(message)):
        api.run_stream(inputs=inputs, **{"script": "s.js", "master": "local[2]"} | options)
    assert not submitted.exists()


def test_stdin_is_refused(tailrace, submitted):
    assert "Spark cannot read stdin" in tailrace("stream", "s.js", *LOCAL, status=2).stderr


@pytest.mark.parametrize("more", [[], LOCAL, ["in/a.jsonl", *LOCAL]])
def test_a_password_in_a_topics_url_is_never_printed(tailrace, submitted, more):
    refused = tailrace("stream", "s.js", "kafka://me:hunter2@127.0.0.1:9/topic", *more, "--state", "state", status=2)

    assert "hunter2" not in refused.stderr


@pytest.mark.parametrize("args", [["link"], ["in/a.jsonl", "--table", "t=out/part-0000000000-000000.jsonl:k"]])
def test_a_part_that_the_run_reads_is_not_replaced(tailrace, submitted, args):
    part = write_lines(tailrace.folder / "out/part-0000000000-000000.jsonl", [{"k": "a"}])
    (tailrace.folder / "link").symlink_to(part)

    assert "cannot take the output" in tailrace("stream", "s.js", *args, "-o", "out/", *LOCAL, status=2).stderr


def test_keyed_state_is_refused_on_a_spark_that_cannot_keep_it(tailrace, submitted, monkeypatch):
    monkeypatch.setattr("pyspark.__version__", "4.0.1")
    with pytest.raises(api.InvalidInput, match=r"needs Spark 4\.1 or later, and PySpark is 4\.0\.1"):
        api.run_stream(BY_KEY, tailrace.folder / "in", state=tailrace.folder / "state", master="local[2]")


def test_an_output_folder_keeps_the_users_own_files(tailrace, submitted):
    own = tailrace.write("out/_drafts/mine", "")

    tailrace("stream", "s.js", "in/a.jsonl", "-o", "out/", *LOCAL, status=1)

    assert own.exists() and submitted.exists()


def test_the_state_of_the_local_engine_is_not_taken_for_an_empty_one(tailrace, submitted):
    tailrace("stream", "s.js", "in/a.jsonl", "--state", "state", status=1)

    assert "a run without Spark" in tailrace("stream", "s.js", "in", "--state", "state", *LOCAL, status=2).stderr


def test_a_reset_spares_the_users_own_files_and_a_state_without_its_ledger_is_refused(tailrace, submitted):
    own = tailrace.write("state/spark/checkpoint/mine", "")
    tailrace.write("state/tailrace-spark/checkpoint/metadata", "")
    args = ["stream", "s.js", "in", "--state", "state", *LOCAL]

    assert "ledger.json is missing" in tailrace(*args, status=2).stderr
    tailrace(*args, "--reset-state", status=1)
    assert own.exists() and submitted.exists()


def test_a_topic_is_submitted_with_sparks_kafka_package_beside_the_users(tailrace, submitted):
    from pyspark import __version__

    args = ["kafka://127.0.0.1:9/hits", "--state", "state", "--conf", "spark.jars.packages=a:b:1"]
    tailrace("stream", "s.js", *args, *LOCAL, status=1)

    package = f"org.apache.spark:spark-sql-kafka-0-10_2.13:{__version__}"
    assert f"spark.jars.packages=a:b:1,{package}" in submitted.read_text().split("\n")


def test_a_topic_is_read_from_its_start_and_never_skips_lost_messages():
    conf = {"spark.tailrace.kafka.security.protocol": "SSL", "spark.executor.cores": "2"}

    assert FollowedTopic.parse("kafka://one:9092,two:9092/hits").source_options(conf) == {
        "kafka.bootstrap.servers": "one:9092,two:9092",
        "kafka.isolation.level": "read_committed",
        "kafka.security.protocol": "SSL",
        "subscribe": "hits",
        "startingOffsets": "earliest",
        "failOnDataLoss": "true",
        "maxOffsetsPerTrigger": "20000000",
    }


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.timeout(900)
def test_a_driver_that_is_killed_and_then_stopped_leaves_what_one_run_would(tailrace, local_spark):
    script, lines, out = tailrace.write("s.js", BY_KEY + IN_ORDER), list(records(8, 2000)), tailrace.folder / "out"
    args = ["stream", script, "in", "--state", "state", "-o", "out", "--rejects", "rejects", "--tick", "1s", *LOCAL]
    local = api.run_stream(script, records=lines)

    def run_until(is_enough):
        process = tailrace.start(*args, stderr=subprocess.PIPE)
        eventually(lambda: process.poll() is not None or (out.exists() and is_enough(out.read_bytes())), 400)
        assert process.poll() is None, process.stderr.read()
        return process

    write_lines(tailrace.folder / "in/a", lines[:1000])
    killed = run_until(bool)
    spark_processes = psutil.Process(killed.pid).children()
    killed.kill()
    eventually(lambda: not any(map(is_running, spark_processes)), 120)
    write_lines(tailrace.folder / "in/b", lines[1000:])
    stopped = run_until(lambda output: output.count(b"\n") >= local.written)
    stopped.send_signal(signal.SIGTERM)

    assert stopped.communicate()[1].endswith("records were rejected; see rejects.\n")
    assert stopped.returncode == 1
    assert json_lines(out.read_text()) == local.records
    rejects = json_lines((tailrace.folder / "rejects").read_text())
    assert [(bad["cause"], bad["text"]) for bad in rejects] == [(bad.cause, bad.text) for bad in local.rejects]
