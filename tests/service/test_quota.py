"""A sandboxed script that fills the disk is stopped, wherever it writes."""

import pytest

from tailrace.harvest.quota import quota_bytes
from tests.support import eventually, needs_program

pytestmark = [needs_program("bwrap"), pytest.mark.usefixtures("shared_service")]

# Allocating is quicker than writing, and the loop ends by itself if no quota stops it.
FILL = "trap '' TERM; for n in $(seq 15); do fallocate -l 100M {}; sleep 0.05; done; sleep 600"


def last_ending(editor, runs=1):
    eventually(lambda: len(editor.runs("/team/a")) >= runs)
    return max(editor.runs("/team/a"), key=lambda run: run["started"])["ending"]


def test_a_small_disk_is_never_filled():
    assert quota_bytes(1 << 30, used=0, free=100 << 30) == 1 << 30
    assert quota_bytes(1 << 30, used=60 << 20, free=40 << 20) == 50 << 20
    assert quota_bytes(None, used=0, free=100 << 30) == 50 << 30
    assert quota_bytes(1 << 30, used=4096, free=0) > 4096


@pytest.mark.slow
@pytest.mark.parametrize(
    "place",
    [
        '"$A2_BUCKET_HDFS_PATH/managed_bucket/import/temp/$n"',
        '"$TAILRACE_CURSOR_FILE.$n"',
        "x; exec {held}<x; rm x",
    ],
)
def test_every_place_counts_towards_the_quota(editor, place):
    editor.put("/team/a", harvest={"script": FILL.format(place), "watchdog_enabled": False})
    assert "disk quota is" in last_ending(editor)


@pytest.mark.slow
def test_a_script_over_its_quota_stays_stopped_until_it_is_edited_to_clean_up(editor):
    editor.put("/team/b", harvest="echo up; sleep 600")
    editor.put("/team/a", harvest="echo kept > state; " + FILL.format("big$n"))
    assert last_ending(editor, runs=2).startswith("was not started: its bucket's scratch")
    assert [editor.status(name)["state"] for name in ["/team/a", "/team/b"]] == ["failing", "running"]
    assert editor.runs("/team/b") == []
    editor.put("/team/a", harvest="rm big*; cat state")
    assert eventually(lambda: editor.messages("/team/a")) == ["kept"]
    eventually(lambda: editor.status("/team/a")["state"] != "failing")


def test_no_file_can_be_larger_than_the_quota_without_a_grant(admin, editor):
    script = "truncate -s 1025M x 2>&- && echo allowed || echo refused"
    assert editor.output_of("/team/a", script).endswith("refused")
    admin("POST", "/api/grants/team/b?grant=limits")
    assert editor.output_of("/team/b", script) == "allowed"
