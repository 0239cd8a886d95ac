"""Running days through an engine: locate the inputs, scan, check, write and publish.

Small days run in batches, which share one pass over each catalogue and overlap their waits for the disk.
"""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import date
from functools import partial
from typing import Any

from tailrace import __version__
from tailrace.collect.collection import Catalogue, Stream
from tailrace.collect.engine import Engine, Inputs, PerTable, ScannedTable, StepResult, attempt
from tailrace.collect.locations import depends_on_the_day, fill_placeholders
from tailrace.collect.plan import TablePlan, catalogues_of, digest
from tailrace.collect.publishing import CATALOGUE_REJECTS, REJECTS, DayFolder, RejectFiles
from tailrace.collect.reporting import build_manifest, check_day, check_scan, warnings_of
from tailrace.collect.request import CollectOptions
from tailrace.collect.results import CollectedStream, CollectProgress, Stage, Status
from tailrace.collect.writer import Destination
from tailrace.errors import TailraceError
from tailrace.fs import AnyPath, parse_path, real_path
from tailrace.fs.find import File, MissingInput, find_files
from tailrace.fs.glob import may_overlap
from tailrace.records.batch import Reject
from tailrace.store.damage import Damage, DamageReport
from tailrace.store.names import parse_address
from tailrace.store.reading import snapshot

_MAX_BATCH_STREAMS = 32  # each stream holds a lock on its staging folder
_MAX_BATCH_BYTES = 32 << 20
_COMMIT_THREADS = 8


class DayRun:
    """The state of one day. A stream is `pending` until it has been published, skipped or has failed.

    The constructor locates the inputs. `run_days` then calls `check_scans`, `create_staging` and `publish`.
    """

    def __init__(self, options: CollectOptions, day: date, earlier_days: dict[tuple[str, str], date]) -> None:
        """`earlier_days` has the first day of this run for each stream and set of inputs. This day adds its own."""
        self._earlier_days = earlier_days
        self._options = options
        self._day = day
        self._streams = [stream.on_day(day, options.instance) for stream in options.streams]
        self._folders = {
            stream: DayFolder(options.fout, stream.name, day, options.output.layout) for stream in self._streams
        }
        self._inputs: dict[TablePlan, Inputs] = {}
        self._index_damage: dict[TablePlan, list[Damage]] = defaultdict(list)
        self._scans: dict[TablePlan, ScannedTable] = {}
        self._destinations: dict[TablePlan, Destination] = {}
        self._results: dict[TablePlan, CollectedStream] = {}
        self._stage_start = time.monotonic()
        self._for_each([*catalogues_of(self.pending), *self.pending], self._locate)
        self._for_each(self.pending, self._check_no_overlap)
        self._for_each(self.pending, self._check_own_inputs)
        self._for_each(self.pending, self._skip_if_unchanged)

    @property
    def pending(self) -> list[TablePlan]:
        return [stream for stream in self._streams if stream not in self._results]

    @property
    def results(self) -> list[CollectedStream]:
        return [self._results[stream] for stream in self._streams]

    @property
    def scan_inputs(self) -> dict[TablePlan, Inputs]:
        tables = [*catalogues_of(self.pending), *self.pending]
        return {table: self._inputs[table] for table in tables if table in self._inputs}

    @property
    def input_bytes(self) -> int:
        return sum(item.size for stream in self.pending for item in self._inputs[stream])

    def can_batch_with(self, earlier: "DayRun") -> bool:
        """An engine holds one version of each catalogue, and a day that reads earlier output must wait for it."""
        catalogues = catalogues_of(self._streams)
        same_catalogues = all(self._inputs.get(table) == earlier._inputs.get(table) for table in catalogues)
        return same_catalogues and not self._may_read_output([*catalogues, *self._streams])

    def check_scans(self, scans: PerTable[ScannedTable]) -> None:
        def check(table: TablePlan) -> None:
            if isinstance(scan := scans[table], TailraceError):
                raise scan
            self._scans[table] = scan
            check_scan(table, scan, self._options.reject_limit)

        self._for_each(list(self.scan_inputs), check)
        counts = (
            f"{table.name} {scan.counts.read:,}{' (cached)' * scan.is_cached}" for table, scan in self._scans.items()
        )
        self.report("read", 1, ", ".join(counts))

    def create_staging(self, stack: ExitStack) -> dict[TablePlan, Destination]:
        """Create a staging folder for each pending stream. The folders are removed when `stack` closes."""

        def make_folder(stream: TablePlan) -> None:
            folder = None if self._options.is_dry_run else stack.enter_context(self._folders[stream].staging())
            self._destinations[stream] = Destination(folder, self._options.format, self._options.output)

        self.report("look up", 1, f"{len(catalogues_of(self.pending))} catalogues")
        self._for_each(self.pending, make_folder)
        return self._destinations

    def publish(self, results: PerTable[StepResult], engine: Engine) -> None:
        written = [result for stream in self.pending if isinstance(result := results[stream], StepResult)]
        parts = [part for result in written for part in result.parts]
        rows, size = sum(part.rows for part in parts), sum(part.bytes for part in parts)
        self.report("write", 1, f"{rows:,} rows, {size / 1e6:,.1f} MB, {len(parts):,} parts")
        self._for_each(self.pending, lambda stream: self._publish(stream, results[stream], engine))
        published = sum(result.status == "published" for result in self._results.values())
        self.report("publish", 1, f"{published} of {len(self._results)} streams")

    def report(self, stage: Stage, fraction: float, summary: str | None = None) -> None:
        now = time.monotonic()
        self._options.on_progress(CollectProgress(self._day, stage, fraction, now - self._stage_start, summary))
        if summary is not None:
            self._stage_start = now

    def _for_each(self, tables: list[TablePlan], step: Callable[[TablePlan], None]) -> None:
        """Run `step` on each table. If a table fails, only the streams that depend on it fail."""
        for table in tables:
            if error := attempt(partial(step, table)):
                cause = f"the catalogue {table.name}: {error}" if table.is_catalogue else str(error)
                for stream in self.pending:
                    if table is stream or table in catalogues_of([stream]):
                        self._finish(stream, "failed", error=cause)

    def _finish(self, stream: TablePlan, status: Status, **details: Any) -> None:
        self._results[stream] = CollectedStream(stream.name, self._day, self._folders[stream].path, status, **details)

    def _paths(self, table: TablePlan) -> list[str]:
        return [fill_placeholders(path, self._day, self._options.instance) for path in table.settings.path]

    def _locate(self, table: TablePlan) -> None:
        settings = table.settings
        if table in self._folders and not self._options.is_dry_run:
            self._folders[table].recover()
        if isinstance(settings, Stream) and settings.bucket:
            self._inputs[table] = tuple(
                snapshot(parse_address(settings.bucket), [self._day], self._index_damage[table].append)
            )
            return
        try:
            self._inputs[table] = find_files(self._paths(table), self._options.root)
        except MissingInput:
            if not (isinstance(settings, Catalogue) and settings.optional):
                raise

    def _check_no_overlap(self, stream: TablePlan) -> None:
        """Refuse inputs that publishing would delete, and a stream that would read its own output."""
        folder = self._folders[stream]
        day, all_days = (real_path(path) + "/" for path in (folder.path, folder.stream_path))
        for table, inputs in self._inputs.items():
            forbidden = (day, all_days) if table is stream else day
            for file in inputs:
                if isinstance(file, File) and file.target.startswith(forbidden):
                    raise TailraceError(
                        f"{file.path} is an input of {table.name}, but lies in {folder.stream_path}, "
                        "where this stream's days are replaced. Choose another --fout, or a narrower path."
                    )

    def _check_own_inputs(self, stream: TablePlan) -> None:
        first = self._earlier_days.setdefault((stream.name, digest(self._inputs[stream])), self._day)
        catalogue_paths = (path for table in catalogues_of([stream]) for path in table.settings.path)
        if first != self._day and self._inputs[stream] and not any(map(depends_on_the_day, catalogue_paths)):
            raise TailraceError(f"its path leads to the same files as on {first}, so it would get that day's rows.")

    def _may_read_output(self, tables: list[TablePlan]) -> bool:
        """Whether an input lies in the run's output, or a glob could match a day that is not yet published."""
        outputs = tuple(real_path(folder.stream_path) + "/" for folder in self._folders.values())
        texts = (text for table in tables for text in self._paths(table))
        patterns = [real_path(parse_path(text, self._options.root)) for text in texts]
        files = (item for inputs in self._inputs.values() for item in inputs if isinstance(item, File))
        is_linked = any(file.target.startswith(outputs) for file in files)
        return is_linked or any(may_overlap(pattern, output) for pattern in patterns for output in outputs)

    def _fingerprint(self, stream: TablePlan) -> str:
        inputs = [self._inputs.get(table) for table in [stream, *catalogues_of([stream])]]
        return digest(__version__, stream.digest, self._options.format, self._options.output, inputs)

    def _skip_if_unchanged(self, stream: TablePlan) -> None:
        old = self._folders[stream].manifest() if self._options.only_changed else None
        if not old or old.fingerprint != self._fingerprint(stream):
            return
        counts = [(old.rejected, old.read), *((catalogue.rejected, catalogue.read) for catalogue in old.catalogues)]
        if not any(self._options.reject_limit.is_exceeded(rejected, read) for rejected, read in counts):
            self._finish(stream, "unchanged", manifest=old)

    def _publish(self, stream: TablePlan, result: StepResult | TailraceError, engine: Engine) -> None:
        if isinstance(result, TailraceError):
            raise result
        folder, staging, options = self._folders[stream], self._destinations[stream].folder, self._options
        damage = DamageReport([*self._index_damage[stream], *self._scans[stream].counts.damage])
        fingerprint = "" if damage else self._fingerprint(stream)  # so that --changed tries the day again
        manifest = build_manifest(stream, self._day, options.format, fingerprint, self._inputs, self._scans, result)
        if damage and (not manifest.read or ((old := folder.manifest()) and old.read > manifest.read)):
            raise TailraceError(f"{damage} The day was left as it was.")
        check_day(stream, manifest, result, options)
        if staging:
            rejects = self._rejects(stream, result, staging, engine)
            folder.publish(staging, manifest, result.parts, rejects, allow_empty=options.allow_empty)
        else:
            folder.check_replaceable(manifest, allow_empty=options.allow_empty)
        warnings = tuple(warnings_of(stream, self._scans, manifest))
        status: Status = "published" if staging else "checked"
        self._finish(stream, status, manifest=manifest, warnings=warnings, error=str(damage) or None)

    def _rejects(self, stream: TablePlan, result: StepResult, staging: AnyPath, engine: Engine) -> RejectFiles:
        files: dict[str, list[Iterable[Reject] | str]] = {}
        for name, tables in ((REJECTS, [stream]), (CATALOGUE_REJECTS, catalogues_of([stream]))):
            scanned = (table for table in tables if table in self._scans)
            if with_rejects := [table for table in scanned if self._scans[table].counts.rejected]:
                files[name] = [engine.rejects(with_rejects, staging)]
        if result.rejects:
            files.setdefault(REJECTS, []).append(result.rejects)
        return files


def run_days(options: CollectOptions, days: Iterable[date], engine: Engine) -> Iterator[CollectedStream]:
    """Yield the results in day order. The first day runs alone, so that a mistake shows at once."""
    waiting, max_days = deque(days), 1
    earlier_days: dict[tuple[str, str], date] = {}
    while waiting:
        runs = [DayRun(options, waiting.popleft(), earlier_days)]
        while waiting and len(runs) < max_days and sum(run.input_bytes for run in runs) < _MAX_BATCH_BYTES:
            if not (following := DayRun(options, waiting[0], earlier_days)).can_batch_with(runs[0]):
                break  # this day starts the next batch, which locates its inputs again
            runs.append(following)
            waiting.popleft()
        if unfinished := [run for run in runs if run.pending]:
            _scan(unfinished, engine)
        if unfinished := [run for run in runs if run.pending]:
            _write_and_publish(unfinished, engine)
        yield from (result for run in runs for result in run.results)
        max_days = _MAX_BATCH_STREAMS // len(options.streams)


def _scan(runs: list[DayRun], engine: Engine) -> None:
    inputs = {table: found for run in runs for table, found in run.scan_inputs.items()}
    scans = engine.scan(inputs, partial(runs[0].report, "read"))
    for run in runs:
        run.check_scans(scans)


def _write_and_publish(runs: list[DayRun], engine: Engine) -> None:
    engine.look_up([stream for run in runs for stream in run.pending])
    with ExitStack() as stack:
        destinations = {
            stream: destination for run in runs for stream, destination in run.create_staging(stack).items()
        }
        results = engine.write(destinations, partial(runs[0].report, "write"))
        if len(runs) == 1:
            runs[0].publish(results, engine)  # in this thread, where Ctrl-C can stop it
            return
        with ThreadPoolExecutor(_COMMIT_THREADS) as threads:
            list(threads.map(lambda run: run.publish(results, engine), runs))
