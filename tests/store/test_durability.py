"""Whatever happens to the process or the disk, each committed record counts exactly once."""

import gzip
import random
import sqlite3
import stat
import subprocess
import time
from collections import Counter
from contextlib import closing, suppress

import duckdb
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tailrace.errors import TailraceError
from tailrace.store.change import Change, make_frame
from tailrace.store.reading import open_view
from tailrace.store.writer import Store
from tests.support import COMMAND, eventually, json_lines, messages, needs_program, stored

FILL_DISK = "head -c 100M /dev/zero > $TAILRACE_HOME/filler"
FOLD = """
    function enrich(r) { r.day = 86400 * (r.n % 3) + 1700000000; }
    function map(json) { const r = JSON.parse(json); return {mapKey: "k" + r.n % 7, mapValue: r.n}; }
    function update(key, count, n) { emit({n, count: (count ?? 0) + 1}); return (count ?? 0) + 1; }
"""


def kill_at_random(tailrace, path, rng, times):
    """Kill runs while they work, and check that what each had committed is still there afterwards."""
    for _ in range(times):
        before = {name: stored(name) for name in ("/b:raw", "/b", "/b:results")}
        running = tailrace.start("run", "--once", path, stderr=subprocess.PIPE)
        running.stderr.readline()
        time.sleep(rng.uniform(0, 0.5))
        running.kill()
        running.wait()
        assert all(stored(name)[: len(records)] == records for name, records in before.items())


def assert_each_counted_once():
    raw = [record["n"] for record in stored("/b:raw")]
    assert Counter(record["n"] for record in stored("/b")) == Counter(raw)
    seen, expected = Counter(), []
    for n in raw:
        seen[n % 7] += 1
        expected.append((n, seen[n % 7]))
    assert sorted((result["n"], result["count"]) for result in stored("/b:results")) == sorted(expected)
    return raw


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.slow
def test_kill_9_at_random_moments_loses_and_repeats_nothing(tailrace, seed):
    script = """
        for ((page = ${TAILRACE_CURSOR:-0}; page < 100; page++)); do
          seq -f '{"n":%g}' $((page * 300)) $((page * 300 + 299))
          echo $((page + 1)) > "$TAILRACE_CURSOR_FILE.new"; mv "$TAILRACE_CURSOR_FILE"{.new,}; sleep 0.02
        done
    """
    path = tailrace.bucket(harvest=script, dedupe="n", stream={"script": FOLD}, time_field="day")
    kill_at_random(tailrace, path, random.Random(seed), times=8)
    assert stored("/b:raw")
    tailrace("run", "--once", path)
    assert assert_each_counted_once() == list(range(30_000))


@pytest.mark.slow
def test_a_dropped_file_counts_once_across_kills(tailrace, home):
    ready = home / "data/b/managed_bucket/import/ready"
    ready.mkdir(parents=True)
    for part in range(4):
        lines = (b'{"n":%d,"pad":"%s"}\n' % (n, b"x" * 1000) for n in range(part * 8000, (part + 1) * 8000))
        (ready / f"{part}.gz").write_bytes(gzip.compress(b"".join(lines), 1))
    path = tailrace.bucket(harvest="true", stream={"script": FOLD})
    kill_at_random(tailrace, path, random.Random(3), times=5)
    tailrace("run", "--once", path)
    assert assert_each_counted_once() == list(range(32_000))


def run_until_the_disk_is_full_and_make_room(tailrace, first=""):
    """Gives the numbers that /b has in the end."""
    steps = f"""
        {first}
        {COMMAND} run b.json 2> log & until grep -q 'disk is full' log; do kill -0 $! || exit; sleep 0.1; done
        rm $TAILRACE_HOME/filler; wait $! && {COMMAND} cat /b
    """
    small_disk = 'bwrap --dev-bind / / --die-with-parent --size 20000000 --tmpfs "$TAILRACE_HOME" bash -c "$0"'
    done = subprocess.run(["bash", "-c", small_disk, steps], cwd=tailrace.folder, capture_output=True, timeout=200)
    assert done.returncode == 0, (tailrace.folder / "log").read_text()
    return [int(record["message"]) for record in json_lines(done.stdout)]


@needs_program("bwrap")
@pytest.mark.slow
def test_a_full_disk_pauses_input_and_loses_nothing(tailrace):
    tailrace.bucket(harvest=f"{FILL_DISK}; seq 300000", stream={"script": "function enrich(r) {}"})
    assert run_until_the_disk_is_full_and_make_room(tailrace) == list(range(1, 300_001))


@needs_program("bwrap")
@pytest.mark.parametrize("earlier_runs", [0, 1])
@pytest.mark.slow
def test_a_bucket_that_starts_on_a_full_disk_waits_for_room(tailrace, earlier_runs):
    tailrace.bucket(harvest="seq 2", stream={"script": "function enrich(r) {}"})
    first = f"{COMMAND} run b.json; " * earlier_runs + FILL_DISK
    assert run_until_the_disk_is_full_and_make_room(tailrace, first) == [1, 2] * (earlier_runs + 1)


@pytest.mark.slow
def test_a_stream_whose_workers_keep_dying_goes_on_when_they_no_longer_do(tailrace):
    def kill_workers():
        with suppress(psutil.NoSuchProcess):
            for child in psutil.Process(process.pid).children():
                if "tailrace.stream.engine.workers" in " ".join(child.cmdline()):
                    child.kill()

    log, given = tailrace.write("in.log", '{"n":0}\n'), 1
    process = tailrace.start("run", tailrace.bucket(inputs=[{"file": "in.log"}], stream={"script": FOLD}))
    eventually(lambda: stored("/b:results"))
    deadline = time.monotonic() + 60
    while "Trying again in" not in str(messages("/b:log")):
        assert process.poll() is None and time.monotonic() < deadline
        kill_workers()
        with log.open("a") as file:
            file.write(f'{{"n":{given}}}\n')
        given += 1
        time.sleep(0.005)
    eventually(lambda: len(stored("/b:results")) >= given)
    assert assert_each_counted_once() == list(range(given))


@pytest.mark.slow
def test_what_was_never_committed_is_invisible_and_is_set_aside(tailrace, home):
    path = tailrace.bucket(harvest="echo a")
    tailrace("run", path)
    [segment] = home.glob("data/b/managed_bucket/records/*/*/*/*.zst")
    committed = segment.read_bytes()
    segment.write_bytes(committed + committed + committed[:9])
    (stray := segment.with_name("00000099.jsonl.zst")).write_bytes(committed)
    assert messages("/b") == ["a"]
    assert tailrace.records("query", 'FROM "/b"') == [{"message": "a"}]
    tailrace("run", path)
    assert (messages("/b"), stray.exists()) == (["a", "a"], False)
    aside = {file.read_bytes() for file in home.glob("data/b/managed_bucket/set-aside/**/*.zst")}
    assert aside == {committed, committed + committed[:9]}


@needs_program("zstdcat")
@pytest.mark.slow
def test_other_tools_read_the_segments_with_no_help(tailrace, home):
    for _ in range(2):
        tailrace("run", tailrace.bucket(harvest="seq 3"))
    segments = list(home.glob("data/b/managed_bucket/records/*/*/*/*.zst"))
    assert json_lines(subprocess.check_output(["zstdcat", *segments])) == stored("/b")
    assert duckdb.read_json([*map(str, segments)]).count("*").fetchall() == [(6,)]


def test_a_store_is_private_to_its_owner(tailrace, home):
    tailrace("run", tailrace.bucket(harvest="echo a"), umask=0)
    assert {stat.S_IMODE(folder.stat().st_mode) for folder in (home / "data", home / "data/b/managed_bucket")} == {
        0o700
    }


@pytest.mark.slow
def test_damage_is_reported_by_name_and_never_repaired_by_deleting(tailrace, home):
    path, folder = tailrace.bucket(harvest="seq 1000"), home / "data/b/managed_bucket"
    tailrace("run", path)
    [segment] = folder.glob("records/*/*/*/*.zst")
    data = bytearray(segment.read_bytes())
    data[len(data) // 2] ^= 1
    segment.write_bytes(data)
    assert f"{segment}: the segment is damaged" in tailrace("cat", "/b", status=1).stderr

    with closing(sqlite3.connect(folder / "index.sqlite")) as index:
        index.execute("PRAGMA user_version = 99")
    assert "Upgrade Tailrace" in tailrace("run", path, status=1).stderr
    (folder / "index.sqlite").unlink()
    assert "index.sqlite is missing" in tailrace("run", path, status=1).stderr
    assert segment.exists()


def test_a_commit_that_fails_halfway_leaves_nothing():
    def frames():
        yield make_frame("records", b'{"lost":1}\n', 1, 0)
        raise TailraceError("halfway")

    with closing(Store("/b")) as store:
        store.commit(Change([make_frame("records", b'{"n":1}\n', 1, 0)], {"position": b"1"}))
        with pytest.raises(TailraceError):
            store.commit(Change(frames(), {"position": b"2"}))
        with store.view() as view:
            assert view.metadata_value("position") == b"1"
        store.commit(Change([make_frame("records", b'{"n":2}\n', 1, 0)]))
    assert stored("/b") == [{"n": 1}, {"n": 2}]


@settings(max_examples=25)
@given(
    commits=st.lists(st.lists(st.tuples(st.integers(1, 3), st.integers(1, 4)), max_size=4), max_size=5),
    at=st.integers(0, 30),
)
def test_reading_after_any_position_gives_the_rest_in_commit_order(tmp_path_factory, commits, at):
    home, total = tmp_path_factory.mktemp("home"), 0
    with closing(Store("/b", home)) as store:
        for commit in commits:
            frames = []
            for day, count in commit:
                lines = b"".join(b'{"n":%d}\n' % n for n in range(total, total + count))
                total += count
                frames.append(make_frame("records", lines, count, 0, f"2027-01-0{day}"))
            store.commit(Change(frames))
    with open_view("/b", home) as view:
        data = b"".join(extent.read(at) for extent in view.after("records", at))
    assert [record["n"] for record in json_lines(data)] == list(range(at, total))
