"""With a state, each run reads what is new in a log, whatever has happened to its file."""

import bz2
import gzip
import lzma
import random
import shutil

import pytest

from tailrace.records.formats import zstd
from tests.stream.local.test_command import lines
from tests.stream.rig import BY_KEY, MINUTE, at
from tests.support import json_lines

pytestmark = pytest.mark.slow

COMPRESSORS = {"zst": zstd.compress, "bz2": bz2.compress, "xz": lzma.compress}


def numbered(start, stop):
    return "".join(f"line {n}\n" for n in range(start, stop))


@pytest.fixture
def read(tailrace):
    """Runs the command once more, and returns the lines that it outputs."""
    tailrace.write("same.js", "function enrich() {}")

    def run(*words):
        records = tailrace.records("stream", "same.js", *words, "--state", "s", "--once")
        return "".join(record["message"] + "\n" for record in records)

    return run


def test_a_state_resumes_a_log_that_has_grown_or_been_replaced(tailrace):
    tailrace.write("count.js", BY_KEY)

    def counts(*records, flags=()):
        tailrace.write("log", lines(records))
        return [result["value"] for result in tailrace.records("stream", "count.js", "log", "--state", "s", *flags)]

    assert counts(at(0)) == [1]
    assert counts(at(0)) == []
    assert counts(at(0), at(1)) == [2]
    assert counts(at(2), at(3)) == [4]
    assert "--reset-state" in tailrace("stream", "count.js", "log", "--state", "s", "--window", "1m", status=2).stderr
    assert counts(at(2), at(3), flags=["--reset-state"]) == [2]


def test_a_log_read_as_it_grows_gives_the_windows_of_the_whole_log(tailrace):
    tailrace.write("count.js", BY_KEY)
    tailrace.write("log.1", lines([at(-MINUTE), at(-1)]))
    records, command = (
        [at(n * MINUTE // 4) for n in range(30)],
        ("stream", "count.js", "log", "log.1", "--window", "1m"),
    )
    runs = []
    for count in (2, 13, 30):
        tailrace.write("log", lines(records[:count]))
        runs.append(tailrace(*command, "--state", "s"))
    assert [len(json_lines(run.stdout)) for run in runs] == [0, 0, 7]
    assert "2 windows are still open" in runs[-1].stderr
    runs += [tailrace(*command, "--state", "s", "--final") for _ in range(2)]
    assert "".join(run.stdout for run in runs) == tailrace(*command).stdout


def test_a_log_with_a_fast_clock_makes_no_other_log_late_in_the_next_run(tailrace):
    tailrace.write("count.js", BY_KEY)

    def run(seconds, *names):
        tailrace.write("good.log", lines(at(n * 1000) for n in range(seconds)))
        tailrace.write("fast.log", lines(at(50 * MINUTE + n * 1000, "fast") for n in range(seconds)))
        results = tailrace.records("stream", "count.js", *names, "--window", "1m", "--state", "s")
        return [result["value"] for result in results if result["key"] == "a"]

    assert run(100, "good.log", "fast.log") == []
    assert run(200, "good.log", "fast.log") == [60, 60]
    assert run(210, "fast.log") == [60, 20], "a log that is no longer named holds nothing back"


def test_without_once_a_last_line_needs_no_newline(tailrace):
    tailrace.write("count.js", "const map = (json) => ({mapKey: 'k', time: Number(JSON.parse(json).message)})")
    command = "stream", "count.js", tailrace.write("log", "1700000000\n1700000001"), "--window", "1m"
    assert "may be unfinished" not in tailrace(*command, "--state", "s").stderr
    assert [result["value"] for result in tailrace.records(*command, "--state", "s", "--final")] == [2]
    assert "--once needs --state" in tailrace(*command, "--once", status=2).stderr


@pytest.mark.parametrize("start", ["", numbered(0, 20_000)], ids=["small", "large"])
def test_a_half_written_line_waits_for_its_end_or_for_final(tailrace, read, start):
    tailrace.write("log", start + "one\ntw")
    assert read("log") == start + "one\n"
    said = tailrace("stream", "same.js", "log", "--state", "s", "--once").stderr
    assert "log: the last record may be unfinished" in said
    tailrace.write("log", start + 'one\ntwo\n{"message":"three"}')
    assert read("log") == "two\nthree\n"
    tailrace.write("log", start + 'one\ntwo\n{"message":"three"}\nfour [4]')
    assert read("log") == ""
    assert read("log", "--final") == "four [4]\n"


@pytest.mark.parametrize("start", ["", numbered(0, 20_000)], ids=["small", "large"])
def test_a_half_written_array_waits_even_if_it_stops_after_a_member(tailrace, read, start):
    tailrace.write("log", start + '[{"message":"a"},{"message":"b"}')
    first = read("log")
    tailrace.write("log", start + '[{"message":"a"},{"message":"b"},{"message":"c"}]\n')
    assert first + read("log") == start + "a\nb\nc\n"


def test_a_record_taken_before_its_newline_does_not_shift_the_line_numbers(tailrace, read):
    tailrace.write("log", '{"message":"a"}')
    assert read("log") == "a\n"
    tailrace.write("log", '{"message":"a"}\n{"broken\n')
    assert '"line":2,' in tailrace("stream", "same.js", "log", "--state", "s", "--once", status=1).stderr


@pytest.mark.parametrize(
    ("name", "content", "flags"),
    [
        ("log", '{"a":{"b":1}}\ntext [1]\n{\n  "a": {\n    "b": [2]\n  }\n}\n[{"a":3},{"a":4}]\né\n{"a":5}', ()),
        ("log.csv", 'name,note\nann,"two\nlines"\nbob,12345\ncy,3', ()),
        ("log", "E one\n  at a\n  at b\nE two\n  at c\nE three\n", ("--multiline", "^E")),
    ],
    ids=["json and text", "csv", "multiline"],
)
def test_a_log_cut_anywhere_gives_the_records_of_the_whole_log(tailrace, name, content, flags):
    tailrace.write("same.js", "function enrich() {}")
    data, command, output = content.encode(), ("stream", "same.js", name, *flags), ""
    for cut in sorted(random.Random(1).sample(range(1, len(data)), 7)):
        tailrace.write(name, data[:cut])
        output += tailrace(*command, "--state", "s", "--once").stdout
    tailrace.write(name, data)
    assert output + tailrace(*command, "--state", "s", "--final").stdout == tailrace(*command).stdout


@pytest.mark.parametrize(("suffix", "size"), [("zst", 900), ("bz2", 900), ("xz", 90_000)])
def test_a_log_that_is_rotated_and_compressed_is_resumed_at_its_offset(tailrace, read, suffix, size):
    tailrace.write("app.log", numbered(0, size))
    assert read("app.log") == numbered(0, size)
    archive = tailrace.write(f"app.log.1.{suffix}", COMPRESSORS[suffix](numbered(0, size + 2).encode()))
    tailrace.write("app.log", "new\n")
    assert read("app.log", archive) == "new\n" + numbered(size, size + 2)
    assert read("app.log", archive.rename(archive.with_name(f"app.log.2.{suffix}"))) == ""


def test_a_log_that_is_still_being_compressed_is_not_taken_for_a_new_one(tailrace, read):
    log = tailrace.write("log", numbered(0, 200_000))
    read("log")
    archive = gzip.compress(log.read_bytes(), 1)
    tailrace.write("log.gz", archive[: len(archive) // 2])
    done = tailrace("stream", "same.js", "log", "log.gz", "--state", "s")
    assert (done.stdout, f"log.gz: it is not read, because so far it is a copy of {log}." in done.stderr) == ("", True)
    tailrace.write("log.gz", archive[:20])
    done = tailrace("stream", "same.js", "log", "log.gz", "--state", "s", status=1)
    assert (done.stdout, "log.gz: the file is damaged or cut short" in done.stderr) == ("", True)
    tailrace.write("log.gz", archive)
    log.unlink()
    assert read("log.gz") == ""


def test_a_log_is_known_through_renames_and_copies_however_many_runs_lie_between(tailrace, read):
    log = tailrace.write("log", "a\n")
    assert read("log") == "a\n"
    log.rename(tailrace.folder / "old")
    tailrace.write("log", "b\n")
    assert read("log") == "b\n"
    shutil.copy(log, tailrace.folder / "log-0102")
    log.write_text("c\n")
    assert read("log") == "c\n"
    assert read("log", "log-0102", "old") == ""


def test_any_number_of_logs_may_be_rotated_at_once(tailrace, read):
    logs = [tailrace.write(f"app{n}.log", f"old {n}\n") for n in range(1100)]
    read(*logs)
    rotated = [log.rename(f"{log}.1") for log in logs]
    for log in logs:
        log.touch()
    assert [read(*logs, *rotated) for _ in range(2)] == ["", ""]


def test_another_file_is_read_whole_even_if_it_starts_as_a_known_one_did(tailrace, read):
    start = numbered(0, 1000)
    tailrace.write("monday", start + "a\n")
    assert read("monday") == start + "a\n"
    tailrace.write("monday-copy", start + "a\n")
    assert read("monday-copy") == start + "a\n"
    tailrace.write("tuesday.gz", gzip.compress(f"{start}a\n".encode()))
    tailrace.write("monday", start + "b\nc\n")
    assert read("monday", "tuesday.gz") == start + "b\nc\n" + start + "a\n"


def test_a_copy_is_read_if_its_original_is_not_named(tailrace, read):
    log = tailrace.write("log", "a\n")
    read("log")
    shutil.copy(log, tailrace.folder / "log.1")
    assert read("log.1") == "a\n"


def test_a_log_is_known_in_a_copy_with_a_short_date_before_its_suffix(tailrace, read):
    log = tailrace.write("app.log", "a\n")
    read("app.log")
    tailrace.write("app-0102.log.gz", gzip.compress(b"a\nb\n"))
    log.unlink()
    assert read("app-0102.log.gz") == "b\n"
