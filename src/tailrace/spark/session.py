"""A running Spark whose executors can import Tailrace."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from pyspark import SparkContext
from pyspark.sql import SparkSession

from tailrace.spark.archives import archives_for
from tailrace.spark.driver import running_driver
from tailrace.spark.executors import add_archives, archive_uris, check_executors, python_for, worker_environment
from tailrace.spark.failures import plain_errors, quiet_pyspark
from tailrace.spark.target import SHIP, Target, check_reachable

_NO_BAR = {"spark.ui.showConsoleProgress": "false"}
_LOCAL_DEFAULTS = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",  # it has no password, and listens on every address
}
_YARN_ARCHIVES = "spark.yarn.dist.archives"


@dataclass(frozen=True)
class Spark:
    target: Target
    context: SparkContext

    @property
    def session(self) -> SparkSession:
        """Spark SQL takes seconds to start, so it does only when asked for."""
        return self.target.session or SparkSession.builder.getOrCreate()


@contextmanager
def open_spark(
    target: Target,
    name: str,
    libraries: Iterable[str],
    *,
    defaults: Mapping[str, str] | None = None,
    environment: Mapping[str, str] | None = None,
) -> Iterator[Spark]:
    """Within this, Spark's errors become a `TailraceError` of one line. After it, nothing that it started runs.

    `libraries` are the requirements that the job's tasks import; their dependencies go with them. `defaults` are
    settings that the user's override, and `environment` is for the executors' Python workers.
    """
    if not target.session:
        check_reachable(target.master)
    archives = [] if target.is_local or target.conf.get(SHIP) == "false" else archives_for(libraries)
    uris = archive_uris(archives)
    with ExitStack() as stack:
        stack.enter_context(quiet_pyspark())
        if target.session:
            context = target.session.sparkContext
        else:
            settings = {"spark.master": target.master, "spark.app.name": name, **_NO_BAR, **target.conf}
            if target.master == "yarn" and uris:
                # YARN then fetches them once for each node, and not every executor from the driver.
                settings[_YARN_ARCHIVES] = ",".join(filter(None, [settings.get(_YARN_ARCHIVES), *uris]))
                uris = []
            all_defaults = (_LOCAL_DEFAULTS if target.is_local else {}) | dict(defaults or {})
            context = stack.enter_context(running_driver(settings, all_defaults, verbose=target.verbose))
        stack.enter_context(plain_errors())
        if not target.session:
            context.pythonExec = python_for(target, context)
        add_archives(context, uris)
        stack.enter_context(worker_environment(context, archives, environment or {}))
        if not target.is_local:
            with plain_errors("Spark cannot run Tailrace"):
                check_executors(context, target, is_shipped=bool(archives))
        yield Spark(target, context)
