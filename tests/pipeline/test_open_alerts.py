"""When a command replaces a script's state, the receivers of its alerts are told."""

import pytest

from tests.service.test_alerts import HIGH_LOAD, rule, sent
from tests.support import json_lines, stored

pytestmark = pytest.mark.slow


def test_reset_state_resolves_the_open_alerts_of_the_stream_command_and_of_a_bucket(tailrace):
    tailrace.write("rule.js", HIGH_LOAD)
    tailrace.write("in.jsonl", '{"host": "é", "load": 10}\n')
    command = ("stream", "rule.js", "--alerts", "--state", "state")
    [firing] = tailrace.records(*command, "in.jsonl")
    [resolved] = tailrace.records(*command, "--reset-state")
    assert resolved == firing | {"status": "resolved", "time": resolved["time"], "reason": "reset"}
    assert tailrace.records(*command, "--reset-state") == []

    bucket = tailrace.bucket(inputs=[{"file": "in.jsonl"}], stream=rule(), outputs=[{"file": "out.jsonl"}])
    tailrace("run", "--once", bucket)
    tailrace("run", "--once", "--reset-state", bucket)
    assert sent(json_lines((tailrace.folder / "out.jsonl").read_text())) == [("firing", None), ("resolved", "reset")]


def test_after_a_replay_the_receivers_hear_of_the_episodes_that_it_ended_and_began(tailrace):
    tailrace.write("in.jsonl", '{"host": "a", "load": 10}\n{"host": "b", "load": 1}\n')
    settings = {"inputs": [{"file": "in.jsonl"}], "outputs": [{"file": "out.jsonl"}]}
    tailrace("run", "--once", tailrace.bucket(stream=rule(), **settings))
    [firing] = stored("/b:results")
    bucket = tailrace.bucket(stream=rule(HIGH_LOAD.replace("> 9", "< 9")), **settings)
    tailrace("replay", bucket, "--date", firing["time"][:10])
    tailrace("run", "--once", bucket)

    alerts = [(each["key"], each["status"]) for each in json_lines((tailrace.folder / "out.jsonl").read_text())]
    assert alerts == [("a", "firing"), ("a", "resolved"), ("b", "firing")]
