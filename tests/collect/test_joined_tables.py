"""Titles, repeated headers and stray quotes, which the shared reader and collect's own must treat alike."""

import pytest

from tests.collect.test_reading import read_each
from tests.records.test_reader import read

pytestmark = pytest.mark.usefixtures("shared_worker")


def rows_and_rejects(site, text, names):
    records, rejects = read(text.encode(), source="a.csv")
    assert read(text.encode(), source="a.csv", step=len(text) // 7 + 1, resume=True) == (records, rejects)
    rows = [record for _, record in records]
    read_each(site, {"a.csv": text.encode()}, {name: name for name in names})
    assert site.rows("a.csv") == rows
    return rows, [reject.line for reject in rejects]


@pytest.mark.parametrize(
    "title", ["Owners, 2020\n\n", "Owners,2020\n\n", "# made by tool, version 3\n", "# a\n# b, c\n"]
)
@pytest.mark.parametrize(("delimiter", "owner"), [(";", "Acme"), (";", "Acme, Inc"), (",", "Acme")])
def test_a_title_with_a_comma_is_not_the_header(site, title, delimiter, owner):
    text = f"{title}Network{delimiter}Owner\n" + f"10.0.0.0/8{delimiter}{owner}\n" * 2
    assert rows_and_rejects(site, text, ["Network", "Owner"]) == ([{"Network": "10.0.0.0/8", "Owner": owner}] * 2, [])


@pytest.mark.parametrize("head", ["# id,name\n", "#,Name\n", "First name,Home town\n\n", "id,name\n\n"])
def test_a_header_may_look_like_a_comment_or_stand_above_an_empty_line(head):
    records, _ = read(f"{head}a,b\nc,4\n".encode(), source="a.csv")
    assert [list(record.values()) for _, record in records] == [["a", "b"], ["c", "4"]]


@pytest.mark.parametrize("count", [2, 9000])
@pytest.mark.parametrize("header", ["n,s", "\ufeffn,s", '\ufeff"n","s"', "N,S"])
def test_the_header_of_a_joined_file_is_skipped(site, count, header):
    body = "1,s\nn,two\n" * count
    expected = [{"n": "1", "s": "s"}, {"n": "n", "s": "two"}] * count * 2
    assert rows_and_rejects(site, f"n,s\n{body}{header}\n{body}", "ns") == (expected, [])


@pytest.mark.parametrize("count", [200, 9000])
def test_a_stray_quote_in_tsv_costs_only_its_own_row(site, count):
    text = 'n\ts\n1\t"open\n2\tb\n3\t12"\n4\t"two\nlines"\n5\t"Error\n\tat f"\n' + "6\tplain\n" * count
    rows, rejects = rows_and_rejects(site, text, "ns")
    assert [row["s"] for row in rows] == ["b", '12"', "two\nlines", "Error\n\tat f", *["plain"] * count]
    assert rejects == [2]
