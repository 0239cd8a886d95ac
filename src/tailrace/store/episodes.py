"""The table of a bucket's alert episodes: those that are open, and the history of those that have ended."""

import sqlite3
from collections.abc import Iterable
from typing import NamedTuple

from tailrace.clock import now_ms
from tailrace.records.episodes import RESOLVED, EpisodeChange


class Episode(NamedTuple):
    number: int
    """Episodes are numbered in the order in which they were committed."""
    alert_id: str
    status: str
    """`firing` or `silent` while the episode is open, and then `resolved`. The table keeps the former."""
    key_json: str
    started_ms: int
    sent_ms: int
    """The time of the latest `firing` or `silent` alert, whose details are kept."""
    details_json: str
    ended_ms: int | None = None
    reason: str | None = None


_SELECT = f"SELECT {', '.join(Episode._fields)} FROM episodes"
_OPEN = """
INSERT INTO episodes (alert_id, status, key_json, started_ms, sent_ms, details_json) VALUES (?1, ?2, ?3, ?4, ?4, ?5)
ON CONFLICT (alert_id) WHERE ended_ms IS NULL DO UPDATE SET sent_ms = ?4, details_json = ?5
"""
_END = """
UPDATE episodes SET ended_ms = max(?, started_ms), reason = ?, closed_ms = ? WHERE alert_id = ? AND ended_ms IS NULL
"""


def record_episodes(index: sqlite3.Connection, changes: Iterable[EpisodeChange], forgets_before_ms: int | None) -> None:
    """Apply changes in order. Retention goes by the wall time at which an episode was closed, not by event time."""
    for change in changes:
        if change.status == RESOLVED:
            index.execute(_END, (change.time_ms, change.reason, now_ms(), change.alert_id))
        else:
            index.execute(_OPEN, change[:5])
    if forgets_before_ms:
        index.execute("DELETE FROM episodes WHERE closed_ms < ?", [forgets_before_ms])


class EpisodeTable:
    """Queries on the table. `StoreView.episodes` gives one."""

    def __init__(self, index: sqlite3.Connection) -> None:
        self._index = index

    def open(self) -> list[Episode]:
        return list(map(Episode._make, self._index.execute(f"{_SELECT} WHERE ended_ms IS NULL")))

    def count_open_keys(self) -> int:
        return int(
            self._index.execute("SELECT count(DISTINCT key_json) FROM episodes WHERE ended_ms IS NULL").fetchone()[0]
        )

    def newest(self, limit: int, before: int | None) -> list[Episode]:
        """The latest episodes, newest first. With `before`, only those with a lower number."""
        query = f"{_SELECT} WHERE number < coalesce(?, 1 << 62) ORDER BY number DESC LIMIT ?"
        episodes = map(Episode._make, self._index.execute(query, (before, limit)))
        return [each if each.ended_ms is None else each._replace(status=RESOLVED) for each in episodes]
