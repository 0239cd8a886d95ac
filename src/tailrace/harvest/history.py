"""The last runs of each script, kept with the bucket's data."""

from dataclasses import dataclass

import msgspec

from tailrace.store.reading import StoreView

RUNS_KEPT = 30
_MARKS = "runs/"


@dataclass(frozen=True)
class PastRun:
    script: str
    started: str
    seconds: float
    records: int
    ending: str
    has_failed: bool


def past_runs(view: StoreView) -> list[PastRun]:
    """Newest first."""
    runs = (run for data in view.marks(_MARKS).values() for run in msgspec.json.decode(data, type=list[PastRun]))
    return sorted(runs, key=lambda run: run.started, reverse=True)


def marks_with(run: PastRun, view: StoreView) -> dict[str, bytes]:
    mark = _MARKS + run.script
    earlier = msgspec.json.decode(view.mark(mark) or b"[]", type=list[msgspec.Raw])
    return {mark: msgspec.json.encode([run, *earlier][:RUNS_KEPT])}
