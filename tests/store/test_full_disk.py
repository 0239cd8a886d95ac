"""A disk with 0 bytes free, and a home that cannot be written. Both are real mounts, made with bubblewrap."""

import os
import signal
import subprocess
import sys
from contextlib import closing, suppress
from functools import wraps

import pytest

from tailrace.clock import DAY_MS, day_of, now_ms
from tailrace.config.home import tailrace_home
from tailrace.store.change import Change, make_frame
from tailrace.store.writer import Store
from tests.service.server import Service
from tests.support import COMMAND, ROOT, eventually, json_lines, messages, needs_program, stored

pytestmark = [pytest.mark.slow, needs_program("bwrap")]

_RUN_INSIDE = """
import pathlib, sys
from tests.store import test_full_disk
from tests.support import Tailrace
getattr(test_full_disk, sys.argv[1]).__wrapped__(Tailrace(pathlib.Path(sys.argv[2])))
"""


def on_a_small_disk(test):
    """Run the test in a process whose home is a file system of 20 MB."""

    @wraps(test)
    def outside(tailrace):
        mounts = ["--dev-bind", "/", "/", "--size", "20000000", "--tmpfs", tailrace_home()]
        sandbox = ["bwrap", *mounts, "--unshare-pid", "--proc", "/proc", "--die-with-parent"]
        command = [*sandbox, sys.executable, "-c", _RUN_INSIDE, test.__name__, tailrace.folder]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=200)
        assert done.returncode == 0, done.stderr

    return outside


def fill_disk():
    """Wait until the indexes are closed first, as closing one frees its write-ahead log."""
    eventually(lambda: not list(tailrace_home().rglob("index.sqlite-shm")))
    with suppress(OSError), (tailrace_home() / "filler").open("ab", buffering=0) as file:
        while True:
            file.write(bytes(4096))
    assert os.statvfs(tailrace_home()).f_bavail == 0


def make_room():
    (tailrace_home() / "filler").unlink()


@on_a_small_disk
def test_reading_works_and_a_signal_stops_the_bucket(tailrace):
    tailrace("run", tailrace.bucket(harvest="echo a"))
    fill_disk()
    assert tailrace.records("cat", "/b") == [{"message": "a"}]
    assert tailrace.records("query", 'FROM "/b"', env=os.environ | {"TMPDIR": str(tailrace_home())}) == stored("/b")
    assert "Done" in tailrace("logs", "/b").stdout
    tailrace("verify", "/b")
    assert "the disk is full" in tailrace("run", "--once", "b.json", status=1).stderr

    process = tailrace.start("run", tailrace.bucket(harvest="echo b; sleep 100"), stderr=subprocess.PIPE)
    assert any("the disk is full" in line for line in process.stderr)
    process.send_signal(signal.SIGTERM)
    assert process.wait(20) == 1
    assert "Traceback" not in process.stderr.read()


@on_a_small_disk
def test_retention_frees_room_and_says_what_it_deleted(tailrace):
    old_ms = now_ms() - 3 * DAY_MS
    noise = b"".join(b'{"message":"%s"}\n' % os.urandom(500).hex().encode() for _ in range(4000))
    with closing(Store("/b")) as store:
        store.commit(Change([make_frame("records", noise, 4000, old_ms)]))
    fill_disk()
    tailrace("run", tailrace.bucket(harvest="echo new", retention="1d"))
    assert messages("/b") == ["new"]
    assert f"Deleted expired data that arrived on {day_of(old_ms)}: 4,000 records." in messages("/b:log")


@on_a_small_disk
def test_a_served_bucket_fails_is_heard_of_recovers_and_can_be_purged(tailrace):
    def state():
        return admin.status("/b")["state"]

    log, told = tailrace.write("in.log", "a\n"), tailrace.folder / "told"
    service = Service(tailrace)
    tailrace.bucket("served/b", inputs=[{"file": str(log)}], on_failure=[{"file": str(told)}])
    admin = service.start().admin
    eventually(lambda: messages("/b"))

    for lines in ("a\nb\n", "a\nb\nc\n"):
        fill_disk()
        with log.open("a") as file:
            file.write(lines[-2:])
        eventually(lambda: state() == "failing")
        assert "the disk is full" in eventually(lambda: told.exists() and told.read_text())
        printed = tailrace.records("cat", "/b", "--server", service.url, "--token", admin.token)
        assert [record["message"] for record in printed] == lines.split()[:-1]
        if "c" not in lines:
            make_room()
            eventually(lambda: state() == "running" and messages("/b") == ["a", "b"])

    admin("DELETE", "/api/records/b")
    assert stored("/b") == []
    service.process.terminate()
    service.process.wait(20)
    assert "Traceback" not in service.log, service.log


@on_a_small_disk
def test_the_post_that_meets_a_full_disk_is_answered(tailrace):
    service = Service(tailrace)
    tailrace.bucket("served/b", description="Takes posts")
    admin = service.start().admin
    admin.post("/b", {"n": 1})
    fill_disk()
    assert "disk is full" in admin.post("/b", {"n": 2}, status=503)["error"]
    service.process.terminate()
    service.process.wait(20)
    assert "Traceback" not in service.log, service.log


@pytest.mark.parametrize("state", ["stopped", "killed", "killed, without shared memory"])
def test_a_read_only_home_can_be_read(tailrace, home, tmp_path, state):
    with closing(Store("/b", tmp_path)) as store:
        store.commit(Change([make_frame("records", b'{"n":1}\n', 1, now_ms())]))
        if state == "stopped":
            store.close_index()
        subprocess.run(["cp", "-a", tmp_path / "data", home], check=True)
    if "without" in state:
        (home / "data/b/managed_bucket/index.sqlite-shm").unlink()
    script = """$0 cat /b && $0 query 'FROM "/b"' && $0 logs /b && $0 verify /b"""
    command = ["bwrap", "--dev-bind", "/", "/", "--ro-bind", home, home, "bash", "-c", script, COMMAND]
    assert json_lines(subprocess.check_output(command)) == [{"n": 1}] * 2
