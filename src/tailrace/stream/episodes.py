"""The open alert episodes in a script's checkpoints, read without a sandbox, and their end when the state is dropped.

`runtime/state.js` writes the checkpoints, and `runtime/episodes.js` describes an episode.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from tailrace.clock import iso_time, now_ms
from tailrace.records.episodes import RESOLVED, EpisodeChange

RESET = "reset"
RULE_CHANGED = "rule changed"

_STATUS_OF_PANE = {"episodes": "firing", "silent": "silent"}
_LINE_STARTS = tuple(f'["{pane}",'.encode() for pane in _STATUS_OF_PANE)
_REMOVED = 1


class SavedEpisode(NamedTuple):
    alert_id: str
    status: str
    key_json: str
    started_ms: int | None = None
    """The times and details of a silent episode are not in a checkpoint of format 1."""
    sent_ms: int | None = None
    details_json: str = "{}"
    resolves: bool = True

    def opening(self, time_ms: int | None) -> EpisodeChange:
        return EpisodeChange(self.alert_id, self.status, self.key_json, time_ms or 0, self.details_json)

    def ending(self, time_ms: int, reason: str) -> EpisodeChange:
        return EpisodeChange(self.alert_id, RESOLVED, self.key_json, time_ms, self.details_json, reason)


def open_episodes(checkpoints: Sequence[bytes]) -> list[SavedEpisode]:
    """The episodes that have fired, in a full checkpoint followed by incremental ones."""
    panes: dict[str, dict[str, Any]] = {}
    for checkpoint in checkpoints:
        header, *lines = checkpoint.split(b"\n")
        panes = {name: panes.get(name, {}) for name in json.loads(header)["panes"] if name in _STATUS_OF_PANE}
        for name, *cells in (json.loads(line) for line in lines if line.startswith(_LINE_STARTS)):
            _apply(iter(cells), panes[name])
    found = (_episode(_STATUS_OF_PANE[name], key, state) for name in panes for key, state in panes[name].items())
    return [episode for episode in found if episode]


def without_episodes(latest_checkpoint: bytes) -> bytes:
    """An incremental checkpoint that drops all episodes, and leaves the rest of the state as it is."""
    header = json.loads(latest_checkpoint.partition(b"\n")[0])
    header["panes"] = [name for name in header["panes"] if name not in _STATUS_OF_PANE]
    return json.dumps(header).encode()


def resolved_alerts(episodes: Iterable[SavedEpisode], time_ms: int, reason: str) -> list[bytes]:
    """A line of JSON for each episode whose rule sends `resolved`."""
    return [alert_line(episode.ending(time_ms, reason)) for episode in episodes if episode.resolves]


def alert_line(change: EpisodeChange) -> bytes:
    reason = f'"reason":"{change.reason}",' if change.reason else ""
    return (
        f'{{"alert_id":"{change.alert_id}","status":"{change.status}","key":{change.key_json},'
        f'"time":"{iso_time(change.time_ms)}",{reason}"details":{change.details_json}}}\n'
    ).encode()


def alerts_for_reset(checkpoints: Sequence[bytes]) -> list[bytes]:
    """The `resolved` alerts for a state that is being dropped."""
    return resolved_alerts(open_episodes(checkpoints), now_ms(), RESET)


def _apply(cells: Iterator[Any], pane: dict[str, Any]) -> None:
    for key in cells:
        if next(cells) & _REMOVED:
            pane.pop(_key_json(key), None)
        else:
            pane[_key_json(key)] = next(cells)


def _key_json(encoded: Any) -> str:
    """A BigInt is encoded as its tag and its digits."""
    text = encoded[1] if isinstance(encoded, list) else json.dumps(encoded, ensure_ascii=False)
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _episode(status: str, key_json: str, state: Any) -> SavedEpisode | None:
    if isinstance(state, str):
        return SavedEpisode(state, status, key_json)
    if "details" not in state:
        return None  # it is pending
    times = int(state.get("firedAt", state["sentAt"])), int(state["sentAt"])
    return SavedEpisode(state["id"], status, key_json, *times, state["details"], state.get("resolves", True))
