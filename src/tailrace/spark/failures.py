"""Spark's errors, which come as pages of Java and Python frames, as one line."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

from py4j.protocol import Py4JError, Py4JJavaError
from pyspark.errors import PySparkException

from tailrace.errors import TailraceError

SPARK_ERRORS = (Py4JError, PySparkException, ConnectionError)

_PYTHON_ERROR = re.compile(r"Traceback \(most recent call last\):\n(?:(?:[ \t].*)?\n)+([\w.]+):? ?(.*)")
_JAVA_ERROR = re.compile(r"(?:\b(?:[a-z]\w*\.)+[\w$]*(?:Exception|Error)|^Error): (.+)", re.M)
_CLASS_NAMES = re.compile(r"\b(?:[a-z]\w*\.)+[\w$]*Exception: ")
_VERSIONS = re.compile(r"PYTHON_VERSION_MISMATCH\D+(\d+\.\d+)\D+(\d+\.\d+)")
_NO_PYTHON = re.compile(r'Cannot run program "([^"]+)"')
_LONGEST = 600

CHOOSE_PYTHON = "Name theirs with --conf spark.pyspark.python=PATH."


def cause_in(report: str) -> str:
    """The line that matters in one of Spark's reports or logs."""
    if versions := _VERSIONS.search(report):
        return f"the executors run Python {versions[1]}, and need {versions[2]} as here. {CHOOSE_PYTHON}"
    if program := _NO_PYTHON.search(report):
        return f'the executors cannot run "{program[1]}". {CHOOSE_PYTHON}'
    if raised := _PYTHON_ERROR.findall(report):
        kind, message = raised[-1]
        return str(message) if kind.startswith("tailrace.") else f"{kind}: {message}"[:_LONGEST]
    lines = _JAVA_ERROR.findall(report) or report.strip().splitlines()[-1:] or ["it gave no reason"]
    return _CLASS_NAMES.sub("", lines[0]).strip()[:_LONGEST]


def as_tailrace_error(error: BaseException, what: str = "the Spark job failed") -> TailraceError:
    """Call this while Spark still runs: Py4J fetches an error's text from it."""
    try:
        report = str(error) if isinstance(error, Py4JJavaError | PySparkException) else ""
    except SPARK_ERRORS:
        report = ""
    cause = cause_in(report) if report else "Spark's driver process ended. --verbose shows its log."
    return TailraceError(f"{what}: {cause}")


@contextmanager
def plain_errors(what: str = "the Spark job failed") -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise  # the reader of our own output has left
    except SPARK_ERRORS as error:
        raise as_tailrace_error(error, what) from None


@contextmanager
def quiet_py4j() -> Iterator[None]:
    """Py4J logs a traceback, on the root logger, for each interrupt and each lost connection that it also raises."""

    def is_ours(record: logging.LogRecord) -> bool:
        return "py4j" not in record.pathname

    loggers = [logging.getLogger(name) for name in ("", "py4j.java_gateway", "py4j.clientserver")]
    for logger in loggers:
        logger.addFilter(is_ours)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(is_ours)
