"""Tailrace's own parsers on random input: each agrees with a model, and never raises an unexpected error."""

import json
import random
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tailrace import InvalidInput
from tailrace.records.reader import decode
from tailrace.stream.engine.events import RecordsArrived
from tailrace.stream.script.analysis import Analysis
from tailrace.stream.script.definition import FUNCTIONS, Script
from tailrace.stream.settings import StreamSettings
from tests.stream.rig import END, NOW, Store, arrived, on_general_path
from tests.support import ROOT

pytestmark = pytest.mark.slow

LINES = [
    r'10.0.0.1 - ann [17/May/2015:10:05:03 +0200] "GET /a?b=\"c\" HTTP/1.1" 200 12 "-" "curl/8"',
    r'<165>1 2003-10-11T22:14:15.003Z gate app 7 ID47 [a b="c\]"][d] hello',
    '<34>Oct 11 22:14:15 gate su[12]: a=1 b=\'two words\' c="x\\"y"',
    "Tue, 14 Nov 2023 22:13:20 GMT",
    "2024-03-01 12:00:00,25+05:30",
]
PARSE_ALL = """function enrich({text}) {
  const times = [parse.time(text), parse.time(text, "%F %T%z"), parse.time(text, null, "Europe/Zurich")];
  return {times, access: parse.accessLog(text), syslog: parse.syslog(text), pairs: parse.keyValues(text)};
}"""


def mutated(text, rng, extras):
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(text) + 1)
        stop = start + rng.choice([0, 1, 1, 5])
        text = text[:start] + rng.choice([*extras, text[start:stop] * 2, text[:0]]) + text[stop:]
    return text


def test_the_parse_helpers_take_any_damaged_line(rig):
    rng, extras = random.Random(1), [*"\"'\\[]<>=:+-., 09\n\0é😀", "9" * 20]
    store = rig(PARSE_ALL, [arrived(*({"text": mutated(rng.choice(LINES), rng, extras)} for _ in range(5000)))])
    assert store.causes == []
    assert all({bool(record[name]) for record in store.records} == {True, False} for name in ("access", "syslog"))


@pytest.mark.parametrize("start", ["", "a - b ", "<1>1 - a b c d ", "Oct 11 22:14:15 a ", LINES[0][:46]])
def test_the_parse_helpers_do_not_stall_on_a_long_run_of_anything(rig, start):
    runs = ["a", " ", "1", "[", " [", '"', "\\", "a=", 'a="', " a='", "[a]", "(", " HTTP/1", '] "']
    records = [{"text": start + run * 100_000 + end} for run in runs for end in ("", '\r" 200 1')]
    assert rig(PARSE_ALL, [arrived(*records)]).causes == []


def test_parse_time_reads_back_whatever_strftime_writes(rig):
    rng, formats = random.Random(2), ["%d/%b/%Y:%T %z", "%A %e %B %Y %I:%M:%S %p %z", "%Y%m%d%H%M%S%z", "%FT%T.%f%z"]
    zones = [timezone(timedelta(minutes=15 * quarters)) for quarters in range(-48, 57)]
    times = [datetime.fromtimestamp(rng.randrange(-(10**9), 5 * 10**9), rng.choice(zones)) for _ in range(2000)]
    records = [{"text": time.strftime(format), "format": format} for time in times for format in formats]
    store = rig("const enrich = (r) => ({time: parse.time(r.text, r.format)})", [arrived(*records)])
    read = [datetime.fromisoformat(record["time"]) for record in store.records]
    assert read == [time.astimezone(UTC) for time in times for _ in formats]


quoted_pairs = st.dictionaries(st.from_regex(r"[a-z_.]+", fullmatch=True), st.text(st.sampled_from("a =,;\"'\\\n\té")))


@settings(max_examples=10)
@given(records=st.lists(quoted_pairs, min_size=5))
def test_key_values_reads_back_any_quoted_pairs(rig, records):
    lines = (" ".join(f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in pairs.items()) for pairs in records)
    events = [arrived(*({"line": line} for line in lines))]
    assert rig("const enrich = (r) => parse.keyValues(r.line)", events).records == records


large = st.sampled_from([2**53 - 1, 2**53, 2**53 + 1, 2**60, 2**60 + 1, -(2**60), 10**20, 10**400])
leaves = large | large.map(lambda n: f":{n},") | st.sampled_from([1e20, 2.0**60, 0.1, None, "\\ud800", '"'])
trees = st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from("ab01"), inner))


def shown(value):
    if isinstance(value, dict):
        return {key: shown(member) for key, member in value.items()}
    if isinstance(value, list):
        return list(map(shown, value))
    return f"{value}n" if isinstance(value, int) and abs(value) >= 2**53 else value


@settings(max_examples=30)
@given(values=st.lists(trees, min_size=1))
def test_just_the_integers_beyond_2_53_become_bigints_with_every_digit(rig, values):
    script = """
        const walk = (v) => typeof v === "bigint" ? `${v}n` : Array.isArray(v) ? v.map(walk)
          : v && typeof v === "object" ? Object.fromEntries(Object.entries(v).map(([k, m]) => [k, walk(m)])) : v;
        const enrich = (r) => ({both: walk([r.value, JSON.parse(r.text)])});"""
    store = rig(script, [arrived(*({"value": value, "text": json.dumps(value)} for value in values))])
    read = json.loads(b"[" + b",".join(store.data("records").splitlines()) + b"]", parse_int=float)
    assert read == [{"both": [shown(value)] * 2} for value in values]


def test_a_damaged_line_among_uniform_lines_gives_the_general_paths_result(rig):
    rng, program = random.Random(3), rig.prepare("function enrich(r) { r.copy = [r.a, r.b] }")
    line, padding = r'{"a":-1.5e3,"c":"x\u00e9\n","b":120}', {"a": 1, "c": "x" * 70_000, "b": 2}
    events = [arrived(padding, mutated(line, rng, '{}[]":,\\ -+.0e9ud\t\r\x7f').encode()) for _ in range(80)]
    fast = Store()
    for event in events:  # a run for each, because a kernel backs off from direct parsing after a damaged batch
        rig.run(program, [event], fast)
    general = rig.run(on_general_path(program), [RecordsArrived(decode(event.records), NOW, 0) for event in events])
    assert (fast.data("records"), fast.rejects) == (general.data("records"), general.rejects)


def test_any_damaged_script_is_analysed_or_refused():
    rng = random.Random(4)
    sources = [path.read_text() for folder in ("examples", "benchmarks/stream") for path in scripts_in(folder)]
    extras = [*"{}()[].,;=`'/*#\\é", "...", "=>", "?.", " class ", " var ", " delete ", "/* */", "...record", "{}"]
    verdicts = set()
    for _ in range(1500):
        analysis = Analysis(Script(mutated(rng.choice(sources), rng, extras), "s.js", 1, StreamSettings(), {}))
        kinds = {
            name: "function" for name in analysis.global_names if name in FUNCTIONS and name in analysis.syntax.globals
        }
        with suppress(InvalidInput):
            analysis.check_text()
            analysis.check(kinds, {path: ["known"] for path in analysis.name_paths if rng.random() < 0.1})
            verdicts.add(analysis.traits(kinds).single_worker_reason is None)
    assert verdicts == {True, False}


def scripts_in(folder):
    return sorted((ROOT / folder).rglob("*.js"))


VALUES = ["r.a", "r.b", "r.o", "r.o?.x", "r.n", "r", "{...r}", "1", "null", "undefined", "x", "r['a']", "[r.o]"]
STATEMENTS = [
    *("r.n = V", "r.a = V", "x = V", "r.n ??= V", "delete r.b", "r.n.x = V", "x.x = V", "x.push(V)", "r.m = f(V)"),
    *("return V", "return {...r, n: V}", "return r.a ? r : null", "({a: x} = V)", "for (x in V) r.m = x"),
    *("Object.assign(V, {x: 2})", "{ const {o} = r; x = o }", "(() => { r.m = V })()", "{ let r = {}; r.z = V }"),
]


def test_any_script_on_the_fast_path_gives_the_general_paths_result(rig):
    rng, projected = random.Random(5), 0
    events = [arrived({"a": 1, "b": "x", "o": {"x": 1}}, {"o": [1], "n": {}, "a": 0}, {"c": 1.0}, {}), END]
    for _ in range(120):
        body = "; ".join(rng.choice(STATEMENTS).replace("V", rng.choice(VALUES)) for _ in range(rng.randint(1, 3)))
        program = rig.prepare(f"const f = (v) => v; function enrich(r) {{ let x = []; {body} }}")
        if program.script.traits.fields:
            projected += 1
            fast, general = (rig.run(each, events) for each in (program, on_general_path(program)))
            assert (fast.data("records"), fast.rejects) == (general.data("records"), general.rejects), body
    assert projected > 15
