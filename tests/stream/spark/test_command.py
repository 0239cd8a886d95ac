import signal
import subprocess

import psutil
import pytest

import tailrace as api
from tailrace.stream.spark.kafka import Topic
from tests.stream.spark.cases import BY_KEY, IN_ORDER, records, write_lines
from tests.support import eventually, json_lines

LOCAL = ("--master", "local[2]")


@pytest.fixture
def submitted(tailrace, local_spark, monkeypatch):
    """Puts in spark-submit's place a script that notes its arguments and fails."""
    stand_in = tailrace.write(
        "spark/bin/spark-submit", '#!/bin/sh\nprintf "%s\\n" "$@" > "$SPARK_HOME/words"\nexit 1\n'
    )
    stand_in.chmod(0o755)
    monkeypatch.setenv("SPARK_HOME", str(stand_in.parent.parent))
    tailrace.write("s.js", BY_KEY)
    write_lines(tailrace.folder / "in/a.jsonl", [{"k": "a"}])
    return tailrace.folder / "spark/words"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["total.js", "in/a.jsonl", *LOCAL], 'needs a single worker, because it may change the global "total"'),
        (["s.js", *LOCAL], "Spark cannot read stdin"),
        (["s.js", "in/b.jsonl", *LOCAL], 'Did you mean "a.jsonl"?'),
        (["s.js", "in/a.jsonl", "-o", "in/a.jsonl", *LOCAL], "writing to it would destroy it"),
        (["s.js", "in/a.jsonl", "--state", "state", *LOCAL], "one batch that keeps no --state"),
        (["s.js", "in", *LOCAL], "needs --state DIR"),
        (["s.js", "in", "in/a.jsonl", "--state", "state", *LOCAL], "must be the only input"),
        (["s.js", "in", "--state", "state", "-o", "in/out", *LOCAL], "would be read as input"),
        (["s.js", "kafka://topic", "--state", "state", *LOCAL], "kafka://HOST:PORT/TOPIC"),
        (["s.js", "in/a.jsonl", "--state", "hdfs:/state"], "writing to hdfs:// needs Spark"),
        (["s.js", "in/a.jsonl", "-o", "s3n://bucket/out"], "writing to s3n:// needs Spark"),
        (["s.js", "kafka://127.0.0.1:9/topic"], "needs Spark. Add --master URL"),
        (["s.js", "in/a.jsonl", "--conf", "spark.a=b"], "--conf is for Spark"),
    ],
)
def test_what_cannot_work_is_refused_before_spark_starts(tailrace, submitted, words, message):
    tailrace.write("total.js", "let total = 0; function enrich(r) { r.n = ++total; }")

    assert message in tailrace("stream", *words, status=2).stderr
    assert not submitted.exists()


@pytest.mark.parametrize("more", [[], LOCAL, ["in/a.jsonl", *LOCAL]])
def test_a_password_in_a_topics_url_is_never_printed(tailrace, submitted, more):
    refused = tailrace("stream", "s.js", "kafka://me:hunter2@127.0.0.1:9/topic", *more, "--state", "state", status=2)

    assert "hunter2" not in refused.stderr


@pytest.mark.parametrize("words", [["link"], ["in/a.jsonl", "--table", "t=out/part-0000000000-000000.jsonl:k"]])
def test_a_part_that_the_run_reads_is_not_replaced(tailrace, submitted, words):
    part = write_lines(tailrace.folder / "out/part-0000000000-000000.jsonl", [{"k": "a"}])
    (tailrace.folder / "link").symlink_to(part)

    assert "cannot take the output" in tailrace("stream", "s.js", *words, "-o", "out/", *LOCAL, status=2).stderr


def test_keyed_state_is_refused_on_a_spark_that_cannot_keep_it(tailrace, submitted, monkeypatch):
    monkeypatch.setattr("pyspark.__version__", "4.0.1")
    with pytest.raises(api.InvalidInput, match=r"needs Spark 4\.1 or later, and PySpark is 4\.0\.1"):
        api.run_stream(BY_KEY, tailrace.folder / "in", state=tailrace.folder / "state", master="local[2]")


def test_an_output_folder_keeps_the_users_own_files(tailrace, submitted):
    own = tailrace.write("out/_drafts/mine", "")

    tailrace("stream", "s.js", "in/a.jsonl", "-o", "out/", *LOCAL, status=1)

    assert own.exists() and submitted.exists()


def test_the_state_of_the_embedded_engine_is_not_taken_for_an_empty_one(tailrace, submitted):
    tailrace("stream", "s.js", "in/a.jsonl", "--state", "state", status=1)

    assert "a run without Spark" in tailrace("stream", "s.js", "in", "--state", "state", *LOCAL, status=2).stderr


def test_a_reset_spares_the_users_own_files_and_a_state_without_its_ledger_is_refused(tailrace, submitted):
    own = tailrace.write("state/spark/checkpoint/mine", "")
    tailrace.write("state/tailrace-spark/checkpoint/metadata", "")
    words = ["stream", "s.js", "in", "--state", "state", *LOCAL]

    assert "ledger.json is missing" in tailrace(*words, status=2).stderr
    tailrace(*words, "--reset-state", status=1)
    assert own.exists() and submitted.exists()


def test_a_topic_is_submitted_with_sparks_kafka_package_beside_the_users(tailrace, submitted):
    from pyspark import __version__

    words = ["kafka://127.0.0.1:9/hits", "--state", "state", "--conf", "spark.jars.packages=a:b:1"]
    tailrace("stream", "s.js", *words, *LOCAL, status=1)

    package = f"org.apache.spark:spark-sql-kafka-0-10_2.13:{__version__}"
    assert f"spark.jars.packages=a:b:1,{package}" in submitted.read_text().split("\n")


def test_a_topic_is_read_from_its_start_and_never_skips_lost_messages():
    conf = {"spark.tailrace.kafka.security.protocol": "SSL", "spark.executor.cores": "2"}

    assert Topic.parse("kafka://one:9092,two:9092/hits").source_options(conf) == {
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
    words = ["stream", script, "in", "--state", "state", "-o", "out", "--rejects", "rejects", "--tick", "1s", *LOCAL]
    embedded = api.run_stream(script, records=lines)

    def run_until(is_enough):
        process = tailrace.start(*words, stderr=subprocess.PIPE)
        eventually(lambda: process.poll() is not None or (out.exists() and is_enough(out.read_bytes())), 400)
        assert process.poll() is None, process.stderr.read()
        return process

    write_lines(tailrace.folder / "in/a", lines[:1000])
    killed = run_until(bool)
    sparks_own = psutil.Process(killed.pid).children()
    killed.kill()
    eventually(lambda: not any(map(is_running, sparks_own)), 120)
    write_lines(tailrace.folder / "in/b", lines[1000:])
    stopped = run_until(lambda output: output.count(b"\n") >= embedded.written)
    stopped.send_signal(signal.SIGTERM)

    assert stopped.communicate()[1].endswith("records were rejected; see rejects.\n")
    assert stopped.returncode == 1
    assert json_lines(out.read_text()) == embedded.records
    rejects = json_lines((tailrace.folder / "rejects").read_text())
    assert [(bad["cause"], bad["text"]) for bad in rejects] == [(bad.cause, bad.text) for bad in embedded.rejects]
    assert "the window settings differ" in tailrace(*words, "--window", "1m", "--once", status=2).stderr
