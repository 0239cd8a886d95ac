"""Writes a published day and a catalogue cache for later releases to open: python -m tests.collect.keep_day PYTHON NAME

PYTHON is the interpreter of the release to keep. An archive that is in `kept/` is never made again.
"""

import os
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

KEPT = Path(__file__).with_name("kept")
MOUNT_POINT = "/srv/shop"
"""Fingerprints cover absolute paths, so the folder is mounted here whenever it is used."""

# Fingerprints also cover Tailrace's version and each file's change time, which no archive can restore. Both are pinned.
LAUNCHER = """
import os, runpy, tailrace

def pinned(stat):
    def call(*args, **options):
        fields, extra = stat(*args, **options).__reduce__()[1]
        return os.stat_result(fields, extra | {"st_ctime_ns": extra["st_mtime_ns"]})
    return call

os.stat, os.lstat, tailrace.__version__ = pinned(os.stat), pinned(os.lstat), "kept"
runpy.run_module("tailrace", run_name="__main__")
"""

# This uses every class of settings, since a fingerprint covers their names.
COLLECTION = """
catalogues:
  owners: {path: owners, key: net, columns: {owner: owner}}
streams:
  Web:
    path: logs/{yyyy}-{mm}-{dd}.json
    columns:
      net: {from: ip, replace: {pattern: '^ip-', by: ''}, split: {at: ., take: 0}}
      bytes: {type: int}
    join: {catalogue: owners, key: net}
    where: {bytes: {min: 1}}
    group_by: owner
    totals: {bytes: {sum: bytes}}
"""


def collect(folder, python=sys.executable):
    """Run `collect --changed --verbose` with the folder at `MOUNT_POINT`."""
    mounted = ["bwrap", "--dev-bind", "/", "/", "--tmpfs", "/srv", "--bind", folder, MOUNT_POINT]
    mounted += ["--chdir", MOUNT_POINT, "--setenv", "TAILRACE_HOME", f"{MOUNT_POINT}/home"]
    flags = ["--date", "2017-04-12", "--fout", "out", "--workers", "1", "--changed", "--verbose"]
    command = [*mounted, python, "-c", LAUNCHER, "collect", "web.yaml", *flags]
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stderr
    return done


def write_inputs(folder):
    files = {f"owners/{net:02}.csv": f"net,owner\n{net},owner{net}\n" for net in range(40)}  # enough to be cached
    files["owners/00.csv"] += "broken\n"
    files["logs/2017-04-12.json"] = '{"ip": "ip-7.1", "bytes": 5}\n{"ip": "7.2", "bytes": 6}\n{"broken\n'
    for name, text in (files | {"web.yaml": COLLECTION}).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
        os.utime(folder / name, (an_hour_ago := int(time.time()) - 3600, an_hour_ago))


def _ownerless(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write_inputs(Path(scratch))
        collect(scratch, sys.argv[1])
        with tarfile.open(KEPT / f"{sys.argv[2]}.tar.gz", "x:gz") as archive:
            archive.add(scratch, ".", filter=_ownerless)
