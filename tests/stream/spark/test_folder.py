"""Which files of a followed folder are taken. No Spark is needed to see the lists that it would be given."""

import gzip

import pytest

from tailrace.fs import parse_path
from tailrace.records.reader import ReadOptions
from tailrace.stream.spark import folder
from tailrace.stream.spark.job import Folder
from tailrace.stream.spark.state import open_saved
from tests.stream.spark.cases import write_lines
from tests.support import json_lines


@pytest.fixture
def look(tmp_path):
    """Each call is a restart, and gives the names that it lists and what it complains of."""
    (tmp_path / "in").mkdir()
    (tmp_path / "nothing").mkdir()

    def look(path=tmp_path / "in"):
        with open_saved(tmp_path / "state", reset=False) as saved:
            before, failures = set(tmp_path.glob("state/tailrace-spark/lists/*")), []
            folder.FolderWatch(Folder("in", path), saved, ReadOptions(), 1 << 20, failures.append).look()
        lists = sorted(set(tmp_path.glob("state/tailrace-spark/lists/*")) - before)
        return [stretch["source"] for path in lists for stretch in json_lines(path.read_text())] + failures

    return look


def test_a_file_is_taken_once_it_has_settled(look, tmp_path, monkeypatch):
    (tmp_path / "in/a").write_text("being copied")
    monkeypatch.setattr(folder, "SETTLE_SECONDS", 3600)
    assert look() == []
    monkeypatch.setattr(folder, "SETTLE_SECONDS", 0)
    assert look() == ["in/a"]
    assert look() == []


def test_a_rotated_log_is_not_read_again_and_its_successor_is(look, tmp_path):
    write_lines(tmp_path / "in/app.log", ["old"])
    look()
    (tmp_path / "in/app.log").rename(tmp_path / "in/app.log.1")
    write_lines(tmp_path / "in/app.log", ["new"])

    assert look() == ["in/app.log"]


def test_a_file_that_grows_after_it_was_taken_is_reported_once(look, tmp_path):
    write_lines(tmp_path / "in/a", ["one"])
    look()
    write_lines(tmp_path / "in/a", ["one", "two"])

    [complaint] = look()

    assert complaint.startswith("in/a has changed since it was read")
    assert look() == []


def test_a_list_that_a_kill_left_unwritten_is_written_at_the_next_start(look, tmp_path):
    write_lines(tmp_path / "in/a", ["one"])
    look(tmp_path / "nothing")
    (in_the_way := tmp_path / "state/tailrace-spark/lists/000000000001.jsonl").mkdir()
    with pytest.raises(IsADirectoryError):
        look()
    in_the_way.rmdir()

    assert look() == ["in/a"]


def test_a_link_that_leads_nowhere_is_named(look, tmp_path):
    (tmp_path / "in/latest").symlink_to("gone")

    with pytest.raises(FileNotFoundError, match="latest"):
        look()


def test_files_on_s3_with_the_same_content_are_each_taken(look, s3):
    for name in ("in/a", "in/day/b"):
        (s3 / name).write_bytes(b"same\n")
        assert look(parse_path(f"{s3}in")) == [name]


def test_a_log_that_grew_before_it_was_rotated_is_not_doubled_and_its_successor_is_not_lost(look, tmp_path):
    write_lines(tmp_path / "in/app.log", ["one"])
    look()
    write_lines(tmp_path / "in/app.log", ["one", "two"]).rename(tmp_path / "in/app.log.1")
    write_lines(tmp_path / "in/app.log", ["three"])

    taken, complaint = look()

    assert taken == "in/app.log"
    assert complaint.startswith("in/app.log.1 has changed since it was read")
    assert look() == []


def test_a_log_that_is_compressed_after_it_was_taken_is_not_read_again(look, tmp_path, monkeypatch):
    log = write_lines(tmp_path / "in/app.log", ["one"])
    look()
    (tmp_path / "in/app.log.1.gz").write_bytes(gzip.compress(log.read_bytes()))
    log.unlink()
    monkeypatch.setattr(folder, "SETTLE_SECONDS", 3600)
    assert look() == []
    monkeypatch.setattr(folder, "SETTLE_SECONDS", 0)

    [complaint] = look()

    assert complaint.startswith("in/app.log.1.gz has changed since it was read")


def test_a_new_file_is_taken_under_a_name_that_was_used_before_and_even_if_it_is_damaged(look, tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "SETTLE_SECONDS", 0)
    write_lines(tmp_path / "in/export", ["Monday"])
    look()
    write_lines(tmp_path / "in/export", ["Tuesday"])
    (tmp_path / "in/cut.gz").write_bytes(gzip.compress(b"one\n")[:12])

    assert look() == ["in/cut.gz", "in/export"]
