"""A bucket's store as the supervisor's tasks use it.

Sources `add` records and go on reading; one task commits whatever has gathered, in the order in which it was added.
When commits fall behind, or the disk is full, `add` waits, and so the source does.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import TypeVar

from tailrace.clock import iso_time, now_ms
from tailrace.records.batch import BATCH_BYTES, Batch, Chunk
from tailrace.records.fields import with_field
from tailrace.records.reader import decode
from tailrace.store.change import STREAM_POSITION, Change
from tailrace.store.dedupe import Dedupe
from tailrace.store.group import CommitGroup
from tailrace.store.index import DiskFull, explained
from tailrace.store.log import Level, LogEntry
from tailrace.store.reading import StoreView
from tailrace.store.writer import Store

__all__ = ["FULL_DISK_RETRY_S", "STREAM_POSITION", "Journal"]

T = TypeVar("T")

FULL_DISK_RETRY_S = 1.0
_POSITION_MARKS = (STREAM_POSITION, "output/")
_MOST_PENDING_BYTES = 16 << 20
_COMMIT_GAP_S = 0.02  # lets a trickle of lines share a frame
_REST_AFTER_S = 1.0


class Journal:
    def __init__(
        self,
        store: Store,
        *,
        echo: Callable[[LogEntry], None],
        dedupe: Dedupe | None = None,
        is_direct: bool = False,
        redact: Callable[[str], str] = str,
    ) -> None:
        """With `is_direct`, nothing stands between raw input and records, and one commit stores both."""
        self.store = store
        with store.view() as view:
            self.counters = Counter(view.counters())
            """Committed totals. A stream's total is also the position of its next record."""
            self.positions = Counter[str]()
            """How far the stream script and each output have got, as committed, by the name of their mark."""
            for prefix in _POSITION_MARKS:
                self._note_positions(view.marks(prefix))
        self.sources: dict[str, int | None] = {}
        """The sources that may still give records, and up to when each is known to be quiet; `None` means up to now."""
        self.is_direct = is_direct
        self._echo = echo
        self._redact = redact
        self._dedupe = dedupe
        self._gathering = CommitGroup(self._dedupe)
        self._committing = CommitGroup()
        self._has_work = asyncio.Event()
        self._is_hurried = asyncio.Event()
        self._changed = asyncio.Event()
        self._rest_timer: asyncio.TimerHandle | None = None
        store.rest()

    async def add(
        self,
        pieces: Iterable[Batch | Chunk],
        marks: Mapping[str, bytes | None] = {},
        *,
        source_field: str | None = None,
    ) -> int:
        """Queue records, and marks that must be committed with them. Returns how many records they were.

        They are queued before this first waits, so cancelling it loses nothing.
        """
        group, count = self._gathering, 0
        for piece in pieces:
            batch = decode(piece)
            group.add(with_field(batch, source_field, batch.source) if source_field else batch)
            count += batch.count
        group.marks.update(marks)
        self._has_work.set()
        if group.size > _MOST_PENDING_BYTES:
            await (self._committing or group).is_durable.wait()
        return count

    def log(self, level: Level, subsystem: str, message: str) -> None:
        entry = LogEntry(iso_time(now_ms()), level, subsystem, self._redact(message).encode(errors="replace").decode())
        self._gathering.log(entry)
        self._has_work.set()
        self._echo(entry)

    async def sync(self, *, hurry: bool = False) -> None:
        """Wait until all that was added so far is durable. With `hurry`, its commit waits for no more to gather."""
        if hurry and self._gathering:
            self._is_hurried.set()
        if group := self._gathering or self._committing:
            await group.is_durable.wait()

    @property
    def uncommitted_sources(self) -> set[str]:
        return self._committing.sources | self._gathering.sources

    async def read(self, query: Callable[[StoreView], T]) -> T:
        def in_thread() -> T:
            with self.store.view() as view:
                return query(view)

        return await self.patiently(in_thread)

    async def commit(self, change: Change) -> None:
        """Commit a change of its own, apart from the queue."""
        await self._commit(lambda: change)
        self._note_positions(change.marks)

    async def until(self, condition: Callable[[], object]) -> None:
        """Wait for a condition, looking again after each commit and each `notify`."""
        while not condition():
            await self._changed.wait()

    def notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def keep_committing(self) -> None:
        """The task that empties the queue. `sync` before cancelling it."""
        clock, last_start = asyncio.get_running_loop().time, 0.0
        while True:
            await self._has_work.wait()
            if self._gathering.size < BATCH_BYTES and not self._is_hurried.is_set():
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(last_start + _COMMIT_GAP_S):
                        await self._is_hurried.wait()
            self._is_hurried.clear()
            last_start = clock()
            self._has_work.clear()
            group = self._committing = self._gathering
            self._gathering = CommitGroup(self._dedupe)
            if group:
                await self._commit(lambda: self._committing.as_change(self.store, is_direct=self.is_direct))
            self._note_positions(group.marks)
            self._committing = CommitGroup()
            group.is_durable.set()
            self.notify()
            del group  # or an idle bucket would keep its last records in memory

    async def _commit(self, make: Callable[[], Change]) -> None:
        counters = await self.patiently(lambda: self.store.commit(make()))
        self.counters |= Counter(counters)  # the greater of each, as two commits may report out of order
        self.notify()

    async def patiently(self, work: Callable[[], T]) -> T:
        """Do some work on the store in a thread, for as long as it takes a full disk to have room."""
        has_warned = False
        while True:
            try:
                with explained(self.store.folder):
                    return await asyncio.to_thread(work)
            except DiskFull as error:
                if not has_warned:
                    self.log("WARN", "Store", f"{error} Input is paused until there is room.")
                has_warned = True
                await asyncio.sleep(FULL_DISK_RETRY_S)
            finally:
                self._rest_later()

    def _note_positions(self, marks: Mapping[str, bytes | None]) -> None:
        for name, value in marks.items():
            if name.startswith(_POSITION_MARKS):
                self.positions[name] = int(value or 0)

    def _rest_later(self) -> None:
        if self._rest_timer:
            self._rest_timer.cancel()
        loop = asyncio.get_running_loop()
        self._rest_timer = loop.call_later(_REST_AFTER_S, loop.run_in_executor, None, self.store.rest)
