"""A bucket's store as the supervisor's tasks use it.

Sources `add` records and go on reading; one task commits all that is pending, in the order in which it was added.
When commits fall behind, or the disk is full, `add` waits, which pauses the source.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import TypeVar

from tailrace.clock import iso_time, now_ms
from tailrace.errors import TailraceError
from tailrace.records.batch import BATCH_BYTES, Batch, Chunk, Reject
from tailrace.records.fields import with_field
from tailrace.records.reader import decode
from tailrace.records.redaction.redactor import Redactor
from tailrace.store.change import STREAM_POSITION, Change
from tailrace.store.damage import Damage
from tailrace.store.dedupe import Dedupe
from tailrace.store.group import CommitGroup
from tailrace.store.index import DiskFull, check_room, store_errors
from tailrace.store.log import Level, LogEntry
from tailrace.store.monitor import StoreMonitor
from tailrace.store.reading import StoreView
from tailrace.store.sources import SourcePublisher
from tailrace.store.writer import Store

__all__ = ["FULL_DISK_RETRY_S", "STREAM_POSITION", "Journal"]

T = TypeVar("T")

FULL_DISK_RETRY_S = 1.0
_POSITION_PREFIXES = (STREAM_POSITION, "output/")
_MAX_PENDING_BYTES = 16 << 20
_LINGER_S = 0.02  # lets a trickle of lines share a frame
_CLOSE_IDLE_INDEX_AFTER_S = 1.0


class Journal:
    def __init__(
        self,
        store: Store,
        *,
        echo: Callable[[LogEntry], None],
        dedupe: Dedupe | None = None,
        is_passthrough: bool = False,
        redact: Callable[[str], str] = str,
        redactor: Redactor | None = None,
    ) -> None:
        """With `is_passthrough`, the bucket has no script, so one commit stores a batch as raw and as records."""
        self.store = store
        with store.view() as view:
            self.counters = Counter(view.counters())
            """Committed totals. A stream's total is also the position of its next record."""
            self.positions = Counter[str]()
            """How far the stream script and each output have got, as committed, by metadata key."""
            for prefix in _POSITION_PREFIXES:
                self._note_positions(view.metadata(prefix))
        self.sources: dict[str, int | None] = {}
        """The open sources, each with the time up to which it is known to be idle. `None` means up to now."""
        self._publisher = SourcePublisher(store.folder, self.sources)
        self.is_passthrough = is_passthrough
        self.monitor = StoreMonitor(self.log)
        self.stopping = asyncio.Event()
        """Set when the bucket is told to stop. From then on, a full disk raises `DiskFull` and is not waited for."""
        self._failure: Exception | None = None
        self.on_read: Callable[[int, Sequence[Reject]], None] = lambda accepted, rejects: None
        """Called with the number of records, and the rejects, of each batch that is added."""
        self._echo = echo
        self.redactor = redactor
        """The bucket's `redact` rules. They are applied to every batch that is added, before it is written."""
        self.redact = redact
        """Masks the known secrets in a message, and then applies the rules, which could break up a secret."""
        self._new_group = partial(CommitGroup, dedupe, redactor)
        self._pending = self._new_group()
        self._committing = CommitGroup()
        self._has_work = asyncio.Event()
        self._flush_requested = asyncio.Event()
        self._changed = asyncio.Event()
        self._idle_timer: asyncio.TimerHandle | None = None
        store.close_index()

    async def add(
        self,
        batches: Iterable[Batch | Chunk],
        metadata: Mapping[str, bytes | None] = {},
        *,
        source_field: str | None = None,
        is_input: bool = True,
    ) -> int:
        """Queue records, and metadata that must be committed with them. Returns the number of records.

        The records are queued before the first `await`, so cancelling the call loses nothing.
        """
        group, count = self._pending, 0
        for batch in map(decode, batches):
            group.add(with_field(batch, source_field, batch.source) if source_field else batch)
            count += batch.count
            if is_input:  # an output's refusals are rejects too, but say nothing about the input
                self.on_read(batch.count, batch.rejects)
        group.metadata.update(metadata)
        self._has_work.set()
        if group.size > _MAX_PENDING_BYTES:
            await self._until_durable(self._committing or group)
        return count

    def put(self, metadata: Mapping[str, bytes | None]) -> None:
        """Queue metadata, without ever waiting."""
        self._pending.metadata.update(metadata)
        self._has_work.set()

    def log(self, level: Level, subsystem: str, message: str) -> None:
        entry = LogEntry(iso_time(now_ms()), level, subsystem, self.redact(message).encode(errors="replace").decode())
        self._pending.log(entry)
        self._has_work.set()
        self._echo(entry)

    def report_damage(self, damage: Damage) -> None:
        """Say that a reader has gone on past damage. Any thread may call this."""
        self._loop.call_soon_threadsafe(self.monitor.note, damage)

    async def sync(self, *, hurry: bool = False) -> None:
        """Wait until all that was added so far is durable. With `hurry`, the commit starts at once."""
        if hurry and self._pending:
            self._flush_requested.set()
        if group := self._pending or self._committing:
            await self._until_durable(group)

    async def _until_durable(self, group: CommitGroup) -> None:
        if not self._failure:
            await group.is_durable.wait()
        if self._failure:
            raise TailraceError(str(self._failure))

    def queued_value(self, name: str) -> bytes | None:
        """A metadata value that waits for its commit."""
        return self._pending.metadata.get(name) or self._committing.metadata.get(name)

    @property
    def uncommitted_sources(self) -> set[str]:
        return self._committing.sources | self._pending.sources

    async def read(self, query: Callable[[StoreView], T]) -> T:
        def in_thread() -> T:
            with self.store.view() as view:
                return query(view)

        return await self.run_with_retry(in_thread)

    async def commit(self, change: Change) -> None:
        """Commit a change in a transaction of its own, bypassing the queue."""
        await self._commit(lambda: change)
        self._note_positions(change.metadata)

    async def until(self, condition: Callable[[], object]) -> None:
        """Wait for a condition, checking it after each commit and each `notify`."""
        while not condition():
            await self._changed.wait()

    def notify(self) -> None:
        if self._publisher.has_changes:
            self._has_work.set()
        self._changed.set()
        self._changed = asyncio.Event()

    async def keep_committing(self) -> None:
        """The task that empties the queue. `sync` before cancelling it."""
        self._loop = asyncio.get_running_loop()
        try:
            with closing(self._publisher):
                await self._commit_groups()
        except Exception as error:
            self._failure = error  # no commit will come now, so nobody may wait for one
            self._committing.is_durable.set()
            self._pending.is_durable.set()
            raise
        finally:
            if self._idle_timer:
                self._idle_timer.cancel()  # the loop may be shutting down by then

    async def _commit_groups(self) -> None:
        clock, last_start = self._loop.time, 0.0
        while True:
            await self._has_work.wait()
            if self._pending.size < BATCH_BYTES and not self._flush_requested.is_set():
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(last_start + _LINGER_S):
                        await self._flush_requested.wait()
            self._flush_requested.clear()
            last_start = clock()
            self._has_work.clear()
            group = self._committing = self._pending
            self._pending = self._new_group()
            group.metadata |= self._publisher.take_metadata()
            if group:
                await self._commit(self._group_as_change)
            self._note_positions(group.metadata)
            self._publisher.note_commit()
            self._committing = CommitGroup()
            group.is_durable.set()
            self.notify()
            del group  # or an idle bucket would keep its last records in memory

    def _group_as_change(self) -> Change:
        if self._committing.has_input and not self.stopping.is_set():
            check_room(self.store.folder)
        return self._committing.as_change(self.store, is_passthrough=self.is_passthrough)

    async def _commit(self, make: Callable[[], Change]) -> None:
        counters = await self.run_with_retry(lambda: self.store.commit(make()))
        self.counters |= Counter(counters)  # the greater of each, as two commits may report out of order
        self.monitor.note_success()
        self.notify()

    async def run_with_retry(self, work: Callable[[], T]) -> T:
        """Run blocking work on the store in a thread. While the disk is full, try again every second."""
        is_waiting = False
        with ExitStack() as waiting:
            while True:
                try:
                    with store_errors(self.store.folder):
                        return await asyncio.to_thread(work)
                except DiskFull as error:
                    if self.stopping.is_set():
                        raise
                    if not is_waiting:
                        is_waiting = True
                        waiting.enter_context(self.monitor.waiting_for_room(error))
                        self.notify()
                finally:
                    self._restart_idle_timer()
                    self.take_notices()
                await asyncio.sleep(FULL_DISK_RETRY_S)

    def take_notices(self) -> None:
        while self.store.notices:
            self.monitor.note(self.store.notices.pop(0))

    def _note_positions(self, metadata: Mapping[str, bytes | None]) -> None:
        for name, value in metadata.items():
            if name.startswith(_POSITION_PREFIXES):
                self.positions[name] = int(value or 0)

    def _restart_idle_timer(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
        loop = asyncio.get_running_loop()
        self._idle_timer = loop.call_later(
            _CLOSE_IDLE_INDEX_AFTER_S, loop.run_in_executor, None, self.store.close_index
        )
