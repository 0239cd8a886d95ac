import json

import pytest

import tailrace as package


def test_query_sees_every_field_and_every_digit(tailrace):
    script = """seq -f '{"n":%g}' 50000; echo '{"n":228930314431312345,"rare":{"at":"2027-01-04T10:00:00Z"}}'"""
    tailrace("run", tailrace.bucket(full_name="/o'brien/a*", harvest=script))
    sql = """SELECT n, rare.at::DATE AS day, '"/no/bucket"' AS "é" FROM "/o'brien/a*" WHERE rare IS NOT NULL"""
    assert tailrace.records("query", sql) == [{"n": 228930314431312345, "day": "2027-01-04", "é": '"/no/bucket"'}]
    assert package.query("""SELECT count(cause) AS n FROM "/o'brien/a*:rejects" """).to_pylist() == [{"n": 0}]
    assert "50001" in tailrace("query", """SELECT count(*) FROM "/o'brien/a*" """, "--format", "table").stdout


@pytest.mark.parametrize(
    "records",
    [
        [{"headers": {"Accept": "a"}}, {"headers": {"accept": "b"}}],
        [{"v": "1-2-3"}, {"v": "12-25-2024"}, {"v": "2027-01-04T10:00:00+02:00"}],
        [{"v": 18446744073709551615}, {"v": -1}],
        [{"v": 1}, {"v": "one"}, {"v": [1]}, {"v": None}],
        [{"v": []}, {"v": [{"a": 1.5}, {"a": 2}]}],
        [{'it\'s "odd"': {}}],
    ],
)
def test_query_gives_values_back_as_they_were_stored(tailrace, records):
    tailrace.write("in", "\n".join(map(json.dumps, records)))
    package.run_buckets(tailrace.bucket(harvest="cat in"))
    assert tailrace.records("query", 'FROM "/b"') == records


def test_query_reads_keys_that_repeat_or_differ_only_in_case(tailrace):
    package.run_buckets(tailrace.bucket(harvest="""echo '{"Host":"a","host":"b","n":1,"n":1,"":2}'"""))
    assert tailrace.records("query", 'FROM "/b"') == [{"Host": "a", "host_1": "b", "n": 1, "_": 2}]


def test_query_prints_valid_json_for_nan_and_infinity_at_any_depth(tailrace):
    sql = """SELECT 0 / 0 AS a, [1 / 0, -1 / 0, 1.5] AS b, {c: -('nan'::FLOAT)} AS c, '[-inf]'::JSON AS d,
        '\\" NaN, Infinity' AS "NaN" """
    expected = {"a": None, "b": [None, None, 1.5], "c": {"c": None}, "d": [None], "NaN": '\\" NaN, Infinity'}
    assert json.loads(tailrace("query", sql).stdout) == expected


def test_query_sees_a_field_that_arrived_since_the_last_query(tailrace):
    for record in ['{"a":1}', '{"b":2}']:
        package.run_buckets(tailrace.bucket(harvest=f"echo '{record}'"))
        rows = package.query('FROM "/b"').to_pylist()
    assert rows == [{"a": 1, "b": None}, {"a": None, "b": 2}]
