"""Whatever happens to a log, a bucket and `stream --state` each read every line once."""

import gzip
from random import Random

import pytest

from tailrace.errors import TailraceError
from tests.records.tracking.support import BucketDoor, CommandDoor, Log, ReaderDoor

LONG_BANNER = [f"banner line {number:0100}" for number in range(40)]  # longer than a fingerprint's samples
DOORS = pytest.mark.parametrize("door", [BucketDoor, ReaderDoor, pytest.param(CommandDoor, marks=pytest.mark.slow)])
SCENARIOS = {
    "rename": "write read write rename write",
    "rename twice": "write read write rename write rename write",
    "copytruncate": "write read write copytruncate write",
    "copy": "write write read write copy write",
    "copy, then rename": "write read copy read rename write",
    "copy, then truncate": "write read copy write read truncate write",
    "copy, then delete": "write read copy write read delete write",
    "compress": "write read write rename compress write read rename",
    "compress a large log": "grow read grow rename compress write",
    "delete": "write read delete write",
    "truncate": "write read truncate write write",
}


def play(log, door, actions):
    for action in [*actions.split(), "read"]:
        if action == "read":
            is_right = door.read() == log.written  # pytest would take long to show how such long lines differ
            assert is_right, actions
        else:
            getattr(log, action)()


@DOORS
@pytest.mark.parametrize("actions", SCENARIOS.values(), ids=SCENARIOS)
def test_each_line_is_read_once_though_every_file_has_the_same_first_line(tmp_path, door, actions):
    play(Log(tmp_path, ["started"]), door(tmp_path), actions)


@DOORS
def test_a_half_written_last_line_is_completed_in_the_rotated_file(tmp_path, door):
    log, door = Log(tmp_path), door(tmp_path)
    with log.path.open("wb", buffering=0) as writer:
        writer.write(b"one\ntw")
        assert door.read() == ["one"]
        log.rename()
        writer.write(b"o\n")
    log.path.write_text("three\n")
    assert door.read() == ["one", "two", "three"]


@pytest.mark.parametrize("door", [BucketDoor, ReaderDoor])
def test_a_half_written_archive_of_a_log_that_is_gone_is_not_taken_for_a_new_file(tmp_path, door):
    log, door = Log(tmp_path), door(tmp_path)
    lines = [Random(seed).randbytes(1000).hex() for seed in range(400)]
    log.path.write_text("".join(f"{line}\n" for line in lines[:-1]))
    door.read()
    whole, archive = gzip.compress(log.path.read_bytes() + f"{lines[-1]}\n".encode(), 1), tmp_path / "logs/app.log.1.gz"
    archive.write_bytes(whole[:-9000])
    log.delete()
    with pytest.raises(TailraceError, match="damaged or cut short"):
        door.read()
    archive.write_bytes(whole)
    assert door.read() == lines


# Lines that are deleted or truncated before a read are lost. A plain copy is known as one once a read has seen it.
STEPS = [
    *["write", "write", "grow", "read", "rename", "copytruncate", "compress"],
    *["read copy write read", "read delete", "read truncate"],
]
GLOBS = [["app.log"], ["app.log*"], ["app.log", "app.log.*"], ["*.gz", "app.log"]]


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("door", [BucketDoor, ReaderDoor])
def test_random_rotations_and_restarts_give_each_line_once_and_in_order(tmp_path, door, seed):
    random = Random(seed)
    log = Log(tmp_path, random.choice([[], ["header"], LONG_BANNER]))
    actions = " ".join(["write read", *random.choices(STEPS, k=10)])
    play(log, door(tmp_path, random.choice(GLOBS)) if door is BucketDoor else door(tmp_path), actions)
