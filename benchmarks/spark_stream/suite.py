"""Stream on Spark, once warm, beside the embedded engine on the same cores. The outputs must be the same bytes."""

import hashlib
import os
import shutil
import statistics
import sys
import time
from pathlib import Path

import tailrace
from benchmarks.harness import TAILRACE, WORK, Bench, Contender, timed
from benchmarks.stream import make_events
from benchmarks.stream.suite import HERE as SCRIPTS
from benchmarks.stream.suite import input_of
from tailrace.spark.session import open_spark
from tailrace.spark.target import choose_target

SCRATCH = WORK / "spark-stream"
FILE, PARTS, FOLLOWED, STATE = (SCRATCH / name for name in ("out", "parts", "followed", "state"))
TARGET = 1 / 3

SLIDING = {"window": {"size": "5m", "slide": "1m"}}
FOLLOWING = {"inputs": FOLLOWED, "state": STATE, "reset_state": True, "once": True}
WORKLOADS = [
    # the script, its flags, and the ways to run it on Spark
    ("enrich", [], {"to a folder of parts": {"output": f"{PARTS}/"}, "to one file": {}}),
    ("count", [], {"as a batch": {}, "Structured Streaming": FOLLOWING}),
    ("sliding", ["--window", "5m", "--slide", "1m"], {"as a batch": SLIDING}),
]


def run(bench: Bench) -> None:
    count = int(4_000_000 * bench.scale)
    events = input_of(make_events.even, count)
    shutil.rmtree(SCRATCH, ignore_errors=True)
    FOLLOWED.mkdir(parents=True)
    (FOLLOWED / events.name).symlink_to(events)
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    with open_spark(choose_target("local[*]"), "benchmark", []) as spark:
        for name, flags, ways in WORKLOADS:
            script = SCRIPTS / f"{name}.js"
            embedded = Contender("embedded", [TAILRACE, "stream", script, events, "-o", FILE, *flags], prepare=clear)
            usual = {"script": script, "inputs": events, "output": FILE, "master": spark.session}
            seconds = race(embedded, {way: usual | options for way, options in ways.items()}, bench.repeats)
            figures = {way: figure(count, taken, seconds["embedded"]) for way, taken in seconds.items()}
            bench.report(f"stream on Spark: {name}, {count:,} events", figures)
    shutil.rmtree(SCRATCH)


def race(embedded: Contender, ways: dict[str, dict], repeats: int) -> dict[str, float]:
    """The median seconds of each. The first turn is not counted: it warms Spark up and checks its output."""
    timed(embedded)
    expected = digest()
    for way, options in ways.items():
        timed_on_spark(options)
        if digest() != expected:
            sys.exit(f"the output of Spark ({way}) differs from the embedded engine's")
    turns = [[timed(embedded), *map(timed_on_spark, ways.values())] for _ in range(max(repeats - 1, 1))]
    return dict(zip(["embedded", *ways], map(statistics.median, zip(*turns, strict=True)), strict=True))


def timed_on_spark(options: dict) -> float:
    clear()
    os.sync()
    start = time.perf_counter()
    tailrace.run_stream(**options)
    return time.perf_counter() - start


def figure(count: int, seconds: float, embedded: float) -> str:
    share = "" if seconds is embedded else f"  {embedded / seconds:.2f} of the embedded rate (target {TARGET:.2f})"
    return f"{seconds:6.2f} s  {count / seconds / 1000:5,.0f}k records/s{share}"


def clear() -> None:
    FILE.unlink(missing_ok=True)
    shutil.rmtree(PARTS, ignore_errors=True)


def digest() -> str:
    whole = hashlib.sha256()
    paths: list[Path] = sorted(PARTS.glob("part-*")) or [FILE]
    for path in paths:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: whole)
    return whole.hexdigest()
