import json
import shutil
import subprocess
import sys
from datetime import UTC, datetime
from itertools import count

import pytest

from tailrace.fs.find import MissingInput, find_files
from tailrace.records.formats import zstd
from tests.fs.relay import http_error
from tests.support import eventually, json_lines, stored

pytestmark = pytest.mark.slow

EMIT = 'for n in $(seq $FROM $((FROM + 2))); do echo "{\\"n\\": $n, \\"at\\": \\"2017-04-12T10:00:00Z\\"}"; done'


def archived(root, stream="records", field="n"):
    try:
        files = find_files([f"b/{stream}"], root)
    except MissingInput:
        return []
    return sorted(record[field] for file in files for record in json_lines(zstd.decompress(file.path.read_bytes())))


def bucket(tailrace, archive, start=0, **settings):
    harvest = {"script": EMIT, "args": {"FROM": str(start)}}
    return tailrace.bucket(harvest=harvest, archive=str(archive), time_field="at", **settings)


def test_the_records_of_two_nodes_meet_in_the_archive_and_collect_reads_them(site, remote, tmp_path, monkeypatch):
    for node, start in [("one", 0), ("two", 3), ("one", 6)]:
        monkeypatch.setenv("TAILRACE_HOME", str(tmp_path / node))
        site.tailrace("run", bucket(site.tailrace, remote, start), "--once")
    site.run({"S": {"path": f"{remote / 'b'}/records/{{yyyy}}/{{mm}}/{{dd}}", "columns": {"n": {"type": "int"}}}})
    assert sorted(map(int, site.values("S", "n"))) == archived(remote, "raw") == list(range(9))


@pytest.mark.parametrize("remote", ["s3"], indirect=True)
def test_a_segment_is_there_once_although_the_run_died_as_it_arrived(tailrace, remote, relay):
    uploads = count()

    def kill_before_it_hears(chunk):
        if b"ETag" in chunk and next(uploads) < 1:
            tailrace.started[-1].kill()
            return b""
        return None

    relay.on_answer = kill_before_it_hears
    assert tailrace.start("run", bucket(tailrace, remote), "--once").wait() == -9
    assert archived(remote, "raw") + archived(remote) == [0, 1, 2]
    tailrace("run", bucket(tailrace, remote, 3), "--once")
    assert archived(remote, "raw") == archived(remote) == list(range(6))


@pytest.mark.parametrize("remote", ["s3"], indirect=True)
def test_an_archive_that_is_down_delays_only_itself_and_retention_waits_for_it(tailrace, remote, relay):
    relay.on_request = lambda chunk: http_error(503)
    path = bucket(tailrace, remote, retention="1ms", outputs={"file": "out.jsonl"})
    assert "The archive: s3://" in tailrace("run", path, "--once", status=1).stderr
    assert len(stored("/b")) == len(json_lines((tailrace.folder / "out.jsonl").read_text())) == 3
    tailrace.start("run", tailrace.bucket(archive=str(remote), retention="1ms"))
    eventually(lambda: any("Trying again" in entry["message"] for entry in stored("/b:log")))
    assert len(stored("/b")) == 3
    relay.on_request = lambda chunk: None
    eventually(lambda: not stored("/b"))
    assert archived(remote) == [0, 1, 2]


def test_a_replay_replaces_what_it_rebuilt_but_expiry_and_a_purge_take_nothing(tailrace, tmp_path, home):
    def with_script(factor, **settings):
        script = f"function enrich(record) {{ record.n *= {factor}; return record; }}"
        return tailrace.bucket(archive="archive", stream={"script": script}, time_field="at", **settings)

    archive = tmp_path / "archive"
    tailrace("run", with_script(1, harvest={"script": EMIT, "args": {"FROM": "1"}}), "--once")
    tailrace("replay", with_script(10), "--date", f"2020-01-01..{datetime.now(UTC).date()}")
    tailrace("run", with_script(10, retention="1ms"), "--once")
    assert (stored("/b"), archived(archive), archived(archive, "raw")) == ([], [10, 20, 30], [1, 2, 3])
    tailrace("run", with_script(10), "--once")
    shutil.rmtree(home / "data")
    tailrace("run", bucket(tailrace, archive, 4), "--once")
    assert archived(archive) == [4, 5, 6, 10, 20, 30]


def test_an_archive_that_is_moved_or_spelled_otherwise_has_each_record_once(tailrace, tmp_path):
    tailrace("run", bucket(tailrace, "old"), "--once")
    (tmp_path / "old").rename(tmp_path / "moved")
    tailrace("run", bucket(tailrace, "moved", 3), "--once")
    assert archived(tmp_path / "moved") == list(range(6))
    script = "function enrich(record) { record.n += 10; return record; }"
    path = tailrace.bucket(archive="moved/../moved", stream={"script": script}, time_field="at")
    tailrace("replay", path, "--date", f"2020-01-01..{datetime.now(UTC).date()}")
    tailrace("run", path, "--once")
    tailrace("run", tailrace.bucket(archive="empty"), "--once")
    assert archived(tmp_path / "moved") == archived(tmp_path / "empty") == list(range(10, 16))


def test_a_segment_that_was_deleted_by_hand_is_reported_and_holds_up_no_others(tailrace, tmp_path, home):
    tailrace("run", tailrace.bucket(harvest="echo early"), "--once")
    tailrace("run", tailrace.bucket(archive="first"), "--once")
    for segment in list(home.rglob("*.jsonl.zst")):
        if "log" not in segment.parts:
            segment.unlink()
    assert "The archive lacks" in tailrace("run", bucket(tailrace, "archive"), "--once", status=1).stderr
    assert archived(tmp_path / "archive") == [0, 1, 2]


def test_a_slow_source_is_archived_each_hour_while_it_runs(tailrace, tmp_path):
    hurried = "from tailrace.pipeline import archive; archive._CHECK_INTERVAL_S, archive._HOUR_MS = 0.1, 1500"
    script = "for n in $(seq 60); do echo '{\"n\": '$n}; sleep 0.05; done; sleep 600"
    path = tailrace.bucket(harvest=script, archive="archive")
    command = [sys.executable, "-c", f"{hurried}; from tailrace.cli import main; main()", "run", path]
    tailrace.started.append(subprocess.Popen(command))
    eventually(lambda: archived(tmp_path / "archive") == list(range(1, 61)))
    assert len(find_files(["b/records"], tmp_path / "archive")) > 1


def test_a_trial_archives_nothing_and_a_wrong_archive_is_reported_with_its_line(tailrace, tmp_path):
    assert len(tailrace.records("test", bucket(tailrace, "archive"))) == 3
    assert not (tmp_path / "archive").exists()
    tailrace.write("c.json", json.dumps({"archive": "gs://logs", "harvest": "true"}, indent=1))
    assert "c.json:2: archive: gs:// paths are not supported" in tailrace("check", "c.json", status=2).stderr
