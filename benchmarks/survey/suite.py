"""Every command, connector, format and call, on a tiny input, a usual one and one ten times that, beside its kin.

The first case of a family is the plain one, with which the others are compared. SURVEY=TEXT runs only the cases that
have TEXT in their name or their family's.
"""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager
from unittest.mock import patch

from benchmarks.harness import WORK, Bench, Contender, timed_with_peak
from benchmarks.survey import bucket_cases, collect_cases, commands, stream_cases
from benchmarks.survey.site import Case, Site

TINY, USUAL = 10, 40_000
WANTED = os.environ.get("SURVEY", "")


def run(bench: Bench) -> None:
    for cases in (stream_cases, bucket_cases, collect_cases):
        for title, family in cases.FAMILIES.items():
            survey(title, family, round(USUAL * bench.scale))
    for (title, divisor), family in bucket_cases.SMALL_FAMILIES.items():
        survey(title, family, max(round(USUAL * bench.scale / divisor), TINY))
    if WANTED in "commands":
        with new_site(TINY) as site:
            commands.compare_starts(bench, site)
            bench.report("survey: commands", {name: f"{s:8.2f} s" for name, s in commands.time_commands(site)})


def survey(title: str, family: dict[str, Case], usual: int) -> None:
    wanted = [name for name in family if WANTED in f"{title} {name}"]
    if not wanted:
        return
    print(f"\n| {title} | Tiny | Usual | Ten times | Beside the first | Peak, usual | Peak, ten times |")
    print("|---" * 7 + "|")
    first = None
    for name in dict.fromkeys([next(iter(family)), *wanted]):
        seconds, peaks = zip(*(measure(name, family[name], worth) for worth in (TINY, usual, usual * 10)), strict=True)
        first = first or seconds[-1]
        cells = [*(f"{s:.2f} s" for s in seconds), f"{seconds[-1] / first:.1f}x", *(f"{p >> 20} MB" for p in peaks[1:])]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def measure(name: str, case: Case, worth: int) -> tuple[float, int]:
    with new_site(worth) as site:
        job = case(site)
        figures = timed_with_peak(Contender(name, job.command, status=job.status))
        if (count := job.count()) != job.expected:
            sys.exit(f"{name}: {count:,} records came out, not {job.expected:,}")
    return figures


@contextmanager
def new_site(worth: int) -> Iterator[Site]:
    folder = WORK / "survey"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    places = {"TAILRACE_HOME": str(folder / "home"), "XDG_CACHE_HOME": str(folder / "cache")}
    own = {name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "HADOOP_"))}
    with chdir(folder), patch.dict(os.environ, own | places, clear=True), ExitStack() as servers:
        yield Site(folder, worth, servers)
