"""Which files a glob finds, and what becomes of their positions when a bucket's globs change."""

import os
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tailrace.records.tracking.rotation import may_come_from, unrotated
from tests.connectors.support import append
from tests.connectors.test_rotation import rotate


@pytest.fixture
def read(make_bucket):
    """Run the bucket with these globs, and give all that it has stored."""

    def run(*globs):
        bucket = make_bucket(inputs=[{"file": each} for each in globs])
        bucket.run_once()
        return sorted(bucket.messages())

    return run


def test_a_second_glob_leaves_the_first_ones_files_alone(read, tailrace):
    first = tailrace.write("a/x.log", "a1\n")
    tailrace.write("b/x.log", "b1\n")
    read("a/*.log")
    append(first, "a2\n")
    assert read("a/*.log", "b/*.log") == ["a1", "a2", "b1"]


def test_a_file_that_a_glob_leaves_out_is_not_read_until_one_takes_it_back(read, tailrace):
    kept, left = tailrace.write("a.log", "a1\n"), tailrace.write("b.log", "b1\n")
    read("*.log")
    append(kept, "a2\n")
    append(left, "b2\n")
    assert read("a.log") == ["a1", "a2", "b1"]
    assert read("*.log") == ["a1", "a2", "b1", "b2"]


def test_a_rotation_while_the_glob_is_edited_loses_and_repeats_nothing(read, tailrace):
    log = tailrace.write("app.log", "a\n")
    read("app.log")
    append(log, "b\n")
    rotate(log, by_copy=True, compressed=True)
    append(log, "c\n")
    assert read("app.log*") == ["a", "b", "c"]


@pytest.mark.parametrize("move", [os.rename, lambda old, new: shutil.copytree(old, new) and shutil.rmtree(old)])
def test_a_folder_that_moves_with_its_glob_is_not_read_again(read, tailrace, tmp_path, move):
    tailrace.write("old/app.log", "a\n")
    read("old/*.log")
    move(tmp_path / "old", tmp_path / "new")
    for lines in (["a", "b"], ["a", "b", "c"]):
        append(tmp_path / "new/app.log", f"{lines[-1]}\n")
        assert read("new/*.log") == lines


def test_a_file_that_two_globs_match_is_read_once_with_the_first_ones_settings(make_bucket, tailrace):
    tailrace.write("java.log", "boom\n  at A\n")
    tailrace.write("web.log", "a\n  b\n")
    inputs = [{"file": "java.log", "multiline": {"start": r"^\S"}}, {"file": "*.log"}]
    make_bucket(inputs=inputs).run_once()
    bucket = make_bucket(inputs=inputs[::-1])
    assert "each file that matches java.log goes to an earlier input" in bucket.run_once().stderr
    assert sorted(bucket.messages()) == ["  b", "a", "boom\n  at A"]


def test_links_that_lead_back_up_do_not_hang_a_glob_of_any_depth(read, tailrace, tmp_path):
    tailrace.write("logs/a.log", "a\n")
    tailrace.write("elsewhere/b.log", "b\n")
    for name, target in [("here", "."), ("again", "."), ("more", "../elsewhere")]:
        (tmp_path / "logs" / name).symlink_to(target)
    assert read("logs/**/*.log") == ["a", "b"]


def test_braces_name_several_files(read, tailrace):
    for name in "abc":
        tailrace.write(f"{name}.log", f"{name}\n")
    assert read("{a,b}.log") == ["a", "b"]


def test_a_glob_that_finds_nothing_says_why(make_bucket, tailrace, tmp_path):
    tailrace.write("logs/a.log", "a\n")
    (tmp_path / "closed").symlink_to("closed")  # unlike a folder's mode, this stops root too
    said = make_bucket(inputs=[{"file": "logs"}, {"file": "closed/*.log"}]).run_once().stderr
    assert "logs matches a folder, but no file. For the files in it, write logs/*." in said
    assert f"the folder {tmp_path / 'closed'} cannot be read: Too many levels" in said


@given(
    log=st.from_regex(r"[a-z][a-z_-]{0,5}[a-z](\.log|\.jsonl)?", fullmatch=True),
    rotation=st.sampled_from([".1", ".27", "-20260131", "-2026-01-31", ".20260131-120000", "_1769860800"]),
    packing=st.sampled_from(["", ".gz", ".zst", ".XZ"]),
)
def test_a_rotated_name_leads_back_to_its_log_and_to_no_other(log, rotation, packing):
    name = log + rotation + packing
    assert (unrotated(name), may_come_from(name, log), may_come_from(name, f"x-{log}")) == (log, True, False)
