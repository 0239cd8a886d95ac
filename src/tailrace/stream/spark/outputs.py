"""The driver's end: each batch's output and rejects are written once, however often Spark does the batch."""

import os
import shutil
import stat
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import Path
from secrets import token_hex
from typing import BinaryIO

from msgspec.structs import replace

from tailrace.errors import InvalidInput, Problem
from tailrace.fs import real_path, remove
from tailrace.records.batch import encode_rejects
from tailrace.stream.local.run import StreamCounts
from tailrace.stream.local.sink import OutputFile
from tailrace.stream.spark.blocks import PAGE_BYTES, Report
from tailrace.stream.spark.drafts import Drafts
from tailrace.stream.spark.job import Folder, Places
from tailrace.stream.spark.parts import PartFolder
from tailrace.stream.spark.state import LEDGER, Ledger, Saved


class Outputs:
    def __init__(self, stack: ExitStack, places: Places, log: Callable[[str], None]) -> None:
        self._log = log
        self._files: dict[str, BinaryIO] = {}
        self.parts = PartFolder(places.output.path) if isinstance(places.output, Folder) else None
        self._output = None if isinstance(places.output, Folder) else self._open(places.output, stack)
        self._rejects = self._open(places.rejects, stack)
        self.drafts: Drafts | None = None
        if self.parts:
            self.parts.open()
            stack.callback(self.parts.close)
            self.drafts = Drafts(self.parts.drafts)
        elif isinstance(places.output, Path) and places.output.is_file():
            self.drafts = _drafts_beside(places.output.resolve(), stack)
        self._ledger = Ledger("", [])
        self._saved: Saved | None = None
        self._written = self._rejected = self._open_windows = 0
        self._counts = Counter[str]()
        self.failures: list[str] = []

    def go_on_from(self, ledger: Ledger, saved: Saved) -> None:
        self._ledger, self._saved = ledger, saved
        self._begin(ledger.batch, is_repeat=False)

    def write(self, reports: Iterable[Report], batch: int) -> None:
        """Nothing is touched until the work is done, and known to be good."""
        reports = iter(reports)
        first = list(islice(reports, 1))
        if first and first[0].error:
            raise first[0].error
        self._begin(batch, is_repeat=batch == self._ledger.batch)
        drafts: list[str] = []
        lines_before = self._open_windows = 0
        for report in chain(first, reports):
            self._take(report, lines_before)
            lines_before = 0 if report.ends_file else lines_before + report.line_shift
            drafts += [report.draft] if report.draft and self.parts else []
        for file in self._files.values() if self._saved else ():
            os.fsync(file.fileno())
        if self.parts:
            self.parts.publish(drafts, batch)

    def fail(self, message: str) -> None:
        """A stream says so at once, since its end may be far off."""
        self.failures.append(message)
        if self._saved:
            self._log(message)

    def tally(self) -> StreamCounts:
        return StreamCounts(self._written, self._rejected, self._open_windows, dict(self._counts), self.failures)

    def _take(self, report: Report, lines_before: int) -> None:
        for message in report.log:
            self._log(message)
        for message in report.failures:
            self.fail(message)
        if self._output:
            if self.drafts and report.draft:
                with (draft := self.drafts.folder / report.draft).open("rb") as file:
                    shutil.copyfileobj(file, self._output, PAGE_BYTES)
                remove(draft)
            self._output.write(report.output)
            self._output.flush()
        if report.rejects:
            rejects = sorted(report.rejects, key=lambda bad: bad.line or 0)
            self._rejects.write(
                encode_rejects(replace(bad, line=bad.line and bad.line + lines_before) for bad in rejects)
            )
            self._rejects.flush()
        self._written += report.written
        self._rejected += len(report.rejects)
        self._counts.update(report.counts)
        self._open_windows = max(self._open_windows, report.open_windows)

    def _begin(self, batch: int, *, is_repeat: bool) -> None:
        """An output that the ledger knows is added to, and any other is replaced.

        Spark does a batch again if it was stopped before its commit. What the first try wrote is then taken back, since
        it is the second try's state that will be kept.
        """
        ledger, starts = self._ledger, {}
        for name, file in self._files.items():
            size, known = file.seek(0, os.SEEK_END), ledger.starts.get(name)
            kept = size if known is not None or name in ledger.former else 0
            start = min(known, size) if is_repeat and known is not None else kept
            if start < size:
                file.truncate(file.seek(start))
            starts[name] = start if known is None or is_repeat or batch != ledger.batch else known
        if self.parts:
            name = real_path(self.parts.path)
            is_known = name in ledger.starts or name in ledger.former
            if is_repeat or not is_known:
                self.parts.clear(batch if is_known else None)
            starts[name] = 0
        ledger.former = {*ledger.former, *ledger.starts} - starts.keys()
        ledger.batch, ledger.starts = batch, starts
        if self._saved:
            self._saved.write(LEDGER, ledger)

    def _open(self, target: OutputFile, stack: ExitStack) -> BinaryIO:
        if not isinstance(target, Path):
            return target
        try:
            file = stack.enter_context(target.open("ab"))
        except OSError as error:
            raise InvalidInput(Problem(f"cannot be written: {error.strerror}.", str(target))) from None
        if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            self._files[str(target.resolve())] = file
        return file


def _drafts_beside(output: Path, stack: ExitStack) -> Drafts | None:
    """Executors that share the file's disk need not send their output through Spark, which is much slower."""
    scratch = output.with_name(f".{output.name}.tailrace-drafts")
    try:
        remove(scratch)  # what a kill has left
        scratch.mkdir(0o700)
        stack.callback(remove, scratch)
        (folder := scratch / token_hex(8)).mkdir()  # which no other machine has by chance
    except OSError:
        return None
    return Drafts(folder, is_shortcut=True)
