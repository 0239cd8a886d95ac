"""The real logrotate moves a log to another folder while the bucket is stopped."""

import subprocess

import pytest

from tailrace.connectors.files import follower
from tests.connectors.support import append
from tests.records.tracking.support import run_inputs_once
from tests.support import needs_program

LOGROTATE = "/usr/sbin/logrotate"
WAYS = pytest.mark.parametrize(
    "way", ["create", "create\ncompress", "copytruncate", "copytruncate\ncompress\ndelaycompress"]
)

pytestmark = needs_program(LOGROTATE)


class RotatedLog:
    def __init__(self, tailrace, make_bucket, olddir, way):
        self.bucket = make_bucket(inputs=[{"file": "var/logs/app.log"}])
        self.path = tailrace.write("var/logs/app.log", "")
        self.olddir = self.path.parent / olddir
        self.olddir.mkdir(parents=True)
        self._config = tailrace.write("logrotate.conf", f"{self.path} {{\nrotate 2\nolddir {olddir}\n{way}\n}}\n")
        self.written = []

    def write(self):
        lines = [f"line {len(self.written) + number}" for number in range(10)]
        append(self.path, "".join(f"{line}\n" for line in lines))
        self.written += lines

    def rotate(self):
        subprocess.run([LOGROTATE, "--force", "--state", f"{self._config}.state", self._config], check=True)

    def read(self):
        run_inputs_once(self.bucket)
        return self.bucket.messages()


@WAYS
@pytest.mark.parametrize("olddir", ["old", "../old"])
def test_an_olddir_below_or_beside_the_log_loses_and_repeats_nothing(tailrace, make_bucket, olddir, way):
    log = RotatedLog(tailrace, make_bucket, olddir, way)
    log.write()
    log.read()
    for rotations in (1, 1, 2):
        for _ in range(rotations):
            log.write()
            log.rotate()
        log.write()
        assert log.read() == log.written
    assert log.bucket.messages("log") == []


@WAYS
@pytest.mark.parametrize("is_forgotten", [False, True])
def test_a_file_that_went_far_away_is_named_and_is_not_read_again_when_it_turns_up(
    tailrace, make_bucket, monkeypatch, way, is_forgotten
):
    log = RotatedLog(tailrace, make_bucket, "../../archive/app", way)
    log.write()
    log.read()
    log.write()
    log.rotate()
    log.write()
    assert log.read() == log.written[:10] + log.written[20:]
    [warning] = log.bucket.messages("log")
    assert "var/logs/app.log was deleted, truncated or moved away after 70 bytes were read" in warning
    if is_forgotten:
        monkeypatch.setattr(follower, "_FORGET_LOST_AFTER_MS", -1)
        log.read()

    log.rotate()
    log.olddir.rename(log.path.with_name("old"))
    log.read()
    late = [] if is_forgotten else log.written[10:20]
    assert log.read() == log.written[:10] + log.written[20:] + late


def test_another_programs_rotations_are_not_taken_for_a_lost_file(tailrace, make_bucket):
    log = RotatedLog(tailrace, make_bucket, "old", "create")
    log.write()
    log.read()
    tailrace.write("var/other/app.log", "")
    tailrace.write("var/other/app.log.1", log.path.read_text() + "theirs\n")
    log.path.unlink()
    assert log.read() == log.written
