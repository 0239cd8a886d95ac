import os
import pickle
import random
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count

import pytest

from tailrace.errors import TailraceError
from tailrace.fs import filesystem, lease, parse_path, writing
from tests.fs.relay import Relay, http_error
from tests.fs.servers import hadoop, moto_port, write_hadoop_settings
from tests.support import eventually

DATA = random.Random(1).randbytes(9_000_000)


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("s3a://bucket/a//b/", "s3://bucket/a/b"),
        ("S3://bucket", "s3://bucket/"),
        ("hdfs:///a/./b/../c d#?%20", "hdfs:///a/c d#?%20"),
        ("hdfs://node:8020/../a", "hdfs://node:8020/a"),
        ("hdfs:/a/b", "hdfs:///a/b"),
        ("file:///var/log", "/var/log"),
        ("file:/var/log", "/var/log"),
        ("/var/log", "/var/log"),
        ("a/b", "s3://root/logs/a/b"),
    ],
)
def test_a_path_has_one_spelling_and_can_be_sent_to_another_process(text, meant):
    path = parse_path(text, parse_path("s3://root/logs"))
    assert str(path) == meant
    assert parse_path(meant) == pickle.loads(pickle.dumps(path)) == path


def test_a_key_in_a_path_is_refused_and_not_shown():
    with pytest.raises(ValueError, match="environment") as caught:
        parse_path("s3a://ID:se/cret@bucket/logs")
    assert "cret" not in str(caught.value)


def test_a_url_that_lost_a_slash_is_not_taken_for_a_local_folder():
    with pytest.raises(ValueError, match="Write s3://BUCKET/FOLDER"):
        parse_path("s3:/bucket/logs")


def test_a_login_in_the_endpoint_is_not_shown(s3, monkeypatch):
    monkeypatch.setattr(filesystem, "FIRST_RETRY_TIMEOUT_S", 0)
    relay = Relay(moto_port())
    relay.on_request = lambda chunk: b""
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://ID:secret@127.0.0.1:{relay.port}")
    with pytest.raises(TailraceError, match=f"S3 at http://127.0.0.1:{relay.port} does not answer"):
        s3.entries()
    relay.close()


def test_a_path_can_name_the_region_that_its_requests_are_signed_for(s3, monkeypatch):
    relay, requests = Relay(moto_port()), []
    relay.on_request = requests.append
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{relay.port}")
    (replace(s3, region="eu-west-3") / "a").exists()
    relay.close()
    assert set(re.findall(rb"/([\w-]+)/s3/aws4_request", b"".join(requests))) == {b"eu-west-3"}


@pytest.mark.slow
def test_any_part_of_a_file_can_be_read(remote):
    path, rng = remote / "a b+é%20/x=1", random.Random(2)
    with writing(path) as file:
        file.write(DATA)
    assert path.read_bytes() == DATA
    with path.open("rb") as file:
        assert file.seek(0, os.SEEK_END) == len(DATA)
        for start in [*rng.sample(range(len(DATA)), 10), len(DATA) - 1, len(DATA), len(DATA) + 9]:
            size = rng.choice([1, 70_000, 5_000_000])
            file.seek(start)
            assert file.read(size) == DATA[start : start + size]
    assert [entry.path for entry in path.parent.entries()] == [path]
    path.write_bytes(b"")
    assert path.read_bytes() == b""


@pytest.mark.slow
def test_a_file_too_large_for_one_request_goes_in_parts_also_after_a_failure(s3, monkeypatch):
    monkeypatch.setattr("tailrace.fs.s3._MULTIPART_THRESHOLD", 5 << 20)
    relay, completions = Relay(moto_port()), count()
    relay.on_request = lambda chunk: http_error(500) if b"<CompleteMulti" in chunk and next(completions) < 2 else None
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{relay.port}")
    with writing(s3 / "a") as file:
        file.write(DATA)
    (s3 / "a").copy(s3 / "b")
    assert (s3 / "b").read_bytes() == DATA
    assert [entry.version[-3:] for entry in s3.entries()] == ['-2"', '-2"']
    relay.close()


def test_a_write_that_fails_leaves_the_old_file(remote):
    (remote / "a").write_bytes(b"old")
    with pytest.raises(ZeroDivisionError), writing(remote / "a") as file:
        file.write(b"new" * (1 // 0))
    assert (remote / "a").read_bytes() == b"old"


def test_a_file_that_is_replaced_while_it_is_read_is_an_error_and_not_a_mix(remote):
    (remote / "a").write_bytes(DATA[:500_000])
    with (remote / "a").open("rb") as file:
        file.read(10)
        (remote / "a").write_bytes(DATA[1:500_001])
        with pytest.raises(TailraceError, match="changed while"):
            file.read()


def test_a_missing_file_is_named(remote):
    assert ((remote / "no").exists(), (remote / "no").entries()) == (False, [])
    with pytest.raises(FileNotFoundError) as caught:
        (remote / "no").read_bytes()
    assert caught.value.filename == str(remote / "no")


@pytest.mark.parametrize("remote", ["s3"], indirect=True)
def test_a_file_that_may_not_be_read_is_not_taken_for_a_missing_one(remote, relay):
    (remote / "a").write_bytes(b"x")
    relay.on_request = lambda chunk: http_error(403, b"") if chunk.startswith(b"HEAD") else None
    assert not (remote / "b").exists()
    with pytest.raises(TailraceError, match=r"S3 refused: .*403"):
        (remote / "a").exists()


@pytest.mark.slow
def test_a_folder_of_more_than_one_page_is_listed_and_removed_whole(remote):
    def create(path):  # whichever takes one request
        return path.make_folders() if path.scheme == "hdfs" else path.write_bytes(b"")

    paths = [remote / f"many/{number:04}" for number in range(1005)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(create, [*paths, remote / "many-more"]))
    assert [entry.path for entry in (remote / "many").entries()] == paths
    (remote / "many").remove()
    assert [entry.path.name for entry in remote.entries()] == ["many-more"]


@pytest.mark.slow
def test_a_namenode_may_be_named_without_its_port_or_by_a_name_service(hdfs, tmp_path, monkeypatch):
    (hdfs / "a").write_bytes(b"x")
    monkeypatch.setattr("tailrace.fs.hdfs._DEFAULT_PORT", hadoop().port)
    standby = Relay(hadoop().port)
    standby.on_request = lambda chunk: b""
    addresses = {
        f"dfs.namenode.rpc-address.ha.{name}": f"127.0.0.1:{port}"
        for name, port in [("a", standby.port), ("b", hadoop().port)]
    }
    write_hadoop_settings(tmp_path, {"fs.defaultFS": "hdfs://ha", "dfs.ha.namenodes.ha": "a,b"} | addresses)
    monkeypatch.setenv("HADOOP_CONF_DIR", str(tmp_path))
    for host in ("", "ha", "127.0.0.1"):
        assert parse_path(f"hdfs://{host}/{hdfs.key}/a").read_bytes() == b"x"
    standby.close()


@pytest.mark.slow
def test_errors_and_cut_connections_are_retried(remote, relay):
    assert not (remote / "a").exists()
    requests, answers = count(1), count(1)
    if remote.scheme == "s3":
        relay.on_request = lambda chunk: http_error(503) if b"HTTP/1.1" in chunk and next(requests) % 5 == 0 else None
    relay.on_answer = lambda chunk: chunk[: len(chunk) // 2] if next(answers) in (2, 5, 11, 17, 23) else None
    (remote / "a").write_bytes(DATA[:2_000_000])
    for _ in range(3):
        assert (remote / "a").read_bytes() == DATA[:2_000_000]
        assert [entry.path.name for entry in remote.entries()] == ["a"]
    assert next(answers) > 23


@pytest.mark.slow
def test_a_lease_has_one_holder_at_a_time(remote):
    inside, seen = [], []

    def work(number):
        with lease.StorageLease(remote / "lock").held():
            inside.append(number)
            remote.entries()
            seen.append(inside.copy())
            inside.remove(number)

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(work, range(3)))
    assert sorted(seen) == [[0], [1], [2]]
    assert remote.entries() == []


@pytest.mark.slow
def test_a_holder_that_stalls_loses_its_lease_and_knows_it(s3, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_S", 3)
    woken = threading.Event()
    stalled = lease.StorageLease(s3 / "lock")
    monkeypatch.setattr(stalled, "_keep_renewing", woken.wait)
    with stalled.held():
        with lease.StorageLease(s3 / "lock").held(), pytest.raises(TailraceError, match="lost its lease"):
            stalled.check()
        woken.set()
    eventually(lambda: not s3.entries())


@pytest.mark.slow
def test_local_paths_load_no_remote_library_and_remote_ones_no_arrow(hdfs, s3):
    program = f"""
import sys
from tailrace.fs import parse_path
import tailrace.collect.run, tailrace.pipeline.supervisor
assert not {{"boto3", "hdfs_native"}} & set(sys.modules)
parse_path("{hdfs}").entries(), parse_path("{s3}").entries()
assert "pyarrow" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
