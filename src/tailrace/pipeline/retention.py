"""Deleting expired segments and dedupe keys. Nothing is deleted unless the bucket sets `retention` or `dedupe`."""

import asyncio
from collections.abc import Sequence
from datetime import timedelta

from tailrace.bucket.settings import BucketSettings
from tailrace.clock import now_ms
from tailrace.connectors.bucket import slowest_reader_offsets
from tailrace.fs import AnyPath
from tailrace.pipeline import archive
from tailrace.store.change import Change
from tailrace.store.journal import STREAM_POSITION, Journal
from tailrace.store.names import Stream
from tailrace.store.reading import Segment, StoreView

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
            await asyncio.sleep(max(interval.total_seconds(), 1))

    async def expire(self) -> None:
        if self._settings.retention or self._settings.dedupe:
            await self._journal.run_with_retry(self._expire)

    def _expire(self) -> None:
        store, retention, dedupe = self._journal.store, self._settings.retention, self._settings.dedupe
        # The view holds the store's lock, so no record can join a segment between the choice and its removal.
        with store.view() as view:
            cutoff_ms = now_ms() - int(retention.total_seconds() * 1000) if retention else None
            expired = self._expired(view, cutoff_ms) if cutoff_ms else []
            forgotten = dedupe.forgotten_before_ms(now_ms()) if dedupe else None
            metadata = dict.fromkeys(archive.metadata_keys(view, set(expired))) if expired else {}
            change = Change(metadata=metadata, drops_segments=expired, forgets_seen_before_ms=forgotten)
            change.forgets_episodes_before_ms = cutoff_ms
            store.commit(change)

    def _expired(self, view: StoreView, cutoff_ms: int) -> list[int]:
        segments, unread = view.segments(), slowest_reader_offsets(self._journal.store.name)
        expired = {
            segment.id
            for segment in segments
            if segment.last_arrival_ms < cutoff_ms
            and (segment.stream not in unread or view.end_of(segment) <= unread[segment.stream])
            and all(
                view.end_of(segment) <= int(view.metadata_value(key) or 0)
                for key in self._offset_keys.get(segment.stream, ())
            )
        }
        if self._settings.archive:
            expired -= _kept_for_archive(self._settings.archive, view, segments, expired)
        return sorted(expired)


def _kept_for_archive(root: AnyPath, view: StoreView, segments: list[Segment], expired: set[int]) -> set[int]:
    """Return the segments to keep for the archive. A day of arrival is deleted whole, once all of it is archived.

    A replay replaces a day's records in the archive. If part of the day's raw input were gone, records would be lost.
    """
    deletable, data = expired & archive.archived(view, root), list(filter(archive.is_for_archive, segments))
    kept_days = {each.arrival_day for each in data if each.id not in deletable}
    return {segment.id for segment in data if segment.arrival_day in kept_days}
