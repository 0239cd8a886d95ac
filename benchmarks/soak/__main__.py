"""Run harvest, stream, an output and collect through kills, damage, a full disk, clock steps and outages.

Then account for every record as stored, rejected or reported lost. The seed fixes the records and the plan of faults.
Where in its work a process is hit depends on the machine.
"""

import argparse
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.soak.trial import DISK, soak

_DISK_BYTES = 96 << 20

parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
parser.add_argument("--seed", type=int, default=random.randrange(1_000_000), help="a new one by default")
parser.add_argument("--kills", type=int, default=200)
parser.add_argument(
    "--sabotage", action="store_true", help="spoil input, positions and a table, to see the counts fail"
)
parser.add_argument("--is-confined", action="store_true", help=argparse.SUPPRESS)
options = parser.parse_args()

if options.is_confined:
    sys.exit(soak(options.seed, options.kills, sabotage=options.sabotage))
if not shutil.which("bwrap"):
    sys.exit("The soak needs bubblewrap, which gives it a small disk, a network and processes of its own.")

with tempfile.TemporaryDirectory(prefix="tailrace-soak-") as scratch:
    shutil.copytree(Path(__file__).with_name("pipeline"), scratch, dirs_exist_ok=True)
    confined = ["bwrap", "--dev-bind", "/", "/", "--unshare-pid", "--unshare-net", "--die-with-parent"]
    confined += ["--proc", "/proc", "--size", str(_DISK_BYTES), "--tmpfs", f"{scratch}/{DISK}", "--chdir", scratch]
    confined += ["--setenv", "PYTHONPATH", str(Path(__file__).parents[2])]
    again = [sys.executable, "-m", "benchmarks.soak", *sys.argv[1:], f"--seed={options.seed}", "--is-confined"]
    sys.exit(subprocess.run([*confined, *again]).returncode)
