"""Which files of a followed folder are taken. No Spark is needed to see the lists that it would be given."""

import gzip
import hashlib
import json
import shutil

import pytest

from tailrace.fs import parse_path
from tailrace.records.reader import ReadOptions
from tailrace.stream.spark import folder
from tailrace.stream.spark.job import NamedFolder
from tailrace.stream.spark.state import open_state_folder
from tests.stream.spark.cases import write_lines
from tests.support import json_lines


@pytest.fixture
def scan(tmp_path):
    """Each call is a restart, and returns the names that it lists, followed by its failures."""
    (tmp_path / "in").mkdir()
    (tmp_path / "nothing").mkdir()

    def scan(path=tmp_path / "in"):
        with open_state_folder(tmp_path / "state", reset=False) as state:
            before, failures = set(tmp_path.glob("state/tailrace-spark/lists/*")), []
            followed = folder.FollowedFolder(NamedFolder("in", path), state, ReadOptions(), 1 << 20, failures.append)
            followed.take_settled()
        lists = sorted(set(tmp_path.glob("state/tailrace-spark/lists/*")) - before)
        return [split["source"] for path in lists for split in json_lines(path.read_text())] + failures

    return scan


def test_a_file_is_taken_once_it_has_settled(scan, tmp_path, monkeypatch):
    (tmp_path / "in/a").write_text("being copied")
    monkeypatch.setattr(folder, "SETTLE_SECONDS", 3600)
    assert scan() == []
    monkeypatch.setattr(folder, "SETTLE_SECONDS", 0)
    assert scan() == ["in/a"]
    assert scan() == []


def test_a_rotated_log_is_not_read_again_and_its_successor_is(scan, tmp_path):
    write_lines(tmp_path / "in/app.log", ["old"])
    scan()
    (tmp_path / "in/app.log").rename(tmp_path / "in/app.log.1")
    write_lines(tmp_path / "in/app.log", ["new"])

    assert scan() == ["in/app.log"]


def test_a_file_that_grows_after_it_was_taken_is_reported_once(scan, tmp_path):
    write_lines(tmp_path / "in/a", ["one"])
    scan()
    write_lines(tmp_path / "in/a", ["one", "two"])

    [failure] = scan()

    assert failure.startswith("in/a has changed since it was read")
    assert scan() == []


def test_a_list_that_a_kill_left_unwritten_is_written_at_the_next_start(scan, tmp_path):
    write_lines(tmp_path / "in/a", ["one"])
    scan(tmp_path / "nothing")
    (in_the_way := tmp_path / "state/tailrace-spark/lists/000000000001.jsonl").mkdir()
    with pytest.raises(IsADirectoryError):
        scan()
    in_the_way.rmdir()

    assert scan() == ["in/a"]


def test_a_link_that_leads_nowhere_is_named(scan, tmp_path):
    (tmp_path / "in/latest").symlink_to("gone")

    with pytest.raises(FileNotFoundError, match="latest"):
        scan()


@pytest.mark.slow
def test_files_on_s3_with_the_same_content_are_each_taken(scan, s3):
    for name in ("in/a", "in/day/b"):
        (s3 / name).write_bytes(b"same\n")
        assert scan(parse_path(f"{s3}in")) == [name]


def test_a_log_that_grew_before_it_was_rotated_is_not_doubled_and_its_successor_is_not_lost(scan, tmp_path):
    write_lines(tmp_path / "in/app.log", ["one"])
    scan()
    write_lines(tmp_path / "in/app.log", ["one", "two"]).rename(tmp_path / "in/app.log.1")
    write_lines(tmp_path / "in/app.log", ["three"])

    taken, failure = scan()

    assert taken == "in/app.log"
    assert failure.startswith("in/app.log.1 has changed since it was read")
    assert scan() == []


def test_a_log_that_is_compressed_after_it_was_taken_is_not_read_again(scan, tmp_path, monkeypatch):
    log = write_lines(tmp_path / "in/app.log", ["one"])
    scan()
    (tmp_path / "in/app.log.1.gz").write_bytes(gzip.compress(log.read_bytes()))
    log.unlink()
    monkeypatch.setattr(folder, "SETTLE_SECONDS", 3600)
    assert scan() == []
    monkeypatch.setattr(folder, "SETTLE_SECONDS", 0)

    [failure] = scan()

    assert failure.startswith("in/app.log.1.gz has changed since it was read")


def test_a_new_file_is_taken_under_a_name_that_was_used_before_and_even_if_it_is_damaged(scan, tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "SETTLE_SECONDS", 0)
    write_lines(tmp_path / "in/export", ["Monday"])
    scan()
    write_lines(tmp_path / "in/export", ["Tuesday"])
    (tmp_path / "in/cut.gz").write_bytes(gzip.compress(b"one\n")[:12])

    assert scan() == ["in/cut.gz", "in/export"]


def test_a_copy_of_a_log_that_was_taken_is_reported_and_not_read(scan, tmp_path):
    log = write_lines(tmp_path / "in/app.log", ["one"])
    scan()
    shutil.copy2(log, tmp_path / "in/app.log.1")

    assert scan() == [f"in/app.log.1 starts like {log}, so it is taken for a copy and is not read."]
    assert scan() == []


def test_format_1_still_knows_its_files_after_rotation_and_writes_its_unwritten_list(scan, tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "SETTLE_SECONDS", 0)
    scan()
    offset = {"inode": 1, "offset": 4, "head": hashlib.sha256(b"one\n").hexdigest(), "tail": "", "reader": None}
    split = {"unit": "1", "source": "in/app.log", "place": "in/app.log", "start": 0, "stop": None, "is_last": False}
    marks = {"1 4 5": [str(tmp_path / "in/app.log"), offset | {"spent_size": None}]}
    stored = {"versions": {"in/app.log": "1 4 5"}, "lists": 1, "unlisted": [split], "marks": marks}
    (tmp_path / "state/tailrace-spark/files.json").write_text(json.dumps(stored))
    (tmp_path / "in/app.log.1.gz").write_bytes(gzip.compress(b"one\n"))

    listed, failure = scan()

    assert listed == "in/app.log"
    assert failure.startswith("in/app.log.1.gz has changed since it was read")
