"""A bucket's file input: which files it reads, in which formats, and when it stores a last line."""

import asyncio
import bz2
import gzip
import lzma
import os
import resource

import pytest

from tailrace.connectors import watching
from tailrace.connectors.files import follower
from tailrace.records.formats import zstd
from tests.connectors.support import append, soon
from tests.records.tracking.support import run_inputs_once
from tests.support import eventually


@pytest.fixture
def log(tmp_path):
    return tmp_path / "app.log"


def following(bucket, scenario):
    """Play a scenario while the bucket's input runs in this process."""

    async def main():
        async with bucket.opened() as (settings, context):
            followed = settings.inputs[0].create_input(context)
            await followed.open()
            running = asyncio.create_task(followed.run(once=False))
            await scenario(context.journal)
            assert not running.done()
            running.cancel()

    asyncio.run(main())


def test_files_are_read_from_their_start_and_then_followed(make_bucket, tailrace, tmp_path):
    first = tailrace.write("logs/web/a.log", "one\n")
    bucket = make_bucket(inputs=[{"file": "logs/**/*.log", "source_field": "file"}])
    bucket.start()
    bucket.wait_for("one")
    append(first, "two\n")
    bucket.wait_for("two")
    second = tailrace.write("logs/new/deep/b.log", "three\n")
    bucket.wait_for("three")
    assert [record["file"] for record in bucket.stored()] == [str(first), str(first), str(second)]


def test_a_glob_that_matches_nothing_yet_says_so_and_waits(make_bucket, tailrace):
    bucket = make_bucket(inputs=[{"file": "later/*.log"}])
    bucket.start()
    eventually(lambda: "no file matches later/*.log yet." in bucket.messages("log"))
    tailrace.write("later/a.log", "a\n")
    bucket.wait_for("a")


def test_files_are_followed_where_nothing_announces_a_change(make_bucket, log, monkeypatch):
    monkeypatch.setattr(watching._Notifier, "add", lambda *_: None)
    bucket = make_bucket(inputs=[{"file": "*.log"}])

    async def scenario(_):
        for expected in (["a"], ["a", "b"]):
            append(log, f"{expected[-1]}\n")
            await soon(lambda expected=expected: bucket.messages() == expected)

    following(bucket, scenario)


def test_files_with_the_same_content_are_all_read_but_one_with_two_names_only_once(make_bucket, tailrace, tmp_path):
    for name in ("a.log", "a-2.log", "b.log"):
        tailrace.write(name, "same\n")
    (tmp_path / "current.log").symlink_to("a.log")
    (tmp_path / "hard.log").hardlink_to(tmp_path / "b.log")
    (tmp_path / "folder.log").mkdir()
    os.mkfifo(tmp_path / "pipe.log")
    bucket = make_bucket(inputs=[{"file": "*.log"}])
    run_inputs_once(bucket)
    run_inputs_once(bucket)
    assert bucket.messages() == ["same"] * 3


@pytest.mark.parametrize(("suffix", "codec"), [("gz", gzip), ("zst", zstd), ("bz2", bz2), ("xz", lzma), ("log", gzip)])
def test_a_compressed_file_is_read_once_and_so_is_a_member_added_later(make_bucket, tailrace, suffix, codec):
    archive = tailrace.write(f"data.{suffix}", codec.compress(b"a\nb"))
    bucket = make_bucket(inputs=[{"file": "data.*"}])
    run_inputs_once(bucket)
    append(archive, codec.compress(b"c\n"))
    run_inputs_once(bucket)
    assert bucket.messages() == ["a", "b", "c"]


def test_a_cut_gzip_file_fails_the_run_stops_no_other_and_is_finished_when_whole(make_bucket, tailrace):
    written = [os.urandom(40).hex() for _ in range(20_000)]
    archive = gzip.compress("".join(f"{line}\n" for line in written).encode())
    cut = tailrace.write("a.log.gz", archive[:-200_000])
    tailrace.write("b.log", "other\n")
    bucket = make_bucket(inputs=[{"file": "*.log*"}])
    assert f"{cut}: the file is damaged or cut short" in bucket.run_once(status=1).stderr
    assert "other" in bucket.messages()
    append(cut, archive[-200_000:])
    run_inputs_once(bucket)
    assert [line for line in bucket.messages() if line != "other"] == written


def test_a_table_in_another_encoding_is_reported_once_and_read_when_that_is_set(make_bucket, tailrace):
    table = tailrace.write("people.csv", "name;city\nZoë;Köln\n".encode("cp1252"))
    bucket = make_bucket(inputs=[{"file": "*.csv"}])

    async def scenario(_):
        await soon(lambda: bucket.failures)
        tailrace.write("more.csv", "name,city\nAl,Rome\n")
        await soon(bucket.stored)

    following(bucket, scenario)
    assert bucket.failures == [f"{table}:2: the table is not UTF-8. Set its encoding, such as cp1252 or utf-16."]
    run_inputs_once(make_bucket(inputs=[{"file": "*.csv", "encoding": "cp1252"}]))
    assert bucket.stored() == [{"name": "Al", "city": "Rome"}, {"name": "Zoë", "city": "Köln"}]


def test_a_table_keeps_its_header_through_a_restart_and_a_rotation(make_bucket, tailrace):
    table = tailrace.write("t.csv", "a,b\n1,2\n")
    bucket = make_bucket(inputs=[{"file": "t.csv"}])
    run_inputs_once(bucket)
    append(table, "3,4\n")
    table.rename(table.with_name("t.csv.1"))
    table.write_text("c,d\n5,6\n")
    run_inputs_once(bucket)
    assert bucket.stored() == [{"a": "1", "b": "2"}, {"a": "3", "b": "4"}, {"c": "5", "d": "6"}]


def test_a_table_with_only_its_header_so_far_keeps_it_for_the_rows_to_come(make_bucket, tailrace):
    table = tailrace.write("t.csv", "a,b\n")
    bucket = make_bucket(inputs=[{"file": "t.csv"}])
    run_inputs_once(bucket)
    append(table, "1,2\n3,4\n")
    run_inputs_once(bucket)
    assert bucket.stored() == [{"a": "1", "b": "2"}, {"a": "3", "b": "4"}]


def test_a_last_line_without_a_newline_is_a_record_when_nobody_is_writing(make_bucket, log):
    log.write_text("a\r\nbc")
    bucket = make_bucket(inputs=[{"file": "*.log"}])
    run_inputs_once(bucket)
    append(log, "\nd\n")
    run_inputs_once(bucket)
    assert bucket.messages() == ["a", "bc", "d"]


def test_half_a_json_record_waits_for_its_other_half_through_a_restart(make_bucket, log):
    log.write_bytes(b'{"n":1}\n{"name":"Zo\xc3')
    bucket = make_bucket(inputs=[{"file": "*.log"}])
    assert "its end is left for the next run, as it is not a whole record yet" in bucket.run_once().stderr
    append(log, b'\xab"}\n')
    run_inputs_once(bucket)
    assert (bucket.stored(), bucket.stored("rejects")) == ([{"n": 1}, {"name": "Zoë"}], [])


def test_half_a_json_record_that_nobody_finishes_becomes_a_reject(make_bucket, log):
    log.write_text('{"n":')
    os.utime(log, (0, 0))
    bucket = make_bucket(inputs=[{"file": "*.log"}])
    run_inputs_once(bucket)
    assert [reject["text"] for reject in bucket.stored("rejects")] == ['{"n":']


def test_half_a_text_line_waits_while_its_writer_has_the_file_open(make_bucket, log):
    bucket = make_bucket(inputs=[{"file": "*.log"}])
    with log.open("wb", buffering=0) as writer:
        writer.write(b"a\nhal")
        run_inputs_once(bucket)
        writer.write(b"f\n")
    run_inputs_once(bucket)
    assert bucket.messages() == ["a", "half"]


def test_a_followed_files_last_line_is_stored_after_a_quiet_while(make_bucket, log, monkeypatch):
    monkeypatch.setattr(follower, "LAST_LINE_WAIT_S", 0.1)
    log.write_text("a\nb")
    bucket = make_bucket(inputs=[{"file": "*.log"}])
    following(bucket, lambda _: soon(lambda: bucket.messages() == ["a", "b"]))


def test_a_stack_trace_is_joined_for_each_file_apart_and_stored_when_its_file_is_quiet(make_bucket, tailrace):
    tailrace.write("a.log", "2026-01 boom\n  at A\n")
    tailrace.write("b.log", "2026-01 bang\n  at B\n")
    bucket = make_bucket(inputs=[{"file": "*.log", "multiline": {"start": r"^\d{4}-", "timeout": "200ms"}}])
    bucket.start()
    eventually(lambda: sorted(bucket.messages()) == ["2026-01 bang\n  at B", "2026-01 boom\n  at A"])


def test_a_changed_multiline_pattern_applies_to_a_file_that_is_followed_already(make_bucket, log):
    log.write_text("a\n")
    run_inputs_once(make_bucket(inputs=[{"file": "*.log"}]))
    append(log, "boom\n  at A\n")
    bucket = make_bucket(inputs=[{"file": "*.log", "multiline": {"start": r"^\S"}}])
    run_inputs_once(bucket)
    assert bucket.messages() == ["a", "boom\n  at A"]


@pytest.mark.slow
def test_thousands_of_files_need_only_a_few_descriptors(make_bucket, tailrace):
    for number in range(3000):
        tailrace.write(f"logs/{number}.log", f"{number}\n")
    bucket = make_bucket(inputs=[{"file": "logs/*.log"}])
    for _ in range(2):
        bucket.run_once(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)))
    assert sorted(map(int, bucket.messages())) == list(range(3000))


def test_editing_the_glob_reads_only_the_files_that_it_adds(make_bucket, tailrace):
    tailrace.write("a.log", "a\n")
    tailrace.write("b.txt", "b\n")
    for glob in ("a.log", "[ab].*", "[ab].*"):
        bucket = make_bucket(inputs=[{"file": glob}])
        run_inputs_once(bucket)
    assert bucket.messages() == ["a", "b"]


def test_a_name_that_is_not_utf8_is_read_like_any_other(make_bucket, tailrace):
    tailrace.write(os.fsdecode(b"caf\xe9 [1].log"), "a\n")
    bucket = make_bucket(inputs=[{"file": "*.log"}])
    run_inputs_once(bucket)
    run_inputs_once(bucket)
    assert bucket.messages() == ["a"]


def test_a_file_holds_windows_open_until_it_is_read_and_ends_when_it_is_deleted(make_bucket, log):
    log.write_text("a\n")
    bucket = make_bucket(inputs=[{"file": "*.log"}])

    async def scenario(journal):
        assert journal.sources == {str(log): 0}
        await journal.until(lambda: journal.sources == {str(log): None})
        log.unlink()
        await journal.until(lambda: not journal.sources)

    following(bucket, scenario)
    assert bucket.messages() == ["a"]
