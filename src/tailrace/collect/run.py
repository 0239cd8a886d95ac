"""One day from start to end: find its inputs, have an engine do the work, judge it and publish it."""

import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from datetime import date
from functools import partial
from typing import Any

from tailrace import __version__
from tailrace.collect.account import check_reading, draw_up, warnings_of
from tailrace.collect.collection import Catalogue, Stream
from tailrace.collect.engine import Engine, Inputs, Outcome, Reading, attempt
from tailrace.collect.locations import File, MissingInput, find_files, placeholders
from tailrace.collect.plan import Table, catalogues_of, digest
from tailrace.collect.publishing import CATALOGUE_REJECTS, REJECTS, DayFolder
from tailrace.collect.request import Request
from tailrace.collect.results import Progress, Stage, Status, StreamResult
from tailrace.collect.writer import Destination
from tailrace.errors import TailraceError
from tailrace.records.batch import Reject
from tailrace.remote import AnyPath, real_path
from tailrace.store.names import parse_address
from tailrace.store.reading import snapshot


class DayRun:
    def __init__(self, request: Request, day: date, engine: Engine) -> None:
        self._request = request
        self._day = day
        self._engine = engine
        self._folders = {stream: DayFolder(request.fout, stream.name, day) for stream in request.streams}
        self._inputs: dict[Table, Inputs] = {}
        self._readings: dict[Table, Reading] = {}
        self._results: dict[Table, StreamResult] = {}
        self._stage_start = time.monotonic()

    def run(self) -> list[StreamResult]:
        self._each([*catalogues_of(self._pending), *self._pending], self._locate)
        self._each(self._pending, self._check_apart)
        self._each(self._pending, self._skip_if_unchanged)
        if self._pending:
            self._read()
        if self._pending:
            self._engine.look_up(self._pending)
            self._report("look up", 1, f"{len(catalogues_of(self._pending))} catalogues")
            self._write_and_publish()
        return [self._results[stream] for stream in self._request.streams]

    @property
    def _pending(self) -> list[Table]:
        return [stream for stream in self._request.streams if stream not in self._results]

    def _each(self, tables: list[Table], step: Callable[[Table], None]) -> None:
        """A table that fails takes with it the streams that need it, and no others."""
        for table in tables:
            if error := attempt(partial(step, table)):
                cause = f"the catalogue {table.name}: {error}" if table.is_catalogue else str(error)
                for stream in self._pending:
                    if table is stream or table in catalogues_of([stream]):
                        self._settle(stream, "failed", error=cause)

    def _settle(self, stream: Table, status: Status, **details: Any) -> None:
        self._results[stream] = StreamResult(stream.name, self._day, self._folders[stream].path, status, **details)

    def _report(self, stage: Stage, share: float, summary: str | None = None) -> None:
        now = time.monotonic()
        self._request.on_progress(Progress(self._day, stage, share, now - self._stage_start, summary))
        if summary is not None:
            self._stage_start = now

    def _locate(self, table: Table) -> None:
        settings, request = table.settings, self._request
        if table in self._folders:
            self._folders[table].recover()
        if isinstance(settings, Stream) and settings.bucket:
            self._inputs[table] = tuple(snapshot(parse_address(settings.bucket), [self._day]))
            return
        try:
            self._inputs[table] = find_files(settings.path, request.root, placeholders(self._day, request.instance))
        except MissingInput:
            if not (isinstance(settings, Catalogue) and settings.optional):
                raise

    def _check_apart(self, stream: Table) -> None:
        """Publishing a day deletes what was in its folder, and a stream that read its own days would double them."""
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

    def _fingerprint(self, stream: Table) -> str:
        inputs = [self._inputs.get(table) for table in [stream, *catalogues_of([stream])]]
        return digest(__version__, stream.digest, self._request.format, self._request.output, inputs)

    def _skip_if_unchanged(self, stream: Table) -> None:
        old = self._folders[stream].manifest() if self._request.only_changed else None
        if not old or old.fingerprint != self._fingerprint(stream):
            return
        counts = [(old.rejected, old.read), *((catalogue.rejected, catalogue.read) for catalogue in old.catalogues)]
        if not any(self._request.reject_limit.is_passed(rejected, read) for rejected, read in counts):
            self._settle(stream, "unchanged", manifest=old)

    def _read(self) -> None:
        tables = [table for table in [*catalogues_of(self._pending), *self._pending] if table in self._inputs]
        readings = self._engine.read({table: self._inputs[table] for table in tables}, partial(self._report, "read"))

        def judge(table: Table) -> None:
            if isinstance(reading := readings[table], TailraceError):
                raise reading
            self._readings[table] = reading
            check_reading(table, reading, self._request.reject_limit)

        self._each(tables, judge)
        counts = (
            f"{table.name} {reading.tally.read:,}{' (cached)' * reading.is_cached}"
            for table, reading in self._readings.items()
        )
        self._report("read", 1, ", ".join(counts))

    def _write_and_publish(self) -> None:
        destinations: dict[Table, Destination] = {}
        with ExitStack() as stack:

            def set_aside(stream: Table) -> None:
                folder = stack.enter_context(self._folders[stream].aside())
                destinations[stream] = Destination(folder, self._request.format, self._request.output)

            self._each(self._pending, set_aside)
            outcomes = self._engine.write(destinations, partial(self._report, "write"))
            parts = [part for outcome in outcomes.values() if isinstance(outcome, Outcome) for part in outcome.parts]
            rows, size = sum(part.rows for part in parts), sum(part.bytes for part in parts)
            self._report("write", 1, f"{rows:,} rows, {size / 1e6:,.1f} MB, {len(parts):,} parts")
            self._each(self._pending, lambda stream: self._publish(stream, destinations[stream].folder, outcomes))
        published = sum(result.status == "published" for result in self._results.values())
        self._report("publish", 1, f"{published} of {len(self._results)} streams")

    def _publish(self, stream: Table, aside: AnyPath, outcomes: Mapping[Table, Outcome | TailraceError]) -> None:
        if isinstance(outcome := outcomes[stream], TailraceError):
            raise outcome
        folder, request = self._folders[stream], self._request
        manifest = draw_up(
            stream, self._day, request.format, self._fingerprint(stream), self._inputs, self._readings, outcome
        )
        if not manifest.is_balanced:
            raise TailraceError(f"the rows do not add up to the {manifest.read:,} records that were read.")
        folder.publish(aside, manifest, outcome.parts, self._rejects(stream, aside), allow_empty=request.allow_empty)
        warnings = tuple(warnings_of(stream, self._readings, manifest))
        self._settle(stream, "published", manifest=manifest, warnings=warnings)

    def _rejects(self, stream: Table, aside: AnyPath) -> dict[str, Iterable[Reject] | str]:
        files = {}
        for name, tables in ((REJECTS, [stream]), (CATALOGUE_REJECTS, catalogues_of([stream]))):
            if flawed := [
                table for table in tables if table in self._readings and self._readings[table].tally.rejected
            ]:
                files[name] = self._engine.rejects(flawed, aside)
        return files
