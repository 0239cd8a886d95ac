"""`tailrace stream` without Spark."""

import gzip
import json
import os
import random
import signal
import subprocess

import psutil
import pytest

from tests.stream.rig import BY_KEY, MINUTE, SECOND, START, at
from tests.support import eventually, json_lines

ADD = "function enrich(r) { r.twice = r.v.toFixed() * 2 }"
RUNNING_SUM = BY_KEY + "function update(k, sum, v) { sum += v.valueOf(); if (v % 7 === 0) emit({k, sum}); return sum; }"
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def many(count):
    return [at(n * 50, f"key{n % 997}", None if n % 25_000 == 7 else n) for n in range(count)]


def send(process, *records):
    process.stdin.write(lines(records))
    process.stdin.flush()


@pytest.mark.slow
def test_rejects_name_their_line_in_a_large_file_and_the_rest_comes_out_in_order(tailrace):
    records = many(60_000)
    tailrace.write("add.js", ADD)
    tailrace.write("in.jsonl", "\ufeff" + lines(records) + '\n{"broken\r\n{"v": 1}')
    done = tailrace("stream", "add.js", "in.jsonl", "--rejects", "bad.jsonl", status=1)
    expected = [record | {"twice": 2 * record["v"]} for record in [*records, {"v": 1}] if record["v"] is not None]
    rejects = json_lines((tailrace.folder / "bad.jsonl").read_text())
    assert json_lines(done.stdout) == expected
    assert [reject["line"] for reject in rejects] == [8, 25_008, 50_008, 60_002]
    assert rejects[1]["cause"].startswith("add.js:1: TypeError")
    assert done.stderr == "4 records were rejected; see bad.jsonl.\n"


@pytest.mark.slow
def test_any_number_of_workers_and_any_kind_of_input_give_the_same_bytes(tailrace):
    text = lines(many(60_000))
    tailrace.write("sum.js", RUNNING_SUM)
    tailrace.write("in.jsonl", text)
    tailrace.write("in.jsonl.gz", gzip.compress(text.encode(), 1))
    ways = [["in.jsonl", "--workers", 1], ["in.jsonl", "--workers", 4], ["in.jsonl.gz"], ["-"]]
    outputs = {tailrace("stream", "sum.js", *way, "--window", "1m", input=text, status=1).stdout for way in ways}
    assert len(outputs) == 1
    assert len(json_lines(outputs.pop())) == 60_000 // 7


@pytest.mark.slow
def test_the_order_of_files_does_not_matter(tailrace):
    tailrace.write("count.js", BY_KEY)
    for name, offset in (("a", 0), ("b", 7 * SECOND)):
        tailrace.write(name, lines(at(minute * MINUTE + offset) for minute in range(10)))
    one, other = (tailrace.records("stream", "count.js", *order, "--window", "1m") for order in ("ab", "ba"))
    assert one == other
    assert [result["value"] for result in one] == [2] * 10


@pytest.mark.slow
def test_many_small_files_keep_their_order_their_rejects_and_their_offsets_in_a_state(tailrace):
    tailrace.write("add.js", ADD)
    names = [tailrace.write(f"in/{n}", lines([{"v": n}] * (n % 3))).name for n in range(1200)]
    tailrace.write("in/7", '\n{"v":null}\n{"broken\n{"v":7}\n')
    tailrace.write("in/8", gzip.compress(b'[{"v":8},\n{}, {"v":8}]'))
    command = "stream", "../add.js", *names, "--state", "../s", "--rejects", "../bad"
    output = tailrace.records(*command, cwd=tailrace.folder / "in", status=1)
    assert [record["v"] for record in output] == [n for n in range(1200) for _ in range(n % 3)]
    rejects = json_lines((tailrace.folder / "bad").read_text())
    assert [(bad["source"], bad["line"]) for bad in rejects] == [("7", 2), ("7", 3), ("8", 2)]
    assert tailrace.records(*command, cwd=tailrace.folder / "in") == []


@pytest.mark.parametrize("name", ["in.jsonl", "in.jsonl.gz"])
@pytest.mark.slow
def test_a_rerun_after_kill_leaves_the_bytes_of_an_unbroken_run(tailrace, name):
    slow = "for (let i = 0; i < 3e3; i++) sum += Math.sqrt(i) < 0;"
    tailrace.write("sum.js", RUNNING_SUM.replace("sum += v", slow + "sum += v"))
    data = lines(many(100_000)).encode()
    tailrace.write(name, gzip.compress(data, 1) if name.endswith(".gz") else data)

    def command(tag):
        return "stream", "sum.js", name, "--window", "5m", "--state", tag, "-o", f"{tag}.out", "--rejects", f"{tag}.bad"

    def written(tag, suffix=".out"):
        path = (tailrace.folder / tag).with_suffix(suffix)
        return path.read_bytes() if path.exists() else b""

    tailrace(*command("whole"), status=1)
    rng = random.Random(3)
    for share in sorted(rng.uniform(0.1, 0.95) for _ in range(3)):
        process = tailrace.start(*command("broken"), stderr=subprocess.DEVNULL)
        eventually(lambda: len(written("broken")) > share * len(written("whole")) or process.poll() is not None)  # noqa: B023
        process.kill()
        process.wait()
    for _ in range(2):
        tailrace.start(*command("broken"), stderr=subprocess.DEVNULL).wait()
        assert (written("broken"), written("broken", ".bad")) == (written("whole"), written("whole", ".bad"))


def test_a_window_is_reported_while_the_input_stays_open_and_silent(tailrace):
    tailrace.write("count.js", BY_KEY)
    process = tailrace.start("stream", "count.js", "--window", "1s", "--lateness", "0s", "--tick", "50ms", **PIPES)
    send(process, at(0), at(1), at(2))
    assert json.loads(process.stdout.readline()) == {"key": "a", "value": 3, "start": START, "end": START + SECOND}


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_saves_open_windows_and_final_closes_them(tailrace, stop):
    tailrace.write("count.js", BY_KEY + "function update(k, n) { print('seen'); return n + 1; }")

    def stopped(*flags):
        command = "stream", "count.js", "--window", "1h", "--state", "s", *flags
        process = tailrace.start(*command, **PIPES, start_new_session=True)
        send(process, at(0))
        assert process.stderr.readline() == "seen\n"
        assert "in use" in tailrace(*command, status=2).stderr
        os.killpg(process.pid, stop)
        assert process.wait() == 0
        return json_lines(process.stdout.read()), process.stderr.read()

    assert stopped() == ([], "1 window is still open, saved in s; --final closes them.\n")
    assert [result["value"] for result in stopped("--final")[0]] == [2]


@pytest.mark.slow
def test_workers_die_with_a_killed_supervisor_even_inside_an_endless_loop(tailrace):
    tailrace.write("loop.js", "function enrich(r) { while (r.stuck); }")
    process = tailrace.start("stream", "loop.js", "--cpu-limit", "1h", **PIPES)
    send(process, {})
    assert process.stdout.readline() == "{}\n"
    [worker] = psutil.Process(process.pid).children()
    busy = worker.cpu_times().user + 0.1
    send(process, {"stuck": True})
    eventually(lambda: worker.cpu_times().user > busy)
    process.kill()
    assert eventually(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)


@pytest.mark.slow
def test_a_scripts_zone_and_locale_are_the_same_on_every_machine(tailrace):
    tailrace.write("now.js", "const enrich = () => ({hour: new Date(0).getHours(), n: (1234.5).toLocaleString()})")
    elsewhere = os.environ | {"TZ": "Asia/Tokyo", "LC_ALL": "de_DE.UTF-8"}
    assert tailrace.records("stream", "now.js", input="{}", env=elsewhere) == [{"hour": 0, "n": "1,234.5"}]


@pytest.mark.slow
def test_a_table_that_decompresses_past_the_limit_is_refused(tailrace):
    tailrace.write("add.js", ADD)
    tailrace.write("t.jsonl.gz", gzip.compress(lines([{"k": 1, "v": "x" * (1 << 20)}]).encode()) * 1000)
    done = tailrace("stream", "add.js", "--table", "t=t.jsonl.gz:k", status=2)
    assert done.stderr == "t.jsonl.gz: the table is over the limit of 128 MB.\n"


def test_a_named_pipe_is_read_as_live_input(tailrace):
    tailrace.write("add.js", ADD)
    os.mkfifo(tailrace.folder / "pipe")
    process = tailrace.start("stream", "add.js", "pipe", **PIPES)
    (tailrace.folder / "pipe").write_text('{"v":1}\n')
    assert process.communicate() == ('{"v":1,"twice":2}\n', "")


@pytest.mark.slow
def test_a_reader_that_leaves_ends_the_stream_quietly(tailrace):
    tailrace.write("same.js", "function enrich() {}")
    tailrace.write("in.jsonl", lines(many(20_000)))
    process = tailrace.start("stream", "same.js", "in.jsonl", **PIPES)
    process.stdout.readline()
    process.stdout.close()
    assert process.stderr.read() == ""
    assert process.wait() != 0


def test_a_damaged_file_is_named_and_the_other_files_are_read(tailrace):
    tailrace.write("cut.gz", gzip.compress(b'{"v":1}\n')[:-10])
    tailrace.write("good.csv", "Name;v\nx;2\n")
    tailrace.write("add.js", "function enrich(r) { r.twice = r.v * 2; r.who = r.name }")
    done = tailrace("stream", "add.js", "cut.gz", "good.csv", status=1)
    assert json_lines(done.stdout)[-1] == {"name": "x", "v": "2", "twice": 4, "who": "x"}
    assert "cut.gz: the file is damaged" in done.stderr


def test_compressed_bytes_on_stdin_are_not_taken_for_text(tailrace):
    tailrace.write("add.js", ADD)
    done = tailrace("stream", "add.js", input=gzip.compress(b'{"v":1}\n'), text=False, status=1)
    assert (done.stdout, done.stderr) == (
        b"",
        b"stdin: the input is compressed. Decompress it first, or give it as a file that is compressed only once.\n",
    )


def test_mistakes_are_all_named_before_anything_is_written(tailrace):
    tailrace.write("bad.js", "function enrich( {")
    kept = tailrace.write("in.jsonl", "{}\n")
    message = tailrace("stream", "bad.js", "in.jsonl", "in.jsnol", "-o", "in.jsonl", status=2).stderr
    assert 'in.jsnol: does not exist. Did you mean "in.jsonl"?' in message
    assert "in.jsonl: is an input too" in message
    assert "bad.js:1: SyntaxError" in message
    assert kept.read_text() == "{}\n"
    assert tailrace("stream", "bad.js", "--slide", "1m", status=2).stderr == "--slide needs --window.\n"
    assert (
        "--slide (2m) is longer than --window (1m)"
        in tailrace("stream", "bad.js", "--window", "1m", "--slide", "2m", status=2).stderr
    )


def test_flags_win_over_a_settings_file_whose_lines_errors_name(tailrace):
    script = "  script: |\n    function enrich(r) {\n      return {...params, owner: tables.t.get(r.k).owner};\n    }\n"
    tailrace.write("bucket.yaml", "full_name: /a\nstream:\n  params: {a: 1, b: 1}\n" + script)
    tailrace.write("t.csv", "k,owner\nx,ann\n")
    flags = "--param", "b=[2]", "--param", "c=007", "--table", "t=t.csv:k"
    done = tailrace("stream", "bucket.yaml", *flags, input='{"k":"x"}\n{"k":"y"}\n', status=1)
    assert json_lines(done.stdout) == [{"a": 1, "b": [2], "c": "007", "owner": "ann"}]
    assert "bucket.yaml:6: TypeError" in done.stderr
