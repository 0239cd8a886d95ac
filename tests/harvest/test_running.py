"""What a script is given, and what becomes of what it prints."""

import gzip
import json
import re
import signal
import subprocess
import zipfile
from types import SimpleNamespace

import pytest

from tailrace.harvest.output import ScriptCursor
from tailrace.records.reader import Reader, ReadOptions
from tests.support import eventually, messages, stored

DROP = 'cd "$A2_BUCKET_HDFS_PATH/managed_bucket/import"; '
ENVIRONMENT = "python3 -c 'import json, os; print(json.dumps(dict(os.environ)))'"


def test_stdout_becomes_records_and_stderr_the_log(tailrace):
    tailrace("run", "--once", tailrace.bucket(harvest="echo '{\"n\":1}'; echo oops >&2; printf 'a\\r\\nbc'"))
    assert tailrace.records("cat", "/b") == [{"n": 1}, {"message": "a"}, {"message": "bc"}]
    log = tailrace("logs", "/b").stdout
    assert "INFO  ScriptHarvestService: Starting script." in log
    assert "script stderr: oops" in log
    assert "script exited with status 0" in log
    assert "3 records" in log


@pytest.mark.slow
def test_a_line_can_be_read_while_its_script_runs_on(tailrace):
    tailrace.start("run", tailrace.bucket(harvest="echo a; until [ -e go ]; do sleep 0.1; done; echo b; sleep 300"))
    eventually(lambda: messages("/b") == ["a"])
    follower = tailrace.start("cat", "/b", "--follow", stdout=subprocess.PIPE)
    assert json.loads(follower.stdout.readline()) == {"message": "a"}
    tailrace.write("go", "")
    assert json.loads(follower.stdout.readline()) == {"message": "b"}


@pytest.mark.slow
def test_a_failed_script_keeps_its_records_and_fails_the_run(tailrace):
    done = tailrace("run", "--once", tailrace.bucket(harvest="echo a; echo no token >&2; exit 3"), status=1)
    assert messages("/b") == ["a"]
    assert "exited with status 3" in done.stderr.splitlines()[-1]
    assert "no token" in done.stderr.splitlines()[-1]


@pytest.mark.slow
def test_the_environment_has_aleph2s_variables_and_args_as_written(tailrace, home, monkeypatch):
    monkeypatch.setenv("A2_TEST_NUM_OBJECTS", "stale")
    monkeypatch.setenv("INHERITED", "caller")
    path = tailrace.write(
        "env.yaml",
        f"full_name: /a/b\nharvest:\n  script: {ENVIRONMENT}\n  args: {{A: 010, B: yes, C: 1.10, HOME: /x, E: }}\n",
    )
    tailrace("run", "--once", path)
    [variables] = stored("/a/b")
    assert [variables[name] for name in ("A", "B", "C", "HOME", "E")] == ["010", "yes", "1.10", "/x", ""]
    assert variables["INHERITED"] == "caller"
    assert variables["A2_BUCKET_HDFS_PATH"] == str(home / "data/a/b")
    assert (variables["A2_BUCKET_PATH"], variables["A2_BUCKET_SIGNATURE"]) == ("/a/b", "a_b__1547cc863476")
    assert '"A":"010","B":"yes","C":1.10' in variables["A2_BUCKET_STR"]
    assert len([name for name in variables if name.startswith("A2_")]) == 7

    [trial] = tailrace.records("test", path, "--num-objects", 4, "--max-runtime", 30)
    assert (trial["A2_TEST_NUM_OBJECTS"], trial["A2_TEST_MAX_RUNTIME_S"]) == ("4", "30")


@pytest.mark.slow
def test_a_bucket_too_large_for_a_variable_still_starts(tailrace):
    tailrace("run", "--once", tailrace.bucket(harvest=f'# {"x" * 200_000}\nwc -c < "$A2_BUCKET_STR_FILE"'))
    assert int(messages("/b")[0]) > 200_000


def test_all_three_script_modes_run_and_disabled_entries_do_not(tailrace, home):
    tailrace.write("local.py", "#!/usr/bin/env python3\nprint('local')\n")
    (home / "library/app").mkdir(parents=True)
    with zipfile.ZipFile(home / "library/app/x.jar", "w") as jar:
        jar.writestr("bin/go.sh", '#!/bin/sh\r\nbasename "$A2_LIBRARY_PATH"\r\n')
    entries = [
        {"script": "echo inline"},
        {"local_script_url": "local.py"},
        {"resource_name": "bin/go.sh", "library_ids_or_names": ["/app/x.jar"]},
        {"script": "echo off", "enabled": False},
    ]
    tailrace("run", "--once", tailrace.bucket(harvest=entries))
    assert sorted(messages("/b")) == ["inline", "local", "x.jar"]


@pytest.mark.slow
def test_working_dir_comes_from_the_entry_then_the_node_then_the_system(tailrace, home, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tailrace.write("system/keep", "").parent))
    path = tailrace.bucket(harvest=["pwd"])
    tailrace("run", "--once", path)
    (home / "config.yaml").write_text("working_dir: .")
    tailrace("run", "--once", path)
    tailrace("run", "--once", tailrace.bucket(harvest="pwd"))
    assert messages("/b") == [str(tmp_path / "system"), str(home), str(tmp_path)]


@pytest.mark.slow
def test_the_cursor_reaches_the_next_run_even_after_a_failure(tailrace):
    path = tailrace.bucket(harvest='n=$((TAILRACE_CURSOR + 1)); echo run $n; echo $n > "$TAILRACE_CURSOR_FILE"; exit 1')
    for _ in range(3):
        tailrace("run", "--once", path, status=1)
    assert messages("/b") == ["run 1", "run 2", "run 3"]


def test_a_cursor_is_never_committed_ahead_of_a_record_that_the_reader_holds(tmp_path):
    cursor, reader = (
        ScriptCursor("key", tmp_path / "cursor", b""),
        Reader("in", ReadOptions(multiline=re.compile("^E"))),
    )
    printed = b"E one\nE two\n"
    (tmp_path / "cursor").write_text("after two")
    cursor.poll(SimpleNamespace(bytes_written=len(printed)))
    assert cursor.ready_to_commit(0, reader, gave_records=False) == {}
    assert [batch.data for batch in reader.read(printed)] == [b'{"message":"E one"}\n']
    assert cursor.ready_to_commit(len(printed), reader, gave_records=True) == {}
    assert cursor.ready_to_commit(len(printed), reader, gave_records=False) == {}
    assert [batch.data for batch in reader.flush()] == [b'{"message":"E two"}\n']
    assert cursor.ready_to_commit(len(printed), reader, gave_records=True) == {"key": b"after two"}


@pytest.mark.slow
def test_dedupe_drops_what_a_retry_repeats(tailrace):
    lines = '{"o":{"id":1}}\n{"o":{"id":2}}\n{"o":{"id":1},"again":true}\n{"no":"key"}'
    path = tailrace.bucket(harvest=f"echo '{lines}'", dedupe={"key": "o.id", "for": "1d"})
    tailrace("run", "--once", path)
    assert "3 duplicates" in tailrace("run", "--once", path).stderr
    assert stored("/b") == [{"o": {"id": 1}}, {"o": {"id": 2}}, {"no": "key"}, {"no": "key"}]


@pytest.mark.slow
def test_dedupe_forgets_keys_after_their_time(tailrace):
    path = tailrace.bucket(harvest="echo a", dedupe={"key": "message", "for": "1ms"})
    tailrace("run", "--once", path)
    tailrace("run", "--once", path)
    assert messages("/b") == ["a", "a"]


@pytest.mark.slow
def test_a_quiet_scripts_last_trace_and_first_rows_come_out(tailrace):
    entries = [
        {"script": "printf 'E boom\\n at a\\n'; sleep 300", "multiline": {"start": "^E", "timeout": "0.2s"}},
        {"name": "table", "script": "printf 'a;b\\n1;2\\n'; sleep 300", "format": "csv", "source_field": "from"},
    ]
    tailrace.start("run", tailrace.bucket(harvest=entries))
    eventually(lambda: len(stored("/b")) == 2)
    assert sorted(stored("/b"), key=len) == [{"message": "E boom\n at a"}, {"a": "1", "b": "2", "from": "table"}]


@pytest.mark.slow
def test_a_table_in_the_wrong_encoding_fails_the_run_and_keeps_the_cursor(tailrace):
    script = """echo "cursor=$TAILRACE_CURSOR" >&2; printf 'a,b\\n1,\\351\\n'; echo 1 > "$TAILRACE_CURSOR_FILE" """
    path = tailrace.bucket(harvest={"script": script, "format": "csv"})
    assert "encoding" in tailrace("run", "--once", path, status=1).stderr
    assert "cursor=\n" in tailrace("run", "--once", path, status=1).stderr


@pytest.mark.slow
def test_dropped_files_become_records_once_in_any_format(tailrace, home):
    tailrace.write("a.csv.gz", gzip.compress(b"id;name\n1;x\n"))
    tailrace.write("c.json", '[\n  {"id": 2}\n]')
    tailrace(
        "run",
        "--once",
        tailrace.bucket(harvest=f"here=$PWD; {DROP} mv $here/a.csv.gz $here/c.json temp; mv temp/* ready"),
    )
    tailrace("run", "--once", tailrace.bucket(harvest="true"))
    assert stored("/b") == [{"id": "1", "name": "x"}, {"id": 2}]
    assert [path for path in (home / "data/b/managed_bucket/import").rglob("*") if path.is_file()] == []


@pytest.mark.slow
def test_a_bucket_with_no_source_follows_its_drop_folder(tailrace, home):
    running, ready = tailrace.start("run", tailrace.bucket()), home / "data/b/managed_bucket/import/ready"
    eventually(ready.exists)
    for text in ("one", "two"):
        tailrace.write("same-name", text).rename(ready / "same-name")
        eventually(lambda text=text: text in messages("/b"))
    running.send_signal(signal.SIGINT)
    assert (running.wait(), messages("/b")) == (0, ["one", "two"])


@pytest.mark.slow
def test_a_damaged_dropped_file_is_kept_and_blocks_nothing(tailrace, home):
    tailrace.write("a.gz", gzip.compress(b"lost\n")[:-6])
    script = f"here=$PWD; {DROP} mv $here/a.gz ready; echo fine > temp/b; mv temp/b ready"
    assert "a.gz: the file is damaged" in tailrace("run", "--once", tailrace.bucket(harvest=script), status=1).stderr
    assert messages("/b") == ["fine"]
    assert [reject["source"] for reject in stored("/b:rejects")] == ["ready/a.gz"]
    assert len(list(home.glob("data/b/managed_bucket/dropped/failed/*/a.gz"))) == 1


@pytest.mark.slow
def test_a_file_written_straight_into_ready_is_read_once_it_is_closed(tailrace, home):
    tailrace.start("run", tailrace.bucket())
    eventually((ready := home / "data/b/managed_bucket/import/ready").exists)
    with (ready / "open").open("wb", buffering=0) as file:
        file.write(b"1\n")
        tailrace.write("other", "other\n").rename(ready / "other")
        eventually(lambda: messages("/b") == ["other"])
        file.write(b"2\n")
    eventually(lambda: messages("/b") == ["other", "1", "2"])


@pytest.mark.slow
def test_nothing_of_a_truncated_archive_is_stored(tailrace):
    tailrace.write("a.gz", gzip.compress(b"line\n" * 500_000)[:-20])
    done = tailrace("run", "--once", tailrace.bucket(harvest=f"here=$PWD; {DROP} mv $here/a.gz ready"), status=1)
    assert (stored("/b"), "Nothing of it is stored" in done.stderr) == ([], True)


@pytest.mark.slow
def test_a_python_scripts_lines_do_not_lag_behind_its_cursor(tailrace, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    tailrace.start("run", tailrace.bucket(harvest="#!/usr/bin/env python3\nimport time\nprint('a')\ntime.sleep(300)"))
    eventually(lambda: messages("/b") == ["a"])


@pytest.mark.slow
def test_a_local_script_saved_on_windows_runs(tailrace):
    tailrace.write("go.sh", "\ufeff#!/bin/sh\r\nif true; then\r\n  echo a\r\nfi\r\n")
    tailrace("run", "--once", tailrace.bucket(harvest={"local_script_url": "go.sh"}))
    assert messages("/b") == ["a"]
