"""Rotation while a bucket runs, and what only a bucket does. tests/records/tracking has what `stream` does too."""

import asyncio
import gzip
import os
import shutil
import signal
import time
from itertools import count
from pathlib import Path

import pytest

from tailrace.connectors.files import follower
from tailrace.connectors.files.file_set import GlobFileSet
from tailrace.records.tracking import scan
from tests.connectors.support import append, soon
from tests.records.tracking.support import compress, make_room, run_inputs_once

GLOBS = pytest.mark.parametrize("glob", ["app.log", "app.log*"])
BANNER = [f"banner line {number:040}" for number in range(40)]


def lines(*texts):
    return "".join(f"{text}\n" for text in texts)


def rotate(log, *, by_copy=False, compressed=False):
    """Rotate a log as logrotate does."""
    rotated = make_room(log)
    if by_copy:
        shutil.copyfile(log, rotated)
        os.truncate(log, 0)
    else:
        log.rename(rotated)
        log.touch()
    if compressed:
        compress(rotated)


@pytest.fixture
def log(tmp_path):
    return tmp_path / "app.log"


@pytest.fixture(params=[pytest.param("running", marks=pytest.mark.slow), "stopped"])
def follow(request, make_bucket):
    """Starts a bucket, and returns a function that lets it read up to a line and returns all that it has stored."""

    def start(*globs):
        bucket = make_bucket(inputs=[{"file": glob} for glob in globs])
        if request.param == "running":
            bucket.start()

        def read_up_to(line):
            bucket.wait_for(line) if request.param == "running" else run_inputs_once(bucket)
            return bucket.messages()

        return read_up_to

    return start


@GLOBS
def test_a_line_appended_to_the_renamed_file_counts_once(follow, log, glob):
    log.write_text("a\n")
    read_up_to = follow(glob)
    read_up_to("a")
    append(log.rename(log.with_name("app.log.1")), "b\n")
    log.write_text("c\n")
    assert read_up_to("c") == ["a", "b", "c"]


@GLOBS
@pytest.mark.parametrize("by_copy", [False, True])
def test_two_rotations_with_compression_lose_and_repeat_nothing(follow, log, glob, by_copy):
    log.write_text(lines(*BANNER, "a"))
    read_up_to = follow(glob)
    read_up_to("a")
    append(log, "b\n")
    rotate(log, by_copy=by_copy, compressed=True)
    append(log, lines(*BANNER, "c"))
    rotate(log, by_copy=by_copy, compressed=True)
    append(log, lines(*BANNER, "d"))
    read_up_to("d")
    append(log, "e\n")
    assert read_up_to("e") == [*BANNER, "a", "b", *BANNER, "c", *BANNER, "d", "e"]


def test_a_file_that_was_empty_when_last_seen_is_found_after_rotation(make_bucket, log):
    bucket = make_bucket(inputs=[{"file": "app.log"}])
    log.touch()
    run_inputs_once(bucket)
    append(log, "a\n")
    rotate(log, by_copy=True)
    append(log, "b\n")
    run_inputs_once(bucket)
    assert bucket.messages() == ["a", "b"]


def test_a_copy_is_not_read_before_or_after_the_truncation_even_if_it_lacks_the_last_lines(follow, log):
    log.write_text("a\n")
    read_up_to = follow("app.log*")
    read_up_to("a")
    shutil.copyfile(log, log.with_name("app.log.1"))
    append(log, "b\n")
    assert read_up_to("b") == ["a", "b"]
    log.write_text("c\n")
    assert read_up_to("c") == ["a", "b", "c"]


def test_a_half_compressed_file_waits_while_its_original_is_there(follow, log):
    old, archive = log.with_name("app.log.1"), log.with_name("app.log.1.gz")
    old.write_text("a\n")
    read_up_to = follow("app.log*")
    read_up_to("a")
    archive.write_bytes(gzip.compress(b"a\n")[:12])
    log.write_text("b\n")
    read_up_to("b")
    compress(old)
    append(log, "c\n")
    assert read_up_to("c") == ["a", "b", "c"]


def test_a_file_moved_into_a_subfolder_is_read_to_its_end(follow, log):
    log.write_text("a\n")
    read_up_to = follow("app.log")
    read_up_to("a")
    (log.parent / "old").mkdir()
    append(log.rename(log.parent / "old" / "monday"), "b\n")
    log.write_text("c\n")
    assert read_up_to("c") == ["a", "b", "c"]


@pytest.mark.parametrize("compressed", [False, True])
def test_several_rotations_into_a_subfolder_between_two_runs_lose_nothing(make_bucket, tailrace, log, compressed):
    bucket = make_bucket(inputs=[{"file": "app.log"}])
    os.utime(tailrace.write("old/app.log.3", "history\n"), (0, 0))
    log.write_text("a\n")
    run_inputs_once(bucket)
    for number, line in [(2, "b\n"), (1, "c\n")]:
        append(log, line)
        rotated = log.rename(log.parent / "old" / f"app.log.{number}")
        os.utime(rotated, (time.time() + 10 - number,) * 2)  # files' times give their order
        if compressed:
            compress(rotated)
    log.write_text("d\n")
    for _ in range(2):
        run_inputs_once(bucket)
        assert bucket.messages() == ["a", "b", "c", "d"]


def test_rotation_behind_a_link_is_followed(follow, tmp_path):
    target = tmp_path / "pods" / "0.log"
    target.parent.mkdir()
    target.write_text("a\n")
    (tmp_path / "app.log").symlink_to(target)
    read_up_to = follow("*.log")
    read_up_to("a")
    append(target.rename(target.with_name("0.log.20260131-120000")), "b\n")
    target.write_text("c\n")
    assert read_up_to("c") == ["a", "b", "c"]


def test_a_new_file_on_a_deleted_files_inode_is_read_from_its_start(follow, log):
    log.write_text(lines(*BANNER, "a"))
    read_up_to = follow("*.log")
    read_up_to("a")
    # A rename keeps the inode on every file system, as a deletion does only on some.
    log.write_text("")
    log.rename(log.with_name("other.log")).write_text(lines(*BANNER, "b", "c"))
    assert read_up_to("c") == [*BANNER, "a", *BANNER, "b", "c"]


def test_a_new_file_that_starts_with_all_of_a_deleted_one_is_read_whole(follow, log):
    log.write_text("started\n")
    read_up_to = follow("*.log")
    read_up_to("started")
    log.unlink()
    log.with_name("other.log").write_text("started\nb\n")
    assert read_up_to("b") == ["started", "started", "b"]


def test_the_next_days_file_is_read_even_if_it_says_the_same_as_the_one_it_replaces(make_bucket, tailrace):
    bucket = make_bucket(inputs=[{"file": "*.log"}])
    yesterday = tailrace.write("backup-2026-01-30.log", "done\n")
    run_inputs_once(bucket)
    tailrace.write("backup-2026-01-31.log", "done\n")
    yesterday.unlink()
    run_inputs_once(bucket)
    assert bucket.messages() == ["done", "done"]


def test_a_file_that_rsync_replaces_with_a_longer_one_goes_on_where_it_was(follow, log):
    log.write_text("a\n")
    read_up_to = follow("*.log")
    read_up_to("a")
    log.with_name(".incoming").write_text("a\nb\n")
    log.with_name(".incoming").replace(log)
    assert read_up_to("b") == ["a", "b"]


def test_the_hole_that_a_writer_leaves_after_truncation_is_no_record(follow, log):
    with log.open("wb", buffering=0) as writer:
        writer.write(b"first line\n")
        read_up_to = follow("app.log")
        read_up_to("first line")
        os.truncate(log, 0)
        writer.write(b"second line\n")
    assert read_up_to("second line") == ["first line", "second line"]


def test_rotated_files_that_the_glob_leaves_out_and_that_were_there_first_are_not_read(make_bucket, log):
    bucket = make_bucket(inputs=[{"file": "app.log"}])
    log.write_text("history\n")
    rotate(log)
    append(log, "a\n")
    run_inputs_once(bucket)
    rotate(log)
    compress(log.with_name("app.log.2"))
    append(log, "b\n")
    run_inputs_once(bucket)
    assert bucket.messages() == ["a", "b"]


def test_a_folder_that_goes_away_and_comes_back_is_not_read_again(make_bucket, tailrace, tmp_path):
    bucket = make_bucket(inputs=[{"file": "mount/*.log"}])
    log = tailrace.write("mount/app.log", "a\n")
    run_inputs_once(bucket)
    append(log, "b\n")
    rotate(log)
    run_inputs_once(bucket)
    log.parent.rename(tmp_path / "away")
    run_inputs_once(bucket)
    (tmp_path / "away").rename(log.parent)
    append(log, "c\n")
    run_inputs_once(bucket)
    assert bucket.messages() == ["a", "b", "c"]


@pytest.mark.slow
@pytest.mark.parametrize(("glob", "by_copy"), [("app.log", True), ("app.log*", False)])
def test_kills_during_writing_and_rotation_leave_each_line_stored_once(make_bucket, log, glob, by_copy):
    bucket = make_bucket(inputs=[{"file": glob}])
    written = ["start"]
    log.write_text("start\n")
    for _ in range(3):
        process = bucket.start()
        bucket.wait_for(written[-1])
        for step in range(60):
            new = [f"line {number}" for number in range(len(written), len(written) + 50)]
            append(log, lines(*new))
            written += new
            if step % 4 == 1:
                rotate(log, by_copy=by_copy, compressed=step % 8 == 1)
            time.sleep(0.004)  # lets reads fall between the steps; the result must not depend on it
        process.send_signal(signal.SIGKILL)
        process.wait()
    run_inputs_once(bucket)
    assert sorted(bucket.messages()) == sorted(written)


def test_a_deleted_file_is_read_to_its_end_and_for_as_long_as_its_writer_goes_on(make_bucket, log):
    bucket = make_bucket(inputs=[{"file": "app.log"}])
    with log.open("wb", buffering=0) as writer:
        writer.write(b"a\n")
        process = bucket.start()
        bucket.wait_for("a")
        process.send_signal(signal.SIGSTOP)
        writer.write(b"b\nhalf")
        log.unlink()
        log.write_text("new\n")
        process.send_signal(signal.SIGCONT)
        bucket.wait_for("new")
        writer.write(b" a line\n")
    bucket.wait_for("half a line")
    assert bucket.messages() == ["a", "b", "new", "half a line"]


@GLOBS
def test_a_file_that_is_compressed_before_any_of_it_was_read_is_not_also_read_as_deleted(make_bucket, log, glob):
    async def main():
        async with bucket.opened() as (bucket_settings, context):
            followed = bucket_settings.inputs[0].create_input(context)
            await followed.open()
            append(log, "b\n")
            os.utime(log, (time.time() + 1,) * 2)
            rotate(log, compressed=True)
            await followed.run(once=True)

    bucket = make_bucket(inputs=[{"file": glob}])
    log.write_text("a\n")
    asyncio.run(main())
    assert bucket.messages() == ["a", "b"]


def test_a_compressed_copy_that_is_renamed_while_it_is_compared_is_not_taken_for_new(make_bucket, log, monkeypatch):
    def list_then_rotate(files, list_files=GlobFileSet.list_files):
        listing = list_files(files)
        if next(scans) < 3:
            rotate(log)
        return listing

    async def main():
        async with bucket.opened() as (bucket_settings, context):
            followed = bucket_settings.inputs[0].create_input(context)
            await followed.open()
            rotate(log, compressed=True)
            monkeypatch.setattr(GlobFileSet, "list_files", list_then_rotate)
            monkeypatch.setattr(scan, "_MAX_ATTEMPTS", 1)
            running = asyncio.create_task(followed.run(once=False))
            await soon(lambda: log.with_name("app.log.4.gz").exists() and log.exists())
            append(log, "b\n")
            await soon(lambda: "b" in bucket.messages())
            running.cancel()

    bucket, scans = make_bucket(inputs=[{"file": "app.log*"}]), count()
    log.write_text("a\n")
    asyncio.run(main())
    assert bucket.messages() == ["a", "b"]


def test_a_file_that_seemed_deleted_and_is_back_is_not_read_again(make_bucket, tailrace, tmp_path):
    bucket, log = make_bucket(inputs=[{"file": "a/*"}]), tailrace.write("a/app.log", "a\n")
    (other_name := tmp_path / "kept").hardlink_to(log)
    bucket.start()
    bucket.wait_for("a")
    log.unlink()
    append(other_name, "b\n")
    bucket.wait_for("b")
    log.hardlink_to(other_name)
    tailrace.write("a/z.log", "c\n")
    bucket.wait_for("c")
    assert bucket.messages() == ["a", "b", "c"]


def test_a_deleted_file_is_closed_once_it_is_quiet(make_bucket, log, monkeypatch):
    def is_held():
        return f"{log} (deleted)" in map(os.path.realpath, Path("/dev/fd").iterdir())

    async def main():
        async with bucket.opened() as (bucket_settings, context):
            followed = bucket_settings.inputs[0].create_input(context)
            await followed.open()
            log.unlink()
            assert is_held()
            running = asyncio.create_task(followed.run(once=False))
            await soon(lambda: not is_held() and "last" in bucket.messages())
            running.cancel()

    monkeypatch.setattr(follower, "DELETED_WAIT_S", 0.1)
    bucket = make_bucket(inputs=[{"file": "app.log"}])
    log.write_text("a\nlast")
    asyncio.run(main())
    assert bucket.messages() == ["a", "last"]


def test_a_file_that_is_moved_far_away_is_followed_there_also_after_a_restart(make_bucket, tailrace, tmp_path):
    bucket, log = make_bucket(inputs=[{"file": "logs/*"}]), tailrace.write("logs/app.log", "a\n")
    process = bucket.start()
    bucket.wait_for("a")
    append(moved := log.rename(tmp_path / "kept"), "b\n")
    bucket.wait_for("b")
    process.terminate()
    process.wait()
    append(moved, "c\n")
    run_inputs_once(bucket)
    assert bucket.messages() == ["a", "b", "c"]


@pytest.mark.parametrize("globs", [("new/*", "old/*"), ("old/*", "new/*")])
def test_a_file_that_is_moved_from_one_inputs_glob_into_anothers_is_read_once(follow, tailrace, tmp_path, globs):
    log = tailrace.write("new/app.log", "a\n")
    tailrace.write("old/other.log", "first\n")
    read_up_to = follow(*globs)
    read_up_to("a")
    append(log.rename(tmp_path / "old/app.log"), "b\n")
    append(tmp_path / "old/other.log", "last\n")
    read_up_to("b")
    assert sorted(read_up_to("last")) == ["a", "b", "first", "last"]


def test_a_file_that_rsync_replaces_while_it_waits_to_be_read_is_read_once(make_bucket, log):
    async def main():
        async with bucket.opened() as (bucket_settings, context):
            followed = bucket_settings.inputs[0].create_input(context)
            await followed.open()
            log.with_name(".incoming").write_text("a\nb\n")
            log.with_name(".incoming").replace(log)
            await followed.run(once=True)

    bucket = make_bucket(inputs=[{"file": "app.log"}])
    log.write_text("a\n")
    asyncio.run(main())
    assert bucket.messages() == ["a", "b"]
