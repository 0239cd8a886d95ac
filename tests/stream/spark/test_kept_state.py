"""A Spark `--state` folder of an earlier release opens, and its stream continues. See `local/keep_state.py`."""

import json

import pytest

from tests.stream.local.keep_state import (
    SPARK_ARCHIVE,
    SPARK_ARGS,
    add_settled_file,
    extract,
    orders,
    run_mounted,
    window_counts,
)
from tests.support import json_lines, needs_program

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900), needs_program("bwrap")]


def test_key_groups_taken_files_and_outputs_continue(tmp_path, local_spark):
    extract(SPARK_ARCHIVE, tmp_path)
    taken = tmp_path / "state/tailrace-spark/files.json"
    for name, version in json.loads(taken.read_text())["versions"].items():  # extracting changed the files' inodes
        taken.write_text(taken.read_text().replace(version.split()[0], str((tmp_path / name).stat().st_ino)))
    add_settled_file(tmp_path / "in/3.jsonl", orders("Lyon 09:30", "Oslo 09:31", "Bern 10:00"))

    run_mounted(tmp_path, *SPARK_ARGS, "--final", status=0)

    assert window_counts(tmp_path) == [
        (8, "Lyon", 2), (8, "Oslo", 1), (9, "Bern", 1), (9, "Lyon", 3), (9, "Oslo", 2), (10, "Bern", 1)
    ]  # fmt: skip
    assert [reject["source"] for reject in json_lines((tmp_path / "rejects.jsonl").read_text())] == ["in/1.jsonl"]
