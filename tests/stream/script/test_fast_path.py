"""The fast paths give what the general path gives, and are taken only where a script's text allows."""

import json
import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tailrace.records.reader import decode
from tailrace.stream.engine.driver import DayPartitioning
from tailrace.stream.engine.events import RecordsArrived
from tailrace.stream.script.definition import Fields
from tests.stream.rig import END, NOW, arrived, on_general_path

ENRICH = """function enrich(r) {
  if (r.b === 0) return null;
  if (r.b === true) throw new Error("no");
  if (r.a !== 1) r.kind = typeof r.a;
  r.copy = r.a;
  if (r.b === false) r.bad = NaN;
  return r.b === null ? {...r, extra: [r.a]} : r;
}"""
MAP = """function map(json) {
  const r = JSON.parse(json);
  return {mapKey: typeof r.a, mapValue: [JSON.stringify(r.b)]};
}
const update = (key, state, value) => (state ?? "").slice(-200) + value;"""

NUMBERS = [
    "0",
    "1",
    "-0",
    "1.50",
    "1E3",
    "0.12345678901234567890123",
    "1e999",
    "9007199254740993",
    "-123456789012345678901",
    "999999999999999",
]
TEXTS = ['"x"', '""', r'"\"}\n\\"', r'"\u00e9\/"', '"é😀"', r'"\ud83d\ude00"', r'"\\udead"', '"2015-05-17"']
BROKEN = ["01", "1.", r'"\x"', r'"\udead"', '"\t"', "tru", "[1,]"]
scalars = st.sampled_from([*NUMBERS, *TEXTS, "true", "false", "null"])
names = st.sampled_from(["a", "b", "c", "kind", "ts", "7", "__proto__", r"\u0061"])


def objects(values):
    pairs = st.lists(st.tuples(names, st.sampled_from([":", ": ", " :"]), values), max_size=4)
    return pairs.map(lambda found: "{" + ",".join(f'"{name}"{colon}{value}' for name, colon, value in found) + "}")


values = st.recursive(
    scalars, lambda inner: objects(inner) | st.lists(inner, max_size=2).map(lambda v: f"[{','.join(v)}]")
)
odd_lines = st.sampled_from(
    [b"", b"{ }", b'{"a":1} ', b'{"a":1}\r', b' {"a":1}', b'{"a":1}{"a":2}', b'{"a":"\xff"}', b"text", b'[{"a":2}]']
    + [b'{\n  "a": 3\n}', b'{"c":' + b"[" * 200 + b"]" * 200 + b"}"]
    + [f'{{"a":1,"c":{broken},"b":1}}'.encode() for broken in BROKEN]
)
any_lines = objects(values).map(str.encode) | odd_lines
ascii_scalars = scalars.filter(str.isascii)
uniform_lines = st.tuples(*[ascii_scalars] * 3).map(lambda v: '{{"a":{},"c":{},"b":{}}}'.format(*v).encode())
PADDING = [b'{"a":5,"c":"' + b"x" * 70_000 + b'","b":5}']  # small batches are never parsed directly


def outcome(store):
    return store.data("records"), store.by_day("records"), store.results, store.rejects, store.counts


@pytest.mark.parametrize("script", [ENRICH, MAP, None], ids=["enrich", "map", "no script"])
@settings(max_examples=40)
@given(
    batches=st.lists(st.lists(any_lines, max_size=8), min_size=1, max_size=3),
    uniform=st.builds(operator.add, st.lists(uniform_lines), st.lists(odd_lines, max_size=1)),
)
@pytest.mark.slow
def test_projected_records_give_the_general_paths_result(rig, script, batches, uniform):
    program, events = rig.prepare(script), [*(arrived(*lines) for lines in [*batches, PADDING + uniform]), END]
    assert program.script.traits.fields is not None
    fast, general = (
        rig.run(each, events, partitioning=DayPartitioning("ts")) for each in (program, on_general_path(program))
    )
    assert outcome(fast) == outcome(general)


@settings(max_examples=40)
@given(
    lines=st.lists(
        st.sampled_from([b"plain", b'q"\\', b"\x00\x1c", b"\x1c", b" x", b"a\r", b"{x", b"]"]) | odd_lines, max_size=4
    )
)
@pytest.mark.slow
def test_lines_of_text_give_the_general_paths_result(rig, lines):
    program, event = rig.prepare("const enrich = (r) => ({r})"), arrived(b"x" * 70_000, *lines)
    assert outcome(rig.run(program, [event])) == outcome(
        rig.run(program, [RecordsArrived(decode(event.records), NOW, 0)])
    )


def test_a_record_with_millions_of_escapes_passes(rig):
    assert rig(ENRICH, [arrived({"a": 1, "s": "\n" * 4_000_000})]).records[0]["copy"] == 1


def test_a_records_bytes_do_not_depend_on_its_neighbours(rig):
    program, line = rig.prepare(ENRICH), b'{"a": 2, "c": 1.50, "b": "x"}'
    batches = [[line], [line, *PADDING], [line, b'{"kind":1}'], [line, b"{}"], [line, b"text"], [line, b'{"b":0}']]
    firsts = {rig.run(program, [arrived(*batch)]).data("records").split(b"\n")[0] for batch in batches}
    assert list(map(json.loads, firsts)) == [{"a": 2, "c": 1.5, "b": "x", "kind": "number", "copy": 2}]


@pytest.mark.parametrize(
    "body",
    ["r.n = 1", "Object.assign(r, {n: 1})", "return [{...r, n: 1}]", "if (r.n) r.s = 0; r.s ??= 1; r.n = 1"],
)
def test_a_record_that_is_only_added_to_keeps_its_text_whatever_the_script(rig, body):
    start = b'{"z": 0.12345678901234567890123, "7": [1.50, {"2": 1, "1": 1e3}], "s": "\\u00e9", "z": 1.0'
    store = rig(f"function enrich(r) {{ {body} }}", [arrived(start + b"} ")])
    assert store.data("records") == start + b',"n":1}\n'


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("r.a[1].b = 3", '{"a":[1,{"b":3}],"c":null}'),
        ("r.a[1].d = 3", '{"a":[1,{"b":2,"d":3}],"c":null}'),
        ("r.a.push(r.a[1])", '{"a":[1,{"b":2},{"b":2}],"c":null}'),
        ("r.a.pop()", '{"a":[1],"c":null}'),
        ("delete r.a[1].b", '{"a":[1,{}],"c":null}'),
        ("delete r.c", '{"a":[1,{"b":2}]}'),
        ("r.c = undefined", '{"a":[1,{"b":2}]}'),
        ("r[0] = 1", '{"0":1,"a":[1,{"b":2}],"c":null}'),
        ("r.toJSON = () => ({})", "{}"),
    ],
)
def test_a_record_that_is_changed_anywhere_is_serialised_again(rig, body, expected):
    store = rig(f"function enrich(r) {{ {body} }}", [arrived(b'{"a": [1.0, {"b": 2}], "c": null}')])
    assert store.data("records").decode() == expected + "\n"


@pytest.mark.parametrize(
    ("script", "fields"),
    [
        ("function enrich(r) { r.x = r.a.b + r['c d']; r.y = r.x }", Fields(("a", "c d"), ("x", "y"))),
        ("const enrich = r => r?.a > 1 ? r : null", Fields(("a",))),
        ("function enrich(r) { const {a, b: c, d = 1} = r; [1].map(r => f(r)) }", Fields(("a", "b", "d"))),
        ("const enrich = (r) => ({...r, x: r.a, y})", Fields(("a",), ("x", "y"))),
        ("const map = (j) => ({mapKey: JSON.parse(j).a})", Fields(("a",))),
    ]
    + [
        (f"function enrich(r) {{ {body} }}", None)
        for body in [
            "f(r)",
            "r[r.a] = 1",
            "r.a++",
            "r.a = r.a.trim()",
            "delete r.a",
            "r.a.b = 1",
            "const list = r.a; list.push(1)",
            "return {a: 1, ...r}",
            "return {...r, ...r.a}",
            "return {...r, [r.a]: 1}",
            "return {...r, get a() { return 1 }}",
            "return {...r, a: +r.a}",
            "return {a: r.a}",
            "const {a, ...rest} = r",
            "r = {}",
            "var r = {}",
            "arguments[0].x = 1",
            "r.x = r.hasOwnProperty('a')",
            "r.x = 'a' in r",
            "[r.a] = [1]",
            "return r.a && r",
        ]
    ]
    + [
        (f"function map(j) {{ {body} }}", None)
        for body in [
            "return {mapKey: j.length}",
            "const r = JSON.parse(j); return {mapKey: 1, mapValue: r}",
            "return {mapKey: JSON.parse(j, (k, v) => v).a}",
            "const JSON = {parse: String}; return {mapKey: JSON.parse(j).length}",
        ]
    ],
)
def test_records_are_projected_only_if_the_script_cannot_see_the_other_fields(rig, script, fields):
    assert rig.prepare(f"function f() {{}} const y = 1; {script}").script.traits.fields == fields
