"""Spark's driver: a Java process that `spark-submit` starts, and that ends when its stdin does, even on `kill -9`."""

import os
import re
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
from tailrace.spark.target import OWN_PREFIX

_STDERR = 2
_EXIT_SECONDS = 30
_NOT_STARTED = "Spark did not start"
_SECRET = re.compile(r"secret|password|token|access[.]?key", re.IGNORECASE)  # as in spark.redaction.regex


@contextmanager
def running_driver(
    settings: Mapping[str, str], complete: Callable[[SparkConf], None] | None = None, *, verbose: bool
) -> Iterator[SparkContext]:
    """`complete` may add to the settings once those of the site's `spark-defaults.conf` are among them."""
    if SparkContext._active_spark_context:
        raise InvalidInput("this program already runs Spark. Pass its SparkSession as the master.")
    submitted = {key: value for key, value in settings.items() if _may_be_seen(key)}
    with ExitStack() as stack:
        gateway = stack.enter_context(_java_process(submitted, verbose))
        # PySpark keeps one Java process for good, and would ignore the settings of each later one.
        stack.callback(_use_gateway, SparkContext._gateway)
        _use_gateway(gateway)
        with plain_errors(_NOT_STARTED), _keeping_interrupt_handler():
            conf = SparkConf()
            conf.setAll([(key, value) for key, value in settings.items() if not (gateway.proc and key in submitted)])
            if complete:
                complete(conf)
            context = SparkContext(conf=conf)
        stack.callback(_stop, context)
        yield context


def _may_be_seen(key: str) -> bool:
    """Every user of the machine can read Java's command line. Tailrace's own settings may hold Kafka's password."""
    return not (_SECRET.search(key) or key.startswith(OWN_PREFIX))


@contextmanager
def _java_process(settings: Mapping[str, str], verbose: bool) -> Iterator[Any]:
    """Where `spark-submit` started this program, its process is used, and the gateway has no `proc`."""
    conf = SparkConf(loadDefaults=False)
    conf._jconf, conf._conf = None, dict(settings)  # it would ask a Java process that is left from earlier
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
            _end(gateway.proc)


@contextmanager
def _on_loopback() -> Iterator[None]:
    """No setting keeps the master and workers of `local-cluster` off the network, where anyone could send them code."""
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
