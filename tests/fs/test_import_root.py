import gzip
import os
import shlex
from itertools import count

import hdfs_native
import pytest

from tests.fs.servers import hadoop
from tests.support import eventually, messages, stored

pytestmark = pytest.mark.slow

on_hdfs = pytest.mark.parametrize("remote", ["hdfs"], indirect=True)


@pytest.fixture
def managed(hdfs, home):
    (home / "config.yaml").write_text(f"import_root: {hdfs}")
    return hdfs / "b/managed_bucket"


def names_in(folder):
    return [entry.path.name for entry in folder.entries()]


def test_a_script_puts_and_moves_a_file_with_hadoops_own_command(tailrace, hdfs, managed, monkeypatch):
    tailrace.write("bin/hdfs", f'#!/bin/sh\nshift\nexec {shlex.join(hadoop().dfs_command())} "$@"\n').chmod(0o755)
    monkeypatch.setenv("PATH", f"{tailrace.folder / 'bin'}{os.pathsep}{os.environ['PATH']}")
    script = """
        import=$A2_BUCKET_HDFS_PATH/managed_bucket/import
        echo '{"n": 1}' | gzip | hdfs dfs -put - $import/temp/a.gz && hdfs dfs -mv $import/temp/a.gz $import/ready/
    """
    (managed / "import/ready/waiting").write_bytes(b'{"n": 0}')
    assert tailrace.records("test", tailrace.bucket(harvest=script)) == [{"n": 1}]
    assert names_in(hdfs) == ["b"]
    tailrace("run", "b.json", "--once")
    assert stored("/b") == [{"n": 0}, {"n": 1}]
    assert names_in(managed / "import/ready") == names_in(managed / "dropped/claimed") == []


def test_unfinished_files_wait_and_bad_ones_hold_up_no_others(tailrace, managed):
    files = {"a": gzip.compress(b"cut short")[:-5], "b": b"good", "c._COPYING_": b"half", ".d": b"hidden"}
    for name, content in files.items():
        (managed / "import/ready" / name).write_bytes(content)
    assert "ready/a: the file is damaged" in tailrace("run", tailrace.bucket(), "--once", status=1).stderr
    assert (messages("/b"), names_in(managed / "import/ready")) == (["good"], [".d", "c._COPYING_"])


def test_a_name_may_be_as_long_as_hdfs_allows(tailrace, managed):
    (managed / "import/ready" / ("n" * 255)).write_bytes(b"long")
    tailrace("run", tailrace.bucket(), "--once")
    assert messages("/b") == ["long"]


def test_a_file_that_only_its_writer_may_read_is_kept_and_holds_up_no_others(tailrace, hdfs, managed, monkeypatch):
    owner = hdfs_native.Client()
    owner.set_permission(f"/{hdfs.key}", 0o777)
    monkeypatch.setenv("HADOOP_USER_NAME", "tailrace")
    for name in ("a", "b"):
        (managed / "import/ready" / name).write_bytes(name.encode())
    owner.set_permission(f"/{managed.key}/import/ready/a", 0o600)
    owner.set_owner(f"/{managed.key}/import/ready/a", "another")
    assert "Permission denied" in tailrace("run", tailrace.bucket(), "--once", status=1).stderr
    [kept] = (managed / "dropped/failed").entries()
    assert (messages("/b"), names_in(kept.path)) == (["b"], ["a"])


@on_hdfs
def test_a_file_counts_once_wherever_the_run_is_killed(tailrace, managed, remote, relay):
    path, expected = tailrace.bucket(), []
    for verb, let_through in [(b"rename2", 1), (b"getBlockLocations", 1), (b"delete", 0), (b"getListing", 2)]:
        for name in ("a", "b"):
            expected.append(f"{name} {len(expected)}")
            (managed / "import/ready" / name).write_bytes(expected[-1].encode())
        matches = count()

        def kill_there(chunk, verb=verb, let_through=let_through, matches=matches):
            if verb in chunk and next(matches) >= let_through:
                tailrace.started[-1].kill()
                return b""
            return None

        relay.on_request = kill_there
        assert tailrace.start("run", path, "--once").wait() == -9
        relay.on_request = lambda chunk: None
        tailrace("run", path, "--once")
        assert messages("/b") == expected
    assert names_in(managed / "dropped/claimed") == []


def test_nodes_that_share_the_folder_share_out_its_files(tailrace, managed, hdfs, tmp_path, monkeypatch):
    for number in range(40):
        (managed / f"import/ready/{number}").write_bytes(b"line %d" % number)
    path, runs, found = tailrace.bucket(), [], []
    for node in ("one", "two"):
        monkeypatch.setenv("TAILRACE_HOME", str(tmp_path / node))
        tailrace.write(f"{node}/config.yaml", f"import_root: {hdfs}")
        runs.append(tailrace.start("run", path, "--once"))
    for node, run in zip(("one", "two"), runs, strict=True):
        assert run.wait() == 0
        monkeypatch.setenv("TAILRACE_HOME", str(tmp_path / node))
        found += messages("/b")
    assert sorted(found) == sorted(f"line {number}" for number in range(40))


@on_hdfs
def test_scripts_run_while_hdfs_is_down_and_files_are_taken_when_it_is_back(tailrace, managed, remote, relay):
    (managed / "import/ready/a").write_bytes(b"dropped")
    relay.on_answer = lambda chunk: b""
    tailrace.start("run", tailrace.bucket(harvest="echo printed; sleep 600"))
    eventually(lambda: messages("/b") == ["printed"])
    assert any("must wait" in message for message in messages("/b:log"))
    relay.on_answer = lambda chunk: None
    eventually(lambda: messages("/b") == ["printed", "dropped"])


def test_with_redact_no_copy_is_fetched_and_a_bad_file_is_kept_redacted(tailrace, managed, home):
    (managed / "import/ready/a").write_bytes(b"password=hunter2\n")
    (managed / "import/ready/b").write_bytes(gzip.compress(b"cut password=hunter2\n")[:-5])
    tailrace("run", tailrace.bucket(redact={"pattern": r"password=\S+"}), "--once", status=1)
    [kept] = (managed / "dropped/failed").entries()
    assert (messages("/b"), (kept.path / "b").read_bytes()) == (["***"], b"cut ***\n")
    assert names_in(managed / "dropped/claimed") == list(home.glob("**/dropped/*/*")) == []
