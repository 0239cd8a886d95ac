"""The script interface: what is called, what may be returned, and what is provided."""

import pytest

from tailrace import InvalidInput
from tailrace.stream.engine.driver import DayPartitioning
from tests.stream.rig import BY_KEY, END, HOUR, NOW, START, arrived, at, quiet, whole_file


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("r.b = 2", [{"a": 1, "b": 2}]),
        ("r.a = 2; return r", [{"a": 2}]),
        ("delete r.a", [{}]),
        ("return null", []),
        ("return [r, null, {c: 3}]", [{"a": 1}, {"c": 3}]),
        (
            "return {m: new Map([['x', new Set([1])]]), d: new Date(0)}",
            [{"m": {"x": [1]}, "d": "1970-01-01T00:00:00.000Z"}],
        ),
        ("r.e = new Error('x')", [{"a": 1, "e": "Error: x"}]),
        ("r.half = '😀'[0]", [{"a": 1, "half": "\ufffd"}]),
    ],
)
def test_enrich_may_change_replace_multiply_or_drop_a_record(rig, body, expected):
    store = rig(f"function enrich(r) {{ {body} }}", [arrived({"a": 1})])
    assert (store.records, store.causes) == (expected, [])


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("return 5", "enrich gave a number, but a record must be an object"),
        ("r.x = 0 / 0", '"x" is NaN'),
        ("r.x = {y: [1 / 0]}", '"y" is Infinity'),
        ("r.x = new Date('soon')", '"x" is Invalid Date'),
        ("r.x = r", "circular"),
        ("let x = 1; for (let i = 0; i < 201; i++) x = [x]; r.x = x", "200 levels"),
        ("r.x = 'x'.repeat(16 << 20)", "over the limit of 16 MB"),
        ("throw 'plain'", "test.js: plain"),
        ("throw {code: 7}", '{"code":7}'),
        ("\n\nr.no.such", "test.js:3: TypeError"),
        ("globalThis.emit(r)", "emit needs a map function"),
    ],
)
def test_a_bad_result_rejects_its_record_alone(rig, body, cause):
    store = rig(f"function enrich(r) {{ if (r.a !== 2) return; {body} }}", [arrived({"a": 1}, {"a": 2}, {"a": 3})])
    [reject] = store.rejects
    assert store.records == [{"a": 1}, {"a": 3}]
    assert (reject.source, reject.line, reject.text) == ("in", 2, '{"a": 2}')
    assert cause in reject.cause


def test_map_sees_enriched_records_and_may_give_several_entries(rig):
    script = """
        const enrich = (r) => ({words: r.message.split(" ")});
        const map = (json) => JSON.parse(json).words.map((word) => ({mapKey: word}));"""
    assert rig(script, whole_file(b"b a b")).results == [{"key": "a", "value": 1}, {"key": "b", "value": 2}]


def test_a_tick_reports_only_the_keys_that_changed(rig):
    store = rig(BY_KEY, [arrived(at(0, "a"), at(0, "b")), quiet(1), quiet(2), arrived(at(0, "b")), END])
    assert [(r["key"], r["value"]) for r in store.results] == [("a", 1), ("b", 1), ("b", 2)]


def test_check_emit_runs_for_each_key_at_each_tick_until_it_is_reset(rig):
    script = BY_KEY + "function checkEmit(k, n) { if (n > 1) reset(k); return JSON.stringify({k, n}); }"
    store = rig(script, [arrived(at(0, "a"), at(0, "b"), at(0, "b")), quiet(1), quiet(2)])
    assert store.results == [{"k": "a", "n": 1}, {"k": "b", "n": 2}, {"k": "a", "n": 1}]


def test_a_change_that_check_emit_makes_to_a_state_is_kept_across_a_restart(rig):
    script = BY_KEY + "const update = (k, s) => s ?? {ticks: 0}; function checkEmit(k, s) { s.ticks++; return s; }"
    store = rig(script, [quiet(2)], rig(script, [arrived(at(0)), quiet(1)]))
    assert store.results == [{"ticks": 1}, {"ticks": 2}]


def test_reset_inside_update_wins_and_emit_turns_the_default_off(rig):
    script = BY_KEY + "function update(k, n) { if (++n === 2) { emit({k, n}); reset(k); } return n; }"
    assert rig(script, whole_file(*[at(0)] * 5)).results == [{"k": "a", "n": 2}] * 2


def test_emit_from_map_keeps_its_order_among_the_results(rig):
    script = """
        function map(json) { const {v} = JSON.parse(json); emit({mapped: v}); return {mapKey: 1, mapValue: v}; }
        function update(k, s, v) { emit({updated: v}); return 0; }"""
    results = rig(script, whole_file({"v": 1}, {"v": 2})).results
    assert results == [{"mapped": 1}, {"updated": 1}, {"mapped": 2}, {"updated": 2}]


def test_enrich_alone_can_keep_state_that_outlasts_a_restart(rig):
    script = "function enrich(r) { if (_map.containsKey(r.k)) return null; store(r.k, true); }"
    store = rig(script, [arrived({"k": 1}, {"k": 2})], rig(script, [arrived({"k": 1}, {"k": 1})]))
    assert store.records == [{"k": 1}, {"k": 2}]


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("{ip: 1}", "map gave no mapKey"),
        ("'a'", "map gave a string"),
        ("{mapKey: [1, 2]}", "Join its parts"),
        ("{mapKey: NaN}", "mapKey is NaN"),
        ("{mapKey: 1, mapValue: () => 1}", "holds a function"),
        ("{mapKey: 1, time: 'Dec 10'}", '"Dec 10" is unreadable'),
        ("{mapKey: 1, time: undefined}", "undefined is unreadable"),
        ("{mapKey: 1, time: '2023-02-30'}", "unreadable"),
        (f"{{mapKey: 1, time: {NOW + 25 * HOUR}}}", "over a day after its arrival"),
    ],
)
def test_a_bad_entry_is_a_reject(rig, entry, cause):
    store = rig(f"const map = () => [{{mapKey: 'good'}}, {entry}];", whole_file({}))
    assert store.results == []
    assert cause in store.causes[0]


@pytest.mark.parametrize(
    ("time", "expected"),
    [("08/Jan/2022:01:00:00 +0100", START), ("2022-01-08", START), (START // 1000, START), (20220108, 20220108_000)],
)
def test_an_event_time_is_a_timestamp_in_a_known_format_or_an_epoch_number(rig, time, expected):
    assert [result["start"] for result in rig(BY_KEY, whole_file({"k": 1, "t": time}), window="1s").results] == [
        expected
    ]


def test_params_and_tables_can_be_read_and_not_changed(rig, tmp_path):
    (tmp_path / "codes.csv").write_text("Status codes\n\nCODE;Meaning\n404;not found\n")
    script = """function enrich(r) {
        if (r.code === 0) params.limits.most = 0;
        tables.codes.get(404).meaning = "changed";
        return {most: params.limits.most, found: tables.codes.get(r.code)?.meaning ?? null};
    }"""
    tables = {"codes": {"path": str(tmp_path / "codes.csv"), "key": "code"}}
    store = rig(
        script, [arrived({"code": 404}, {"code": 1}, {"code": 0})], params={"limits": {"most": 2**60}}, tables=tables
    )
    assert store.records == [{"most": 2**60, "found": "not found"}, {"most": 2**60, "found": None}]
    assert "params cannot be changed" in store.causes[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("netwrk,owner\n1,a\n", 'no column "network". Did you mean "netwrk"'),
        ("network,owner\n1,a\n1,b\n", 't.csv:3: "1" has another row already, on line 2'),
        ("network,owner\n1,a\n2,b\n3,c,d\n", "t.csv:4"),
    ],
)
def test_a_table_that_could_give_a_wrong_answer_is_refused(rig, tmp_path, content, message):
    (tmp_path / "t.csv").write_text(content)
    with pytest.raises(InvalidInput, match=message):
        rig.prepare("const enrich = (r) => r", tables={"t": {"path": str(tmp_path / "t.csv"), "key": "network"}})


def test_printing_goes_to_the_log_and_is_rate_limited(rig):
    store = rig("print('loaded'); function enrich(r) { console.log('saw', r); }", [arrived(*[{"a": 1}] * 5000)])
    assert store.log[:2] == ["loaded", 'saw {"a":1}']
    assert len(store.log) - 1 + store.counts["unlogged"] == 5000
    assert store.counts["unlogged"] > 0


def test_a_long_printed_line_is_cut_off(rig):
    assert rig("function enrich() { print('x'.repeat(5000)); }", [arrived({})]).log == ["x" * 4000]


def test_a_state_nested_past_the_limit_is_a_reject(rig):
    script = BY_KEY + "function update(key, state, depth) { while (depth--) state = [state]; return state; }"
    store = rig(script, [arrived(at(0, "a", 200), at(0, "b", 202))])
    assert [(reject.line, "200 levels" in reject.cause) for reject in store.rejects] == [(2, True)]


@pytest.mark.parametrize(
    ("script", "settings", "message"),
    [
        ("\nfunction enrich(r) { r.a = ; }", {}, "test.js:2: SyntaxError"),
        ("function enrich(r) {\n", {}, "test.js:1: SyntaxError: the script ends too soon"),
        ("\n\nthrow new Error('no');", {}, "test.js:3: Error: no"),
        ("\nstore(1, 2); const enrich = (r) => r", {}, "test.js:2: TypeError: state and emit can be used only"),
        ("\nfunction enrcih(r) {}", {}, 'test.js:2: nothing calls the function "enrcih". Did you mean "enrich"'),
        (BY_KEY + "function check_emit() {}", {}, 'Did you mean "checkEmit"'),
        ("const x = 1;", {}, "neither enrich"),
        ("function enrich() {} function update() {}", {}, "update needs a script that defines map"),
        ("function enrich() {}", {"window": "1m"}, "window needs a script that defines map"),
        ("\nasync function enrich() {}", {}, 'test.js:2: "async" cannot be used'),
        ("for (;;);", {"cpu_limit": "100ms"}, "cannot be loaded: it ran for over 100ms"),
        (BY_KEY, {"window": {"size": "5m", "slide": "10m"}}, "some records would be in no window"),
    ],
)
def test_a_script_that_cannot_run_is_refused_with_its_file_and_line(rig, script, settings, message):
    with pytest.raises(InvalidInput) as refusal:
        rig.prepare(script, **settings)
    assert message in str(refusal.value)


@pytest.mark.parametrize("script", [None, "function enrich(r) { r.x = undefined }", "const enrich = (r) => [r]"])
def test_records_are_partitioned_by_their_own_day_in_order(rig, script):
    stamps = ["2015-05-17T23:59:59Z", "2015-05-17T23:00:00-02:00", 1431820800, "soon", None]
    stamps += ["17/May/2015:23:05:03 -0100", "20150517", 20150518, 20151301]
    records = [{"n": n, "at": {"ts": stamp}} for n, stamp in enumerate(stamps)]
    store = rig(script, [arrived(*records)], partitioning=DayPartitioning("at.ts"))
    days = {day: [record["n"] for record in filed] for day, filed in store.by_day("records").items()}
    assert days == {"2015-05-17": [0, 2, 6], "2015-05-18": [1, 5, 7], "2023-11-14": [3, 4, 8]}
    assert store.counts["undated"] == 3


def test_a_bucket_keeps_records_beside_results_which_take_the_day_of_their_windows_start(rig):
    store = rig(BY_KEY, whole_file(at(-1), at(0)), partitioning=DayPartitioning(None), window="1h")
    assert store.by_day("records") == {"2023-11-14": [at(-1), at(0)]}
    starts = {day: [result["start"] for result in results] for day, results in store.by_day("results").items()}
    assert starts == {"2022-01-07": [START - HOUR], "2022-01-08": [START]}
