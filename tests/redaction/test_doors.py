"""After `redact`, a value is in no file that Tailrace wrote, whichever door it came through."""

import gzip
import json
import sys
from contextlib import suppress

import pytest

from tailrace.records.formats import zstd
from tests.support import eventually, messages, stored

SECRET = "hunter2"
RULES = [{"pattern": r"password=\S+", "with": "password=***"}, {"field": "user.card"}]
LINES = f'login password={SECRET} ok\n{{"user": {{"card": "{SECRET}"}}}}\n{{"user": {{"card": "{SECRET}"\n'
RECORDS = [{"message": "login password=*** ok"}, {"user": {"card": "***"}}]


def files_with_secret(folder):
    def content(path):
        data = path.read_bytes()
        with suppress(zstd.ZstdError):  # most files are not segments
            return zstd.decompress(data)
        return data

    files = [path for path in folder.rglob("*") if path.is_file()]
    assert files
    return [path for path in files if SECRET.encode() in content(path)]


def drop(home, name, content):
    (ready := home / "data/b/managed_bucket/import/ready").mkdir(parents=True, exist_ok=True)
    (ready / name).write_bytes(content)


@pytest.mark.slow
@pytest.mark.parametrize("door", ["script", "file", "drop", "bucket"])
def test_each_door_stores_records_and_rejects_redacted(tailrace, home, door):
    tailrace.write("in.log", LINES)
    settings = {"script": {"harvest": "cat in.log"}, "file": {"inputs": {"file": "in.log"}}}.get(door, {})
    if door == "drop":
        drop(home, "in.log.gz", gzip.compress(LINES.encode()))
    if door == "bucket":
        tailrace("run", tailrace.bucket("a", harvest="head -2 in.log"), "--once")
        settings = {"inputs": {"bucket": "/a"}}
    tailrace.start("run", tailrace.bucket(redact=RULES, dedupe="message", **settings), "--once").wait()
    assert stored("/b") == stored("/b:raw") == RECORDS
    assert [each["text"] for each in stored("/b:rejects")] == ['{"user": {"card": "***"'] * (door != "bucket")
    assert files_with_secret(home / "data/b") == []


@pytest.mark.slow
def test_a_trial_shows_redacted_records(tailrace):
    tailrace.write("in.log", LINES)
    assert tailrace.records("test", tailrace.bucket(redact=RULES, harvest="head -2 in.log")) == RECORDS


@pytest.mark.slow
def test_stderr_is_redacted_in_the_log_and_for_on_failure_however_it_is_cut(tailrace, home):
    program = f"""import sys, time
for padding in (20_000, 2_000_000, 0):
    print("x" * padding, "password=", end="", file=sys.stderr, flush=True)
    time.sleep(0.2)
    print("{SECRET}", file=sys.stderr)
sys.exit(1)"""
    script = tailrace.write("fail.py", f"#!{sys.executable}\n{program}")
    told = {"file": str(home / "told.jsonl")}
    path = tailrace.bucket(redact=RULES, harvest={"local_script_url": str(script)}, on_failure=told)
    assert SECRET not in tailrace("run", path, "--once", status=1).stderr
    assert "x" * 20_000 + " password=***" in messages("/b:log")
    assert "password=***" in (home / "told.jsonl").read_text()
    assert files_with_secret(home) == []


@pytest.mark.slow
def test_unfinished_input_is_in_no_cursor_and_is_redacted_after_a_restart(tailrace, home):
    log = tailrace.write("a.log", f"START one\nSTART two\n password={SECRET}\n more password={SECRET}")
    tailrace.write("b.csv", f"name,password={SECRET}\nann,1\n")
    multiline = {"start": "^START", "timeout": "1h"}
    path = tailrace.bucket(redact=RULES, inputs=[{"file": "a.log", "multiline": multiline}, {"file": "b.csv"}])
    run = tailrace.start("run", path)
    eventually(lambda: len(stored("/b")) == 2)
    run.kill()
    run.wait()
    assert files_with_secret(home) == []
    with log.open("a") as file:
        file.write("-and-on\n")
    tailrace("run", path, "--once")
    assert stored("/b")[2:] == [{"message": "START two\n password=***\n more password=***"}]
    assert files_with_secret(home) == []


@pytest.mark.slow
def test_a_followed_file_leaves_no_text_behind_once_retention_has_removed_its_records(tailrace, home):
    tailrace.write("a.csv", f"name,{SECRET}\nann,{SECRET}\n")
    tailrace.write("a.log", f"{SECRET}\n")
    inputs = [{"file": "a.csv"}, {"file": "a.log"}]
    tailrace("run", tailrace.bucket(inputs=inputs), "--once")
    assert files_with_secret(home)
    path = tailrace.bucket(inputs=inputs, retention="1s")
    eventually(lambda: tailrace("run", path, "--once") and not stored("/b"))
    assert files_with_secret(home) == []


@pytest.mark.slow
def test_a_dropped_table_that_a_kill_interrupts_is_in_no_progress_and_counts_once(tailrace, home):
    count = 150_000
    drop(home, "a.csv", "".join(["n,user.card\n", *(f"{n},{SECRET * 20}\n" for n in range(count))]).encode())
    run = tailrace.start("run", tailrace.bucket(redact=RULES))
    eventually(lambda: list(home.glob("**/raw/**/*.zst")))
    run.kill()
    run.wait()
    assert {path.name for path in files_with_secret(home)} <= {"a.csv"}
    tailrace("run", "b.json", "--once")
    assert stored("/b") == [{"n": str(n), "user.card": "***"} for n in range(count)]
    assert files_with_secret(home) == []


@pytest.mark.slow
def test_a_file_that_is_set_aside_keeps_its_text_without_the_secrets(tailrace, home):
    drop(home, "cut.gz", gzip.compress(LINES.encode())[:-6])
    drop(home, "latin.csv", f"name,User.Card\nRené,{SECRET}\n{SECRET}\n".encode("latin-1"))
    tailrace("run", tailrace.bucket(redact=RULES), "--once", status=1)
    assert {path.name: path.read_bytes().decode() for path in home.glob("**/failed/*/*")} == {
        "cut.gz": 'login password=*** ok\n{"user": {"card": "***"}}\n{"user": {"card": "***"\n',
        "latin.csv": "name,User.Card\nRen\\xe9,***\n***\n",
    }
    assert files_with_secret(home) == []


@pytest.mark.slow
def test_records_that_differ_only_in_a_redacted_value_are_not_duplicates(tailrace):
    script = "printf 'password=a\\npassword=b\\nplain\\nplain\\n'"
    tailrace("run", tailrace.bucket(redact=RULES, dedupe="message", harvest=script), "--once")
    assert messages("/b") == ["password=***", "password=***", "plain"]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"redact": {"pattern": "(?<=a)b"}}, "no lookaround"),
        ({"redact": {"pattern": "a*"}}, "matches empty text"),
        ({"redact": {"pattern": "a", "field": "b"}}, "either a pattern or a field"),
        ({"redact": {"pattern": "a", "with": r"\1"}}, "has no group 1"),
        ({"redact": {"field": "user"}, "dedupe": "user.id"}, "redacted before dedupe could read it"),
    ],
)
def test_a_rule_that_cannot_work_is_refused(tailrace, settings, cause):
    assert cause in tailrace("check", tailrace.write("b.json", json.dumps({"inputs": []} | settings)), status=2).stderr
