"""What a rule replaces. A plain walk over the decoded record is the model for the fast code."""

import json
import re
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tailrace.records.batch import MAX_REJECT_TEXT, Batch, Reject
from tailrace.records.reader import Reader, ReadOptions, decode
from tailrace.records.redaction.redactor import Redactor, RedactSettings

PASSWORD = {"pattern": r"password=\S+", "with_": "password=***"}


def redactor(*rules):
    return Redactor([RedactSettings(**rule) for rule in rules])


def redacted(lines, *rules):
    batch = Batch("s", "".join(f"{line}\n" for line in lines).encode(), range(len(lines)))
    return redactor(*rules).batch(batch).data.decode().split("\n")[:-1]


def model(value, pattern, replacement):
    match value:
        case str():
            return re.sub(pattern, lambda _: replacement, value, flags=re.ASCII)
        case list():
            return [model(item, pattern, replacement) for item in value]
        case dict():
            return {model(key, pattern, replacement): model(item, pattern, replacement) for key, item in value.items()}
        case bool() | None:
            return value
    return text if (text := model(str(value), pattern, replacement)) != str(value) else value


texts = st.lists(st.sampled_from(["pw=", "pw=", "a", "12", " ", '"', "\\", "\n", "/", "é", "😀", ",", "n", "\x01"]))
values = st.recursive(
    texts.map("".join) | st.integers(0, 2000) | st.booleans() | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts.map("".join), inner, max_size=3),
    max_leaves=6,
)
plain = st.dictionaries(st.sampled_from(["a", "pw=a"]), st.sampled_from(["pw=12 a", "12", 12, "a", "pw=", "é", []]))


@pytest.mark.parametrize(
    "pattern", [r"pw=\S+", r"pw=[^,]*", r"pw=.+", r"(pw|a)=\S+", r"^\d+\Z", r"\b12\b", r'"[^"]+"', r"(?s)a.+", "é|e"]
)
@settings(max_examples=60)
@given(
    st.lists(plain, max_size=4) | st.lists(plain | st.fixed_dictionaries({"k": values}), max_size=4),
    st.booleans(),
    st.sampled_from(["***", '"\\\n']),
)
def test_a_pattern_means_the_text_of_a_value_however_json_spells_it(pattern, records, is_ascii, replacement):
    lines = [json.dumps(record, ensure_ascii=is_ascii) for record in records]
    results = redacted(lines, {"pattern": pattern.replace(r"\Z", "$"), "with_": replacement})
    for record, line, result in zip(records, lines, results, strict=True):
        assert json.loads(result) == (expected := model(record, pattern, replacement))
        assert expected != record or result == line


def test_no_escape_hides_a_match():
    lines = [r'{"m":"passw\u006Frd=a\/b\"c\ud800d e","n":1.10}', r'{"m":"\\","o":"password=x\\"}']
    assert redacted(lines, PASSWORD) == ['{"m":"password=*** e","n":1.10}', r'{"m":"\\","o":"password=***"}']


def test_a_replacement_may_keep_groups():
    assert redacted(['{"m":"token=a key=b"}'], {"pattern": r"(token|key)=\S+", "with_": r"\1=?"}) == [
        '{"m":"token=? key=?"}'
    ]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ('{"user":{"card":4111,"n":1.10},"card":1}', '{"user":{"card":"***","n":1.10},"card":1}'),
        ('{"user.card":1,"user":{"card":{"a":[2]}}}', '{"user.card":"***","user":{"card":"***"}}'),
        ('{"user":[{"card":1},[{"card":2}],3]}', '{"user":[{"card":"***"},[{"card":"***"}],3]}'),
        (r' {"\ud800":0,"user":{"c\u0061rd":1}}', '{"\ufffd":0,"user":{"card":"***"}}'),
        ('{"user":{"card":1},"user":2}', '{"user":2}'),
        ('{"user":{"card":null}}', '{"user":{"card":null}}'),
        ('{"user": "x"}', '{"user": "x"}'),
    ],
)
def test_a_field_is_replaced_wherever_its_path_leads(line, expected):
    assert redacted([line], {"field": "user.card"}) == [expected]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"user": {"card": "41,11', '{"user": {"card": "***"'),
        ('{"a": "b"c", "card": {"n": [1, 2]}, "d": 1', '{"a": "b"c", "card": "***", "d": 1'),
        (r'{"m": "p\u0061ssword=a b", ', '{"m": "password=*** b", '),
        ("ann,4111,too many", "***"),
    ],
)
def test_a_reject_keeps_no_value_that_a_rule_may_mean(text, expected):
    batch = Batch("s", b"", [], [Reject("password=x", "s", 1, text)])
    [reject] = redactor(PASSWORD, {"field": "user.card"}).batch(batch).rejects
    assert (reject.cause, reject.text) == ("password=***", expected)


def test_a_reject_that_was_cut_inside_a_secret_keeps_no_part_of_it():
    batch = Batch("s", b"", [], [Reject("too large", "s", 1, "411111111111".rjust(MAX_REJECT_TEXT))])
    assert redactor({"pattern": r"\d{16}"}).batch(batch).rejects[0].text.isspace()


@pytest.mark.parametrize("pattern", ["(a+)+b", "(a|aa)*c$", pytest.param("a.*b|a", marks=pytest.mark.slow)])
def test_no_pattern_can_hang(pattern):
    started = time.process_time()
    redacted([json.dumps({"m": "a" * 200_000})], {"pattern": pattern})
    assert time.process_time() - started < 15


@pytest.mark.parametrize("indent", ["  ", "\t", " , "])
def test_the_lines_after_the_break_in_a_pretty_printed_object_keep_no_field(indent):
    reader = Reader("s", ReadOptions())
    text = f'{{\n "user": {{\n  "score": NaN,\n{indent}"card": "4111",\n{indent}"name": "ann"\n }}\n}}\n'
    batches = map(redactor({"field": "user.card"}).batch, [*reader.read(text.encode()), *map(decode, reader.finish())])
    lines = [json.loads(line)["message"] for batch in batches for line in batch.data.splitlines()]
    assert lines[1:3] == [f'{indent}"card": "***",', f'{indent}"name": "ann"']
