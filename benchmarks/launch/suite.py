"""A dry run, beside what Lemur pays before it loads anything: Clojure starting and printing a line."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import TAILRACE, WORK, Bench, Contender

HERE = Path(__file__).parent
# The cache is the only place for bytecode, as where the packages are read-only.
ENVIRONMENT = {"PYTHONDONTWRITEBYTECODE": "1", "XDG_CACHE_HOME": str(WORK / "launch-cache")}
ARGUMENTS = ["--num-days", "30", "extra"]
EXPECTED = [
    ["--days", "30", "extra", "s3://reports/runs/weekly/1/data"],
    ["--title", "REPORTS", "s3://reports/runs/weekly/1/data", "by host"],
]
DEFINITIONS = [
    ("YAML", "plain.yaml", 1.0),
    ("Clojure without code", "plain.clj", 1.0),
    ("Clojure with functions, validators and hooks, after its first run", "with_code.clj", 1 / 2.5),
]


def run(bench: Bench) -> None:
    if not shutil.which("clojure"):
        sys.exit("The launch suite needs Debian's clojure package.")
    for title, file, target in DEFINITIONS:
        command = [TAILRACE, "launch", "dry-run", "--json", HERE / file, *ARGUMENTS]
        first_run = subprocess.run(command, env=os.environ | ENVIRONMENT, stdout=subprocess.PIPE, check=True)
        if [step["args"] for step in json.loads(first_run.stdout)["steps"]] != EXPECTED:
            sys.exit(f"{file} does not give the arguments that the other definitions give")
        bench.compare(
            f"Launch: dry-run of {title}",
            Contender("tailrace", command, env=ENVIRONMENT),
            Contender("Clojure printing a line", ["clojure", "-e", '(println "hello")'], target=target),
        )
