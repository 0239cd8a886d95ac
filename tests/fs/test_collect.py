import gzip
import json
import pickle
import random
import time
from itertools import count

import boto3
import fastavro
import polars as pl
import pytest

from tailrace.collect.plan import plan_collection
from tailrace.collect.readers import splits
from tailrace.config.document import load_document
from tailrace.errors import TailraceError
from tailrace.fs import lease, writing
from tests.collect.site import DAY, lines
from tests.fs.relay import Relay, http_error
from tests.fs.servers import hadoop, moto_port, write_hadoop_settings
from tests.support import eventually

pytestmark = pytest.mark.slow

NUMBERS = {"path": "in", "columns": {"n": {"type": "int"}}}


def numbers(start, stop):
    return lines(*({"n": n} for n in range(start, stop)))


def files_of(folder):
    return {entry.path.name: entry.path.read_bytes() for entry in folder.entries()}


def day_in(remote):
    return remote / "out/S" / DAY.replace("-", "/")


def leftovers(remote):
    return [entry.path.name for entry in (remote / "out/.work/S").entries()]


def upload(folder, remote):
    for path in folder.rglob("*"):
        if path.is_file():
            (remote / str(path.relative_to(folder))).write_bytes(path.read_bytes())


def test_every_format_gives_the_files_that_it_gives_on_a_disk(site, remote):
    rows = [{"n": n, "s": f"é,{n % 7}"} for n in range(300)]
    frame = pl.DataFrame(rows)
    site.write("data/2017/04/12/a.json.gz", gzip.compress(lines(*rows, "{broken").encode()))
    site.write("data/2017/04/12/deeper/b.csv", frame.write_csv(separator=";"))
    for name in ("_SUCCESS", ".crc", "c.json._COPYING_", "_temporary/d.json"):
        site.write(f"data/2017/04/12/{name}", "no data")
    frame.write_parquet(site.folder / "data/2017/04/12/part-e")
    schema = {"type": "record", "name": "r", "fields": [{"name": "n", "type": "long"}, {"name": "s", "type": "string"}]}
    with (site.folder / "data/2017/04/12/part-f").open("wb") as file:
        fastavro.writer(file, schema, rows, codec="snappy")
    site.write("data/owners-1/part-0.csv", lines("n,owner", *(f"{n},o{n}" for n in range(200))))
    upload(site.folder / "data", remote)
    stream = {"path": ["none/{d}", "{yyyy}/{mm}/{dd}"], "columns": {"n": {"type": "int"}, "s": "s"}}
    catalogue = {"path": "owners-*/part-*", "key": {"from": "n", "type": "int"}, "columns": {"owner": "owner"}}
    site.declare({"S": stream | {"join": {"catalogue": "c", "key": "n"}}}, catalogues={"c": catalogue})
    site.run(root=site.folder / "data")
    done = site.command("--root", remote, "--fout", str(remote / "out").replace("s3:", "s3a:"))
    assert str(day_in(remote)) in done.stdout
    files, local = files_of(day_in(remote)), site.snapshot("S")
    assert sorted(files) == ["_SUCCESS", "_manifest.json", "_rejects.ndjson", "part-00000.csv"]
    assert sorted(files["part-00000.csv"].splitlines()) == sorted(local["part-00000.csv"].splitlines())
    assert json.loads(files["_rejects.ndjson"])["source"] == str(remote / "2017/04/12/a.json.gz")
    assert json.loads(files["_manifest.json"])["written"] == 1200
    assert leftovers(remote) == []


@pytest.mark.parametrize("name", ["big.json", "big.csv"])
def test_a_large_file_is_split_and_a_reject_has_its_line(site, hdfs, name):
    row, header = ('{"n": %d, "s": "%s"}', []) if name.endswith("json") else ("%d,%s", ["n,s"])
    rows = [*header, *(row % (n, "x" * 1000) for n in range(36_000))]
    rows[30_000] = '{"n": broken,,'
    with writing(hdfs / name) as file:
        file.write(lines(*rows).encode())
    site.run({"S": NUMBERS | {"path": str(hdfs / name)}}, workers=2)
    assert site.account("S") == {"read": 36_000, "written": 35_999, "rejected": 1}
    assert site.rejects("S")[0]["line"] == 30_001


def table_of(site):
    site.declare({"S": NUMBERS})
    return plan_collection(load_document(site.spec)).streams["S"]


@pytest.mark.parametrize("name", ["a.json", "a.parquet"])
def test_a_file_that_is_replaced_after_it_was_split_is_an_error_and_not_a_mix(site, remote, monkeypatch, name):
    def write(start):
        frame = pl.DataFrame({"n": range(start, start + 3000)})
        with writing(remote / name) as file:
            frame.write_ndjson(file) if name.endswith("json") else frame.write_parquet(file, row_group_size=1000)

    monkeypatch.setattr(splits, "SPLIT_BYTES", 4000)
    table = table_of(site)
    write(1000)
    first, second, *_ = pickle.loads(pickle.dumps(list(splits.cut_in_place(remote / name, 0, table))))
    assert list(splits.read_parts([first], table, pytest.fail))
    write(5000)
    with pytest.raises(TailraceError, match="changed while"):
        list(splits.read_parts([second], table, pytest.fail))


def test_each_object_counts_once_whatever_its_key(site, s3):
    keys = ["/top", "in/a", "in//a", "in///b/c/d", "in/x/c/d", "in/é +%2F?#[*]\t", "in/../a", "in/./a", "in/sub/a"]
    client = boto3.client("s3")
    for number, key in enumerate(keys):
        client.put_object(Bucket=s3.host, Key=key, Body=numbers(number, number + 1))
    for marker in ("in", "in/", "in/sub", "in/sub_$folder$"):
        client.put_object(Bucket=s3.host, Key=marker, Body=b"")
    paths = {"All": str(s3), "In": "in", "Glob": "in/*/c/d", "Deep": "in/**/d"}
    site.run({name: NUMBERS | {"path": path} for name, path in paths.items()}, root=str(s3))
    found = {name: sorted(map(int, site.values(name, "n"))) for name in paths}
    assert found == {"All": [0, 1, 2, 3, 4, 5, 8], "In": [1, 2, 3, 4, 5, 8], "Glob": [3, 4], "Deep": [3, 4]}
    assert len(site.manifest("In")["inputs"]) == 6


def test_a_large_object_with_two_slashes_in_its_key_is_not_taken_for_another(site, s3):
    s3.with_key("in//a").write_bytes(lines(*({"n": n, "s": "x" * 1000} for n in range(17_000))).encode())
    (s3 / "in/a").write_bytes(numbers(-1, 0).encode())
    site.run({"S": NUMBERS}, root=str(s3))
    assert sorted(map(int, site.values("S", "n"))) == list(range(-1, 17_000))


def test_the_name_of_the_root_is_no_pattern(site, s3):
    for number, root in enumerate(["logs[1]", "logs1"]):
        (s3 / root / "a.json").write_bytes(numbers(number, number + 1).encode())
    site.run({"S": NUMBERS | {"path": "*.json"}}, root=str(s3 / "logs[1]"))
    assert site.values("S", "n") == ["0"]


def test_changed_and_the_cache_notice_a_file_of_the_same_size(site, remote):
    def run(**options):
        stages = []
        result = site.run(root=str(remote), fout=str(remote / "out"), on_progress=stages.append, **options)["S"]
        return result.status, any("(cached)" in (stage.summary or "") for stage in stages)

    def write_catalogue(owner):
        (remote / "c.csv").write_bytes(lines("n,owner", *(f"{n},{owner * 99}" for n in range(11_000))).encode())

    write_catalogue("a")
    (remote / "in/a.json").write_bytes(numbers(1, 2).encode())
    catalogue = {"path": "c.csv", "key": {"from": "n", "type": "int"}, "columns": {"owner": "owner"}}
    site.declare({"S": NUMBERS | {"join": {"catalogue": "c", "key": "n"}}}, catalogues={"c": catalogue})
    time.sleep(2)  # a file that has only just changed is not cached
    assert [run(), run(changed=True)] == [("published", False), ("unchanged", False)]
    (remote / "in/a.json").write_bytes(numbers(2, 3).encode())
    assert run(changed=True) == ("published", True)
    write_catalogue("b")
    assert run(changed=True) == ("published", False)
    assert files_of(day_in(remote))["part-00000.csv"] == b"n,owner\n2," + b"b" * 99 + b"\n"


def test_the_old_day_goes_only_for_a_good_new_one_and_then_whole(site, remote):
    old = {"part-00007.csv": b"n\n1\n", "notes.txt": b"x"}
    for name, content in old.items():
        (day_in(remote) / name).write_bytes(content)
    (day_in(remote).parent / "12-more/keep").write_bytes(b"x")
    site.declare({"S": NUMBERS})
    options = {"root": str(remote), "fout": str(remote / "out")}
    assert f"no input at {remote / 'in'}" in site.run(**options)["S"].error
    for content, cause in [(gzip.compress(numbers(0, 99).encode())[:-9], "cut short"), (b"", "--allow-empty")]:
        (remote / "in/a").write_bytes(content)
        assert cause in site.run(**options)["S"].error
    assert "is an input of S" in site.run({"S": NUMBERS | {"path": "out/S"}}, **options)["S"].error
    assert files_of(day_in(remote)) == old
    (day_in(remote) / "deep/er").write_bytes(b"x")
    (remote / "in/a").write_bytes(numbers(0, 2).encode())
    site.run({"S": NUMBERS}, **options)
    assert sorted(files_of(day_in(remote))) == ["_SUCCESS", "_manifest.json", "part-00000.csv"]
    assert (day_in(remote).parent / "12-more/keep").exists()
    assert leftovers(remote) == []


# What a run is about to ask the server for when it is killed, and how many such requests get through first.
KILL_POINTS = {
    "hdfs": [(b"rename2", b"04/12", 0), (b"rename2", b"04/12", 1), (b"delete", b".old", 0)],
    "s3": [
        (b"DELETE", b"12/_SUCCESS", 0),
        (b"PUT", b"04/12/", 1),
        (b"PUT", b"12/_SUCCESS", 0),
        (b"DELETE", b"_KEEP", 0),
    ],
}


def test_after_a_kill_in_the_swap_the_day_is_whole_or_not_marked_so_and_the_next_run_repairs_it(site, remote, relay):
    site.declare({"S": NUMBERS})
    fout, was_unmarked = str(remote / "out"), []
    for verb, name, let_through in KILL_POINTS[remote.scheme]:
        site.write("in", numbers(0, 2))
        assert site.run(fout=fout)["S"].status == "published"
        old, matches = files_of(day_in(remote)), count()
        site.write("in", numbers(5, 6))

        def kill_there(chunk, verb=verb, name=name, let_through=let_through, matches=matches):
            request = chunk.partition(b" HTTP/")[0]
            if verb in request and name in request and next(matches) >= let_through:
                site.tailrace.started[-1].kill()
                return b""
            return None

        def is_whole(files, old=old):
            return files == old or (files.keys() ^ old.keys(), files.get("part-00000.jsonl")) == (
                {"part-00000.jsonl", "part-00000.csv"},
                b'{"n":5}\n',
            )

        relay.on_request = kill_there
        flags = ("--date", DAY, "--fout", fout, "--format", "json", "--workers", 1)
        assert site.tailrace.start("collect", site.spec, *flags).wait() == -9
        relay.on_request = lambda chunk: None
        was_unmarked.append("_SUCCESS" not in (files := files_of(day_in(remote))))
        assert was_unmarked[-1] or is_whole(files)
        [claim] = [name for name in leftovers(remote) if ".turn-" in name]
        (remote / "out/.work/S" / claim).remove()  # in place of waiting for it to run out
        (site.folder / "in").unlink()
        assert site.run(fout=fout)["S"].status == "failed"
        assert is_whole(files_of(day_in(remote)))
    assert any(was_unmarked)


def test_a_swap_that_s3_refuses_halfway_is_completed_by_the_next_run(site, s3, monkeypatch):
    def refuse(self, target):
        raise PermissionError(13, "Permission denied")

    site.write("in", numbers(5, 6))
    with monkeypatch.context() as patch:
        patch.setattr(type(s3), "copy", refuse)
        assert site.run({"S": NUMBERS}, fout=str(s3 / "out"))["S"].status == "failed"
    assert site.run(fout=str(s3 / "out"), changed=True)["S"].status == "unchanged"
    assert (files_of(day_in(s3))["part-00000.csv"], leftovers(s3)) == (b"n\n5\n", [])


@pytest.mark.parametrize("remote", ["s3"], indirect=True)
def test_a_run_that_loses_its_lease_does_not_finish_the_swap_later(site, remote, relay, monkeypatch):
    def refuse_until_the_lease_is_lost(chunk):
        if chunk.startswith(b"DELETE") and b"12/_SUCCESS" in chunk and lease.LEASE_S:
            monkeypatch.setattr(lease, "LEASE_S", 0)
            return http_error(503)
        return None

    site.write("in", numbers(0, 1))
    site.run({"S": NUMBERS}, fout=str(remote / "out"))
    whole = files_of(day_in(remote))
    relay.on_request = refuse_until_the_lease_is_lost
    assert "lost its lease" in site.run(fout=str(remote / "out"))["S"].error
    assert files_of(day_in(remote)) == whole


def test_a_work_folder_that_a_run_left_days_ago_is_removed(site, remote):
    recent = f"2017-04-12.new-{time.time():.0f}-{'0' * 12}"
    for name in (f"2017-01-01.new-1500000000-{'0' * 12}", recent):
        (remote / f"out/.work/S/{name}/part").write_bytes(b"x")
    site.write("in", numbers(0, 1))
    site.run({"S": NUMBERS}, fout=str(remote / "out"))
    assert leftovers(remote) == [recent]


def test_two_runs_of_one_day_swap_one_after_the_other(site, remote):
    site.declare({"S": NUMBERS})
    runs = []
    with lease.StorageLease(remote / f"out/.work/S/{DAY}.turn").held():
        for size, format in enumerate(["csv", "json"], 1):
            site.write(f"{format}/in", numbers(0, size))
            flags = ("--root", format, "--format", format, "--fout", remote / "out", "--workers", 1)
            runs.append(site.tailrace.start("collect", site.spec, "--date", DAY, *flags))
        eventually(lambda: sum((remote / f"out/.work/S/{name}/_SUCCESS").exists() for name in leftovers(remote)) == 2)
        assert not day_in(remote).exists()
    assert [run.wait() for run in runs] == [0, 0]
    files = files_of(day_in(remote))
    [part] = json.loads(files.pop("_manifest.json"))["parts"]
    assert {name: len(content) for name, content in files.items()} == {"_SUCCESS": 0, part["name"]: part["bytes"]}


def test_a_day_is_right_although_the_server_fails_now_and_then(site, remote, relay):
    for start in range(0, 6000, 1000):
        (remote / f"in/{start}.json.gz").write_bytes(gzip.compress(numbers(start, start + 1000).encode()))
    rng, faults = random.Random(3), []

    def spoil(chunk):
        if rng.random() < 0.06:
            faults.append(http_error(500) if chunk.startswith(b"HTTP/1.1 2") and len(faults) % 2 else chunk[:9])
            return faults[-1]
        return None

    relay.on_answer = spoil
    assert site.run({"S": NUMBERS}, root=str(remote), fout=str(remote / "out"))["S"].error is None
    relay.on_answer = lambda chunk: None
    assert sorted(map(int, files_of(day_in(remote))["part-00000.csv"].split()[1:])) == list(range(6000))
    assert len(faults) > 1


def problem_with(site, root, status=2):
    site.declare({"S": NUMBERS})
    [line] = site.command("--root", root, status=status).stderr.splitlines()
    return line


def test_each_failure_of_s3_is_one_line(site, s3, monkeypatch):
    assert 'there is no bucket "no-such"' in problem_with(site, "s3://no-such/logs")
    assert "is not a folder" in problem_with(site, s3 / "none")
    relay = Relay(moto_port())
    relay.on_request = lambda chunk: http_error(403, b"<Error><Code>InvalidAccessKeyId</Code></Error>")
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{relay.port}")
    assert "does not accept the credentials" in problem_with(site, s3 / "logs")
    relay.close()
    assert f"S3 at http://127.0.0.1:{relay.port} does not answer" in problem_with(site, s3, status=1)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert "no AWS credentials" in problem_with(site, s3)


def test_each_failure_of_hdfs_is_one_line(site, hdfs, monkeypatch):
    monkeypatch.setenv("HADOOP_USER_NAME", "stranger")
    site.write("in", numbers(0, 1))
    error = site.run({"S": NUMBERS}, fout=str(hdfs / "out"))["S"].error
    assert "HDFS refused: Permission denied: user=stranger" in error
    assert "\n" not in error
    relay = Relay(hadoop().port)
    relay.on_request = lambda chunk: b""
    assert "HDFS does not answer" in problem_with(site, f"hdfs://127.0.0.1:{relay.port}/logs", status=1)
    relay.close()
    write_hadoop_settings(site.folder / "conf", {})
    monkeypatch.setenv("HADOOP_CONF_DIR", str(site.folder / "conf"))
    [line] = site.tailrace("collect", "--fout", "out", status=2).stderr.splitlines()
    assert line.startswith("--root: hdfs:/// names no NameNode")


@pytest.mark.parametrize(("library", "extra"), [("boto3", "aws"), ("hdfs_native", "hdfs")])
def test_a_missing_extra_is_named(site, hdfs, s3, monkeypatch, library, extra):
    site.write(f"shadow/{library}.py", "raise ModuleNotFoundError")
    monkeypatch.setenv("PYTHONPATH", str(site.folder / "shadow"))
    assert problem_with(site, s3 if extra == "aws" else hdfs).endswith(f"pip install 'tailrace[{extra}]'")


def test_the_days_of_a_backfill_are_swapped_in_side_by_side(site, remote):
    days = range(1, 5)
    for day in days:
        site.write(f"{day}.json", numbers(day, day + 1))
    site.run({"S": NUMBERS | {"path": "{d}.json"}}, fout=str(remote / "out"), date="2017-04-01..2017-04-04")
    for day in days:
        files = files_of(remote / f"out/S/2017/04/0{day}")
        assert (files["part-00000.csv"], files["_SUCCESS"]) == (b"n\n%d\n" % day, b"")
    assert leftovers(remote) == []
