"""Keeps a bucket's table of alert episodes in step with its script's state, where the script itself cannot.

A running script commits each change to the table with its checkpoint. But a reset or a replay replaces the state, an
edit may remove the script, and an earlier release kept no table.
"""

from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import datetime

import msgspec

from tailrace.clock import now_ms
from tailrace.store.change import Change, make_frame
from tailrace.store.episodes import Episode
from tailrace.store.extents import read_intact
from tailrace.store.reading import StoreView
from tailrace.store.writer import Store
from tailrace.stream.episodes import (
    RESET,
    RULE_CHANGED,
    SavedEpisode,
    alert_line,
    open_episodes,
    resolved_alerts,
    without_episodes,
)
from tailrace.stream.settings import Alerts

IS_LISTED_KEY = "alerts/is_listed"
"""Set once the table has all the episodes of the script's state."""
CHANGES_COUNTER = "episode_changes"


class _SilentAlert(msgspec.Struct):
    alert_id: str
    time: datetime
    details: msgspec.Raw


def reconcile_alerts(store: Store, settings: Alerts | None, *, has_map: bool) -> None:
    """Before a bucket starts: list the state's open episodes, and end those that its script would never end."""
    with store.view() as view:
        checkpoints = view.checkpoints()
        saved = open_episodes(checkpoints)
        resolves = not settings or settings.resolve
        change = _change(view, saved, () if has_map else saved, RESET if has_map else RULE_CHANGED, resolves=resolves)
        if (settings or saved) and not view.metadata_value(IS_LISTED_KEY):
            change.metadata[IS_LISTED_KEY] = b"1"
    if saved and not has_map:
        change.checkpoints = [without_episodes(checkpoints[-1])]
    if change.episodes or change.metadata:
        store.commit(change)


def ending_all_alerts(store: Store) -> Change:
    """The change that ends every open episode, to be committed together with the dropping of the state."""
    saved = []
    with store.view() as view:
        with suppress(ValueError, LookupError):  # a reset is also the remedy for a state that cannot be read
            saved = open_episodes(view.checkpoints())
        return _change(view, saved, saved, RESET, resolves=True)


def unlisted_episodes(view: StoreView) -> list[Episode]:
    """The open episodes of a store whose bucket has not started since an earlier release wrote it."""
    saved = _completed(view, open_episodes(view.checkpoints()))
    return [
        Episode(number, *each[:3], each.started_ms or 0, each.sent_ms or 0, each.details_json)
        for number, each in enumerate(saved, 1)
    ]


def _change(
    view: StoreView, saved: list[SavedEpisode], to_end: Collection[SavedEpisode], reason: str, *, resolves: bool
) -> Change:
    """List the saved episodes. End `to_end`, and the listed episodes that are not saved."""
    now = now_ms()
    listed = {each.alert_id: SavedEpisode(*each[1:7], resolves) for each in view.episodes.open()}
    missing = _completed(view, [episode for episode in saved if episode.alert_id not in listed])
    known = listed | {episode.alert_id: episode for episode in missing}
    saved_ids = {episode.alert_id for episode in saved}
    ending = [known[episode.alert_id]._replace(resolves=episode.resolves) for episode in to_end]
    ending += (episode for episode in listed.values() if episode.alert_id not in saved_ids)
    changes = [each.opening(time_ms) for each in missing for time_ms in (each.started_ms, each.sent_ms)]
    changes += (episode.ending(now, reason) for episode in ending)
    lines = resolved_alerts(ending, now, reason)
    if view.metadata_value(IS_LISTED_KEY) and not to_end:  # a replay found these, and may have sent nothing
        lines += (alert_line(episode.opening(episode.sent_ms)) for episode in missing)
    change = Change([make_frame("results", b"".join(lines), len(lines), now)] if lines else [], episodes=changes)
    if changes:
        change.counts[CHANGES_COUNTER] = len(changes)
    return change


def _completed(view: StoreView, episodes: list[SavedEpisode]) -> list[SavedEpisode]:
    """Find in the results the times and details that checkpoints of format 1 lack. The oldest episode comes first."""
    lacking = {episode.alert_id for episode in episodes if episode.sent_ms is None}
    found = {alert.alert_id: alert for alert in _silent_alerts(view, lacking)} if lacking else {}

    def complete(episode: SavedEpisode) -> SavedEpisode:
        if episode.sent_ms is not None:
            return episode
        alert = found.get(episode.alert_id)  # retention may have deleted it
        time_ms = round(alert.time.timestamp() * 1000) if alert else now_ms()
        details = bytes(alert.details).decode() if alert else "{}"
        return episode._replace(started_ms=time_ms, sent_ms=time_ms, details_json=details)

    return sorted(map(complete, episodes), key=lambda episode: episode.started_ms or 0)


def _silent_alerts(view: StoreView, ids: set[str]) -> Iterator[_SilentAlert]:
    """Read the results, newest first, until each id is found."""
    starts = {f'{{"alert_id":"{alert_id}","status":"silent"'.encode() for alert_id in ids}
    for _, data in read_intact(reversed(view.after("results", 0, limit=-1)), lambda _: None):
        for line in data.splitlines():
            if (start := line.partition(b',"key":')[0]) in starts:
                starts.remove(start)
                yield msgspec.json.decode(line, type=_SilentAlert)
        if not starts:
            return
