"""Copying a bucket's sealed segments to its `archive`, each once.

A copy's name is committed before it is made, so one that is made again after a crash is the same file. A segment's mark
goes with the segment when that expires. A mark that is left alone is therefore a replay's doing, and its copy goes too.
A segment keeps its name when `archive` changes, since the new one may be the old place, spelled otherwise or moved.
"""

import asyncio
import shutil
import socket
from collections.abc import Callable
from functools import partial
from secrets import token_hex

import msgspec

from tailrace.clock import now_ms
from tailrace.connectors.context import ConnectorContext
from tailrace.connectors.retries import ConnectorUnavailable, RetryPolicy
from tailrace.errors import TailraceError
from tailrace.fs import AnyPath, RemotePath, remove, writing
from tailrace.fs.local import DamagedFile, make_folders
from tailrace.processes.threads import SerialExecutor
from tailrace.store.change import Change
from tailrace.store.reading import Segment, StoreView

SUBSYSTEM = "Archive"
_MARKS = "archive/"
_LOOK_EVERY_S = 60
_HOUR_MS = 3_600_000


class _Copy(msgspec.Struct, frozen=True):
    name: str
    is_done: bool = False


class Archive:
    def __init__(self, root: AnyPath, bucket: str, context: ConnectorContext) -> None:
        self.mark = f"{_MARKS}{root}"
        self._root = root
        self._folder = root / bucket.removeprefix("/")
        self._journal = context.journal
        self._trouble = RetryPolicy(context, SUBSYSTEM, "The archive")
        self._report_failure = context.report_failure
        self._lane = SerialExecutor()
        self._damage: dict[int, str] = {}
        """Why some segments cannot be copied. They hold up no others, and retention keeps them."""

    async def run(self) -> None:
        """Open segments are sealed on the hour. An idle bucket's store is left to rest."""
        last_hour, counters_at_seal = None, None
        while True:
            hour = now_ms() // _HOUR_MS
            if self._journal.counters != counters_at_seal:
                if is_new_hour := hour != last_hour:
                    counters_at_seal = self._journal.counters.copy()
                await self._insist(seal=is_new_hour)
            last_hour = hour
            await asyncio.sleep(_LOOK_EVERY_S)

    async def drain(self) -> None:
        """Copy all that is committed, or raise `TailraceError`."""
        await self._journal.commit(Change(seals=True))
        try:
            await self._catch_up()
        except ConnectorUnavailable as error:
            raise TailraceError(f"The archive: {str(error).rstrip('.')}. The next run goes on from here.") from error
        if self._damage:
            raise TailraceError(next(iter(self._damage.values())))

    async def _insist(self, *, seal: bool) -> None:
        await self._journal.commit(Change(seals=seal))
        while True:
            try:
                await self._catch_up()
                return self._trouble.is_over()
            except ConnectorUnavailable as error:
                await self._trouble.wait_out(error, may_give_up=False)

    async def _catch_up(self) -> None:
        segments, copies = await self._journal.read(lambda view: (view.segments(), _copies_in(view, self._root)))
        replaced = copies.keys() - {segment.id for segment in segments}
        for gone in replaced:
            await self._attempt(partial(remove, self._folder / copies[gone].name))
        if replaced:
            marks = await self._journal.read(partial(marks_of, segments=replaced))
            await self._journal.commit(Change(marks=dict.fromkeys(marks)))
        for segment in segments:
            if segment.is_sealed and is_for_archive(segment) and segment.id not in self._damage:
                await self._send(segment, copies.get(segment.id))

    async def _send(self, segment: Segment, copy: _Copy | None) -> None:
        if not copy:
            await self._note(segment.id, copy := _Copy(_file_name(segment)))
        if not copy.is_done:
            try:
                await self._attempt(partial(_copy, segment, self._folder / copy.name))
            except DamagedFile as error:
                self._damage[segment.id] = cause = f"The archive lacks {error}."
                self._journal.log("ERROR", SUBSYSTEM, cause)
                self._report_failure(cause)
            else:
                await self._note(segment.id, _Copy(copy.name, is_done=True))

    async def _note(self, segment: int, copy: _Copy) -> None:
        await self._journal.commit(Change(marks={f"{_MARKS}{segment}/{self._root}": msgspec.json.encode(copy)}))

    async def _attempt(self, work: Callable[[], None]) -> None:
        try:
            await self._lane.call(work)
        except DamagedFile:
            raise
        except TailraceError as error:
            raise ConnectorUnavailable(str(error)) from error
        except OSError as error:
            raise ConnectorUnavailable(f"{error.filename or self._folder}: {error.strerror}") from error


def is_for_archive(segment: Segment) -> bool:
    return segment.stream != "log"


def archived(view: StoreView, root: AnyPath) -> set[int]:
    return {segment for segment, copy in _copies_in(view, root).items() if copy.is_done}


def marks_of(view: StoreView, segments: set[int]) -> list[str]:
    """Those of any archive, present or past. With its mark gone, a segment's copy stays for good."""
    return [mark for mark in view.marks(_MARKS) if int(mark.split("/")[1]) in segments]


def _copies_in(view: StoreView, root: AnyPath) -> dict[int, _Copy]:
    """A copy that was made to another archive is still to be made here."""
    copies: dict[int, _Copy] = {}
    for mark, value in view.marks(_MARKS).items():
        _, segment, to = mark.split("/", 2)
        copy = msgspec.json.decode(value, type=_Copy)
        if to == str(root):
            copies[int(segment)] = copy
        else:
            copies.setdefault(int(segment), _Copy(copy.name))
    return copies


def _file_name(segment: Segment) -> str:
    """Other nodes have segments of the same number, and so has this one after a purge."""
    node = socket.gethostname().partition(".")[0]
    return f"{segment.stream}/{segment.day.replace('-', '/')}/{node}-{segment.id:08}-{token_hex(6)}.jsonl.zst"


def _copy(segment: Segment, target: AnyPath) -> None:
    if not segment.path.exists() or segment.path.stat().st_size != segment.size:
        raise DamagedFile(f"{segment.path}: the segment is gone, or does not have the size that was committed")
    with segment.path.open("rb") as source:
        if isinstance(target, RemotePath):
            target.upload(source)
        else:
            make_folders(target.parent)
            with writing(target) as file:
                shutil.copyfileobj(source, file)
