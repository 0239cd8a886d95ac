"""Making executors able to run Tailrace, with nothing installed but Python."""

import os
import platform
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from secrets import token_hex

from pyspark import SparkContext

from tailrace import __version__
from tailrace.errors import TailraceError
from tailrace.spark.failures import SPARK_ERRORS
from tailrace.spark.target import SHIP, START_SECONDS, Target

_DEFAULT_START_SECONDS = 600


def archive_uris(archives: Sequence[Path]) -> list[str]:
    """Spark unpacks each into the executor's working folder, under the name after the `#`."""
    return [f"{archive.as_uri()}#{archive.stem}" for archive in archives]


def add_archives(context: SparkContext, uris: Sequence[str]) -> None:
    """A caller's own session may have some from an earlier job."""
    present = {uri.rpartition("#")[2] for uri in context.listArchives}
    for uri in uris:
        if uri.rpartition("#")[2] not in present:
            context.addArchive(uri)


def python_for(target: Target, context: SparkContext) -> str:
    """Spark's default, `python3`, is often another version than the one that must run."""
    if target.is_local:
        return sys.executable
    named = context.getConf().get("spark.pyspark.python") or os.environ.get("PYSPARK_PYTHON")
    versioned = f"python{sys.version_info.major}.{sys.version_info.minor}"
    return named or (sys.executable if target.master.startswith("local-cluster") else versioned)


@contextmanager
def worker_environment(context: SparkContext, archives: Sequence[Path], more: Mapping[str, str]) -> Iterator[None]:
    """For the Python workers of all that is defined within. What `spark.executorEnv` sets is kept."""
    before = context.environment
    module_path = [*(archive.stem for archive in archives), *filter(None, [before.get("PYTHONPATH")])]
    context.environment = {**more, **before} | ({"PYTHONPATH": ":".join(module_path)} if archives else {})
    try:
        yield
    finally:
        context.environment = before


def check_executors(context: SparkContext, target: Target, *, is_shipped: bool) -> None:
    """Wait for the first executor, and see that it can run what it is sent."""

    def describe(_: object) -> tuple[str, str | None]:
        # Travels by value, so it runs where Tailrace cannot.
        try:
            import tailrace
        except ImportError:
            return f"{platform.system()} {platform.machine()}", None
        return f"{platform.system()} {platform.machine()}", tailrace.__version__

    seconds = int(target.conf.get(START_SECONDS, _DEFAULT_START_SECONDS))
    with _cancelled_after(context, seconds):
        [(system, version)] = context.parallelize([0], 1).map(describe).collect()
    if is_shipped and system != (ours := describe(0)[0]):
        raise TailraceError(
            f"the executors run on {system}, where this machine's libraries ({ours}) do not. "
            f"Run from a machine like them, or install Tailrace on them and pass --conf {SHIP}=false."
        )
    if version != __version__:
        theirs = f"Tailrace {version}" if version else "no Tailrace"
        advice = "Spark did not unpack its archives" if is_shipped else f"Install that, or leave {SHIP}=false out"
        raise TailraceError(f"the executors have {theirs}, and this is {__version__}. {advice}.")


@contextmanager
def _cancelled_after(context: SparkContext, seconds: int) -> Iterator[None]:
    tag, is_late = f"tailrace-{token_hex(4)}", threading.Event()

    def cancel() -> None:
        is_late.set()
        context.cancelJobsWithTag(tag)

    timer = threading.Timer(seconds, cancel)
    context.addJobTag(tag)
    timer.start()
    try:
        yield
    except SPARK_ERRORS:
        if not is_late.is_set():
            raise
        raise TailraceError(
            f"Spark gave no executor within {seconds} s. See that a worker is free and has spark.executor.memory "
            f"and spark.executor.cores to give, or wait longer with --conf {START_SECONDS}=N."
        ) from None
    finally:
        timer.cancel()
    context.removeJobTag(tag)
