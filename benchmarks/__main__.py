"""Run Tailrace beside its peers: python -m benchmarks [SUITE...] [--repeats N] [--scale S]"""

import argparse
import compileall
from importlib import import_module
from pathlib import Path

import tailrace
from benchmarks.harness import Bench

SUITES = ["stream", "collect", "harvest", "launch", "service", "spark_stream", "survey"]

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}; all by default")
parser.add_argument("--repeats", type=int, default=3, help="runs of each contender; the median counts")
parser.add_argument("--scale", type=float, default=1.0, help="the size of the inputs, as a share of the usual")
options = parser.parse_args()
if unknown := set(options.suites) - set(SUITES):
    parser.error(f"no such suite: {', '.join(unknown)}")

# pip compiles what it installs, peers included, but not a checkout that it only links to.
compileall.compile_dir(Path(tailrace.__file__).parent, quiet=1)
for suite in options.suites or SUITES:
    import_module(f"benchmarks.{suite}.suite").run(Bench(options.repeats, options.scale))
