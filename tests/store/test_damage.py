"""Every reader goes on past damage and says what is lost, and `tailrace verify` finds and repairs it."""

import shutil
import sqlite3
import subprocess
from contextlib import closing

import duckdb
import pytest

from tailrace import TailraceError, query, read_records, verify_bucket
from tailrace.clock import day_of, now_ms
from tailrace.fs import local
from tailrace.records.batch import Batch
from tailrace.store.change import Change
from tailrace.store.group import CommitGroup
from tailrace.store.reading import open_view
from tailrace.store.writer import Store
from tests.service.server import Service
from tests.support import eventually, json_lines, messages, needs_program, stored

REMEDY = "tailrace verify /b --repair"
INTACT = [*range(100), *range(200, 300)]
ENRICH = {"script": "function enrich(r) { r.seen = true; }"}


@pytest.fixture
def folder(home):
    return home / "data/b/managed_bucket"


def add(store, numbers, *, is_passthrough=True):
    group = CommitGroup()
    group.add(Batch("s", b"".join(b'{"n":%d}\n' % n for n in numbers), [n + 1 for n in numbers]))
    store.commit(group.as_change(store, is_passthrough=is_passthrough))


def three_frames(**options):
    with closing(Store("/b")) as store:
        for start in (0, 100, 200):
            add(store, range(start, start + 100), **options)


def flip(path, offset):
    with open(path, "r+b") as file:  # noqa: PTH123
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 0x10]))


def damage_frame(stream, position=100):
    with open_view("/b") as view:
        [extent] = view.after(stream, position, 1)
    flip(extent.path, extent.start + extent.size // 2)
    return extent.path


def numbers(records):
    return [record["n"] for record in (json_lines(records) if isinstance(records, str | bytes) else records)]


def assert_names(text, path, records=100):
    assert f"{path}: the segment is damaged" in text and f"{records} records cannot be read" in text and REMEDY in text


def test_python_gets_the_intact_records_and_then_an_error():
    three_frames()
    path, found = damage_frame("records"), []
    with pytest.raises(TailraceError) as error:
        found.extend(read_records("/b"))
    assert numbers(found) == INTACT
    assert_names(str(error.value), path)


@pytest.mark.slow
@pytest.mark.parametrize("command", [["cat", "/b"], ["query", 'FROM "/b"']], ids=["cat", "query"])
def test_commands_print_the_intact_records_and_exit_1_until_the_repair(tailrace, command):
    three_frames()
    with closing(Store("/b")) as store:
        store.commit(Change(seals=True))
    query('FROM "/b"')  # so that the damage is in a segment whose columns are cached
    path = damage_frame("records")
    done = tailrace(*command, status=1)
    assert numbers(done.stdout) == INTACT
    assert_names(done.stderr, path)
    assert f"{path}: the segment is damaged" in tailrace("verify", "/b", status=1).stdout
    assert "100 records of /b:records" in tailrace("verify", "/b", "--repair").stderr
    assert numbers(tailrace(*command).stdout) == INTACT
    assert "has no damage" in tailrace("verify", "/b").stderr


@needs_program("zstdcat")
@pytest.mark.parametrize("position", [0, 100, 200])
def test_other_tools_read_a_repaired_segment_and_the_original_is_kept(folder, position):
    three_frames()
    path = damage_frame("records", position)
    damaged = open(path, "rb").read()  # noqa: PTH123, SIM115
    verify_bucket("/b", repair=True)
    assert numbers(subprocess.check_output(["zstdcat", path])) == [n for n in range(300) if n // 100 * 100 != position]
    assert duckdb.read_json(path).count("*").fetchall() == [(200,)]
    assert damaged in [file.read_bytes() for file in folder.glob("set-aside/*/records/*/*/*/*")]


def test_a_deleted_records_segment_comes_back_from_its_raw_twin(folder):
    three_frames()
    shutil.rmtree(folder / "records")
    assert verify_bucket("/b", repair=True).lost == []
    assert numbers(stored("/b")) == list(range(300))


@pytest.mark.slow
def test_outputs_readers_and_the_archive_go_on(tailrace, tmp_path):
    three_frames()
    path = damage_frame("records")
    files = [
        tailrace.bucket(harvest="""echo '{"n":300}'""", outputs=[{"file": "out"}]),
        tailrace.bucket("reader", inputs=[{"bucket": "/b"}]),
    ]
    for file in files:
        assert_names(tailrace("run", "--once", file, status=1).stderr, path)
    assert numbers((tmp_path / "out").read_text()) == numbers(stored("/reader")) == [*INTACT, 300]

    files[0] = tailrace.bucket(harvest="true", archive="archive")
    assert "The archive lacks" in tailrace("run", "--once", files[0], status=1).stderr
    tailrace("verify", "/b", "--repair")
    tailrace("run", "--once", *files)
    assert duckdb.read_json(f"{tmp_path}/archive/b/records/*/*/*/*").count("*").fetchall() == [(201,)]


@pytest.mark.slow
@pytest.mark.parametrize("position", [100, 200])
@pytest.mark.parametrize("is_repaired", [False, True])
def test_the_stream_script_goes_on(tailrace, position, is_repaired):
    three_frames(is_passthrough=False)
    path = damage_frame("raw", position)
    if is_repaired:
        verify_bucket("/b", repair=True)
    done = tailrace("run", "--once", tailrace.bucket(stream=ENRICH), status=0 if is_repaired else 1)
    assert is_repaired or path in done.stderr
    assert numbers(stored("/b")) == [n for n in range(300) if n // 100 * 100 != position]


@pytest.mark.slow
def test_a_replay_of_damaged_input_replaces_nothing(tailrace):
    three_frames(is_passthrough=False)
    tailrace("run", "--once", file := tailrace.bucket(stream=ENRICH))
    path = damage_frame("raw")
    assert_names(tailrace("replay", file, "--date", day_of(now_ms()), status=1).stderr, path)
    assert numbers(stored("/b")) == [*range(300)]


@pytest.mark.slow
@pytest.mark.parametrize("was_published", [False, True])
def test_collect_publishes_the_intact_records_but_never_over_a_fuller_day(tailrace, tmp_path, was_published):
    three_frames()
    tailrace.write("c.yaml", "streams:\n  S: {bucket: /b, columns: {n: {from: n, type: int}}}\n")
    command = ["collect", "c.yaml", "--date", day_of(now_ms()), "--fout", "out", "--format", "json"]
    if was_published:
        tailrace(*command)
    path = damage_frame("records")
    assert_names(tailrace(*command, status=1).stderr, path)
    rows = duckdb.read_json(f"{tmp_path}/out/S/**/part*").count("*").fetchall()
    assert rows == [(300 if was_published else 200,)]


@pytest.mark.slow
def test_the_service_sends_the_intact_records_and_a_notice(tailrace):
    three_frames()
    damage_frame("records")
    service = Service(tailrace).start()
    done = tailrace("cat", "/b", "--server", service.url, "--token", service.admin.token, status=1)
    assert numbers(done.stdout) == INTACT
    assert_names(done.stderr, ".jsonl.zst")


def killed_copy(home, tmp_path):
    """Leave /b as `kill -9` does, with the last three commits only in SQLite's write-ahead log."""
    with closing(Store("/b", tmp_path)) as store:
        store.close_index()
        for start in (0, 100, 200):
            add(store, range(start, start + 100))
        subprocess.run(["cp", "-a", tmp_path / "data", home], check=True)


@pytest.mark.slow
def test_a_changed_byte_in_the_write_ahead_log_loses_nothing(home, tmp_path, folder, tailrace):
    killed_copy(home, tmp_path)
    flip(wal := folder / "index.sqlite-wal", wal.stat().st_size - 100)
    assert numbers(stored("/b")) == list(range(300))
    tailrace("run", tailrace.bucket(harvest="true"))
    assert numbers(stored("/b")) == list(range(300))
    assert "index.sqlite-wal" in messages("/b:log")[0]


@pytest.mark.slow
def test_frames_that_no_log_lists_are_set_aside_and_the_log_says_so(home, tmp_path, folder, tailrace):
    killed_copy(home, tmp_path)
    flip(wal := folder / "index.sqlite-wal", wal.stat().st_size - 100)
    (folder / "commits.log").unlink()
    tailrace("run", tailrace.bucket(harvest="true"))
    [aside] = folder.glob("set-aside/*/*/*/*/*/*")
    assert numbers(stored("/b")) + [n for (n,) in duckdb.read_json(str(aside)).fetchall()] == list(range(300))
    assert str(aside) in messages("/b:log")[0]


@pytest.mark.slow
def test_a_deleted_log_segment_does_not_stop_a_running_bucket(tailrace, folder):
    log = tailrace.write("in.log", "a\n")
    process = tailrace.start("run", tailrace.bucket(inputs=[{"file": "in.log"}], harvest="echo hello >&2"))
    eventually(lambda: messages("/b") and "exited" in str(messages("/b:log")))
    [segment] = folder.glob("log/*/*/*/*")
    segment.unlink()
    process.terminate()
    process.wait()
    log.write_text("a\nb\n")
    assert f"{segment}: the segment is missing" in tailrace("run", "--once", "b.json", status=1).stderr
    assert messages("/b") == ["a", "b"]
    assert "Done: 1 raw" in tailrace("logs", "/b", status=1).stdout
    tailrace("verify", "/b", "--repair")
    tailrace("run", "--once", "b.json")


def change_index(folder, sql):
    with closing(sqlite3.connect(folder / "index.sqlite")) as index, index:
        assert index.execute(sql).rowcount


@pytest.mark.slow
@pytest.mark.parametrize(
    "fault",
    [
        lambda folder: change_index(folder, "UPDATE checkpoints SET data = x'7b7b'"),
        lambda folder: change_index(folder, "UPDATE marks SET value = x'00' WHERE name LIKE 'input/file%'"),
        lambda folder: (folder / "index.sqlite").unlink(),
    ],
    ids=["checkpoint", "cursor", "index"],
)
def test_a_repaired_index_goes_on_from_its_cursors_offsets_and_state(tailrace, folder, tmp_path, fault):
    script = """
        function map(json) { return {mapKey: "k"}; }
        function update(key, count) { emit({n: (count ?? 0) + 1}); return (count ?? 0) + 1; }
    """
    file = tailrace.bucket(inputs=[{"file": "in.log"}], stream={"script": script}, outputs=[{"file": "out"}])
    log = tailrace.write("in.log", "a\nb\n")
    tailrace("run", "--once", file)
    fault(folder)
    error = tailrace("run", "--once", file, status=1).stderr
    assert f"{folder}/index.sqlite" in error and REMEDY in error
    tailrace("verify", "/b", "--repair")
    log.write_text("a\nb\nc\n")
    tailrace("run", "--once", file)
    assert (messages("/b"), numbers((tmp_path / "out").read_text())) == (["a", "b", "c"], [1, 2, 3])


def test_an_index_from_segments_alone_has_each_record_once_and_reuses_no_position(folder, tmp_path):
    with closing(Store("/b")) as store:
        for number in range(20):
            add(store, [number])
        shutil.copytree(folder / "records", tmp_path / "fragmented")
        store.commit(Change(seals=True))
    shutil.copytree(tmp_path / "fragmented", folder / "records", dirs_exist_ok=True)  # as a crash in compaction does
    for name in ("index.sqlite", "commits.log"):
        (folder / name).unlink()
    assert "cursors cannot be rebuilt" in verify_bucket("/b", repair=True).repairs[-1]
    with closing(Store("/b")) as store:
        add(store, [20])
        with store.view() as view:
            *old, new = view.after("records", 0)
    assert numbers(stored("/b")) == numbers(stored("/b:raw")) == list(range(21))
    assert all(extent.is_muted for extent in old) and not new.is_muted and new.first >= 20
    assert verify_bucket("/b").damage == []


def test_a_running_bucket_can_be_checked_but_not_repaired():
    with closing(Store("/b")) as store:
        add(store, [1])
        assert verify_bucket("/b").damage == []
        with pytest.raises(TailraceError, match="running"):
            verify_bucket("/b", repair=True)


def test_what_retention_deletes_is_in_no_file(folder):
    with closing(Store("/b")) as store:
        add(store, [1])
        store.commit(Change(metadata={"cursor": b"swordfish" * 1000}))
        with store.view() as view:
            store.commit(Change(metadata={"cursor": None}, drops_segments=[each.id for each in view.segments()]))
        assert subprocess.run(["grep", "-r", "swordfish", folder]).returncode == 1


def test_files_are_synced_to_the_platter_where_the_system_can(monkeypatch, tmp_path):
    calls = []
    monkeypatch.setattr(local.fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(local.fcntl, "fcntl", lambda _, command: calls.append(command))
    local.write_atomically(tmp_path / "file", b"")
    assert calls == [51, 51]  # the file, and its folder


@pytest.mark.slow
def test_a_replay_after_a_repair_leaves_a_day_that_it_cannot_rebuild_whole(tailrace):
    three_frames(is_passthrough=False)
    tailrace("run", "--once", file := tailrace.bucket(stream=ENRICH))
    damage_frame("raw")
    verify_bucket("/b", repair=True)
    day = day_of(now_ms())
    assert f"input of {day} is lost" in tailrace("replay", file, "--date", day, status=1).stderr
    assert numbers(stored("/b")) == [*range(300)]


@pytest.mark.slow
def test_the_advice_of_a_repair_gets_skipped_records_to_an_output(tailrace, tmp_path):
    three_frames(is_passthrough=False)
    tailrace("run", "--once", tailrace.bucket(stream=ENRICH))
    damage_frame("records", 0)
    tailrace("run", "--once", file := tailrace.bucket(stream=ENRICH, outputs=[{"file": "out"}]), status=1)
    assert "--send" in tailrace("verify", "/b", "--repair").stdout
    tailrace("replay", file, "--date", day_of(now_ms()), "--send")
    tailrace("run", "--once", file)
    assert set(numbers((tmp_path / "out").read_text())) == set(range(300))
