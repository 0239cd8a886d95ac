"""Preparing executors that have only Python installed to run Tailrace."""

import os
import platform
import sys
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from secrets import token_hex
from typing import TypeVar

from pyspark import RDD, SparkContext

from tailrace import __version__
from tailrace.errors import TailraceError
from tailrace.spark.failures import SPARK_ERRORS
from tailrace.spark.target import SHIP, START_SECONDS, SparkTarget

T = TypeVar("T")

_DEFAULT_START_SECONDS = 600


def archive_uris(archives: Sequence[Path]) -> list[str]:
    """Spark unpacks each into the executor's working folder, under the name after the `#`."""
    return [f"{archive.as_uri()}#{archive.stem}" for archive in archives]


def add_archives(context: SparkContext, uris: Sequence[str]) -> None:
    """Skip archives that an earlier job already added to the caller's own session."""
    present = {uri.rpartition("#")[2] for uri in context.listArchives}
    for uri in uris:
        if uri.rpartition("#")[2] not in present:
            context.addArchive(uri)


def python_for(target: SparkTarget, context: SparkContext) -> str:
    """The executors' Python. Spark's default, `python3`, is often a different version from the driver's."""
    if target.is_local:
        return sys.executable
    named = context.getConf().get("spark.pyspark.python") or os.environ.get("PYSPARK_PYTHON")
    versioned = f"python{sys.version_info.major}.{sys.version_info.minor}"
    return named or (sys.executable if target.master.startswith("local-cluster") else versioned)


@contextmanager
def worker_environment(context: SparkContext, archives: Sequence[Path], variables: Mapping[str, str]) -> Iterator[None]:
    """Set variables and PYTHONPATH for the RDDs defined in this block. `spark.executorEnv` takes precedence."""
    before = context.environment
    module_path = [*(archive.stem for archive in archives), *filter(None, [before.get("PYTHONPATH")])]
    context.environment = {**variables, **before} | ({"PYTHONPATH": ":".join(module_path)} if archives else {})
    try:
        yield
    finally:
        context.environment = before


def check_executors(context: SparkContext, target: SparkTarget, *, is_shipped: bool) -> None:
    """Wait for the first executor, and check its platform and its version of Tailrace."""

    def describe(_: object) -> tuple[str, str | None]:
        # A nested function is pickled by value, so it runs even where Tailrace cannot be imported.
        try:
            import tailrace
        except ImportError:
            return f"{platform.system()} {platform.machine()}", None
        return f"{platform.system()} {platform.machine()}", tailrace.__version__

    seconds = int(target.conf.get(START_SECONDS, _DEFAULT_START_SECONDS))
    [(system, version)] = _collect_with_timeout(context.parallelize([0], 1).map(describe), seconds)
    if is_shipped and system != (ours := describe(0)[0]):
        raise TailraceError(
            f"the executors run on {system}, where this machine's libraries ({ours}) do not. "
            f"Run from a machine like them, or install Tailrace on them and pass --conf {SHIP}=false."
        )
    if version != __version__:
        theirs = f"Tailrace {version}" if version else "no Tailrace"
        advice = "Spark did not unpack its archives" if is_shipped else f"Install that, or leave {SHIP}=false out"
        raise TailraceError(f"the executors have {theirs}, and this is {__version__}. {advice}.")


def _collect_with_timeout(results: "RDD[T]", seconds: int) -> list[T]:
    group = f"tailrace-{token_hex(4)}"

    def collect() -> list[T]:
        results.context.setJobGroup(group, "check an executor")
        return results.collect()

    with ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(collect).result(seconds)
        except TimeoutError:
            raise TailraceError(
                f"Spark gave no executor within {seconds} s. See that a worker is free and has spark.executor.memory "
                f"and spark.executor.cores to give, or wait longer with --conf {START_SECONDS}=N."
            ) from None
        finally:
            cancel_jobs(results.context, group)


def cancel_jobs(context: SparkContext, group: str) -> None:
    """Cancel a job group, including the jobs that another thread has not submitted yet."""
    with suppress(*SPARK_ERRORS):
        context._jsc.sc().cancelJobGroupAndFutureJobs(group)
