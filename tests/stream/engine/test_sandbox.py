"""A script that exceeds a limit loses only the record that caused it."""

import pytest

from tailrace import TailraceError
from tests.stream.rig import BY_KEY, END, HOUR, MINUTE, Store, arrived, at, whole_file

LIMITS = {"cpu_limit": "300ms", "memory_limit": "256MB"}


def test_a_script_has_no_io_no_timers_and_no_eval(rig):
    names = ["require", "process", "fetch", "setTimeout", "WebAssembly", "SharedArrayBuffer", "Atomics", "Promise"]
    assert rig.value_of(f"[{', '.join(f'typeof {name}' for name in names)}]") == ["undefined"] * len(names)
    assert "EvalError" in rig("function enrich(r) { Function(r.code)() }", [arrived({"code": "1"})]).causes[0]


def test_the_time_zone_is_utc_whatever_the_machine_says(tailrace, monkeypatch):
    monkeypatch.setenv("TZ", "America/Chicago")
    tailrace.write("hour.js", "const enrich = () => ({hour: new Date(0).getHours()})")
    assert tailrace.records("stream", "hour.js", input="{}") == [{"hour": 0}]


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("for (;;);", "cpu_limit"),
        ("/^(a+)+$/.test('a'.repeat(60) + 'b');", "cpu_limit"),
        ("(function down() { down(); })();", "recursion is too deep"),
        ("const all = []; for (;;) all.push(new Array(1e5).fill(1.5));", "memory_limit"),
        ("const all = []; for (;;) all.push(new Uint8Array(1e7).fill(1));", "memory_limit"),
        ("new Array(1e8).fill(0.5).concat(new Array(1e8).fill(0.5));", "memory_limit"),
        ("'ab'.repeat(2 ** 27 - 20).split('');", "memory_limit"),
        ("new ArrayBuffer(8e9);", "RangeError"),
    ],
)
@pytest.mark.slow
def test_the_record_at_fault_is_rejected_and_the_rest_are_counted_once(rig, statement, cause):
    script = BY_KEY + f"function update(key, count, isBad) {{ if (isBad) {{ {statement} }} return count + 1; }}"
    limits = LIMITS if cause == "cpu_limit" else LIMITS | {"cpu_limit": "60s"}
    store = rig(script, [arrived(at(0))], **limits)
    good = arrived(*[at(0)] * 1000)
    rig(script, [good, good, arrived(at(0), at(0, value=True), at(0)), good, END], store, **limits)
    assert store.results == [{"key": "a", "value": 3003}]
    assert [(reject.line, cause in reject.cause) for reject in store.rejects] == [(2, True)]


@pytest.mark.slow
def test_several_stuck_records_in_several_workers_are_each_found(rig):
    batches = [
        arrived(*({"n": n, "pad": "x" * 400} for n in range(start, start + 100))) for start in range(0, 600, 100)
    ]
    store = rig("function enrich(r) { while ([5, 7, 150, 599].includes(r.n)); }", batches, **LIMITS)
    assert [record["n"] for record in store.records] == [n for n in range(600) if n not in (5, 7, 150, 599)]
    assert [reject.line for reject in store.rejects] == [6, 8, 51, 100]


def test_a_stuck_check_costs_one_keys_result_and_no_record(rig):
    script = BY_KEY + "function checkEmit(key, n) { while (key === 'b'); return {key, n}; }"
    records = [at(0, "a"), at(0, "b"), at(0, "c"), at(5 * MINUTE, "d")]
    store = rig(script, whole_file(*records), window="1m", **LIMITS)
    assert [result["key"] for result in store.results] == ["a", "c", "d"]
    assert [('"key":"b"' in reject.text, "cpu_limit" in reject.cause) for reject in store.rejects] == [(True, True)]


@pytest.mark.slow
def test_the_limit_is_for_each_record_and_not_for_a_batch(rig):
    script = "function enrich() { const end = Date.now() + 30; while (Date.now() < end); }"
    assert len(rig(script, [arrived(*[{}] * 25)], **LIMITS).records) == 25


@pytest.mark.slow
def test_state_that_outgrows_the_memory_within_one_batch_stops_the_stream_and_rejects_no_record(rig):
    script, store = BY_KEY + "const update = () => new Array(2000).fill(0.5);", Store()
    with pytest.raises(TailraceError, match=r"over 256 MB.*Raise memory_limit"):
        rig(script, [arrived(*(at(0, key) for key in range(30_000)))], store, memory_limit="256MB")
    assert store.rejects == []


@pytest.mark.slow
def test_a_stream_whose_state_fills_the_memory_goes_on_and_ttl_frees_it(rig):
    script = BY_KEY + "const update = (key) => Array(400).fill(key).join(); const checkEmit = (key) => ({key});"
    batches = [arrived(*(at(0, key) for key in range(start, start + 500))) for start in range(10_000, 50_000, 500)]
    store = rig(script, [*batches, END], memory_limit="256MB")
    assert set(store.causes) == {
        "the state has no more room in memory; raise memory_limit, or set ttl to forget idle keys"
    }
    assert len(store.results) + len(store.causes) == 40_000
    assert len(store.results) > 2000

    later = [arrived(*[at(offset, "new")] * 1000) for offset in (1, HOUR)]
    rig(script, later, store, memory_limit="256MB", ttl="1m")
    rig(script, [arrived(at(HOUR, "newer")), END], store, memory_limit="256MB", ttl="1m")
    assert store.results[-1] == {"key": "newer"}
