"""Writes a `stream --state` folder and its logs, for later versions to continue.

    python -m tests.records.tracking.keep_state PATH_OF_TAILRACE

Run it once for each new format version. An archive that is in `kept/` is never made again.
"""

import gzip
import json
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.support import COMMAND, json_lines

KEPT = Path(__file__).with_name("kept")
MOUNT_POINT = "/srv/shop"
"""Cursors hold absolute paths, so the folder is mounted here whenever it is used."""


def numbered(log, start, stop):
    return "".join(f"{log} {number:060}\n" for number in range(start, stop))


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def compress(path, name):
    path.with_name(name).write_bytes(gzip.compress(path.read_bytes()))
    path.unlink()


def read_logs(folder, command=COMMAND):
    """The records that one more run finds in `logs/`."""
    logs = sorted(f"logs/{path.name}" for path in (folder / "logs").iterdir())
    mounted = ["bwrap", "--dev-bind", "/", "/", "--tmpfs", "/srv", "--bind", folder, MOUNT_POINT]
    stream = [command, "stream", "same.js", *logs, "--state", "state", "--once"]
    done = subprocess.run([*mounted, "--chdir", MOUNT_POINT, *stream], capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    return json_lines(done.stdout)


def fill(folder, command):
    (folder / "same.js").write_text("function enrich() {}\n")
    (logs := folder / "logs").mkdir()
    (folder / "away").mkdir()
    for log in ("renamed", "compressed", "away", "truncated"):
        (logs / f"{log}.log").write_text(numbered(log, 0, 100))
    (logs / "half.log").write_text("whole\nhal")
    (logs / "large.log").write_text(numbered("large", 0, 3000) + "large hal")  # read in input splits
    (logs / "table.csv").write_text('name,note\nann,one\nbob,"two\n')
    read_logs(folder, command)

    for log in ("renamed", "compressed", "away", "truncated"):
        append(logs / f"{log}.log", numbered(log, 100, 102))
    (logs / "renamed.log").rename(logs / "renamed.log.1")
    compress(logs / "compressed.log", "compressed.log.1.gz")
    (logs / "away.log").rename(folder / "away/away.log.1")
    (logs / "truncated.log.1").write_bytes((logs / "truncated.log").read_bytes())
    for log in ("renamed", "compressed", "away", "truncated"):
        (logs / f"{log}.log").write_text(numbered(log, 200, 202))
    read_logs(folder, command)


def _without_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        fill(Path(scratch), sys.argv[1])
        version = json.loads(Path(scratch, "state/manifest.json").read_text())["format"]
        with tarfile.open(KEPT / f"format-{version}.tar.gz", "x:gz") as archive:
            archive.add(scratch, ".", filter=_without_owner)
