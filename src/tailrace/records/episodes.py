"""The type in which changes to alert episodes travel from a script to the store."""

from typing import NamedTuple

RESOLVED = "resolved"


class EpisodeChange(NamedTuple):
    """An episode has fired, repeated or ended. An end is a change even if it sends no alert."""

    alert_id: str
    status: str
    """`firing`, `silent` or `resolved`."""
    key_json: str
    time_ms: int
    details_json: str
    reason: str | None = None
    """Why an episode has ended although its key has not recovered."""
