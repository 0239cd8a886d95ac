"""Writing each batch's output and rejects exactly once, on the driver, however often Spark runs the batch."""

import io
import shutil
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import Path

from msgspec.structs import replace

from tailrace.fs import real_path, remove
from tailrace.records.batch import encode_rejects
from tailrace.stream.local.job import StreamCounts
from tailrace.stream.local.sink import OutputFiles
from tailrace.stream.spark.blocks import PAGE_BYTES, BlockPayload
from tailrace.stream.spark.job import JobLocations, NamedFolder
from tailrace.stream.spark.staging import RESET_PART, PartFolder, StagingArea, staging_beside
from tailrace.stream.spark.state import Ledger, SparkStateFolder


class BatchWriter:
    """The sink of a Spark run. Before each micro-batch, it records in the ledger where that batch's output starts."""

    def __init__(self, stack: ExitStack, locations: JobLocations, log: Callable[[str], None]) -> None:
        output = locations.output
        self._files = OutputFiles(stack, io.BytesIO() if isinstance(output, NamedFolder) else output, locations.rejects)
        self.parts: PartFolder | None = None
        self.staging: StagingArea | None = None
        if isinstance(output, NamedFolder):
            self.parts = PartFolder(output.path, stack)
            self.staging = self.parts.staging
        elif isinstance(output, Path) and output.is_file():
            self.staging = staging_beside(output.resolve(), stack)
        self.totals = StreamCounts()
        self._log = log
        self._ledger = Ledger("", [])
        self._state: SparkStateFolder | None = None

    def resume(self, ledger: Ledger, state: SparkStateFolder) -> None:
        self._ledger, self._state = ledger, state
        self._begin(ledger.batch, is_retry=False)

    def write(self, payloads: Iterable[BlockPayload], batch: int) -> None:
        """Touch no output until the batch has been computed without an error, which would sort first."""
        payloads = iter(payloads)
        first = list(islice(payloads, 1))
        if first and first[0].error:
            raise first[0].error
        self._begin(batch, is_retry=batch == self._ledger.batch)
        staged_files: list[str] = []
        lines_before = self.totals.open_windows = 0
        for payload in chain(first, payloads):
            if not self.parts:
                self._write_output(payload)
            elif payload.staged_file:
                staged_files.append(payload.staged_file)
            self._write_diagnostics(payload, lines_before)
            lines_before = 0 if payload.ends_file else lines_before + payload.line_shift
        if self._state:
            self._files.sync()
        if self.parts:
            self.parts.publish(staged_files, batch)

    def write_reset_alerts(self, lines: list[bytes]) -> None:
        """Write the `resolved` alerts of a state that was reset. They come before the first batch."""
        if lines and self.parts:
            (self.parts.path / RESET_PART).write_bytes(b"".join(lines))
        elif lines:
            self._files.output.writelines(lines)
            self._files.output.flush()
        self.totals.written += len(lines)

    def add_failure(self, message: str) -> None:
        self.totals.failures.append(message)
        if self._state:  # the end of a stream, where failures are reported, may be far off
            self._log(message)

    def _write_output(self, payload: BlockPayload) -> None:
        if self.staging and payload.staged_file:
            with (path := self.staging.folder / payload.staged_file).open("rb") as file:
                shutil.copyfileobj(file, self._files.output, PAGE_BYTES)
            remove(path)
        self._files.output.write(payload.output)
        self._files.output.flush()

    def _write_diagnostics(self, payload: BlockPayload, lines_before: int) -> None:
        """A task numbers lines from the start of its split, so `lines_before` is added to each reject's line."""
        for message in payload.log:
            self._log(message)
        for message in payload.failures:
            self.add_failure(message)
        if payload.rejects:
            rejects = sorted(payload.rejects, key=lambda reject: reject.line or 0)
            renumbered = (replace(reject, line=reject.line and reject.line + lines_before) for reject in rejects)
            self._files.rejects.write(encode_rejects(renumbered))
            self._files.rejects.flush()
        self.totals.written += payload.written
        self.totals.rejected += len(payload.rejects)
        self.totals.counts.update(payload.counts)
        self.totals.open_windows = max(self.totals.open_windows, payload.open_windows)

    def _begin(self, batch: int, *, is_retry: bool) -> None:
        """Prepare the outputs for a batch, and save where it starts in them.

        Spark retries a batch that was stopped before its commit. The first attempt's output is then rolled back,
        because Spark keeps the state of the second attempt.
        """
        ledger = self._ledger
        known = {*ledger.starts, *ledger.former}
        starts = self._files.resume_offsets(known, ledger.starts if is_retry else {})
        self._files.truncate(starts)
        if batch == ledger.batch:  # Spark may yet retry this batch, so it keeps its starts
            starts = {name: ledger.starts.get(name, start) for name, start in starts.items()}
        if self.parts:
            name = real_path(self.parts.path)
            if is_retry or name not in known:
                self.parts.clear(batch if name in known else None)
            starts[name] = 0
        ledger.batch, ledger.starts, ledger.former = batch, starts, known - starts.keys()
        if self._state:
            self._state.write_ledger(ledger)
