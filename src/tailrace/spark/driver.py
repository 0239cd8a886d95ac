"""Spark's driver: a Java process that `spark-submit` starts, and that ends when its stdin does, even on `kill -9`."""

import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from pyspark import SparkConf, SparkContext
from pyspark.errors import PySparkRuntimeError
from pyspark.java_gateway import launch_gateway

from tailrace.errors import InvalidInput, TailraceError
from tailrace.spark.failures import SPARK_ERRORS, cause_in, plain_errors

_STDERR = 2
_EXIT_SECONDS = 30
_NOT_STARTED = "Spark did not start"


@contextmanager
def running_driver(
    settings: Mapping[str, str], defaults: Mapping[str, str], *, verbose: bool
) -> Iterator[SparkContext]:
    """`settings` are given to `spark-submit`. `defaults` yield to them, and to the site's `spark-defaults.conf`."""
    if SparkContext._active_spark_context:
        raise InvalidInput("this program already runs Spark. Pass its SparkSession as the master.")
    with ExitStack() as stack:
        gateway = stack.enter_context(_java_process(settings, verbose))
        # PySpark keeps one Java process for good, and would ignore the settings of each later one.
        stack.callback(_use_gateway, SparkContext._gateway)
        _use_gateway(gateway)
        with plain_errors(_NOT_STARTED), _keeping_interrupt_handler():
            conf = SparkConf().setAll([] if gateway.proc else list(settings.items()))
            for key, value in defaults.items():
                conf.setIfMissing(key, value)
            context = SparkContext(conf=conf)
        stack.callback(_stop, context)
        yield context


@contextmanager
def _java_process(settings: Mapping[str, str], verbose: bool) -> Iterator[Any]:
    """Where `spark-submit` started this program, its process is used, and the gateway has no `proc`."""
    conf = SparkConf(loadDefaults=False)
    conf._jconf, conf._conf = None, dict(settings)  # it would ask a Java process that is left from earlier
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        options = {"stdout": _STDERR if verbose else log, "stderr": subprocess.STDOUT, "start_new_session": True}
        try:
            gateway = launch_gateway(conf, options)  # type: ignore[no-untyped-call]
        except PySparkRuntimeError:
            log.seek(0)
            cause = "its log is above." if verbose else cause_in(log.read())
            raise TailraceError(f"{_NOT_STARTED}: {cause}") from None
    try:
        yield gateway
    finally:
        if gateway.proc:
            gateway.shutdown()
            _end(gateway.proc)


def _use_gateway(gateway: Any) -> None:
    SparkContext._gateway, SparkContext._jvm = gateway, gateway and gateway.jvm


@contextmanager
def _keeping_interrupt_handler() -> Iterator[None]:
    """PySpark's own handler calls Java in the middle of whichever call Ctrl-C interrupts."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, handler)


def _stop(context: SparkContext) -> None:
    from pyspark.sql import SparkSession

    with suppress(*SPARK_ERRORS):
        (SparkSession._instantiatedSession or context).stop()
    SparkContext._active_spark_context = SparkSession._instantiatedSession = SparkSession._activeSession = None


def _end(process: "subprocess.Popen[bytes]") -> None:
    try:
        process.communicate(timeout=_EXIT_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
