"""A bucket's open alerts and their history, from its store. The functions block, and the bucket need not be running."""

import asyncio
import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tailrace.clock import iso_time
from tailrace.errors import TailraceError
from tailrace.pipeline.alerts import IS_LISTED_KEY, unlisted_episodes
from tailrace.service.buckets.stored import is_stored
from tailrace.store.episodes import Episode
from tailrace.store.reading import open_view


@dataclass(frozen=True)
class AlertEpisode:
    alert_id: str
    status: str
    """`firing` or `silent` while the episode is open, and then `resolved`."""
    key: Any
    time: str
    """The time of the episode's latest `firing` or `silent` alert."""
    details: Any
    started: str
    ended: str | None
    """`null` while the episode is open."""
    reason: str | None
    """`reset`, `rule changed` or `expired`, if the episode has ended although its key has not recovered."""


@dataclass(frozen=True)
class AlertHistory:
    episodes: list[AlertEpisode]
    """Newest first."""
    next: int | None
    """The `before` of the next page, or `null` on the last page."""


def open_alerts(name: str) -> list[AlertEpisode]:
    """One episode for each key, newest first. A key that is both firing and silent shows the later of the two."""
    if not is_stored(name):
        return []
    with open_view(name) as view:
        episodes = view.episodes.open() if view.metadata_value(IS_LISTED_KEY) else unlisted_episodes(view)
    latest_of_key = {episode.key_json: episode for episode in sorted(episodes)}
    return [_shown(episode) for episode in sorted(latest_of_key.values(), reverse=True)]


def alert_history(name: str, limit: int, before: int | None) -> AlertHistory:
    if not is_stored(name):
        return AlertHistory([], None)
    with open_view(name) as view:
        if view.metadata_value(IS_LISTED_KEY):
            episodes = view.episodes.newest(limit + 1, before)
        else:
            episodes = unlisted_episodes(view)[: before and before - 1][::-1]
    page = episodes[:limit]
    return AlertHistory(list(map(_shown, page)), page[-1].number if len(episodes) > limit else None)


class OpenAlertCounter:
    """The number of a bucket's keys with an open alert. They are counted again only after an episode has changed."""

    def __init__(self, name: str) -> None:
        self.count = 0
        self._name = name
        self._changes: int | None = None

    async def update(self, changes: int | None) -> None:
        """`changes` is the store's counter of episode changes, or `None` for a bucket without alerts."""
        if changes != self._changes:
            with suppress(TailraceError, OSError):  # as during a purge
                self.count = 0 if changes is None else await asyncio.to_thread(self._count)
                self._changes = changes

    def _count(self) -> int:
        if not is_stored(self._name):
            return 0
        with open_view(self._name) as view:
            if view.metadata_value(IS_LISTED_KEY):
                return view.episodes.count_open_keys()
        return len(open_alerts(self._name))


def _shown(episode: Episode) -> AlertEpisode:
    return AlertEpisode(
        episode.alert_id,
        episode.status,
        json.loads(episode.key_json),
        iso_time(episode.sent_ms),
        json.loads(episode.details_json),
        iso_time(episode.started_ms),
        None if episode.ended_ms is None else iso_time(episode.ended_ms),
        episode.reason,
    )
