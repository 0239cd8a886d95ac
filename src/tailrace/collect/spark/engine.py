"""The Spark engine: it opens a session, and submits each table's stages from a thread of its own."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import partial
from secrets import token_hex
from typing import TypeVar

from pyspark import SparkContext

from tailrace.collect.engine import Inputs, OnFraction, PerTable, StepResult, attempt
from tailrace.collect.operators.execution import PlanExecutor
from tailrace.collect.operators.scan import InputGroup, group_inputs
from tailrace.collect.operators.workers import WORKER_ENVIRONMENT
from tailrace.collect.plan import KEY, TablePlan, catalogues_of
from tailrace.collect.request import CollectOptions
from tailrace.collect.spark.operators import SparkOperators
from tailrace.collect.spark.partitioners import HashByKey, HashByRow, Partitioner
from tailrace.collect.spark.scan import ExecutorTable, scan_table, write_rejects
from tailrace.collect.writer import Destination
from tailrace.errors import TailraceError
from tailrace.fs import AnyPath, parse_path
from tailrace.spark.executors import cancel_jobs
from tailrace.spark.failures import plain_errors
from tailrace.spark.session import open_spark
from tailrace.spark.storage import storage_needs
from tailrace.spark.target import PART_MEGABYTES, SparkTarget

T = TypeVar("T")

_MAX_CONCURRENT_TABLES = 8
_POLL_SECONDS = 1
_LIBRARIES = ["cramjam", "fastavro[codecs]", "isal", "msgspec", "polars", "pyarrow", "ruamel.yaml", "xopen", "zlib-ng"]
_DEFAULT_PART_MEGABYTES = 128
# Spark deletes the shuffle files of a backfill's earlier days only after a garbage collection.
_SPARK_DEFAULTS = {"spark.cleaner.periodicGC.interval": "1min"}
_ROW_BYTES_PER_INPUT_BYTE = 0.5  # estimated bytes of rows for each byte of input; a wrong estimate costs only time


@contextmanager
def spark_engine(target: SparkTarget, options: CollectOptions, memory: int) -> Iterator["SparkEngine"]:
    tables = [*options.streams, *catalogues_of(options.streams)]
    paths = [parse_path(text, options.root) for table in tables for text in table.settings.path]
    storage = storage_needs([options.fout, *paths], target)
    libraries = [*_LIBRARIES, *storage.libraries]
    if any(table.is_grouped for table in tables):
        libraries.append("duckdb")
    part_bytes = float(target.conf.get(PART_MEGABYTES, _DEFAULT_PART_MEGABYTES)) * 2**20
    with open_spark(
        target,
        "tailrace collect",
        libraries,
        defaults=_SPARK_DEFAULTS,
        environment=WORKER_ENVIRONMENT | storage.environment,
        task_megabytes=memory >> 20,
    ) as spark:
        yield SparkEngine(spark.context, SparkOperators(max(int(part_bytes), 1), memory))


class SparkEngine:
    def __init__(self, context: SparkContext, operators: SparkOperators) -> None:
        self._context = context
        self._operators = operators
        self._catalogue_inputs: dict[TablePlan, Inputs] = {}
        self._tables: dict[TablePlan, ExecutorTable] = {}
        self._executor = PlanExecutor(operators, {})

    def scan(self, inputs: Mapping[TablePlan, Inputs], on_progress: OnFraction) -> PerTable[ExecutorTable]:
        self._drop_previous_day(inputs)
        task_bytes = self._operators.part_bytes
        planned = {table: attempt(partial(group_inputs, table, inputs[table], task_bytes)) for table in inputs}
        groups = {table: found for table, found in planned.items() if isinstance(found, list)}

        def scan_one(table: TablePlan) -> ExecutorTable:
            if isinstance(found := planned[table], TailraceError):
                raise found
            return scan_table(self._context, found, task_bytes, self._scan_partitioner(table, groups))

        results = _run_jobs(self._context, "read", scan_one, inputs.keys() - self._tables.keys(), on_progress)
        self._tables |= {table: scanned for table, scanned in results.items() if isinstance(scanned, ExecutorTable)}
        current = {table: self._tables[table] for table in inputs if table in self._tables}
        self._executor = PlanExecutor(self._operators, {table: scanned.rows for table, scanned in current.items()})
        return {**results, **current}

    def look_up(self, streams: list[TablePlan]) -> None:
        self._executor.look_up(streams)

    def write(self, destinations: Mapping[TablePlan, Destination], on_progress: OnFraction) -> PerTable[StepResult]:
        def write(stream: TablePlan) -> StepResult:
            return self._executor.write(stream, destinations[stream])

        return _run_jobs(self._context, "write", write, destinations, on_progress)

    def rejects(self, tables: list[TablePlan], folder: AnyPath) -> str:
        return write_rejects([self._tables[table] for table in tables], folder)

    def _drop_previous_day(self, inputs: Mapping[TablePlan, Inputs]) -> None:
        """Forget the previous day's tables, except catalogues whose inputs have not changed."""
        for table, scanned in list(self._tables.items()):
            if table.is_catalogue and (table not in inputs or inputs[table] == self._catalogue_inputs[table]):
                scanned.is_cached = True
            else:
                del self._tables[table]
        self._catalogue_inputs |= {table: found for table, found in inputs.items() if table.is_catalogue}

    def _scan_partitioner(self, table: TablePlan, groups: Mapping[TablePlan, list[InputGroup]]) -> Partitioner | None:
        """Partition the scan's output as the first join will need it, judging by input sizes. That saves a shuffle."""

        def size_of(table: TablePlan) -> float:
            return _ROW_BYTES_PER_INPUT_BYTE * sum(group.weight for group in groups.get(table, ()))

        def is_large(catalogue: TablePlan) -> bool:
            return not self._operators.is_small(size_of(catalogue))

        def partitions_of(catalogue: TablePlan) -> int:
            if catalogue in self._tables:
                return self._tables[catalogue].rows.partitioner.count
            if not is_large(catalogue):
                return 1
            probe_sides = [other for other in groups if other.joins and other.joins[0].catalogue is catalogue]
            return self._operators.partitions_for(max(map(size_of, [catalogue, *probe_sides])))

        if table.settings.latest and table.latest_key:  # one shuffle from the input's order keeps equal rows in order
            return HashByRow(self._operators.partitions_for(size_of(table)), tuple(dict.fromkeys(table.latest_key)))
        if table.is_catalogue:
            return HashByKey(partitions_of(table), KEY)
        count = self._operators.partitions_for(size_of(table))
        if table.joins and is_large((join := table.joins[0]).catalogue):
            return HashByKey(max(count, partitions_of(join.catalogue)), join.key_name)
        return HashByRow(count) if table.is_distinct or count == 1 else None


def _run_jobs(
    context: SparkContext,
    verb: str,
    work: Callable[[TablePlan], T],
    tables: Iterable[TablePlan],
    on_progress: OnFraction,
) -> PerTable[T]:
    """Run the tables' jobs concurrently, so that one table's last tasks do not leave the cluster idle."""
    job_groups = {table: f"tailrace-{token_hex(4)}" for table in tables}

    def run(table: TablePlan) -> T:
        with plain_errors():
            context.setJobGroup(job_groups[table], f"{verb} {table.name}")
            return work(table)

    on_progress(0)
    with ThreadPoolExecutor(_MAX_CONCURRENT_TABLES) as threads:
        try:
            futures = {table: threads.submit(attempt, partial(run, table)) for table in job_groups}
            while wait(futures.values(), _POLL_SECONDS).not_done:
                running = [job_groups[table] for table, future in futures.items() if not future.done()]
                on_progress(1 - sum(1 - _fraction_done(context, group) for group in running) / len(futures))
        except BaseException:
            threads.shutdown(wait=False, cancel_futures=True)
            for job_group in job_groups.values():
                cancel_jobs(context, job_group)
            raise
    return {table: future.result() for table, future in futures.items()}


def _fraction_done(context: SparkContext, job_group: str) -> float:
    """The finished fraction of the job group's largest running stage."""
    tracker = context.statusTracker()
    jobs = filter(None, map(tracker.getJobInfo, tracker.getJobIdsForGroup(job_group)))
    running = {stage for job in jobs for stage in job.stageIds} & set(tracker.getActiveStageIds())
    stages = filter(None, map(tracker.getStageInfo, running))
    tasks, done = max(((stage.numTasks, stage.numCompletedTasks) for stage in stages), default=(1, 0))
    return done / tasks
