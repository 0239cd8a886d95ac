"""Checkpoints that an earlier release wrote are restored, and the stream continues as it did in that release."""

import json
from pathlib import Path

import pytest

from tests.stream.rig import HOUR, MINUTE, START, Store
from tests.stream.script.keep_checkpoints import CASES, continued

KEPT = [
    pytest.param(kept, id=f"{path.stem}: {kept['case']}")
    for path in sorted(Path(__file__).with_name("kept").glob("*.jsonl"))
    for kept in map(json.loads, path.read_text().splitlines())
]
LATEST = [kept for kept in KEPT if kept.id.startswith("format-2")]


def under_todays_rules(kept):
    """What format 1's release gave, corrected for the rules that have changed since."""
    results, causes, counts = kept["results"], kept["causes"], kept["counts"]
    match kept["case"]:
        case "tumbling":
            causes = [
                "late by 1s: its window closed at 00:01:00. Raise window.lateness (now 0s) to accept such records."
            ]
        case "wrong first time":
            causes = ["late: its window closed at 01:02:00, and has been reported."]
        case "several sources":  # one more record no longer moves the watermark
            results = results[:1]
        case "unconfirmed jump":  # nor do three, so the last record counts
            results = [
                results[0] | {"value": 3},
                {"key": "a", "value": 3, "start": START + 5 * HOUR, "end": START + 5 * HOUR + MINUTE},
            ]
            causes = []
        case "cooldown":  # a new episode always fires
            firing = {"alert_id": "4e92ef3e505bf543", "status": "firing", "time": "2022-01-08T00:04:00.000Z"}
            results, counts = [*results, results[0] | firing], {"suppressed": 1}
    return {"results": results, "causes": causes, "counts": counts}


@pytest.mark.parametrize("kept", KEPT)
def test_a_stream_continues_from_a_full_checkpoint_and_the_incremental_ones_after_it(rig, kept):
    case, checkpoints = CASES[kept["case"]], [text.encode() for text in kept["checkpoints"]]
    expected = {name: kept[name] for name in ("results", "causes", "counts")}
    if checkpoints[0].startswith(b'{"format":1,'):
        expected = under_todays_rules(kept)
    assert len(checkpoints) == len(case.runs) > 1
    assert continued(rig, case, checkpoints) == expected
    assert continued(rig, case, []) != expected, "the case does not depend on its checkpoints"


@pytest.mark.parametrize("kept", LATEST)
def test_the_checkpoint_format_is_unchanged(rig, kept):
    case, store = CASES[kept["case"]], Store()
    program = rig.prepare(case.script, **case.settings)
    for events in case.runs:
        rig.run(program, events, store)
    assert [data.decode() for data in store.checkpoints] == kept["checkpoints"]
