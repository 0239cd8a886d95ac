"""One day from start to end: find its inputs, judge what an engine made of them, and publish it."""

import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from datetime import date
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from tailrace import __version__
from tailrace.collect.account import check_reading, draw_up, warnings_of
from tailrace.collect.collection import Catalogue, Stream
from tailrace.collect.engine import Engine, Inputs, Outcome, Reading, attempt
from tailrace.collect.locations import File, MissingInput, filled_in, find_files, placeholders
from tailrace.collect.operators.writer import Destination
from tailrace.collect.plan import TablePlan, catalogues_of, digest
from tailrace.collect.publishing import CATALOGUE_REJECTS, REJECTS, DayFolder
from tailrace.collect.request import CollectRequest
from tailrace.collect.results import CollectedStream, CollectProgress, Stage, Status
from tailrace.errors import TailraceError
from tailrace.fs import AnyPath, parse_path, real_path
from tailrace.records.batch import Reject
from tailrace.store.names import parse_address
from tailrace.store.reading import snapshot


class DayRun:
    """It starts by finding its inputs. Then come `judge`, `set_aside` and `publish`, while streams are `pending`."""

    def __init__(self, request: CollectRequest, day: date) -> None:
        self._request = request
        self._day = day
        self._streams = [replace(stream) for stream in request.streams]  # an engine may hold several days of each
        self._folders = {stream: DayFolder(request.fout, stream.name, day) for stream in self._streams}
        self._inputs: dict[TablePlan, Inputs] = {}
        self._readings: dict[TablePlan, Reading] = {}
        self._destinations: dict[TablePlan, Destination] = {}
        self._results: dict[TablePlan, CollectedStream] = {}
        self._stage_start = time.monotonic()
        self._each([*catalogues_of(self.pending), *self.pending], self._locate)
        self._each(self.pending, self._check_apart)
        self._each(self.pending, self._skip_if_unchanged)

    @property
    def pending(self) -> list[TablePlan]:
        return [stream for stream in self._streams if stream not in self._results]

    @property
    def results(self) -> list[CollectedStream]:
        return [self._results[stream] for stream in self._streams]

    @property
    def to_read(self) -> dict[TablePlan, Inputs]:
        tables = [*catalogues_of(self.pending), *self.pending]
        return {table: self._inputs[table] for table in tables if table in self._inputs}

    @property
    def input_bytes(self) -> int:
        return sum(item.size for stream in self.pending for item in self._inputs[stream])

    def may_go_with(self, earlier: "DayRun") -> bool:
        """An engine holds one version of each catalogue, and a day that is built on others must wait for them."""
        catalogues = catalogues_of(self._streams)
        is_alike = all(self._inputs.get(table) == earlier._inputs.get(table) for table in catalogues)
        return is_alike and not self._may_read_output([*catalogues, *self._streams])

    def judge(self, readings: Mapping[TablePlan, Reading | TailraceError]) -> None:
        def check(table: TablePlan) -> None:
            if isinstance(reading := readings[table], TailraceError):
                raise reading
            self._readings[table] = reading
            check_reading(table, reading, self._request.reject_limit)

        self._each(list(self.to_read), check)
        counts = (
            f"{table.name} {reading.tally.read:,}{' (cached)' * reading.is_cached}"
            for table, reading in self._readings.items()
        )
        self.report("read", 1, ", ".join(counts))

    def set_aside(self, stack: ExitStack) -> dict[TablePlan, Destination]:
        """Where the streams are written. These folders go when `stack` closes."""

        def make_folder(stream: TablePlan) -> None:
            folder = stack.enter_context(self._folders[stream].aside())
            self._destinations[stream] = Destination(folder, self._request.format, self._request.output)

        self.report("look up", 1, f"{len(catalogues_of(self.pending))} catalogues")
        self._each(self.pending, make_folder)
        return self._destinations

    def publish(self, outcomes: Mapping[TablePlan, Outcome | TailraceError], engine: Engine) -> None:
        written = [outcome for stream in self.pending if isinstance(outcome := outcomes[stream], Outcome)]
        parts = [part for outcome in written for part in outcome.parts]
        rows, size = sum(part.rows for part in parts), sum(part.bytes for part in parts)
        self.report("write", 1, f"{rows:,} rows, {size / 1e6:,.1f} MB, {len(parts):,} parts")
        self._each(self.pending, lambda stream: self._publish(stream, outcomes[stream], engine))
        published = sum(result.status == "published" for result in self._results.values())
        self.report("publish", 1, f"{published} of {len(self._results)} streams")

    def report(self, stage: Stage, share: float, summary: str | None = None) -> None:
        now = time.monotonic()
        self._request.on_progress(CollectProgress(self._day, stage, share, now - self._stage_start, summary))
        if summary is not None:
            self._stage_start = now

    def _each(self, tables: list[TablePlan], step: Callable[[TablePlan], None]) -> None:
        """A table that fails takes with it the streams that need it, and no others."""
        for table in tables:
            if error := attempt(partial(step, table)):
                cause = f"the catalogue {table.name}: {error}" if table.is_catalogue else str(error)
                for stream in self.pending:
                    if table is stream or table in catalogues_of([stream]):
                        self._settle(stream, "failed", error=cause)

    def _settle(self, stream: TablePlan, status: Status, **details: Any) -> None:
        self._results[stream] = CollectedStream(stream.name, self._day, self._folders[stream].path, status, **details)

    def _locate(self, table: TablePlan) -> None:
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

    def _check_apart(self, stream: TablePlan) -> None:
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

    def _may_read_output(self, tables: list[TablePlan]) -> bool:
        """Also where a path would match only days that are still to be published."""
        outputs = tuple(real_path(folder.stream_path) + "/" for folder in self._folders.values())
        values = placeholders(self._day, self._request.instance)
        texts = (filled_in(text, values) for table in tables for text in table.settings.path)
        patterns = [real_path(parse_path(text, self._request.root)) for text in texts]
        files = (item for inputs in self._inputs.values() for item in inputs if isinstance(item, File))
        is_linked = any(file.target.startswith(outputs) for file in files)
        return is_linked or any(_may_meet(pattern, output) for pattern in patterns for output in outputs)

    def _fingerprint(self, stream: TablePlan) -> str:
        inputs = [self._inputs.get(table) for table in [stream, *catalogues_of([stream])]]
        return digest(__version__, stream.digest, self._request.format, self._request.output, inputs)

    def _skip_if_unchanged(self, stream: TablePlan) -> None:
        old = self._folders[stream].manifest() if self._request.only_changed else None
        if not old or old.fingerprint != self._fingerprint(stream):
            return
        counts = [(old.rejected, old.read), *((catalogue.rejected, catalogue.read) for catalogue in old.catalogues)]
        if not any(self._request.reject_limit.is_passed(rejected, read) for rejected, read in counts):
            self._settle(stream, "unchanged", manifest=old)

    def _publish(self, stream: TablePlan, outcome: Outcome | TailraceError, engine: Engine) -> None:
        if isinstance(outcome, TailraceError):
            raise outcome
        folder, aside, request = self._folders[stream], self._destinations[stream].folder, self._request
        manifest = draw_up(
            stream, self._day, request.format, self._fingerprint(stream), self._inputs, self._readings, outcome
        )
        if not manifest.is_balanced:
            raise TailraceError(f"the rows do not add up to the {manifest.read:,} records that were read.")
        rejects = self._rejects(stream, aside, engine)
        folder.publish(aside, manifest, outcome.parts, rejects, allow_empty=request.allow_empty)
        warnings = tuple(warnings_of(stream, self._readings, manifest))
        self._settle(stream, "published", manifest=manifest, warnings=warnings)

    def _rejects(self, stream: TablePlan, aside: AnyPath, engine: Engine) -> dict[str, Iterable[Reject] | str]:
        files = {}
        for name, tables in ((REJECTS, [stream]), (CATALOGUE_REJECTS, catalogues_of([stream]))):
            if flawed := [
                table for table in tables if table in self._readings and self._readings[table].tally.rejected
            ]:
                files[name] = engine.rejects(flawed, aside)
        return files


def _may_meet(pattern: str, folder: str) -> bool:
    """Whether a pattern may match a folder, something in it or something around it."""
    steps = zip(pattern.partition("/**")[0].rstrip("/").split("/"), folder.rstrip("/").split("/"), strict=False)
    return all(name == wanted or fnmatchcase(name, wanted) for wanted, name in steps)
