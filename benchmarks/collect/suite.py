"""Collect: the CMS day beside scripts for Polars, DuckDB and Spark, and its memory at ten times the size."""

import hashlib
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import polars as pl
import psutil

from benchmarks.harness import TAILRACE, WORK, Bench, Contender, generated, peer_python, timed

HERE = Path(__file__).parent
SCRATCH = WORK / "collect"
OUT = SCRATCH / "out"
ENV = {"TAILRACE_HOME": str(SCRATCH / "home"), "SPARK_LOCAL_IP": "127.0.0.1"}
STREAMS = ("AAA", "CMSSW", "EOS", "CRAB")


def run(bench: Bench) -> None:
    usual, records = day(bench.scale, bench.scale), f"4 x {int(300_000 * bench.scale):,} records"
    title = f"collect: {records}, a catalogue of {int(2e6 * bench.scale):,} rows, nothing cached"
    bench.compare(title, tailrace(usual, is_cached=False), peer("Polars", usual, 1.5), peer("DuckDB", usual, 2))
    if shutil.which("java"):
        python = sys.executable if find_spec("pyspark") else peer_python("spark", "pyspark[sql]", "polars")
        spark = peer("Spark", usual, 15, python)
        replace(bench, repeats=1).compare(f"{title}, one run", tailrace(usual, is_cached=False), spark)
    else:
        bench.report(title, {"Spark": "not run: it needs Java"})

    large = day(bench.scale, 10 * bench.scale)
    timed(tailrace(large, is_cached=False))
    title = f"collect: {records}, a catalogue of {int(2e7 * bench.scale):,} rows, cached"
    bench.compare(title, tailrace(large, is_cached=True), peer("Polars", large, 2.5), peer("DuckDB", large, 4))

    sizes = {"usual": usual, "10x catalogue": large, "10x day and catalogue": day(10 * bench.scale, 10 * bench.scale)}
    costs = {name: cost(tailrace(root, is_cached=False)) for name, root in sizes.items()}
    bench.report("collect: time and peak memory over all processes, nothing cached", costs)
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


def peer(name: str, root: Path, target: float, python: str | Path = sys.executable) -> Contender:
    command = [python, HERE / f"peer_{name.lower()}.py", *flags(root)]
    env = ENV | {"PYSPARK_PYTHON": str(python)}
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
    if contender.prepare:
        contender.prepare()
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(contender.command, env=os.environ | ENV, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(member.memory_info().rss for member in [process, *process.children()]))
        time.sleep(0.05)
    if process.returncode:
        sys.exit(f"{contender.name} exited with {process.returncode}")
    return f"{time.perf_counter() - start:.1f} s, {peak / 2**30:.2f} GB"
