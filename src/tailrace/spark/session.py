"""A running Spark whose executors can import Tailrace."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from pyspark import SparkConf, SparkContext
from pyspark.sql import SparkSession

from tailrace.spark.archives import archives_for
from tailrace.spark.driver import running_driver
from tailrace.spark.executors import add_archives, archive_uris, check_executors, python_for, worker_environment
from tailrace.spark.failures import plain_errors, quiet_pyspark
from tailrace.spark.secrets import check_protected, protection, secrets_in
from tailrace.spark.target import SHIP, SparkTarget, check_reachable

_SITE_OVERRIDES = {"spark.submit.deployMode": "client", "spark.ui.showConsoleProgress": "false"}
_NO_WEB_UI = {"spark.ui.enabled": "false"}  # it has no password, can kill jobs, and listens on every address
_LOCAL_DEFAULTS = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.authenticate": "true",  # keeps out the machine's other users; Spark generates the secret
}
_YARN_ARCHIVES = "spark.yarn.dist.archives"
_JAVA_OVERHEAD_MEGABYTES = 384


@dataclass(frozen=True)
class Spark:
    target: SparkTarget
    context: SparkContext

    @property
    def session(self) -> SparkSession:
        """Created on first use, because Spark SQL takes seconds to start."""
        return self.target.session or SparkSession.builder.getOrCreate()


@contextmanager
def open_spark(
    target: SparkTarget,
    name: str,
    libraries: Iterable[str],
    *,
    defaults: Mapping[str, str] | None = None,
    environment: Mapping[str, str] | None = None,
    task_megabytes: int | None = None,
) -> Iterator[Spark]:
    """Start Spark, and stop it on exit. Inside the block, Spark's errors become a one-line `TailraceError`.

    `libraries` are the requirements that the job's tasks import; their dependencies go with them. `defaults` are
    settings that the user's override, and `environment` is for the executors' Python workers. `task_megabytes` is
    the memory that a task needs outside Java's heap.
    """
    sent = [] if target.is_local else secrets_in({**({} if target.session else target.conf), **(environment or {})})
    if not target.session:
        check_reachable(target.master)
    elif sent:
        check_protected(sent, target.session.sparkContext.getConf().get)
    archives = [] if target.is_local or target.conf.get(SHIP) == "false" else archives_for(libraries)
    uris = archive_uris(archives)
    # YARN fetches its archives once for each node. Otherwise every executor fetches them from the driver.
    is_yarn_shipping = target.master == "yarn" and not target.session

    def configure(conf: SparkConf) -> None:
        for key, value in {**_NO_WEB_UI, **(_LOCAL_DEFAULTS if target.is_local else {}), **(defaults or {})}.items():
            conf.setIfMissing(key, value)
        if sent:
            conf.setAll(list(protection(target.master, sent, target.conf, conf.get).items()))
        if task_megabytes:
            conf.setIfMissing("spark.executor.memoryOverhead", _memory_overhead(conf, task_megabytes))
        if is_yarn_shipping and uris:
            conf.set(_YARN_ARCHIVES, ",".join(filter(None, [conf.get(_YARN_ARCHIVES), *uris])))

    with ExitStack() as stack:
        stack.enter_context(quiet_pyspark())
        if target.session:
            context = target.session.sparkContext
        else:
            settings = {"spark.master": target.master, "spark.app.name": name, **_SITE_OVERRIDES, **target.conf}
            context = stack.enter_context(running_driver(settings, configure, verbose=target.verbose))
        stack.enter_context(plain_errors())
        if not target.session:
            context.pythonExec = python_for(target, context)
        if not is_yarn_shipping:
            add_archives(context, uris)
        stack.enter_context(worker_environment(context, archives, environment or {}))
        if not target.is_local:
            with plain_errors("Spark cannot run Tailrace"):
                check_executors(context, target, is_shipped=bool(archives))
        yield Spark(target, context)


def _memory_overhead(conf: SparkConf, task_megabytes: int) -> str:
    """The off-heap memory to request. YARN and Kubernetes kill an executor that uses more."""
    cores = conf.get("spark.executor.cores", "").strip()
    tasks_at_once = int(cores) if cores.isdecimal() else 1  # Spark itself refuses a value that is not a number
    return f"{tasks_at_once * task_megabytes + _JAVA_OVERHEAD_MEGABYTES}m"
