"""The last runs of each script, kept with the bucket's data."""

from dataclasses import dataclass

import msgspec

from tailrace.store.reading import StoreView

RUNS_KEPT = 30
_KEY_PREFIX = "runs/"


@dataclass(frozen=True)
class PastRun:
    script: str
    started: str
    seconds: float
    records: int
    ending: str
    has_failed: bool


def past_runs(view: StoreView) -> list[PastRun]:
    """List the runs of all scripts, newest first."""
    runs = (
        run for data in view.metadata(_KEY_PREFIX).values() for run in msgspec.json.decode(data, type=list[PastRun])
    )
    return sorted(runs, key=lambda run: run.started, reverse=True)


def history_with(run: PastRun, view: StoreView) -> dict[str, bytes]:
    """Return the metadata entry that adds a run to its script's history."""
    key = _KEY_PREFIX + run.script
    earlier = msgspec.json.decode(view.metadata_value(key) or b"[]", type=list[msgspec.Raw])
    return {key: msgspec.json.encode([run, *earlier][:RUNS_KEPT])}
