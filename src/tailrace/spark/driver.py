"""Spark's driver: a JVM that `spark-submit` starts. It exits when its stdin closes, so even after `kill -9`."""

import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import Any

from pyspark import SparkConf, SparkContext
from pyspark.errors import PySparkRuntimeError
from pyspark.java_gateway import launch_gateway

from tailrace.errors import InvalidInput, TailraceError
from tailrace.spark.failures import SPARK_ERRORS, cause_in, plain_errors
from tailrace.spark.secrets import is_safe_on_command_line

_STDERR = 2
_EXIT_SECONDS = 30
_NOT_STARTED = "Spark did not start"


@contextmanager
def running_driver(
    settings: Mapping[str, str], configure: Callable[[SparkConf], None] | None = None, *, verbose: bool
) -> Iterator[SparkContext]:
    """Start a SparkContext. `configure` may change the settings after `spark-defaults.conf` has been loaded."""
    if SparkContext._active_spark_context:
        raise InvalidInput("this program already runs Spark. Pass its SparkSession as the master.")
    submitted = {key: value for key, value in settings.items() if is_safe_on_command_line(key, value)}
    with ExitStack() as stack:
        gateway = stack.enter_context(_java_process(submitted, verbose))
        # PySpark reuses its first JVM forever, so it would ignore the settings of any later run.
        stack.callback(_use_gateway, SparkContext._gateway)
        _use_gateway(gateway)
        with plain_errors(_NOT_STARTED), _keeping_interrupt_handler():
            conf = SparkConf()
            conf.setAll([(key, value) for key, value in settings.items() if not (gateway.proc and key in submitted)])
            if configure:
                configure(conf)
            context = SparkContext(conf=conf)
        stack.callback(_stop, context)
        yield context


@contextmanager
def _java_process(settings: Mapping[str, str], verbose: bool) -> Iterator[Any]:
    """Yield a Py4J gateway. If `spark-submit` started this program, its JVM is reused and `proc` is `None`."""
    conf = SparkConf(loadDefaults=False)
    conf._jconf, conf._conf = None, dict(settings)  # otherwise it would call an earlier run's JVM
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        options = {"stdout": _STDERR if verbose else log, "stderr": subprocess.STDOUT, "start_new_session": True}
        try:
            with _on_loopback() if settings["spark.master"].startswith("local") else nullcontext():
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
            _wait_or_kill(gateway.proc)


@contextmanager
def _on_loopback() -> Iterator[None]:
    """Bind to loopback. Only this variable keeps `local-cluster` off the network, where anyone could send it code."""
    if "SPARK_LOCAL_IP" in os.environ:
        yield
        return
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    try:
        yield
    finally:
        del os.environ["SPARK_LOCAL_IP"]


def _use_gateway(gateway: Any) -> None:
    SparkContext._gateway, SparkContext._jvm = gateway, gateway and gateway.jvm


@contextmanager
def _keeping_interrupt_handler() -> Iterator[None]:
    """Undo PySpark's SIGINT handler, which calls Java in the middle of whichever call Ctrl-C interrupts."""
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


def _wait_or_kill(process: "subprocess.Popen[bytes]") -> None:
    try:
        process.communicate(timeout=_EXIT_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
