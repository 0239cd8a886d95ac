"""State is exact, is never left half made, and comes back from a checkpoint as it went in."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tailrace import InvalidInput
from tests.stream.rig import BY_KEY, END, HOUR, MINUTE, Store, arrived, at, confirmed, quiet, whole_file

BIG = 228930314431312345


def test_large_integers_keep_every_digit_in_records_keys_and_state(rig):
    script = BY_KEY + "const update = (k, sum, v) => (sum ?? 0n) + v;"
    records = [at(0, BIG, BIG), at(0, BIG + 1, -BIG)]
    store = rig(script, whole_file(*records), rig(script, [arrived(*records)]))
    assert store.results == [{"key": BIG, "value": 2 * BIG}, {"key": BIG + 1, "value": -2 * BIG}]


def test_real_ids_pass_through_the_general_path_unchanged(rig, shared_data):
    lines = (shared_data / "big-ids.ndjson").read_bytes().splitlines()
    assert rig("const enrich = (r) => [r]", [arrived(*lines)]).records == list(map(json.loads, lines))


def test_mixing_a_large_integer_with_a_number_says_what_to_do(rig):
    assert "use Number()" in rig("function enrich(r) { r.next = r.id + 1 }", [arrived({"id": BIG})]).causes[0]


def test_a_state_comes_back_from_a_checkpoint_as_it_went_in(rig):
    script = """
        const made = () => ({
          list: ["Map", 1n, -0, NaN, -Infinity, undefined, null, "😀"[0]], when: new Date(5),
          nested: new Map([[1, new Set(["a", 2n])], ["1", {["__proto__"]: 1}]]), bare: Object.create(null),
        });
        const show = (v) => typeof v !== "object" || v === null ? `${typeof v} ${Object.is(v, -0) ? "-0" : escape(v)}`
          : [v.constructor?.name, v instanceof Date ? +v : [...(v[Symbol.iterator] ? v : Object.entries(v))].map(show)];
        const map = () => ({mapKey: 1});
        const update = made;
        const checkEmit = (k, state) => ({got: show(state), expected: show(made())});"""
    [result] = rig(script, [END], rig(script, [arrived({})])).results
    assert result["got"] == result["expected"]


@pytest.mark.parametrize("value", ["() => 1", "/a/", "new (class Point {})()", "new Uint8Array(1)", "Symbol()"])
def test_a_state_that_could_not_be_saved_is_an_error(rig, value):
    store = rig(BY_KEY + f"const update = () => ({{inner: [{value}]}});", whole_file(at(0)))
    assert store.results == []
    assert "only JSON values, BigInt, Date, Map and Set" in store.causes[0]


@pytest.mark.parametrize(
    "prologue",
    [
        "function note() {}",
        "let calls = 0; const other = () => calls++; function note() {}",
        "let calls = 0; const note = () => calls++;",
    ],
    ids=["pure", "with globals elsewhere", "with globals"],
)
@settings(max_examples=20)
@given(values=st.lists(st.integers(-1, 9), min_size=100, max_size=300), cut=st.integers(0, 300))
def test_an_error_undoes_all_that_its_record_did_to_states_small_and_large(rig, prologue, values, cut):
    script = f"""{prologue}
        const map = (json) => ["a", "b"].map((mapKey) => ({{mapKey, mapValue: JSON.parse(json).v}}));
        function update(key, state, value) {{
          note();
          state ??= {{seen: []}};
          state.seen.push(value);
          if (value < 1) emit({{emitted: value}});
          if (value < 0 && key === "b") throw new Error("halfway");
          return state;
        }}
        const checkEmit = (key, state) => state;"""
    program, records = rig.prepare(script), [{"v": value} for value in [1, *values]]
    store = rig.run(program, [arrived(*records[cut:]), END], rig.run(program, [arrived(*records[:cut])]))
    good = [1, *(value for value in values if value >= 0)]
    assert store.results == [{"emitted": 0}] * (2 * values.count(0)) + [{"seen": good}] * 2
    assert len(store.rejects) == values.count(-1)


@pytest.mark.parametrize(
    ("rest", "is_repeatable"),
    [
        ("const f = (v) => v; const checkEmit = () => ({at: Date.now(), all: allEntries()});", True),
        ("let n = 0; const f = (v) => v; const checkEmit = () => ({n: n++});", True),
        ("let n = 0; const f = (v) => g(v); const g = () => n; const checkEmit = () => ({n: n++});", False),
        ("const seen = new Set(); const f = (v) => seen.size; const checkEmit = (k) => void seen.add(k);", False),
        ("const f = () => Math.random();", False),
        ("const f = () => allEntries().size;", False),
        ("const f = (v) => store('other', v);", False),
        ("const f = (() => { let n = 0; return () => n++; })();", False),
        ("const f = () => Math.n; const checkEmit = () => void (Math.n = 1);", False),
    ],
)
def test_an_update_is_run_again_to_undo_a_record_only_if_it_would_do_the_same(rig, rest, is_repeatable):
    program = rig.prepare(BY_KEY + "const update = (k, state, v) => f(v);" + rest)
    assert program.script.traits.is_repeatable == is_repeatable


def test_an_error_in_check_emit_names_the_key_and_spares_the_others(rig):
    script = BY_KEY + "function checkEmit(k, n) { reset(k); return {k, share: n / (k === 'b' ? 0 : 1)}; }"
    store = rig(script, whole_file(at(0, "a"), at(0, "b"), at(0, "c")))
    assert [result["k"] for result in store.results] == ["a", "c"]
    assert [json.loads(reject.text) for reject in store.rejects] == [{"key": "b"}]


def test_a_record_that_needs_a_key_too_many_is_a_reject(rig):
    store = rig(BY_KEY, whole_file(*(at(0, key) for key in "abca")), max_keys="2")
    assert store.results == [{"key": "a", "value": 2}, {"key": "b", "value": 1}]
    assert [(reject.line, "max_keys" in reject.cause) for reject in store.rejects] == [(3, True)]


def test_max_keys_counts_over_all_open_windows_and_a_closed_one_makes_room(rig):
    records = [at(0, "a"), at(0, "b"), at(MINUTE, "c"), at(MINUTE, "d"), *confirmed(2 * MINUTE, "e")]
    store = rig(BY_KEY, whole_file(*records), window="1m", max_keys="3")
    assert [result["key"] for result in store.results] == list("abce")
    assert [reject.line for reject in store.rejects] == [*range(4, 20)]  # the 16th "e" closes a window


def test_ttl_forgets_an_idle_key_after_reporting_its_last_change(rig):
    records = [at(0, "idle"), *(at(minute * MINUTE, "busy") for minute in range(12)), at(12 * MINUTE, "idle")]
    store = rig(BY_KEY, whole_file(*records), ttl="10m")
    assert [(r["key"], r["value"]) for r in store.results] == [("idle", 1), ("busy", 12), ("idle", 1)]
    assert store.counts["expired"] == 1


def test_ttl_frees_a_stream_that_reached_max_keys_without_it(rig):
    store = rig(BY_KEY, [arrived(*(at(0, key) for key in "abc"))], max_keys="2")
    assert "ttl" in store.causes[0]
    for offset in (MINUTE, 5 * MINUTE, 11 * MINUTE):
        rig(BY_KEY, [arrived(*[at(offset, "a")] * 1000)], store, max_keys="2", ttl="10m")
    rig(BY_KEY, [arrived(at(11 * MINUTE, "c")), END], store, max_keys="2", ttl="10m")
    assert [(result["key"], result["value"]) for result in store.results] == [("b", 1), ("a", 3001), ("c", 1)]
    assert len(store.causes) == 1


def test_a_forgotten_key_stays_forgotten_after_a_restart(rig):
    store = rig(BY_KEY, [quiet(HOUR)], rig(BY_KEY, [arrived(at(0)), quiet(1)], ttl="1m"), ttl="1m")
    assert [result["value"] for result in rig(BY_KEY, whole_file(at(HOUR)), store, ttl="1m").results] == [1, 1]


def test_many_keys_are_saved_restored_and_reported_in_order(rig):
    store = rig(BY_KEY, [END], rig(BY_KEY, [arrived(*(at(0, key) for key in reversed(range(45_000))))]))
    assert store.results == [{"key": key, "value": 1} for key in range(45_000)]


def test_a_changed_script_keeps_the_state(rig):
    store = rig(BY_KEY + "const update = (k, n) => n + 10;", whole_file(at(0)), rig(BY_KEY, [arrived(at(0))]))
    assert store.results == [{"key": "a", "value": 11}]


@pytest.mark.parametrize("window", [None, "2m", {"size": "1m", "slide": "30s"}])
def test_changed_window_settings_are_refused(rig, window):
    with pytest.raises(InvalidInput, match="--reset-state"):
        rig(BY_KEY, [], rig(BY_KEY, [arrived(at(0))], window="1m"), window=window)


def test_a_checkpoint_in_the_first_format_still_opens(rig):
    header = (
        '{"format":1,"panes":["states"],"stream":{"clock":{"now":["number","-Infinity"],"latest":["number","-Infinity"],'
        '"sources":["Map"]},"windows":["undefined"],"timer":{"ticks":3,"isTickDue":true}}}'
    )
    checkpoint = header + '\n["states","a",2,["Set",1,["BigInt","9007199254740993"]]]'
    store = rig(BY_KEY, [END], Store(checkpoints=[checkpoint.encode()]))
    assert store.results == [{"key": "a", "value": [1, 9007199254740993]}]


@pytest.mark.parametrize("cut", [22, 100])
def test_a_value_that_cannot_be_saved_costs_a_large_state_that_value_alone(rig, cut):
    script = BY_KEY + "function update(k, s, v) { (s ??= []).push(v === 20 ? new Error('x') : v); return s; }"
    records = [at(0, value=n) for n in range(100)]
    store = rig(script, whole_file(*records[cut:]), rig(script, [arrived(*records[:cut])]))
    assert store.results == [{"key": "a", "value": [n for n in range(100) if n != 20]}]
    assert [json.loads(reject.text) for reject in store.rejects] == [{"key": "a", "value": 20}]


def test_an_object_that_a_state_holds_twice_stays_one_object(rig):
    script = (
        BY_KEY
        + """function update(k, s, v) {
        if (!s) { const now = {n: 0}; s = {all: [new Date(0), now], now}; }
        s.now.n += v;
        return s;
    }"""
    )
    store = rig(script, whole_file(at(0, value=3)), rig(script, [arrived(at(0, value=1), at(0, value=2))]))
    assert store.results[0]["value"]["all"][1] == {"n": 6}


def test_an_update_that_forgets_to_return_its_new_state_is_an_error(rig):
    store = rig(BY_KEY + "function update(k, s) { if (s) return s; s = {n: 1}; }", whole_file(at(0)))
    assert "update must return the new state" in store.causes[0]


def test_a_state_made_from_a_global_is_safe_from_later_records(rig):
    script = BY_KEY + "const FIRST = {n: 0}; function update(k, s) { s ??= FIRST; s.n++; return s; }"
    assert rig(script, whole_file(at(0, "a"), at(0, "b"))).results[0]["value"] == {"n": 1}


def test_a_large_float_stays_a_number_between_enrich_and_map(tailrace):
    script = """
        function enrich(r) {}
        function map(json) {
          const r = JSON.parse(json);
          return {mapKey: `${typeof r.float} ${r.float} ${typeof r.id}`};
        }
    """
    line = '{"float":1e20,"id":228930314431312345}'
    [result] = tailrace.records("stream", tailrace.write("both.js", script), input=line)
    assert result["key"] == "number 100000000000000000000 bigint"
