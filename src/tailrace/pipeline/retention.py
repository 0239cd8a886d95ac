"""Deleting expired segments and dedupe keys. Nothing is deleted unless the bucket sets `retention` or `dedupe`."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta

from tailrace.bucket.settings import BucketSettings
from tailrace.clock import now_ms
from tailrace.connectors.bucket import slowest_reader_offsets
from tailrace.fs import AnyPath
from tailrace.pipeline import archive
from tailrace.store.change import Change
from tailrace.store.index import DiskFull, check_room
from tailrace.store.journal import STREAM_POSITION, Journal
from tailrace.store.names import STREAMS, Stream
from tailrace.store.reading import Segment, StoreView

SUBSYSTEM = "Retention"
_CHECK_INTERVAL = timedelta(hours=1)


class Retention:
    """Deletes a segment when it is old enough, and the script, outputs, readers and archive are done with it."""

    def __init__(
        self, settings: BucketSettings, journal: Journal, output_stream: Stream, output_keys: Sequence[str]
    ) -> None:
        self._settings = settings
        self._journal = journal
        self._offset_keys = {"raw": [STREAM_POSITION], output_stream: output_keys}

    async def run(self) -> None:
        while self._settings.retention or self._settings.dedupe:
            await self.expire()
            interval = min(_CHECK_INTERVAL, self._settings.retention or _CHECK_INTERVAL)
            await asyncio.sleep(1)
            with suppress(TimeoutError):
                async with asyncio.timeout(interval.total_seconds() - 1):
                    await self._journal.until(lambda: self._journal.monitor.full_disk)

    async def expire(self) -> None:
        if self._settings.retention or self._settings.dedupe:
            await self._report(await self._journal.run_with_retry(self._expire))

    async def make_room(self) -> None:
        """If the disk is full, delete what has expired. Raises `DiskFull` if that does not help."""
        folder = self._journal.store.folder
        with suppress(DiskFull):
            return check_room(folder)
        await self._report(await asyncio.to_thread(self._expire))
        return check_room(folder)

    async def _report(self, deleted: str | None) -> None:
        if deleted:
            self._journal.log("INFO", SUBSYSTEM, deleted)
            await self._journal.monitor.clear_repaired()

    def _expire(self) -> str | None:
        """Delete what has expired, and return a line for the log."""
        store, retention, dedupe = self._journal.store, self._settings.retention, self._settings.dedupe
        # The view holds the store's lock, so no record can join a segment between the choice and its removal.
        with store.view() as view:
            cutoff_ms = now_ms() - int(retention.total_seconds() * 1000) if retention else None
            expired = self._expired(view, cutoff_ms) if cutoff_ms else set()
            segments = [segment for segment in view.segments() if segment.id in expired]
            deleted = _describe(view, segments)
            change = Change(
                metadata=dict.fromkeys(archive.metadata_keys(view, expired)) if expired else {},
                drops_segments=sorted(expired),
                forgets_seen_before_ms=dedupe.forgotten_before_ms(now_ms()) if dedupe else None,
                forgets_episodes_before_ms=cutoff_ms,
            )
            try:
                store.commit(change)
            except DiskFull:
                store.free_space(segments)
                store.commit(change)
        return deleted

    def _offset(self, view: StoreView, key: str) -> int:
        """An output has delivered up to its queued offset, even if a full disk keeps that from being committed."""
        queued = None if key == STREAM_POSITION else self._journal.queued_value(key)
        return int(queued or view.metadata_value(key) or 0)

    def _expired(self, view: StoreView, cutoff_ms: int) -> set[int]:
        segments, unread = view.segments(), slowest_reader_offsets(self._journal.store.name)
        expired = {
            segment.id
            for segment in segments
            if segment.last_arrival_ms < cutoff_ms
            and (segment.stream not in unread or view.end_of(segment) <= unread[segment.stream])
            and all(
                view.end_of(segment) <= self._offset(view, key) for key in self._offset_keys.get(segment.stream, ())
            )
        }
        if self._settings.archive:
            expired -= _kept_for_archive(self._settings.archive, view, segments, expired)
        return expired


def _describe(view: StoreView, segments: list[Segment]) -> str | None:
    """A single log entry is not worth another, which would expire in its turn."""
    counts = Counter[str]()
    for segment in segments:
        counts[segment.stream] += view.count_in(segment)
    if not segments or counts == {"log": 1}:
        return None
    first, last = min(days := [segment.arrival_day for segment in segments]), max(days)
    when = f"on {first}" if first == last else f"from {first} to {last}"
    totals = ", ".join(f"{counts[stream]:,} {stream}" for stream in STREAMS if stream in counts)
    return f"Deleted expired data that arrived {when}: {totals}."


def _kept_for_archive(root: AnyPath, view: StoreView, segments: list[Segment], expired: set[int]) -> set[int]:
    """Return the segments to keep for the archive. A day of arrival is deleted whole, once all of it is archived.

    A replay replaces a day's records in the archive. If part of the day's raw input were gone, records would be lost.
    """
    deletable, data = expired & archive.archived(view, root), list(filter(archive.is_for_archive, segments))
    kept_days = {each.arrival_day for each in data if each.id not in deletable}
    return {segment.id for segment in data if segment.arrival_day in kept_days}
