"""Checkpoints that an earlier release wrote are restored, and the stream continues as it did in that release."""

import json
from pathlib import Path

import pytest

from tests.stream.rig import Store
from tests.stream.script.keep_checkpoints import CASES, continued

KEPT = [
    pytest.param(kept, id=f"{path.stem}: {kept['case']}")
    for path in sorted(Path(__file__).with_name("kept").glob("*.jsonl"))
    for kept in map(json.loads, path.read_text().splitlines())
]


@pytest.mark.parametrize("kept", KEPT)
def test_a_stream_continues_from_a_full_checkpoint_and_the_incremental_ones_after_it(rig, kept):
    case, checkpoints = CASES[kept["case"]], [text.encode() for text in kept["checkpoints"]]
    expected = {name: kept[name] for name in ("results", "causes", "counts")}
    assert len(checkpoints) == len(case.runs) > 1
    assert continued(rig, case, checkpoints) == expected
    assert continued(rig, case, []) != expected, "the case does not depend on its checkpoints"


@pytest.mark.parametrize("kept", KEPT)
def test_the_checkpoint_format_is_unchanged(rig, kept):
    case, store = CASES[kept["case"]], Store()
    program = rig.prepare(case.script, **case.settings)
    for events in case.runs:
        rig.run(program, events, store)
    assert [data.decode() for data in store.checkpoints] == kept["checkpoints"]
