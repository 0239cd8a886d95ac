"""The Spark engine."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from pyspark import SparkContext

from tailrace.collect.engine import Inputs, OnShare, Outcome, attempt
from tailrace.collect.operators.intake import Bundle, bundles_of
from tailrace.collect.operators.joining import Joining
from tailrace.collect.operators.workers import TUNING
from tailrace.collect.operators.writer import Destination
from tailrace.collect.plan import KEY, TablePlan, catalogues_of
from tailrace.collect.request import CollectRequest
from tailrace.collect.spark.jobs import together
from tailrace.collect.spark.partitioners import ByKey, ByRow, Deal
from tailrace.collect.spark.passes import SparkPasses
from tailrace.collect.spark.reading import Held, read_table, write_rejects
from tailrace.errors import TailraceError
from tailrace.fs import AnyPath, parse_path
from tailrace.spark.session import open_spark
from tailrace.spark.storage import storage_needs
from tailrace.spark.target import PART_MEGABYTES, SparkTarget

_LIBRARIES = ["cramjam", "fastavro[codecs]", "isal", "msgspec", "polars", "pyarrow", "ruamel.yaml", "xopen", "zlib-ng"]
_DEFAULT_PART_MEGABYTES = 128
# Only a collection of garbage frees the disks of a backfill's earlier days.
_SPARK_DEFAULTS = {"spark.cleaner.periodicGC.interval": "1min"}
_ROWS_PER_INPUT = 0.5  # a guess at their bytes; a wrong one costs only time


@contextmanager
def spark_engine(target: SparkTarget, request: CollectRequest, memory: int) -> Iterator["SparkEngine"]:
    tables = [*request.streams, *catalogues_of(request.streams)]
    paths = [parse_path(text, request.root) for table in tables for text in table.settings.path]
    storage = storage_needs([request.fout, *paths], target)
    libraries = [*_LIBRARIES, *storage.libraries]
    if any(table.is_grouped for table in tables):
        libraries.append("duckdb")
    part_bytes = float(target.conf.get(PART_MEGABYTES, _DEFAULT_PART_MEGABYTES)) * 2**20
    with open_spark(
        target,
        "tailrace collect",
        libraries,
        defaults=_SPARK_DEFAULTS,
        environment=TUNING | storage.environment,
        task_megabytes=memory >> 20,
    ) as spark:
        yield SparkEngine(spark.context, SparkPasses(max(int(part_bytes), 1), memory))


class SparkEngine:
    def __init__(self, context: SparkContext, passes: SparkPasses) -> None:
        self._context = context
        self._passes = passes
        self._catalogue_inputs: dict[TablePlan, Inputs] = {}
        self._held: dict[TablePlan, Held] = {}
        self._joining = Joining(passes, {})

    def read(self, inputs: Mapping[TablePlan, Inputs], on_share: OnShare) -> dict[TablePlan, Held | TailraceError]:
        self._clear_day(inputs)
        task_bytes = self._passes.part_bytes
        planned = {table: attempt(partial(bundles_of, table, inputs[table], task_bytes)) for table in inputs}
        bundles = {table: found for table, found in planned.items() if isinstance(found, list)}

        def read(table: TablePlan) -> Held:
            if isinstance(found := planned[table], TailraceError):
                raise found
            return read_table(self._context, found, task_bytes, self._first_deal(table, bundles))

        results = together(self._context, "read", read, inputs.keys() - self._held.keys(), on_share)
        self._held |= {table: held for table, held in results.items() if isinstance(held, Held)}
        today = {table: self._held[table] for table in inputs if table in self._held}
        self._joining = Joining(self._passes, {table: held.rows for table, held in today.items()})
        return results | today

    def look_up(self, streams: list[TablePlan]) -> None:
        self._joining.look_up(streams)

    def write(
        self, destinations: Mapping[TablePlan, Destination], on_share: OnShare
    ) -> dict[TablePlan, Outcome | TailraceError]:
        def write(stream: TablePlan) -> Outcome:
            return self._joining.write(stream, destinations[stream])

        return together(self._context, "write", write, destinations, on_share)

    def rejects(self, tables: list[TablePlan], folder: AnyPath) -> str:
        return write_rejects([self._held[table] for table in tables], folder)

    def _clear_day(self, inputs: Mapping[TablePlan, Inputs]) -> None:
        """Of the day before, only catalogues that have not changed are kept."""
        for table, held in list(self._held.items()):
            if table.is_catalogue and (table not in inputs or inputs[table] == self._catalogue_inputs[table]):
                held.is_cached = True
            else:
                del self._held[table]
        self._catalogue_inputs |= {table: found for table, found in inputs.items() if table.is_catalogue}

    def _first_deal(self, table: TablePlan, bundles: Mapping[TablePlan, list[Bundle]]) -> Deal | None:
        """Rows go straight to where their first join will need them, as far as the inputs' sizes foretell that."""

        def size_of(table: TablePlan) -> float:
            return _ROWS_PER_INPUT * sum(bundle.weight for bundle in bundles.get(table, ()))

        def is_large(catalogue: TablePlan) -> bool:
            return not self._passes.is_small(size_of(catalogue))

        def places_of(catalogue: TablePlan) -> int:
            if catalogue in self._held:
                return self._held[catalogue].rows.deal.count
            askers = [other for other in bundles if other.links and other.links[0].catalogue is catalogue]
            return self._passes.count_for(max(map(size_of, [catalogue, *askers]))) if is_large(catalogue) else 1

        if table.is_catalogue:
            return ByKey(places_of(table), KEY)
        count = self._passes.count_for(size_of(table))
        if table.links and is_large((link := table.links[0]).catalogue):
            return ByKey(max(count, places_of(link.catalogue)), link.key_name)
        return ByRow(count) if table.is_distinct or count == 1 else None
