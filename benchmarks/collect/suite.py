"""Collect: the CMS day beside scripts for Polars, DuckDB and Spark, and its memory at ten times the size."""

import hashlib
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import polars as pl

from benchmarks.collect.on_spark import cost_on_spark
from benchmarks.harness import TAILRACE, WORK, Bench, Contender, generated, timed, timed_with_peak

HERE = Path(__file__).parent
SCRATCH = WORK / "collect"
OUT = SCRATCH / "out"
ENV = {"TAILRACE_HOME": str(SCRATCH / "home"), "SPARK_LOCAL_IP": "127.0.0.1"}
MASTER = "local[2]"  # the Spark peer's too
STREAMS = ("AAA", "CMSSW", "EOS", "CRAB")


def run(bench: Bench) -> None:
    usual, records = day(bench.scale, bench.scale), f"4 x {int(300_000 * bench.scale):,} records"
    title = f"collect: {records}, a catalogue of {int(2e6 * bench.scale):,} rows, nothing cached"
    bench.compare(title, tailrace(usual, is_cached=False), peer("Polars", usual, 1.5), peer("DuckDB", usual, 2))
    if has_spark := shutil.which("java") and find_spec("pyspark"):
        once, spark = replace(bench, repeats=1), peer("Spark", usual, 15)
        once.compare(f"{title}, one run", tailrace(usual, is_cached=False), spark)
        once.compare(f"{title}, both on {MASTER}, one run", tailrace_on_spark(usual), replace(spark, target=2))
    else:
        bench.report(title, {"Spark": "not run: it needs Java and the spark extra"})

    large = day(bench.scale, 10 * bench.scale)
    timed(tailrace(large, is_cached=False))
    title = f"collect: {records}, a catalogue of {int(2e7 * bench.scale):,} rows, cached"
    bench.compare(title, tailrace(large, is_cached=True), peer("Polars", large, 2.5), peer("DuckDB", large, 4))

    sizes = {"usual": usual, "10x catalogue": large, "10x day and catalogue": day(10 * bench.scale, 10 * bench.scale)}
    costs = {name: cost(tailrace(root, is_cached=False)) for name, root in sizes.items()}
    bench.report("collect: time and peak memory over all processes, nothing cached", costs)
    if has_spark:
        bench.report(f"collect on Spark, {MASTER}: cost over all processes", costs_on_spark(bench.scale))
    shutil.rmtree(SCRATCH)


def day(scale: float, catalogue_scale: float) -> Path:
    flags = ["--scale", str(scale), "--catalogue-scale", str(catalogue_scale)]
    return generated(
        f"cms-{scale:g}-{catalogue_scale:g}",
        lambda root: subprocess.run([sys.executable, HERE / "make_day.py", "--root", root, *flags], check=True),
    )


def flags(root: Path) -> Sequence[str | Path]:
    return ["--root", root, "--date", "20170412", "--fout", OUT]


def tailrace(root: Path, *, is_cached: bool) -> Contender:
    def prepare() -> None:
        shutil.rmtree(OUT if is_cached else SCRATCH, ignore_errors=True)

    return Contender("Tailrace", [TAILRACE, "collect", *flags(root)], written_rows, prepare, env=ENV)


def tailrace_on_spark(root: Path) -> Contender:
    embedded = tailrace(root, is_cached=False)
    return replace(embedded, name="Tailrace on Spark", command=[*embedded.command, "--master", MASTER])


def peer(name: str, root: Path, target: float) -> Contender:
    command = [sys.executable, HERE / f"peer_{name.lower()}.py", *flags(root)]
    env = ENV | {"PYSPARK_PYTHON": sys.executable}
    return Contender(name, command, written_rows, lambda: shutil.rmtree(OUT, ignore_errors=True), target, env)


def written_rows() -> list[str]:
    """A digest of each stream's values. The writers differ in order, in how they spell null, and in 4.3E9."""
    digests = []
    for stream in STREAMS:
        rows = pl.read_csv(sorted(OUT.glob(f"{stream}/*/*/*/part-*.csv")), infer_schema=False, null_values="null")
        rows = rows.with_columns(pl.col("^(file_size|wc|cpu)$").cast(pl.Float64))
        digests.append(hashlib.sha256(rows.sort(pl.all()).write_csv().encode()).hexdigest())
    return digests


def cost(contender: Contender) -> str:
    seconds, peak = timed_with_peak(contender)
    return f"{seconds:.1f} s, {peak / 2**30:.2f} GB"


def costs_on_spark(scale: float) -> dict[str, str]:
    days = [day(0.001, 0.001), day(scale, scale), day(scale, 10 * scale), day(10 * scale, 10 * scale)]
    start, usual, large, largest = (cost_on_spark(tailrace_on_spark(root)) for root in days)
    return {
        "a tiny day": str(start),
        "usual": str(usual),
        "10x catalogue": str(large),
        "10x day and catalogue": str(largest),
        "a million records more": largest.beyond(large, 9 * 1.2 * scale),
        "a million entries more": large.beyond(usual, 9 * 2 * scale),
    }
