"""The local engine: one thread for each table or input group, which sends tasks to the worker processes."""

import math
import shutil
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from secrets import token_hex
from typing import Any, NamedTuple, TypeVar

from tailrace.collect.engine import Inputs, OnFraction, PerTable, StepResult, attempt
from tailrace.collect.folders import local_work_folder
from tailrace.collect.local.cache import CatalogueCache
from tailrace.collect.local.pool import ProcessPool
from tailrace.collect.operators.execution import PlanExecutor
from tailrace.collect.operators.passes import SpillOperators
from tailrace.collect.operators.scan import InputGroup, ScanResult, group_inputs, merge_scans, scan_splits
from tailrace.collect.operators.spill import batch_by_weight
from tailrace.collect.plan import TablePlan
from tailrace.collect.readers.splits import SPLIT_BYTES, InputPart, bytes_carried, cut_by_reading, cut_in_place
from tailrace.collect.writer import Destination
from tailrace.config.home import tailrace_home
from tailrace.errors import TailraceError
from tailrace.fs import AnyPath
from tailrace.fs.find import File
from tailrace.fs.local import make_folders
from tailrace.records.batch import Reject

K = TypeVar("K")
T = TypeVar("T")

_MAX_SKEW = 1.4  # how much more than an even share of the input one worker may be given


@contextmanager
def local_engine(pool: ProcessPool, cache_size: int) -> Iterator["LocalEngine"]:
    home = tailrace_home() / "collect"
    make_folders(home / "cache", 0o700)
    cache = CatalogueCache(home / "cache", cache_size)
    with local_work_folder(home, "run-") as scratch:
        try:
            yield LocalEngine(pool, cache, scratch)
        finally:
            pool.close()  # stop the workers before their folder is removed
            cache.trim()


class _LocalTable(NamedTuple):
    """A scanned table, and the folder that holds its spill files."""

    inputs: Inputs
    folder: Path
    scan: ScanResult


class LocalEngine:
    def __init__(self, pool: ProcessPool, cache: CatalogueCache, scratch: Path) -> None:
        self._pool = pool
        self._cache = cache
        self._scratch = scratch
        self._tables: dict[TablePlan, _LocalTable] = {}
        self._operators = SpillOperators(pool, scratch / "passes")
        self._executor = PlanExecutor(self._operators, {})

    def scan(self, inputs: Mapping[TablePlan, Inputs], on_progress: OnFraction) -> PerTable[ScanResult]:
        self._drop_previous_day(inputs)
        folders = {table: self._scratch / token_hex(8) for table in inputs if table not in self._tables}
        for folder in folders.values():
            folder.mkdir()
        planned = {table: attempt(partial(group_inputs, table, inputs[table])) for table in folders}
        groups = [group for found in planned.values() if isinstance(found, list) for group in found]
        max_weight = sum(group.weight for group in groups) / self._pool.size * _MAX_SKEW
        meter = _ProgressMeter({group: group.weight for group in groups}, on_progress)

        def scan_group(group: InputGroup) -> ScanResult:
            scan = self._scan_group(group, max_weight, folders[group.table], meter)
            meter.advance(group)
            return scan

        # Unsplittable inputs go first, so that small tasks fill the gaps at the end.
        ordered = sorted(groups, key=lambda group: (not group.is_compressed, -group.weight))
        scans = self._run_concurrently(scan_group, ordered)
        failures = {table: found for table, found in planned.items() if isinstance(found, TailraceError)}
        for table, folder in folders.items():
            results = [scans[group] for group in groups if group.table is table]
            if errors := [result for result in results if isinstance(result, TailraceError)]:
                failures[table] = errors[0]
            if table in failures:
                shutil.rmtree(folder)
            else:
                merged = merge_scans([result for result in results if isinstance(result, ScanResult)])
                self._tables[table] = _LocalTable(inputs[table], folder, merged)
        current = {table: self._tables[table].scan for table in inputs if table not in failures}
        self._executor = PlanExecutor(self._operators, {table: scan.rows for table, scan in current.items()})
        return {**current, **failures}

    def look_up(self, streams: list[TablePlan]) -> None:
        self._executor.look_up(streams)

    def write(self, destinations: Mapping[TablePlan, Destination], on_progress: OnFraction) -> PerTable[StepResult]:
        meter = _ProgressMeter(dict.fromkeys(destinations, 1), on_progress)

        def write(stream: TablePlan) -> StepResult:
            result = self._executor.write(stream, destinations[stream])
            meter.advance(stream)
            return result

        return self._run_concurrently(write, destinations)

    def rejects(self, tables: list[TablePlan], folder: AnyPath) -> Iterator[Reject]:
        return (reject for table in tables for reject in self._tables[table].scan.rejects())

    def _drop_previous_day(self, inputs: Mapping[TablePlan, Inputs]) -> None:
        """Delete the previous day's spill files, except those of catalogues whose inputs have not changed."""
        for table, kept in list(self._tables.items()):
            if not table.is_catalogue or inputs.get(table, kept.inputs) != kept.inputs:
                shutil.rmtree(self._tables.pop(table).folder)
            else:
                kept.scan.is_cached = True
        shutil.rmtree(self._operators.folder, ignore_errors=True)
        self._operators.folder.mkdir()

    def _scan_group(self, group: InputGroup, max_weight: float, folder: Path, meter: "_ProgressMeter") -> ScanResult:
        if group.table.is_catalogue and (cached := self._cache.fetch(group, folder)):
            return cached
        started_ns = time.time_ns()
        scans = []
        calls = (partial(scan_splits, splits, group.table, folder) for splits in _tasks(group, max_weight))
        for scanned in self._pool.run_all(calls):
            scans.append(scanned)
            meter.advance(group, SPLIT_BYTES)
        scan = merge_scans(scans)
        if group.table.is_catalogue:
            self._cache.store(group, scan, started_ns, folder)
        return scan

    def _run_concurrently(self, work: Callable[[K], T], items: Iterable[K]) -> dict[K, T | TailraceError]:
        """Run `work` on each item in a thread. An interrupt kills the workers, so that no thread keeps waiting."""
        with ThreadPoolExecutor(self._pool.size + 1) as threads:
            try:
                futures = {item: threads.submit(attempt, partial(work, item)) for item in items}
                return {item: future.result() for item, future in futures.items()}
            except BaseException:
                threads.shutdown(wait=False, cancel_futures=True)
                self._pool.close()
                raise


def _tasks(group: InputGroup, max_weight: float) -> Iterable[list[InputPart]]:
    """Yield each task's input splits.

    An unsplittable file goes to one worker. If the file is heavier than `max_weight`, this process decompresses it
    instead, and sends its bytes to all the workers.
    """
    if group.weight > SPLIT_BYTES and isinstance(file := group.inputs[0], File):
        if splits := cut_in_place(file.path, file.size, group.table):
            return ([split] for split in splits)
        if group.weight > max_weight:
            streamed = cut_by_reading(file.path, group.table)
            return batch_by_weight(streamed, bytes_carried, SPLIT_BYTES / 2)
    return [group.whole_splits()]


class _ProgressMeter:
    """Adds up the progress of several threads."""

    def __init__(self, weights: Mapping[Any, int], on_progress: OnFraction) -> None:
        self._remaining = dict(weights)
        self._total = self._left = sum(weights.values())
        self._on_progress = on_progress
        self._lock = threading.Lock()
        on_progress(0)

    def advance(self, item: object, weight: float = math.inf) -> None:
        """Count some of an item's weight as done. The default is all that remains."""
        with self._lock:
            done = int(min(weight, self._remaining[item]))
            self._remaining[item] -= done
            self._left -= done
            self._on_progress(1 - self._left / max(self._total, 1))
