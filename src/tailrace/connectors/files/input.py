"""When to look at a glob's files, and reporting those that cannot be read."""

import asyncio
import os
import time
from collections.abc import Iterable
from contextlib import closing
from itertools import chain
from pathlib import Path

from tailrace.connectors.context import ConnectorContext
from tailrace.connectors.files.cursor import Cursor, Found
from tailrace.connectors.files.follower import MARKS, Follower
from tailrace.connectors.files.listing import Share
from tailrace.connectors.glob import Glob
from tailrace.connectors.inputs.steps import SUBSYSTEM, Intake, Step, Steps, gathered
from tailrace.connectors.inputs.watch import Watch
from tailrace.connectors.secrets import ExpandedPath
from tailrace.connectors.settings import InputSettings
from tailrace.errors import TailraceError

_SURVEY_SHARE = 0.02  # of a core, at most, for looking at files when nothing says that they changed
_RECHECK_S = 2.0


class FileInput:
    _follower: Follower

    def __init__(self, setting: ExpandedPath, reading: InputSettings, context: ConnectorContext) -> None:
        self._glob = Glob(setting)
        self._share = Share(self._glob, context.shares)
        self._reading = reading
        self._context = context
        self._intake = Intake(context.journal, reading.source_field)
        self._survey_s = 0.0
        self._reported: set[str] = set()
        self._closed: set[str] = set()

    async def open(self) -> None:
        if self._share.is_first:
            marks = await self._context.journal.read(lambda view: view.marks(MARKS))
            await self._intake.lane.call(lambda: self._share.deal(map(Cursor.decode, marks.values())))
        self._follower = await self._intake.lane.call(lambda: Follower(self._share, self._reading, self._context.names))
        await self._take(self._survey())
        if not self._follower.followed:
            self._context.journal.log("WARN", SUBSYSTEM, await self._intake.lane.call(self._why_no_file))

    async def run(self, *, once: bool) -> None:
        try:
            await (self._read_once() if once else self._follow())
        finally:
            self._intake.lane.start(self._follower.close)

    async def _read_once(self) -> None:
        follower = self._follower
        await self._take(self._catch_up())
        while follower.needs_survey:
            await self._take(self._catch_up())
        await self._take(follower.settle(at_end=True))
        if follower.failures:
            raise TailraceError("\n".join(sorted(failure.message for failure in follower.failures.values())))

    async def _follow(self) -> None:
        follower = self._follower
        with closing(Watch()) as watch:
            while True:
                await self._take(self._catch_up())
                self._report_failures()
                if follower.behind and not follower.failures:
                    watch.look_soon()
                folders = follower.walk.folders | {path.parent for path in follower.followed}
                if await watch.cover(folders) or follower.needs_survey:
                    continue
                pause_s = watch.next_pause_s()
                if follower.has_copies or follower.failures or follower.has_deleted:
                    pause_s = min(pause_s, _RECHECK_S)
                await self._read_writes(watch, max(pause_s, self._survey_s / _SURVEY_SHARE))

    async def _read_writes(self, watch: Watch, seconds: float) -> None:
        """Read just the files that are written to, until it is time for a survey."""
        follower, next_survey = self._follower, time.monotonic() + seconds
        while not follower.needs_survey and time.monotonic() < next_survey:
            changes = await watch.wait(min([next_survey, *follower.due.values()]) - time.monotonic())
            if changes.may_have_moved:
                return await asyncio.sleep(self._survey_s)  # or a busy folder would be surveyed without a break
            written = [follower.followed[path] for path in changes.written if path in follower.followed]
            if written or min(follower.due.values(), default=next_survey) <= time.monotonic():
                await self._take(chain(follower.read(written), follower.settle(at_end=False)))
                self._report_failures()
        return None

    def _catch_up(self) -> Steps:
        yield from self._survey()
        yield from self._follower.read(self._follower.behind)

    def _survey(self) -> Steps:
        started = time.thread_time()
        steps = list(self._follower.survey())
        self._survey_s = time.thread_time() - started
        yield from steps
        closed = {
            f"the folder {self._glob.setting.shown(str(folder))} cannot be read: {cause}."
            for folder, cause in self._follower.walk.closed.items()
        }
        yield Step(warnings=sorted(closed - self._closed))
        self._closed = closed

    def _why_no_file(self) -> str:
        setting, paths = self._glob.setting, self._follower.walk.paths
        if any(map(Found.at, paths)):
            return f"each file that matches {setting} goes to an earlier input. Put the narrower glob first."
        if any(map(os.path.isdir, paths)):
            return f"{setting} matches a folder, but no file. For the files in it, write {Path(str(setting), '*')}."
        return f"no file matches {setting} yet."

    async def _take(self, steps: Iterable[Step]) -> None:
        await self._intake.take(gathered(steps))

    def _report_failures(self) -> None:
        failures = self._follower.failures.values()
        sure = {failure.message for failure in failures if failure.is_sure_at <= time.monotonic()}
        new = sorted(sure - self._reported)
        self._reported = sure
        for message in new:
            self._context.journal.log("ERROR", SUBSYSTEM, message)
        if new:
            self._context.report_failure(
                new[0] + (f" {len(new) - 1:,} more files have trouble; see the log." if len(new) > 1 else "")
            )
