import csv
import io
import os
from datetime import UTC, datetime

import polars as pl
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tailrace.collect.collection import Output
from tailrace.collect.writer import Destination, write_part
from tests.collect.site import lines

pytestmark = pytest.mark.usefixtures("shared_worker")

TEXT = {"S": {"path": "in.json", "columns": {"n": {"type": "int"}, "s": "s"}}}
AWKWARD = ['b"bb', "a,b", "C:\\", " x ", "a\nb", "a\rb", "", "é"]


def write_texts(site, texts):
    site.write("in.json", lines(*({"n": n, "s": text} for n, text in enumerate(texts))))


def test_pythons_csv_reads_awkward_text_back(site):
    for texts in (AWKWARD, [*AWKWARD, "null"]):
        write_texts(site, texts)
        site.run(TEXT)
        assert site.values("S", "s") == texts


@settings(max_examples=150)
@given(st.lists(st.text(",\"\r\n \\nul'é", max_size=5), min_size=1))
@example(["null", '"'])
@pytest.mark.slow
def test_any_text_survives_a_trip_through_csv(tmp_path_factory, texts):
    folder = tmp_path_factory.mktemp("part")
    part = write_part(
        pl.DataFrame({"a": texts, "b": texts}), Destination(folder, "csv", Output(escape_formulas=False)), 0
    )
    rows = list(csv.reader(io.StringIO((folder / part.staged_name).read_bytes().decode(), newline=""), strict=True))
    assert rows == [["a", "b"], *([text, text] for text in texts)]


def test_null_is_unquoted_and_text_that_looks_like_it_is_quoted(site):
    write_texts(site, [None, "", "null", "NA"])
    site.run(TEXT)
    assert site.text("S") == 'n,s\n0,\n1,""\n2,"null"\n3,NA\n'
    site.declare(TEXT, output={"null_text": "NA"})
    site.run()
    assert site.text("S") == 'n,s\n0,NA\n1,""\n2,"null"\n3,"NA"\n'


def test_a_formula_stays_text_unless_that_is_turned_off(site):
    formulas, harmless = (
        ["=1+1", "+cmd", "@SUM(A1,B1)", "\tx", "\rx", "-1+1"],
        ["-12", "-", "+41 22 767 0000", "+1.5e3", "a=b", "", " x", "?", ">"],
    )
    write_texts(site, formulas + harmless)
    [warning] = site.run(TEXT)["S"].warnings
    assert warning.startswith("6 cells gained a '") and "escape_formulas: false" in warning
    assert site.values("S", "s") == ["'" + text for text in formulas] + harmless
    assert site.manifest("S")["escaped_formulas"] == len(formulas)
    site.declare(TEXT, output={"escape_formulas": False})
    site.run()
    assert site.values("S", "s") == formulas + harmless


@pytest.mark.slow
def test_each_format_keeps_each_type_whatever_the_time_zone(site):
    site.write("in.json", lines({"i": 2**60 + 1, "f": 4.3e9, "b": True, "t": "2017-04-12 23:30:00", "s": "=é"}))
    types = {"i": "int", "f": "float", "b": "bool", "t": "time", "s": "text"}
    site.declare({"S": {"path": "in.json", "columns": {name: {"type": kind} for name, kind in types.items()}}})
    for zone in ("UTC", "America/Chicago"):
        site.command(env=os.environ | {"TZ": zone})
        assert site.text("S") == f"i,f,b,t,s\n{2**60 + 1},4300000000.0,true,2017-04-12T23:30:00Z,'=é\n"
    row = {"i": 2**60 + 1, "f": 4.3e9, "b": True, "t": "2017-04-12T23:30:00Z", "s": "=é"}
    site.run(format="json")
    assert site.rows("S") == [row]
    site.run(format="parquet")
    (part,) = site.parts("S")
    assert pq.read_table(part).to_pylist() == [row | {"t": datetime(2017, 4, 12, 23, 30, tzinfo=UTC)}]


def test_null_in_the_only_column_is_not_a_blank_line(site):
    write_texts(site, ["x", None, "y"])
    site.run({"S": TEXT["S"] | {"select": "s"}})
    assert site.text("S") == 's\nx\n""\ny\n'
