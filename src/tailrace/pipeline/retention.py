"""Deleting what a bucket no longer needs. Nothing goes unless its file asks for it."""

import asyncio
from collections.abc import Sequence
from datetime import timedelta

from tailrace.bucket.settings import BucketSettings
from tailrace.clock import now_ms
from tailrace.connectors.inputs.readers import first_unread
from tailrace.fs import AnyPath
from tailrace.pipeline import archive
from tailrace.store.change import Change
from tailrace.store.journal import STREAM_POSITION, Journal
from tailrace.store.names import Stream
from tailrace.store.reading import Segment, StoreView

_LOOK_EVERY = timedelta(hours=1)


class Retention:
    def __init__(
        self, settings: BucketSettings, journal: Journal, delivered: Stream, output_marks: Sequence[str]
    ) -> None:
        self._settings = settings
        self._journal = journal
        self._readers = {"raw": [STREAM_POSITION], delivered: output_marks}

    async def keep_expiring(self) -> None:
        while self._settings.retention or self._settings.dedupe:
            await self.expire()
            await asyncio.sleep(max(min(_LOOK_EVERY, self._settings.retention or _LOOK_EVERY).total_seconds(), 1))

    async def expire(self) -> None:
        if self._settings.retention or self._settings.dedupe:
            await self._journal.patiently(self._expire)

    def _expire(self) -> None:
        store, retention, dedupe = self._journal.store, self._settings.retention, self._settings.dedupe
        # The view holds the store's turn, so no record can join a segment between the choice and its removal.
        with store.view() as view:
            expired = self._expired(view, now_ms() - int(retention.total_seconds() * 1000)) if retention else []
            forgotten = dedupe.forgotten_before_ms(now_ms()) if dedupe else None
            marks = dict.fromkeys(archive.marks_of(view, set(expired))) if expired else {}
            store.commit(Change(marks=marks, drops_segments=expired, forgets_seen_before_ms=forgotten))

    def _expired(self, view: StoreView, cutoff_ms: int) -> list[int]:
        segments, unread = view.segments(), first_unread(self._journal.store.name)
        expired = {
            segment.id
            for segment in segments
            if segment.last_arrival_ms < cutoff_ms
            and (segment.stream not in unread or view.end_of(segment) <= unread[segment.stream])
            and all(view.end_of(segment) <= int(view.mark(mark) or 0) for mark in self._readers.get(segment.stream, ()))
        }
        if self._settings.archive:
            expired -= _needed_for(self._settings.archive, view, segments, expired)
        return sorted(expired)


def _needed_for(root: AnyPath, view: StoreView, segments: list[Segment], expired: set[int]) -> set[int]:
    """A day of arrival goes whole, once it is archived whole.

    A replay replaces that day's records in the archive. With only some of its raw input, it would lose the others.
    """
    may_go, data = expired & archive.archived(view, root), list(filter(archive.is_for_archive, segments))
    kept_days = {each.arrival_day for each in data if each.id not in may_go}
    return {segment.id for segment in data if segment.arrival_day in kept_days}
