"""Copying each of a bucket's sealed segments to its `archive`, once.

Each copy has an entry in the store's metadata, under `archive/SEGMENT/ROOT`:

- The copy's name is committed before the copy is made, so a retry after a crash writes the same file.
- Retention deletes the entry with its segment. An entry without a segment therefore means that a replay replaced the
  segment, and the copy is deleted too.
- A copy keeps its name when `archive` changes, because the new root may be the old folder, moved or spelled otherwise.
"""

import asyncio
import shutil
import socket
from collections import deque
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
from tailrace.store.damage import DamageReport
from tailrace.store.extents import Extent, coalesce, read_intact
from tailrace.store.reading import Segment, StoreView
from tailrace.store.segments import file_size

SUBSYSTEM = "Archive"
_KEY_PREFIX = "archive/"
_CHECK_INTERVAL_S = 60
_HOUR_MS = 3_600_000


class _Copy(msgspec.Struct, frozen=True):
    name: str
    is_done: bool = False


class Archive:
    """One bucket's archive. The running bucket runs and drains it as it does an output."""

    def __init__(self, root: AnyPath, bucket: str, context: ConnectorContext) -> None:
        self.offset_key = f"{_KEY_PREFIX}{root}"
        self._root = root
        self._folder = root / bucket.removeprefix("/")
        self._journal = context.journal
        self._retries = RetryPolicy(context, SUBSYSTEM, "The archive")
        self._report_failure = context.report_failure
        self._executor = SerialExecutor()
        self._damage: dict[int, str] = {}
        """The reason why each damaged segment cannot be copied. Such a segment is skipped, and retention keeps it."""

    async def run(self) -> None:
        """Copy until cancelled, and seal the open segments every hour. An idle bucket's store is not opened."""
        last_hour, counters_at_seal = None, None
        while True:
            hour = now_ms() // _HOUR_MS
            if self._journal.counters != counters_at_seal:
                if is_new_hour := hour != last_hour:
                    counters_at_seal = self._journal.counters.copy()
                await self._catch_up_with_retries(seal=is_new_hour)
            last_hour = hour
            await asyncio.sleep(_CHECK_INTERVAL_S)

    async def drain(self) -> None:
        """Copy all that is committed, or raise `TailraceError`."""
        await self._journal.commit(Change(seals=True))
        try:
            await self._catch_up()
        except ConnectorUnavailable as error:
            raise TailraceError(f"The archive: {str(error).rstrip('.')}. The next run goes on from here.") from error
        if self._damage:
            raise TailraceError(next(iter(self._damage.values())))

    async def _catch_up_with_retries(self, *, seal: bool) -> None:
        await self._journal.commit(Change(seals=seal))
        while True:
            try:
                await self._catch_up()
                return self._retries.record_success()
            except ConnectorUnavailable as error:
                await self._retries.back_off(error, may_give_up=False)

    async def _catch_up(self) -> None:
        segments, copies = await self._journal.read(lambda view: (view.segments(), _copies_in(view, self._root)))
        replaced = copies.keys() - {segment.id for segment in segments}
        for gone in replaced:
            await self._run_in_thread(partial(remove, self._folder / copies[gone].name))
        if replaced:
            keys = await self._journal.read(partial(metadata_keys, segments=replaced))
            await self._journal.commit(Change(metadata=dict.fromkeys(keys)))
        for segment in segments:
            if segment.is_sealed and is_for_archive(segment) and segment.id not in self._damage:
                await self._send(segment, copies.get(segment.id))

    async def _send(self, segment: Segment, copy: _Copy | None) -> None:
        if not copy:
            await self._save_entry(segment.id, copy := _Copy(_file_name(segment)))
        if not copy.is_done:
            extents = await self._journal.read(lambda view: view.extents_of(segment))
            try:
                await self._run_in_thread(partial(_copy_segment, segment, extents, self._folder / copy.name))
            except DamagedFile as error:
                self._damage[segment.id] = cause = f"The archive lacks {error}"
                self._journal.log("ERROR", SUBSYSTEM, cause)
                self._report_failure(cause)
            else:
                await self._save_entry(segment.id, _Copy(copy.name, is_done=True))

    async def _save_entry(self, segment: int, copy: _Copy) -> None:
        await self._journal.commit(Change(metadata={f"{_KEY_PREFIX}{segment}/{self._root}": msgspec.json.encode(copy)}))

    async def _run_in_thread(self, work: Callable[[], None]) -> None:
        try:
            await self._executor.call(work)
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


def metadata_keys(view: StoreView, segments: set[int]) -> list[str]:
    """The keys of these segments' entries, for any archive root. A copy without an entry is never deleted."""
    return [key for key in view.metadata(_KEY_PREFIX) if int(key.split("/")[1]) in segments]


def _copies_in(view: StoreView, root: AnyPath) -> dict[int, _Copy]:
    """Each segment's copy. A copy that was made under another root counts as not done."""
    copies: dict[int, _Copy] = {}
    for key, value in view.metadata(_KEY_PREFIX).items():
        _, segment, copy_root = key.split("/", 2)
        copy = msgspec.json.decode(value, type=_Copy)
        if copy_root == str(root):
            copies[int(segment)] = copy
        else:
            copies.setdefault(int(segment), _Copy(copy.name))
    return copies


def _file_name(segment: Segment) -> str:
    """Make a unique name. Segment numbers repeat on other nodes, and on this node after a purge."""
    node = socket.gethostname().partition(".")[0]
    return f"{segment.stream}/{segment.day.replace('-', '/')}/{node}-{segment.id:08}-{token_hex(6)}.jsonl.zst"


def _copy_segment(segment: Segment, extents: list[Extent], target: AnyPath) -> None:
    """Copy a segment if all its frames are intact. Once a repair has set its damage aside, the rest is copied."""
    damage = DamageReport()
    deque(read_intact(coalesce(extents), damage.append), maxlen=0)
    damage.raise_any()
    if file_size(segment.path) != segment.size:
        raise DamagedFile(f"{segment.path}: the segment is gone, or does not have the size that was committed.")
    with segment.path.open("rb") as source:
        if isinstance(target, RemotePath):
            target.upload(source)
        else:
            make_folders(target.parent)
            with writing(target) as file:
                shutil.copyfileobj(source, file)
