"""The file input decides when to scan and read a glob's files, and reports the files that cannot be read."""

import asyncio
import os
import time
from collections.abc import Iterable
from contextlib import closing
from itertools import chain
from pathlib import Path

from tailrace.connectors.context import ConnectorContext
from tailrace.connectors.files.file_set import GlobFileSet
from tailrace.connectors.files.follower import CURSOR_PREFIX, FileFollower, cursor_entries
from tailrace.connectors.reading import SUBSYSTEM, InputWriter, ReadResult, ReadResults, coalesce
from tailrace.connectors.secrets import ExpandedPath
from tailrace.connectors.watching import FolderWatcher
from tailrace.errors import TailraceError
from tailrace.records.settings import ReadSettings
from tailrace.records.tracking.cursor import Cursor
from tailrace.records.tracking.fingerprint import FileStat

_MAX_POLLING_LOAD = 0.02  # the share of a core for scans that no change has triggered
_RECHECK_S = 2.0


class FileInput:
    _follower: FileFollower

    def __init__(self, glob: ExpandedPath, reading: ReadSettings, context: ConnectorContext) -> None:
        self._files = GlobFileSet(glob, context.shared.setdefault("file", []))
        self._reading = reading
        self._context = context
        self._writer = InputWriter(context.journal, reading.source_field)
        self._scan_cost_s = 0.0
        self._reported_failures: set[str] = set()
        self._reported_folders: set[str] = set()

    async def open(self) -> None:
        call = self._writer.executor.call
        if self._files.is_first:
            stored = await self._context.journal.read(lambda view: view.metadata(CURSOR_PREFIX))
            await self._write(self._load_cursors(stored))
        self._follower = await call(lambda: FileFollower(self._files, self._reading, self._context.field_names))
        await self._write(self._scan())
        if not self._follower.followed:
            self._context.journal.log("WARN", SUBSYSTEM, await call(self._why_no_file))

    async def run(self, *, once: bool) -> None:
        try:
            await (self._read_once() if once else self._follow())
        finally:
            self._writer.executor.start(self._follower.close)

    def _load_cursors(self, stored: dict[str, bytes]) -> ReadResults:
        """Cursors of an earlier format hold text of their files, so they are stored again at once."""
        cursors = [Cursor.decode(data) for data in stored.values()]
        self._files.assign(cursors)
        yield ReadResult(offsets={key: data for key, data in cursor_entries(cursors).items() if data != stored[key]})

    async def _read_once(self) -> None:
        follower = self._follower
        await self._write(self._catch_up())
        while follower.needs_scan:
            await self._write(self._catch_up())
        await self._write(follower.flush(at_end=True))
        if not follower.failures:
            self._context.health.clear()
        if follower.failures:
            raise TailraceError("\n".join(sorted(failure.message for failure in follower.failures.values())))

    async def _follow(self) -> None:
        follower = self._follower
        with closing(FolderWatcher()) as watcher:
            while True:
                await self._write(self._catch_up())
                self._report_failures()
                if follower.behind and not follower.failures:
                    watcher.reset_backoff()
                folders = self._files.glob_scan.folders | {path.parent for path in follower.followed}
                if await watcher.watch(folders) or follower.needs_scan:
                    continue
                interval_s = watcher.poll_interval_s()
                if follower.has_deferred_files or follower.failures or self._files.deleted:
                    interval_s = min(interval_s, _RECHECK_S)
                await self._read_until_next_scan(watcher, max(interval_s, self._scan_cost_s / _MAX_POLLING_LOAD))

    async def _read_until_next_scan(self, watcher: FolderWatcher, seconds: float) -> None:
        """Between scans, read only the files that the watcher reports as written."""
        follower, next_scan = self._follower, time.monotonic() + seconds
        while not follower.needs_scan and time.monotonic() < next_scan:
            changes = await watcher.wait(min([next_scan, *follower.flush_at.values()]) - time.monotonic())
            if changes.may_have_moved:
                await asyncio.sleep(self._scan_cost_s)  # or a busy folder would be scanned without a break
                return
            written = [follower.followed[path] for path in changes.written if path in follower.followed]
            if written or min(follower.flush_at.values(), default=next_scan) <= time.monotonic():
                await self._write(chain(follower.read(written), follower.flush(at_end=False)))
                self._report_failures()

    def _catch_up(self) -> ReadResults:
        yield from self._scan()
        yield from self._follower.read(self._follower.behind)

    def _scan(self) -> ReadResults:
        started = time.thread_time()
        results = list(self._follower.scan())
        self._scan_cost_s = time.thread_time() - started
        yield from results
        unreadable = {
            f"the folder {self._files.setting.shown(str(folder))} cannot be read: {cause}."
            for folder, cause in self._files.glob_scan.unreadable.items()
        }
        yield ReadResult(warnings=sorted(unreadable - self._reported_folders))
        self._reported_folders = unreadable

    def _why_no_file(self) -> str:
        glob, paths = self._files.setting, self._files.glob_scan.paths
        if any(map(FileStat.at, paths)):
            return f"each file that matches {glob} goes to an earlier input. Put the narrower glob first."
        if any(map(os.path.isdir, paths)):
            return f"{glob} matches a folder, but no file. For the files in it, write {Path(str(glob), '*')}."
        return f"no file matches {glob} yet."

    async def _write(self, results: Iterable[ReadResult]) -> None:
        await self._writer.write(coalesce(results))

    def _report_failures(self) -> None:
        failures = self._follower.failures.values()
        current = {failure.message for failure in failures if failure.report_at <= time.monotonic()}
        new = sorted(current - self._reported_failures)
        self._reported_failures = current
        for message in new:
            self._context.journal.log("ERROR", SUBSYSTEM, message)
        if self._reported_folders and not self._follower.followed:  # beside readable files, a folder is only a warning
            current = self._reported_folders
        if current:
            more = f" {len(current) - 1:,} more files cannot be read; see the log." if len(current) > 1 else ""
            self._context.health.fail(min(current) + more, is_logged=True)
        elif not failures:
            self._context.health.clear()
