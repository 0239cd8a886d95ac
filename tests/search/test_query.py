"""Whatever a bucket holds and however it is named, SQL finds it and gives every value back."""

import json
from contextlib import closing
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tailrace import InvalidInput, TailraceError, query
from tailrace.store.change import Change, make_frame
from tailrace.store.names import MANAGED, Address, bucket_folder, parse_address
from tailrace.store.writer import Store

NAMES = (f"/b{number}" for number in count())
TRICKY = st.text("ab/.:'\"\\ *-é;", max_size=8)
KEYS = st.sampled_from(["a", "b", "c d", "é", "it's", 'q"', "\\", "a.b", "/~"])
SCALARS = st.none() | st.booleans() | st.integers(-(2**100), 2**100) | TRICKY
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2))


def store(name, *records):
    with closing(Store(name)) as opened:
        lines = "".join(f"{json.dumps(record)}\n" for record in records)
        opened.commit(Change([make_frame("records", lines.encode(), len(records), 0)]))


def rows(name):
    texts = query(f'SELECT to_json(t)::TEXT AS text FROM "{name}" t')["text"]
    return [json.loads(text) for text in texts.to_pylist()]


def without_nulls(value):
    if isinstance(value, dict):
        return {key: without_nulls(inner) for key, inner in value.items() if inner is not None}
    return list(map(without_nulls, value)) if isinstance(value, list) else value


@pytest.mark.slow
@settings(max_examples=30)
@given(st.lists(st.lists(st.dictionaries(KEYS, VALUES, max_size=3), min_size=1, max_size=4), min_size=2, max_size=2))
def test_every_value_comes_back_also_when_later_records_widen_the_columns(commits):
    name, so_far = next(NAMES), []
    for records in commits:
        store(name, *records)
        so_far += records
        assert without_nulls(rows(name)) == without_nulls(so_far)


@pytest.mark.parametrize(
    ("usual", "odd"), [(1, 2**63), (1, 0.5), (2**64, 2**200 + 1), (0.5, 2**53 + 1), (1, "x"), (None, True)]
)
def test_one_odd_value_after_many_usual_ones_is_not_lost(usual, odd):
    store("/b", *[{"a": usual, "pad": "x" * 1000}] * 600, {"a": odd})
    assert rows("/b")[-1]["a"] == odd


@pytest.mark.slow
@settings(max_examples=30)
@given(st.text("ab/.'\"\\*-é[", min_size=1, max_size=8), TRICKY)
def test_a_quoted_name_is_a_bucket_but_not_in_a_string_or_a_comment(part, noise):
    name = f"{next(NAMES)}/x{part.replace('/', 'y/z')}"
    store(name, {"n": 1})
    text, quoted = f'{noise} "/no/bucket"', name.replace('"', '""')
    literal = text.replace("'", "''")
    sql = f'''SELECT '{literal}' AS text, n /* "/nor/this" */ -- {text}\n FROM "{quoted}"'''
    assert query(sql).to_pylist() == [{"text": text, "n": 1}]


@pytest.mark.slow
@settings(max_examples=40)
@given(st.lists(st.sampled_from(["FROM", '"/b"', '"/b:raw"', '"/', '"', "'", "é", "/*", ".", ";", "\0", "\udcff"])))
def test_any_text_as_sql_gives_rows_or_a_plain_error(words):
    store("/b", {"n": 1})
    try:
        assert query(" ".join(words)).num_rows <= 1
    except TailraceError as error:
        assert str(error)


@given(st.lists(TRICKY | st.sampled_from(["/", "..", MANAGED, ":raw", "\0", "\n", "\udcff"]), max_size=5).map("".join))
def test_any_text_is_refused_as_an_address_or_names_a_folder_of_its_own_below_the_data(text):
    try:
        address = parse_address(f"/{text}")
    except InvalidInput:
        return
    below = bucket_folder(address.bucket).resolve().relative_to(bucket_folder("/").resolve())
    assert MANAGED not in below.parts
    assert parse_address(str(address).encode().decode()) == Address(f"/{below}", address.stream)
