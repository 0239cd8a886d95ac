import json
import random

import pytest

from tailrace.errors import InvalidInput
from tests.collect.site import lines

pytestmark = pytest.mark.usefixtures("shared_worker")

REJECT = object()


def outcomes(site, cases):
    """Each case is a column's rules and the JSON text of its field. Gives each value, or REJECT."""
    streams = {}
    for number, (rules, given) in enumerate(cases):
        site.write(f"{number}.json", lines({"v": None}, f'{{"v": {given}}}'))
        streams[f"S{number}"] = {"path": f"{number}.json", "columns": {"v": rules}}
    site.run(streams, format="json")
    return [[*site.values(name, "v"), REJECT][1] for name in streams]


def check(site, rules, expected):
    assert dict(zip(expected, outcomes(site, [(rules, given) for given in expected]), strict=True)) == expected


def test_an_int_is_exact_or_rejected(site):
    good = {"12": 12, '"12"': 12, '" -7 "': -7, '"+3"': 3, "12.0": 12, '"4.3E9"': 4_300_000_000, '""': None}
    good |= {"null": None, "228930314431312345": 228930314431312345, "9007199254740993.0": 9007199254740993}
    bad = ["1.6", '"abc"', "true", "[1]", "9223372036854775808", '"1,234"', '"1_0"', '"NaN"', "1e999999", '"0x10"']
    check(site, {"type": "int"}, good | dict.fromkeys(bad, REJECT))


def test_a_float_is_finite_or_rejected(site):
    good = {"1.5": 1.5, '" 1694.3"': 1694.3, "3": 3.0, '"1e-7"': 1e-7}
    check(site, {"type": "float"}, good | dict.fromkeys(['"1,5"', '"nan"', '"inf"', "1e999", "false"], REJECT))


def test_a_bool_has_its_common_spellings(site):
    check(site, {"type": "bool"}, {"true": True, '"FALSE"': False, '" yes"': True, "0": False, '"-"': REJECT})


def test_text_keeps_any_value_as_it_was_written(site):
    expected = {"1.10": "1.10", "1e3": "1e3", "true": "true", '""': "", '" x "': " x ", "7": "7"}
    check(site, "v", expected | {"1" * 30: "1" * 30, '{"a": [1.50, null]}': '{"a":[1.50,null]}', r'"\ud800"': "\ufffd"})


def test_a_time_in_any_common_spelling_is_written_in_utc(site):
    spellings = ["2017-04-12T10:00:00Z", "2017-04-12 10:00:00", "2017-04-12T12:00:00+02:00", "2017-04-12 05:00-0500"]
    spellings += ["12/Apr/2017:11:00:00 +0100", "1491991200", 1491991200, 1491991200000, 1491991200 * 10**9]
    spellings += ["2017/4/12 10:00", "12 Apr 2017 10:00", "April 12, 2017 10:00:00", "Wed, 12 Apr 2017 10:00:00 GMT"]
    spellings += ["2017-04-12t10:00:00z", "Apr 12, 2017 10:00:00 AM"]
    expected = dict.fromkeys(map(json.dumps, spellings), "2017-04-12T10:00:00Z")
    expected |= {'"Apr 12, 2017 8:05 PM"': "2017-04-12T20:05:00Z", '"Apr 12, 2017 12:00:01 AM"': "2017-04-12T00:00:01Z"}
    expected |= {"1491991200.25": "2017-04-12T10:00:00.250Z", '"20170412"': "2017-04-12T00:00:00Z"}
    ambiguous = ['"01/02/2017"', '"17-04-12 10:00:00"', "5", "20170412100000", '"2017-02-30"', '"12-Apr-17"']
    ambiguous += ["201704121100", '"2017-04-12+05:00"', '"2017-04-12-05:00"']
    check(site, {"type": "time"}, expected | dict.fromkeys(ambiguous, REJECT))


def test_a_format_with_a_zones_name_is_refused(site):
    with pytest.raises(InvalidInput, match="%Z is ambiguous"):
        outcomes(site, [({"type": "time", "format": "%Y-%m-%d %H:%M %Z"}, '"2017-04-12 11:00 PST"')])


def test_each_rule_gives_what_it_says(site):
    cases = [
        ({"extract": r"^(.*)\."}, '"10.1.2.3"', "10.1.2"),
        ({"extract": r"\d+", "type": "int"}, '"took 15 ms"', 15),
        ({"extract": r"\d+"}, '"none"', None),
        ({"replace": {"pattern": r"(\w+)@", "by": "${1} at "}}, '"a@b c@d"', "a at b c at d"),
        ({"replace": [{"pattern": "a", "by": "b"}, {"pattern": "bb"}]}, '"abc"', "c"),
        ({"split": {"at": "/", "take": 2}}, '"/a/b/c"', "b"),
        ({"split": {"at": ", ", "take": -1}}, '"a, b"', "b"),
        ({"split": {"at": "/", "take": 9}}, '"/a"', None),
        ({"param": "path"}, '"fstpath=/no&path=/yes&x=1"', "/yes"),
        ({"param": "sec.app"}, r'"\"secXapp=no&sec.app=a=b\""', "a=b"),
        ({"param": "q"}, '"next=/y?q=inner&q=real"', "real"),
        ({"param": "q"}, '"/x?q=1#top"', "1"),
        ({"param": "q"}, '"https://host/year=2017/x?a=b&q=1"', "1"),
        ({"param": "q"}, '"q=block#1"', "block#1"),
        ({"type": "int", "scale": 1000}, "1.5", 1500),
        ({"type": "int", "scale": 1000}, "1.0005", REJECT),
        ({"type": "int"}, "1." + "0" * 40 + "1", REJECT),
        ({"type": "float", "scale": 1000}, '" 1.5"', 1500.0),
        ({"type": "int", "null_values": ["-"]}, '"-"', None),
        ({"type": "int", "null_values": [-1]}, "-1", None),
        ({"type": "int", "scale": 1000}, "12", 12_000),
        ({"type": "int", "scale": 1000}, str(2**62), REJECT),
        ({"value": "7", "type": "int"}, "1", 7),
        ({"from": []}, "1", None),
        (
            {"type": "time", "format": "%Y%m%d%H%M", "replace": {"pattern": "$", "by": "00"}},
            "2017041211",
            "2017-04-12T11:00:00Z",
        ),
        ({"type": "time", "unit": "ms"}, "5", "1970-01-01T00:00:00.005Z"),
        ({"type": "time", "format": "%d/%m/%Y %H:%M"}, '"01/02/2017 03:04"', "2017-02-01T03:04:00Z"),
        ({"type": "time", "format": "%d.%m.%Y"}, '"01.02.2017"', "2017-02-01T00:00:00Z"),
    ]
    assert outcomes(site, [case[:2] for case in cases]) == [case[2] for case in cases]


def test_a_field_is_found_nested_or_dotted_and_the_first_present_wins(site):
    records = [
        {"a": {"b": {"c": 1}}},
        {"a": {"b.c": 2}},
        {"a.b.c": "3"},
        {"a": "text", "z": 4},
        {"a": {"b": {"c": None}}},
    ]
    site.write("in.json", lines(*records, {"a": [1], "z": None}, {"a": {"b": {"c": 0}}, "z": 9}))
    columns = {"n": {"from": ["a.b.c", "z"], "type": "int"}}
    streams = {
        "Leaf": {"path": "in.json", "columns": columns},
        "Both": {"path": "in.json", "columns": columns | {"a": "a"}},
    }
    site.run(streams, format="json")
    assert site.values("Leaf", "n") == site.values("Both", "n") == [1, 2, 3, 4, None, None, 0]
    assert site.values("Both", "a")[1:4] == ['{"b.c":2}', None, "text"]


def test_a_field_may_have_any_name(site):
    names = ['size (")', "a\\b", "é, è", "*", "two\nlines"]
    site.write("in.json", lines({"in": dict.fromkeys(names, "x")} | dict.fromkeys(names, "y")))
    columns = {f"c{n}": name for n, name in enumerate([*names, *(f"in.{name}" for name in names)])}
    site.run({"S": {"path": "in.json", "columns": columns}})
    assert "".join(site.rows("S")[0].values()) == "yyyyyxxxxx"


def test_a_value_means_the_same_whatever_its_neighbours_are(site):
    rng = random.Random(4)
    kinds = {"5": 5, '"6"': 6, "7.0": 7, "null": None, '""': None, "true": REJECT, "1.5": REJECT, str(2**64): REJECT}
    given = {f"S{n}": ["5", *rng.choices(rng.sample(list(kinds), 2), k=20)] for n in range(30)}
    for name, values in given.items():
        site.write(name, lines(*(f'{{"v":{value}}}' for value in values)))
    site.run({name: {"path": name, "columns": {"v": {"type": "int"}}} for name in given}, format="json", max_rejects=99)
    for name, values in given.items():
        assert site.values(name, "v") == [kinds[value] for value in values if kinds[value] is not REJECT]
        assert [reject["line"] for reject in site.rejects(name)] == [
            line for line, value in enumerate(values, 1) if kinds[value] is REJECT
        ]


def test_a_column_that_no_record_has_gets_a_warning(site):
    site.write("in.json", lines({"status": 200}))
    result = site.run({"S": {"path": "in.json", "columns": {"status": "staus", "s": "status"}}})["S"]
    assert result.warnings == ('the column "status" is null in every row: no record has a value for it in "staus".',)
