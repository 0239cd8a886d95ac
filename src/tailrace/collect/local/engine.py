"""The embedded engine."""

import shutil
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from secrets import token_hex
from typing import NamedTuple, TypeVar

from tailrace.collect.engine import Inputs, OnShare, Outcome, attempt
from tailrace.collect.folders import work_folder
from tailrace.collect.local.cache import Cache
from tailrace.collect.local.pool import ProcessPool
from tailrace.collect.local.reading import read_bundle
from tailrace.collect.operators.intake import Bundle, Intake, bundles_of, combined
from tailrace.collect.operators.joining import Joining
from tailrace.collect.operators.passes import Passes
from tailrace.collect.operators.writer import Destination
from tailrace.collect.plan import TablePlan
from tailrace.collect.readers.splits import SPAN_BYTES
from tailrace.config.home import tailrace_home
from tailrace.errors import TailraceError
from tailrace.fs import AnyPath
from tailrace.fs.local import make_folders
from tailrace.records.batch import Reject

K = TypeVar("K")
T = TypeVar("T")

_UNFAIR_SHARE = 1.4


@contextmanager
def embedded_engine(pool: ProcessPool, cache_size: int) -> Iterator["EmbeddedEngine"]:
    home = tailrace_home() / "collect"
    make_folders(home / "cache", 0o700)
    cache = Cache(home / "cache", cache_size)
    with work_folder(home, "run-") as scratch:
        try:
            yield EmbeddedEngine(pool, cache, scratch)
        finally:
            pool.close()  # before their folder goes
            cache.trim()


class _Held(NamedTuple):
    """A table that has been read, and the folder of its rows."""

    inputs: Inputs
    folder: Path
    intake: Intake


class EmbeddedEngine:
    def __init__(self, pool: ProcessPool, cache: Cache, scratch: Path) -> None:
        self._pool = pool
        self._cache = cache
        self._scratch = scratch
        self._held: dict[TablePlan, _Held] = {}
        self._passes = Passes(pool, scratch / "passes")
        self._joining = Joining(self._passes, {})

    def read(self, inputs: Mapping[TablePlan, Inputs], on_share: OnShare) -> dict[TablePlan, Intake | TailraceError]:
        self._clear_day(inputs)
        folders = {table: self._scratch / token_hex(8) for table in inputs if table not in self._held}
        for folder in folders.values():
            folder.mkdir()
        planned = {table: attempt(partial(bundles_of, table, inputs[table])) for table in folders}
        bundles = [bundle for found in planned.values() if isinstance(found, list) for bundle in found]
        total = sum(bundle.weight for bundle in bundles)
        meter = _Meter(total, on_share)

        def read(bundle: Bundle) -> Intake:
            with meter.part(bundle.weight, step=SPAN_BYTES) as advance:
                return self._read_bundle(
                    bundle, total / self._pool.size * _UNFAIR_SHARE, folders[bundle.table], advance
                )

        # What cannot be cut goes first, and small tasks fill the gaps at the end.
        intakes = self._together(read, sorted(bundles, key=lambda bundle: (not bundle.is_packed, -bundle.weight)))
        failures = {table: found for table, found in planned.items() if isinstance(found, TailraceError)}
        for table, folder in folders.items():
            results = [intakes[bundle] for bundle in bundles if bundle.table is table]
            if errors := [result for result in results if isinstance(result, TailraceError)]:
                failures[table] = errors[0]
            if table in failures:
                shutil.rmtree(folder)
            else:
                whole = combined([result for result in results if isinstance(result, Intake)])
                self._held[table] = _Held(inputs[table], folder, whole)
        today = {table: self._held[table].intake for table in inputs if table not in failures}
        self._joining = Joining(self._passes, {table: intake.rows for table, intake in today.items()})
        return {**today, **failures}

    def look_up(self, streams: list[TablePlan]) -> None:
        self._joining.look_up(streams)

    def write(
        self, destinations: Mapping[TablePlan, Destination], on_share: OnShare
    ) -> dict[TablePlan, Outcome | TailraceError]:
        meter = _Meter(len(destinations), on_share)

        def write(stream: TablePlan) -> Outcome:
            with meter.part(1):
                return self._joining.write(stream, destinations[stream])

        return self._together(write, destinations)

    def rejects(self, tables: list[TablePlan], folder: AnyPath) -> Iterator[Reject]:
        return (reject for table in tables for reject in self._held[table].intake.rejects())

    def _clear_day(self, inputs: Mapping[TablePlan, Inputs]) -> None:
        """Of the day before, only catalogues that have not changed are kept."""
        for table, held in list(self._held.items()):
            if not table.is_catalogue or inputs.get(table, held.inputs) != held.inputs:
                shutil.rmtree(self._held.pop(table).folder)
            else:
                held.intake.is_cached = True
        shutil.rmtree(self._passes.folder, ignore_errors=True)
        self._passes.folder.mkdir()

    def _read_bundle(self, bundle: Bundle, fair_weight: float, folder: Path, advance: Callable[[], None]) -> Intake:
        if bundle.table.is_catalogue and (cached := self._cache.fetch(bundle, folder)):
            return cached
        started_ns = time.time_ns()
        intake = read_bundle(bundle, fair_weight, self._pool, folder, advance)
        if bundle.table.is_catalogue:
            self._cache.store(bundle, intake, started_ns, folder)
        return intake

    def _together(self, work: Callable[[K], T], items: Iterable[K]) -> dict[K, T | TailraceError]:
        """Each item's work has a thread, which hands tasks to the workers and waits for them."""
        with ThreadPoolExecutor(self._pool.size + 1) as threads:
            try:
                futures = {item: threads.submit(attempt, partial(work, item)) for item in items}
                return {item: future.result() for item, future in futures.items()}
            except BaseException:
                threads.shutdown(wait=False, cancel_futures=True)
                self._pool.close()
                raise


class _Meter:
    """Adds up the progress of several threads."""

    def __init__(self, total: int, on_share: OnShare) -> None:
        self._total = max(total, 1)
        self._on_share = on_share
        self._done = 0
        self._lock = threading.Lock()
        on_share(0)

    @contextmanager
    def part(self, weight: int, step: int = 0) -> Iterator[Callable[[], None]]:
        left = weight

        def advance(amount: int = step) -> None:
            nonlocal left
            with self._lock:
                self._done += min(amount, left)
                left -= min(amount, left)
                self._on_share(self._done / self._total)

        yield advance
        advance(left)
