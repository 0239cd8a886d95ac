"""Reducing Spark's errors, which are pages of Java and Python stack traces, to one line."""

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
_MAX_CAUSE_LENGTH = 600
_OWN_ERROR_PREFIX = "tailrace."

CHOOSE_PYTHON = "Name theirs with --conf spark.pyspark.python=PATH."


def cause_in(report: str) -> str:
    """Extract the root cause from one of Spark's error messages or logs."""
    if versions := _VERSIONS.search(report):
        return f"the executors run Python {versions[1]}, and need {versions[2]} as here. {CHOOSE_PYTHON}"
    if program := _NO_PYTHON.search(report):
        return f'the executors cannot run "{program[1]}". {CHOOSE_PYTHON}'
    if raised := _PYTHON_ERROR.findall(report):
        kind, message = raised[-1]
        return str(message) if kind.startswith(_OWN_ERROR_PREFIX) else f"{kind}: {message}"[:_MAX_CAUSE_LENGTH]
    lines = _JAVA_ERROR.findall(report) or report.strip().splitlines()[-1:] or ["it gave no reason"]
    return _CLASS_NAMES.sub("", lines[0]).strip()[:_MAX_CAUSE_LENGTH]


def as_tailrace_error(error: BaseException, context: str = "the Spark job failed") -> TailraceError:
    """Call this while Spark still runs: Py4J fetches an error's text from it."""
    try:
        report = "" if isinstance(error, ConnectionError | Py4JNetworkError) else str(error)
    except SPARK_ERRORS:
        report = ""
    is_disconnected = not report or _NO_ANSWER.fullmatch(report)
    cause = "Spark's driver process ended. --verbose shows its log." if is_disconnected else cause_in(report)
    is_ours = any(kind.startswith(_OWN_ERROR_PREFIX) for kind, _ in _PYTHON_ERROR.findall(report)[-1:])
    return TailraceError(cause if is_ours else f"{context}: {cause}")


@contextmanager
def plain_errors(context: str = "the Spark job failed") -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise  # our own stdout was closed, which is not an error of Spark
    except SPARK_ERRORS as error:
        raise as_tailrace_error(error, context) from None


@contextmanager
def quiet_pyspark() -> Iterator[None]:
    """Silence PySpark's warnings about pandas, and the tracebacks that Py4J logs for errors that it also raises."""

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
