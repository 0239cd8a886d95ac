"""One Spark session for the whole file, with two executors that are processes of their own."""

import gzip
import json
import logging
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import psutil
import pyarrow
import pyarrow.parquet
import pytest

import tailrace
from tailrace.spark.target import PART_MEGABYTES
from tailrace.stream.spark import plan
from tests.fs.servers import hadoop
from tests.stream.spark.cases import (
    BY_KEY,
    CASES,
    IN_ORDER,
    MINUTE,
    START,
    THRESHOLD,
    in_any_order_of_keys,
    records,
    write_lines,
)
from tests.support import eventually, json_lines

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

ENRICH = "function enrich(r) { if (r.v % 500 === 3) throw new Error('no'); r.twice = r.v * 2; }"
BUSY = "function busy(ms) { for (let i = 0; i < ms * 1e6; i++); }\n"


@pytest.fixture
def on_spark(spark_cluster, spark_session, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spark_session.conf.set(PART_MEGABYTES, "0.05")
    return partial(tailrace.run_stream, master=spark_session)


@pytest.fixture
def in_background(on_spark):
    """Starts a run, and returns its future and its stop event."""
    with ThreadPoolExecutor(1) as thread:
        stop = threading.Event()
        yield lambda *args, **options: (thread.submit(on_spark, *args, stop=stop, **options), stop)
        stop.set()


def assert_same(result, local):
    assert local.written > 0
    assert result.records == local.records
    assert in_any_order_of_keys(result.rejects) == in_any_order_of_keys(local.rejects)
    assert (result.written, result.rejected, result.counts) == (local.written, local.rejected, local.counts)


def parts_in(folder):
    paths = sorted(folder.iterdir()) if isinstance(folder, os.PathLike) else [each.path for each in folder.entries()]
    return json_lines(b"".join(path.read_bytes() for path in paths if path.name.startswith("part-")))


def lines_in(path):
    return json_lines(path.read_text().rpartition("\n")[0]) if path.exists() else []


def kill_an_executor_at_work(cluster, session):
    """Kill an executor whose Python has started a sandbox."""

    def at_work():
        for executor in cluster.executors(session.sparkContext.applicationId):
            with suppress(psutil.Error):
                if any(
                    "stream.engine.workers" in " ".join(child.cmdline()) for child in executor.children(recursive=True)
                ):
                    return executor
        return None

    executor = eventually(at_work, 300)
    executor.kill()
    return executor


def test_enriched_files_of_every_kind_come_back_in_order_and_a_damaged_one_is_named(on_spark, tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "_BLOCKS_PER_FETCH", 5)
    write_lines(tmp_path / "plain.jsonl", records(1, 4000))
    write_lines(tmp_path / "text 100%.log", (f"line\r{n}" if n else "first" for n in range(9000)))
    write_lines(tmp_path / "owners.csv", ["k,owner", "a,Ann", "228930314431312345,Bo"])
    (tmp_path / "cut.gz").write_bytes(gzip.compress(b'{"v": 1}\n')[:-6])
    (tmp_path / "whole.gz").write_bytes(gzip.compress("\n".join(records(2, 1000)).encode()))
    script = """function enrich(r) {
      if (r.v % 500 === 3) throw new Error("no");
      return r.v % 7 === 0 ? [r, r] : {...r, owner: tables.owners.get(r.k)?.owner ?? params.nobody};
    }"""
    inputs = ["plain.jsonl", "text 100%.log", "owners.csv", "cut.gz", "whole.gz"]
    options = {"tables": {"owners": {"path": tmp_path / "owners.csv", "key": "k"}}, "params": {"nobody": "-"}}

    results = []
    for run in on_spark, tailrace.run_stream:
        with pytest.raises(tailrace.TailraceError, match=r"^cut.gz: the file is damaged") as failure:
            run(script, inputs, **options)
        results.append(failure.value.result)

    assert_same(*results)


def test_windows_and_alerts_are_those_of_the_local_engine_and_executors_write_them(on_spark, tmp_path):
    script, options = CASES["alerts in windows"]
    inputs = [write_lines(tmp_path / f"{seed}.jsonl", records(seed, 2000)) for seed in (3, 4)]
    write_lines(tmp_path / "out/part-0000000000-000099.jsonl", [{"left": "by the run before"}])
    write_lines(tmp_path / "out/notes.txt", ["not ours"])
    local = tailrace.run_stream(script, inputs, **options)

    result = on_spark(script, inputs, output="out/", workers=3, **options)

    assert "late" in {bad.cause[:4] for bad in local.rejects}
    assert (parts_in(tmp_path / "out"), result.rejects) == (local.records, local.rejects)
    others = {path.name for path in (tmp_path / "out").iterdir() if not path.name.startswith("part-")}
    assert others == {"_SUCCESS", "notes.txt"}


def test_a_record_with_two_keys_is_undone_for_both(on_spark, tmp_path, caplog):
    script = """
    const map = (json) => JSON.parse(json).keys.map((mapKey) => ({mapKey}));
    function update(key, count) { if (key === "bad") throw new Error("no"); return (count ?? 0) + 1; }
    """
    path = write_lines(tmp_path / "in", [{"keys": [*"abcd"]}, {"keys": [*"abcd", "bad"]}])

    with caplog.at_level(logging.INFO, "tailrace.stream"):
        result = on_spark(script, path)

    assert (result.records, result.rejected) == ([{"key": key, "value": 1} for key in "abcd"], 1)
    assert "keeps all keys in one task, because map may return an array" in caplog.text


def test_a_script_that_loops_or_eats_memory_loses_those_records_alone(on_spark, tmp_path):
    script = """
    function map(json) { const {n} = JSON.parse(json); while (n === 3); return {mapKey: n % 2, mapValue: n}; }
    function update(key, sum, n) {
      for (const arrays = []; n === 6; ) arrays.push(new Uint8Array(1e8).fill(1));
      return (sum ?? 0) + n;
    }
    """
    path = write_lines(tmp_path / "in", ({"n": n} for n in range(10)))

    result = on_spark(script, path, cpu_limit="2s", memory_limit="256MB")

    assert result.records == [{"key": 0, "value": 14}, {"key": 1, "value": 22}]
    assert [(bad.line, bad.cause.rpartition(" ")[2]) for bad in result.rejects] == [
        (4, "(cpu_limit)"),
        (7, "(memory_limit)"),
    ]


def test_files_on_s3_and_hdfs_are_read_and_written_by_executors(on_spark, s3, hdfs):
    lines = list(records(5, 3000))
    (s3 / "in/a.jsonl").write_bytes("\n".join(lines[:1500]).encode())
    (hdfs / "b.jsonl").write_bytes("\n".join(lines[1500:]).encode())
    inputs = [f"{s3}in/*.jsonl", f"{hdfs}/b.jsonl"]

    on_spark(ENRICH, inputs, output=f"{s3}out")
    counted = on_spark(BY_KEY, inputs, output=f"{hdfs}/out")

    assert parts_in(s3 / "out") == tailrace.run_stream(ENRICH, records=lines).records
    assert parts_in(hdfs / "out") == tailrace.run_stream(BY_KEY, records=lines).records
    first_bad = next(number for number, line in enumerate(lines, 1) if "cut" in line or "soon" in line)
    assert (counted.rejects[0].source, counted.rejects[0].line) == (f"{s3}in/a.jsonl", first_bad)


def test_a_killed_executor_changes_nothing_in_a_batch(in_background, spark_cluster, spark_session, tmp_path):
    script = BUSY + BY_KEY + "function update(k, s, v) { if (v % 1000 === 0) busy(600); emit({k, s, v}); return v; }"
    script = script.replace("const r =", "if (json.includes('00,')) busy(20); const r =")
    path = write_lines(tmp_path / "in", records(6, 4000))

    run, _ = in_background(script, path, output="out/")
    killed = kill_an_executor_at_work(spark_cluster, spark_session)
    was_running = not run.done()
    result, local = run.result(), tailrace.run_stream(script, path)

    assert was_running and not killed.is_running()
    assert (parts_in(tmp_path / "out"), result.rejects) == (local.records, local.rejects)


def test_a_folder_resumes_from_its_state_and_a_batch_that_was_not_committed_is_written_once(on_spark, tmp_path):
    script, options = BY_KEY + IN_ORDER, {"window": "2m"}
    lines = list(records(7, 3000))
    follow = partial(on_spark, script, "in [1]", output="out", rejects="rejects", state="state [1]", once=True)
    write_lines(tmp_path / "in [1]/a.jsonl", lines[:1000])
    write_lines(tmp_path / "in [1]/b.jsonl.tmp", ["still being written"])
    first = follow(**options)
    (tmp_path / "in [1]/a.jsonl").rename(tmp_path / "in [1]/a.jsonl.1")
    write_lines(tmp_path / "in [1]/day/b.jsonl", lines[1000:2000])
    follow(**options)
    for commit in (tmp_path / "state [1]/tailrace-spark/checkpoint/commits").glob("*1*"):
        commit.unlink()  # as if the driver had died between the writing and the commit
    write_lines(tmp_path / "in [1]/c.jsonl", lines[2000:])
    with pytest.raises(tailrace.InvalidInput, match="the window settings differ"):
        follow(window="3m")

    last = follow(final=True, **options)

    local = tailrace.run_stream(script, records=lines, **options)
    assert list(tmp_path.glob(".*")) == []  # no staged output is left
    assert first.open_windows > 0 == last.open_windows
    assert lines_in(tmp_path / "out") == local.records
    assert [bad["text"] for bad in lines_in(tmp_path / "rejects")] == [bad.text for bad in local.rejects]


def test_a_folders_enriched_records_are_in_its_parts_once(on_spark, tmp_path):
    lines = list(records(9, 3000))
    follow = partial(on_spark, ENRICH, "in", output="out/", state="state", once=True)
    write_lines(tmp_path / "in/a", lines[:2000])
    follow()
    for commit in (tmp_path / "state/tailrace-spark/checkpoint/commits").iterdir():
        commit.unlink()
    write_lines(tmp_path / "in/b", lines[2000:])
    follow()

    assert parts_in(tmp_path / "out") == tailrace.run_stream(ENRICH, records=lines).records
    with pytest.raises(tailrace.InvalidInput, match="belongs to a script without map"):
        on_spark(BY_KEY, "in", state="state")


def test_a_folder_on_s3_is_followed_with_its_state_on_hdfs(on_spark, s3, hdfs):
    state = f"hdfs://127.0.0.1:{hadoop().port}/{hdfs.key}/state"
    for name, count in ("a", 1), ("b", 2):
        (s3 / "in" / name).write_bytes(b'{"k": 228930314431312345, "t": 0}')

        result = on_spark(BY_KEY, f"{s3}in", state=state, once=True)

        assert result.records == [{"key": 228930314431312345, "value": count}]


def test_a_followed_folder_survives_a_killed_executor_and_reports_when_it_is_quiet(
    in_background, spark_cluster, spark_session, tmp_path
):
    hit = {"k": "a", "t": START, "v": 0}
    write_lines(tmp_path / "in/1", [hit] * 2)
    options = {"window": {"size": "1h"}, "alerts": {"silence": "2s", "early": True}, "tick": "1s"}
    run, stop = in_background(BY_KEY + THRESHOLD, "in", output="out", state="state", **options)

    def statuses():
        assert not run.done(), run.result()
        return [alert["status"] for alert in lines_in(tmp_path / "out")]

    eventually(lambda: statuses() == ["silent"], 300)
    kill_an_executor_at_work(spark_cluster, spark_session)
    write_lines(tmp_path / "in/2", [hit])
    eventually(lambda: "firing" in statuses(), 300)
    stop.set()

    assert run.result().open_windows == 1
    [firing] = [alert for alert in lines_in(tmp_path / "out") if alert["status"] == "firing"]
    assert firing["details"]["count"] == 3


@pytest.mark.parametrize("output", ["out", "out/"])
def test_a_reset_resolves_the_open_alerts_of_every_key_group(on_spark, tmp_path, output):
    write_lines(tmp_path / "in/1", [{"k": key, "t": START, "v": 0} for key in "abcd" * 3])
    run = partial(on_spark, BY_KEY + THRESHOLD, output=output, state="state", once=True, workers=2, alerts={})
    written = partial(parts_in if output.endswith("/") else lines_in, tmp_path / "out")
    run("in")
    firing = written()
    (tmp_path / "empty").mkdir()

    run("empty", reset_state=True)

    assert len(firing) == 4
    ended = {(alert["alert_id"], alert["status"], alert["reason"]) for alert in written()}
    assert ended == {(alert["alert_id"], "resolved", "reset") for alert in firing}


def test_each_partition_of_a_topic_has_its_own_time(on_spark, spark_session, tmp_path, monkeypatch):
    """Parquet files with the columns of Spark's Kafka source stand in for it."""
    columns = "key binary, value binary, topic string, partition int, offset long"
    monkeypatch.setattr(plan, "read_topic", lambda *_: spark_session.readStream.schema(columns).parquet(topic))
    topic = str(tmp_path / "topic")
    (tmp_path / "topic").mkdir()

    def produce(partition, first_offset, *values):
        rows = [{"value": value, "offset": offset} for offset, value in enumerate(values, first_offset)]
        table = pyarrow.Table.from_pylist(rows).append_column("partition", pyarrow.array([partition] * len(rows), "i4"))
        pyarrow.parquet.write_table(table, f"{topic}/{partition}-{first_offset}.parquet")

    def at(minute, key):
        return json.dumps({"k": key, "t": START + minute * MINUTE}).encode()

    window = {"size": "10m", "lateness": "0s"}
    follow = partial(on_spark, BY_KEY, "kafka://127.0.0.1:9/hits", state="state", once=True, window=window)
    produce(0, 0, at(0, "a"), None, at(25, "b"), *[at(35, "b")] * 16)
    produce(1, 40, at(1, "a"), b'{"k": "cut', at(2, "b"), *[at(12, "b")] * 16)
    first = follow()
    produce(1, 59, at(3, "a"), at(13, "a"))
    second = follow(final=True)

    def counts(result):
        return [((row["start"] - START) // MINUTE, row["key"], row["value"]) for row in result.records]

    assert counts(first) == [(0, "a", 2), (0, "b", 1)]
    assert counts(second) == [(10, "a", 1), (10, "b", 16), (20, "b", 1), (30, "b", 16)]
    assert [(bad.source, bad.line) for bad in first.rejects] == [("kafka:hits/1", 41)]
    assert [(bad.cause[:7], bad.line, bad.text) for bad in second.rejects] == [("late by", 59, at(3, "a").decode())]
