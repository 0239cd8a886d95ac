"""On a field of any mix of types, SQL agrees with a plain Python scan of the records, or says why it cannot."""

import json
import math
import random
import re
from collections import Counter
from contextlib import closing

import pytest

from tailrace import TailraceError, query
from tailrace.store.change import Change, make_frame
from tailrace.store.names import bucket_folder
from tailrace.store.writer import Store

KINDS = {
    "integer": [0, -3, 9, 10, 200],
    "fraction": [2.5, -0.25, 9.5, 1e20],
    "huge": [2**53, 2**53 + 1, -(2**53) - 1, 2**64, 2**64 + 1, 10**20 + 1, 10**45, 10**45 + 1],
    "digits": ["9", "200", "2.5"],
    "text": ["kim", "-", "", "007", "nan", 'k"é', "null"],
    "other": [True, False, [1, "a"], {"k": 1}],
}
MIXES = ["integer text", "integer digits", "fraction huge", "integer fraction digits", "text other", " ".join(KINDS)]


def store(name, *lines):
    with closing(Store(name)) as opened:
        opened.commit(Change([make_frame("records", "".join(f"{line}\n" for line in lines).encode(), len(lines), 0)]))


def column(sql):
    return query(sql).column(0).to_pylist()


def text(value):
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def number(value):
    return json.loads(text(value)) if re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?(e\+\d+)?", text(value)) else None


def sort_key(value):
    return (1, text(value)) if number(value) is None else (0, number(value))


@pytest.mark.parametrize("seed", range(len(MIXES)))
def test_filters_sums_groups_and_order_agree_with_a_python_scan(seed):
    chance, pool = random.Random(seed), [value for kind in MIXES[seed].split() for value in KINDS[kind]]
    lines = []
    for row, value in enumerate(chance.sample([*pool, *pool, None], 2 * len(pool) + 1)):
        decoy = chance.choice(["", "", f'"v":{json.dumps(chance.choice(pool))},', '"V":"other key",'])
        inner = f'{decoy}"v" : {json.dumps(value)}'.replace('"V"', '"w"')
        lines.append(f'{{"id":{row},{decoy}"o":{{{inner}}},"\\u0076":{json.dumps(value)}}}')
    for commit in (lines[:5], [*lines[5:], '{"id":-1}']):
        store("/b", *commit)
        query('FROM "/b"')  # so that the cached type has to widen
    field = ["v", "o.v"][seed % 2]
    values = {record["id"]: record["v"] for record in map(json.loads, lines) if record["v"] is not None}

    def ids(test):
        return [row for row, value in values.items() if test(value)]

    def where(condition):
        return column(f'SELECT id FROM "/b" WHERE {field} {condition} ORDER BY id')

    target = chance.choice([value for value in pool if isinstance(value, int) and value is not True] or [9]) or 9
    assert where("IS NOT NULL") == list(values)
    assert where("LIKE 'k%'") == ids(lambda value: text(value).startswith("k"))
    assert where("<> '200'") == ids(lambda value: text(value) != "200")
    assert where(f"IN ({target}, 2.5, 'kim')") == ids(lambda value: number(value) in (target, 2.5) or value == "kim")
    assert where("= true") == ids(lambda value: value is True)

    in_order = sorted(values, key=lambda row: sort_key(values[row]))
    assert column(f'SELECT id FROM "/b" ORDER BY {field}, id')[:-2] == in_order
    assert sort_key(json.loads(*column(f'SELECT max({field}) FROM "/b"'))) == sort_key(values[in_order[-1]])
    groups = query(f'SELECT {field} AS v, count(*) AS n FROM "/b" WHERE id >= 0 GROUP BY ALL ORDER BY ALL').to_pylist()
    counts = {json.dumps(json.loads(group["v"])): group["n"] for group in groups[:-1]}
    assert counts == Counter(map(json.dumps, values.values()))

    numbers, total = list(map(number, values.values())), f'SELECT sum({field}) FROM "/b"'
    if None in numbers:
        with pytest.raises(TailraceError, match="which is not a number"):
            where(f"> {target}")
    else:
        assert where(f"> {target}") == ids(lambda value: number(value) > target)
    if None in numbers or "huge" in MIXES[seed]:
        with pytest.raises(TailraceError, match=r"has the value .* which is (not a number|too large)"):
            query(total)
    else:
        assert column(total) == [pytest.approx(math.fsum(numbers))]


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("WITH c AS (SELECT v AS w FROM @b) SELECT upper(w) FROM c WHERE w = 'kim'", ["KIM"]),
        ("SELECT b.id FROM @b b JOIN @plain p ON b.v = p.v", [1]),
        ("SELECT n FROM @plain WHERE n IN (SELECT n FROM @b) ORDER BY n", [9, 10]),
        ("SELECT n FROM @plain p WHERE EXISTS (FROM @b b WHERE b.n > p.n)", [9]),
        ("SELECT v FROM @plain EXCEPT SELECT v FROM @b", ['"lee"']),
        ("SELECT n FROM @b UNION ALL SELECT 2 ORDER BY 1 DESC", ["10", '"9"', "2", "1.5"]),
        ("SELECT n AS v FROM @b ORDER BY v", ["1.5", '"9"', "10"]),
        ("SELECT rank() OVER (ORDER BY n) FROM @b ORDER BY id", [3, 2, 1]),
        ("SELECT sum(n) FROM @b GROUP BY v HAVING max(n) > 5 ORDER BY v", [9, 10]),
        ("SELECT sum(nullif(v, 'kim')) + sum(TRY_CAST(v AS INT)) + median(n) FROM @b", [93]),
        ("SELECT coalesce(v, 'none')::TEXT FROM @b", ["kim", "42", "none"]),
        ("SELECT id FROM @b WHERE list_contains(tags, 'a') AND v::JSON = '\"kim\"'", [1]),
        ("SELECT id FROM @b WHERE v = '42'::JSON", [2]),
        ("CREATE TABLE t AS FROM @b WHERE v LIKE 'k%'; SELECT length(v) FROM t;", [3]),
        ("SELECT concat(Host, '/', host, '/', host_1) FROM @b", ["A//", "/b/c", "//"]),
        ("SELECT list_max(tags) FROM @b", "tags has values of mixed types inside"),
        ("SELECT v.upper() FROM @b", ["KIM", "42", None]),
        ("SELECT n // 2 AS half FROM @b ORDER BY half", [0, 4, 5]),
        ("SELECT v[1:2] FROM @b", "Slice v::TEXT"),
        ("FROM @b WHERE (n, id) > (9, 1)", "has values of mixed types inside"),
        ("FROM @b JOIN @plain USING (v)", "Join on it with ON"),
        ("PIVOT @b ON v", "only a SELECT can use it"),
        ("SELECT HOST FROM @b", 'the records have "Host" and "host"'),
    ],
)
def test_a_mixed_field_is_right_or_refused_anywhere_in_a_query(sql, expected):
    store(
        "/b",
        '{"id":1,"v":"kim","n":10,"tags":[1,"a"],"Host":"A"}',
        '{"id":2,"v":42,"n":"9","host":"b","host_1":"c"}',
        '{"id":3,"n":1.5}',
    )
    store("/plain", '{"v":"kim","n":9}', '{"v":"lee","n":10}')
    sql = re.sub(r"@(\w+)", r'"/\1"', sql)
    if isinstance(expected, str):
        with pytest.raises(TailraceError, match=expected):
            query(sql)
    else:
        assert column(sql) == expected


@pytest.mark.parametrize("odd", ['{"a":"x","a":"y"}', '{"a":"x", "a" :"y","b":"\\u0022\\u0022\\u0022\\u0022"}'])
def test_one_repeated_key_after_many_plain_records_has_its_last_value(odd):
    store("/b", *['{"a":"y","b":""}'] * 100)
    query('FROM "/b"')
    store("/b", odd)
    for _ in range(2):  # the second query uses the cache
        assert column('SELECT DISTINCT a FROM "/b"') == ["y"]


def test_mixed_fields_and_repeated_keys_are_read_past_damage(tailrace):
    store("/b", '{"v":"lost"}')
    store("/b", '{"v":1,"v":"kim"}', '{"v":42}')
    sql = """SELECT v FROM "/b" WHERE v LIKE '%' ORDER BY v"""
    assert len(column(sql)) == 3
    [segment] = bucket_folder("/b").rglob("*.zst")
    segment.write_bytes(segment.read_bytes().replace(b"lost", b"LOST"))
    assert tailrace.records("query", sql, status=1) == [{"v": 42}, {"v": "kim"}]
