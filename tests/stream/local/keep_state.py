"""Writes `--state` folders for later releases to continue: python -m tests.stream.local.keep_state COMMAND

COMMAND is the `tailrace` of the release that writes them. An archive that is in `kept/` is never made again.
"""

import gzip
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.support import COMMAND

MOUNT_POINT = "/srv/shop"
"""A state holds absolute paths, so its folder is mounted here whenever it is used."""
LOCAL_ARCHIVE = Path(__file__).parent / "kept/format-1.tar.gz"
SPARK_ARCHIVE = Path(__file__).parent.parent / "spark/kept/format-1.tar.gz"

SCRIPT = "function map(json) { const r = JSON.parse(json); return {mapKey: r.shop, time: r.ts}; }\n"
FLAGS = ["--window", "1h", "--state", "state", "--output", "counts.jsonl", "--rejects", "rejects.jsonl", "--once"]
LOCAL_ARGS = ["old.jsonl.gz", "a.jsonl", "b.jsonl", "c.csv"]
SPARK_ARGS = ["in", "--master", "local[2]", "--workers", "2"]
BROKEN = '{"broken\n'


def orders(*sales):
    """Each sale is a shop and a time, such as "Lyon 09:00"."""
    return "".join(
        json.dumps({"shop": shop, "ts": f"2025-03-03T{at}:00Z"}) + "\n" for shop, at in map(str.split, sales)
    )


def run_mounted(folder, *args, status, command=COMMAND):
    mounted = [
        "bwrap",
        "--dev-bind",
        "/",
        "/",
        "--tmpfs",
        "/srv",
        "--bind",
        folder,
        MOUNT_POINT,
        "--chdir",
        MOUNT_POINT,
    ]
    words = [*mounted, command, "stream", "count.js", *args, *FLAGS]
    done = subprocess.run(words, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert done.returncode == status, done.stderr
    return done


def add_settled_file(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    os.utime(path, (0, 0))


def extract(archive_path, folder):
    with tarfile.open(archive_path) as archive:
        archive.extractall(folder, filter="data")


def window_counts(folder):
    """Each result as (the hour that its window starts at, shop, count)."""
    results = map(json.loads, (folder / "counts.jsonl").read_text().splitlines())
    return [(result["start"] // 3_600_000 % 24, result["key"], result["value"]) for result in results]


def _fill_local(folder, command):
    """Leaves the 09:00 window open, and a.jsonl and b.jsonl each read up to half a line."""
    (folder / "old.jsonl.gz").write_bytes(gzip.compress(orders("Lyon 08:00", "Oslo 08:10").encode()))
    (folder / "a.jsonl").write_text(
        orders("Lyon 08:30") + BROKEN + orders("Lyon 09:05", "Lyon 09:06", "Lyon 09:20")[:-9]
    )
    (folder / "b.jsonl").write_text(orders("Oslo 09:07", "Zürich 09:08", "Oslo 09:21")[:-9])
    (folder / "c.csv").write_text("shop,ts\n" + "".join(f"Bern,2025-03-03T09:1{n}:00Z\n" for n in range(3)))
    run_mounted(folder, *LOCAL_ARGS, status=1, command=command)


def _fill_spark(folder, command):
    """Leaves the 09:00 window open in two key groups."""
    add_settled_file(folder / "in/1.jsonl", orders("Lyon 08:00", "Oslo 08:10", "Lyon 08:30") + BROKEN)
    add_settled_file(folder / "in/2.jsonl", orders("Lyon 09:05", "Oslo 09:07", "Bern 09:08", "Lyon 09:09"))
    run_mounted(folder, *SPARK_ARGS, status=1, command=command)


def _ownerless(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    for path, fill in (LOCAL_ARCHIVE, _fill_local), (SPARK_ARCHIVE, _fill_spark):
        if not path.exists():
            with tempfile.TemporaryDirectory() as scratch:
                Path(scratch, "count.js").write_text(SCRIPT)
                fill(Path(scratch), sys.argv[1])
                with tarfile.open(path, "x:gz") as archive:
                    archive.add(scratch, ".", filter=_ownerless)
