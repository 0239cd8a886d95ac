"""`run_stream` without Spark."""

import asyncio
import dataclasses
import inspect
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from itertools import count

import pytest

from tailrace import InvalidInput, run_stream
from tailrace.api.stream import StreamOptions
from tailrace.cli.stream import command
from tailrace.stream.settings import Alerts
from tests.stream.local.test_command import ADD, lines
from tests.stream.rig import BY_KEY, MINUTE, START, at

SAME = "function enrich() {}"


def test_records_give_results_and_rejects():
    result = run_stream(BY_KEY, records=[at(0), at(1), {"k": "a"}], window={"size": timedelta(minutes=1)})
    assert result.records == [{"key": "a", "value": 2, "start": START, "end": START + MINUTE}]
    assert [(reject.line, reject.text) for reject in result.rejects] == [(3, '{"k":"a"}')]


def test_files_are_run_even_inside_an_event_loop(tmp_path):
    (tmp_path / "add.js").write_text(ADD)
    (tmp_path / "in.jsonl").write_text('{"v":1}')

    async def in_a_notebook():
        return run_stream(tmp_path / "add.js", tmp_path / "in.jsonl", output=tmp_path / "out")

    assert asyncio.run(in_a_notebook()).written == 1
    assert (tmp_path / "out").read_text() == '{"v":1,"twice":2}\n'


def test_a_mistyped_option_gets_a_suggestion():
    with pytest.raises(InvalidInput, match=r'^unknown key "cooldwon" in alerts. Did you mean "cooldown"'):
        run_stream(BY_KEY, records=[], alerts={"cooldwon": "1h"})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "xml"}, '"xml" is not one of'),
        ({"encoding": "base64"}, "not an encoding"),
        ({"multiline": "("}, "regular"),
    ],
)
def test_a_wrong_read_option_is_refused(options, message):
    with pytest.raises(InvalidInput, match=message):
        run_stream(SAME, records=[], **options)


def test_every_flag_has_a_python_option():
    options = {*inspect.signature(run_stream).parameters, *StreamOptions.__annotations__}
    inside_others = {"size", "slide", "lateness", "yarn", *(field.name for field in dataclasses.fields(Alerts))}

    assert {flag.name for flag in command.params} - options == inside_others


def test_multiline_joins_lines():
    result = run_stream(SAME, records=["E one", "  at x", "E two"], multiline="^E")
    assert [record["message"] for record in result.records] == ["E one\n  at x", "E two"]


def test_options_win_over_a_settings_file(tmp_path):
    (tmp_path / "s.yaml").write_text("script: const enrich = () => params\nparams: {a: 1, b: 1}\n")
    assert run_stream(str(tmp_path / "s.yaml"), records=[{}], params={"b": 2}, workers=1).records == [{"a": 1, "b": 2}]


def test_a_script_that_ends_like_a_settings_file_is_javascript():
    assert run_stream("const enrich = (r) => r.json", records=[{"json": {"a": 1}}]).records == [{"a": 1}]


def test_stop_ends_endless_records_and_loses_none_that_were_taken(tmp_path):
    stop = threading.Event()

    def endless():
        for number in count(1):
            if number == 5:
                stop.set()
            yield at(number)

    stopped = run_stream(BY_KEY, records=endless(), window="1h", state=tmp_path, stop=stop)
    resumed = run_stream(BY_KEY, records=[], window="1h", state=tmp_path, final=True)

    assert (stopped.records, stopped.open_windows) == ([], 1)
    assert [result["value"] for result in resumed.records] == [5]


def test_stop_from_another_thread_ends_an_idle_pipe(tmp_path):
    script, stop, seen = BY_KEY + "function update() { print('seen'); return 1; }", threading.Event(), threading.Event()
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor(1) as thread:
        run = thread.submit(run_stream, script, pipe, window="1h", tick="1h", stop=stop, log=lambda _: seen.set())
        with pipe.open("w") as writer:
            print(lines([at(0)]), end="", file=writer, flush=True)
            assert seen.wait(60)
            stop.set()
            assert run.result(60).open_windows == 1


def test_a_state_that_is_damaged_or_too_new_is_refused_and_the_output_is_kept(tmp_path):
    options = {"records": [at(0)], "state": tmp_path / "state", "output": tmp_path / "out"}
    run_stream(BY_KEY, **options)
    for text, message in ("{", "is damaged.*--reset-state"), ('{"format": 99}', "Upgrade Tailrace"):
        (tmp_path / "state/manifest.json").write_text(text)
        with pytest.raises(InvalidInput, match=message):
            run_stream(BY_KEY, **options)
    assert (tmp_path / "out").read_text() == '{"key":"a","value":1}\n'
