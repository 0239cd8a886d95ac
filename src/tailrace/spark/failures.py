"""Spark's errors, which come as pages of Java and Python frames, as one line."""

import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from py4j.protocol import Py4JError, Py4JNetworkError
from pyspark.errors import PySparkException

from tailrace.errors import TailraceError

SPARK_ERRORS = (Py4JError, PySparkException, ConnectionError)

_PYTHON_ERROR = re.compile(r"Traceback \(most recent call last\):\n(?:(?:[ \t].*)?\n)+([\w.]+):? ?(.*)")
_JAVA_ERROR = re.compile(r"(?:\b(?:[a-z]\w*\.)+[\w$]*(?:Exception|Error): |^Error: |^(?=Invalid ))(.+)", re.M)
_CLASS_NAMES = re.compile(r"\b(?:[a-z]\w*\.)+[\w$]*Exception: ")
_VERSIONS = re.compile(r"PYTHON_VERSION_MISMATCH\D+(\d+\.\d+)\D+(\d+\.\d+)")
_NO_PYTHON = re.compile(r'Cannot run program "([^"]+)"')
_NO_ANSWER = re.compile(r"An error occurred while calling \S+")
_LONGEST = 600
_OURS = "tailrace."

CHOOSE_PYTHON = "Name theirs with --conf spark.pyspark.python=PATH."


def cause_in(report: str) -> str:
    """The line that matters in one of Spark's reports or logs."""
    if versions := _VERSIONS.search(report):
        return f"the executors run Python {versions[1]}, and need {versions[2]} as here. {CHOOSE_PYTHON}"
    if program := _NO_PYTHON.search(report):
        return f'the executors cannot run "{program[1]}". {CHOOSE_PYTHON}'
    if raised := _PYTHON_ERROR.findall(report):
        kind, message = raised[-1]
        return str(message) if kind.startswith(_OURS) else f"{kind}: {message}"[:_LONGEST]
    lines = _JAVA_ERROR.findall(report) or report.strip().splitlines()[-1:] or ["it gave no reason"]
    return _CLASS_NAMES.sub("", lines[0]).strip()[:_LONGEST]


def as_tailrace_error(error: BaseException, what: str = "the Spark job failed") -> TailraceError:
    """Call this while Spark still runs: Py4J fetches an error's text from it."""
    try:
        report = "" if isinstance(error, ConnectionError | Py4JNetworkError) else str(error)
    except SPARK_ERRORS:
        report = ""
    is_cut_off = not report or _NO_ANSWER.fullmatch(report)
    cause = "Spark's driver process ended. --verbose shows its log." if is_cut_off else cause_in(report)
    is_ours = any(kind.startswith(_OURS) for kind, _ in _PYTHON_ERROR.findall(report)[-1:])
    return TailraceError(cause if is_ours else f"{what}: {cause}")


@contextmanager
def plain_errors(what: str = "the Spark job failed") -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise  # the reader of our own output has left
    except SPARK_ERRORS as error:
        raise as_tailrace_error(error, what) from None


@contextmanager
def quiet_pyspark() -> Iterator[None]:
    """Py4J logs a traceback for each interrupt and lost connection that it also raises. PySpark warns about pandas."""

    def is_ours(record: logging.LogRecord) -> bool:
        return "py4j" not in record.pathname

    loggers = [logging.getLogger(name) for name in ("", "py4j.java_gateway", "py4j.clientserver")]
    for logger in loggers:
        logger.addFilter(is_ours)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", category=FutureWarning, module="pyspark")
            yield
    finally:
        for logger in loggers:
            logger.removeFilter(is_ours)
