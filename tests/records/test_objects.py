"""Data frames, times and dictionaries, as a notebook would give them."""

import json
from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from tailrace import InvalidInput, run_collection, run_stream
from tailrace.records.objects import as_lines, rows_of
from tests.support import json_lines

NOON = datetime(2026, 3, 14, 12, tzinfo=UTC)
COLUMNS = {"time": [NOON, None], "n": [1.5, None], "tags": [["a"], []], "text": ["é", None]}
ROWS = [
    {"time": "2026-03-14T12:00:00Z", "n": 1.5, "tags": ["a"], "text": "é"},
    {"time": None, "n": None, "tags": [], "text": None},
]


def encoded(records):
    return json_lines(as_lines(rows_of(records)))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_every_kind_of_data_frame_gives_the_same_records(frame):
    assert encoded(frame(COLUMNS)) == ROWS


def test_a_pandas_index_is_a_field_only_if_it_has_a_name():
    frame = pd.DataFrame({"ip": ["a", "b"], "mixed": [1, "x"]})
    assert encoded(frame[1:]) == encoded(frame.set_index("ip")[1:]) == [{"ip": "b", "mixed": "x"}]


def test_values_of_numpy_and_pandas_are_what_they_stand_for():
    values = [np.int64(2**60), np.datetime64("2026-03-14T12:00", "ns"), pd.Timestamp(NOON), pd.NA, np.array([True])]
    assert encoded([{"v": values}]) == [{"v": [2**60, "2026-03-14T12:00:00", "2026-03-14T12:00:00Z", None, [True]]}]


@pytest.mark.parametrize("records", [[{"a": object()}], {"a": 1}, "a line", pd.DataFrame([[1, 2]], columns=["a", "a"])])
def test_what_is_no_list_of_records_is_refused(records):
    with pytest.raises(InvalidInput, match="records"):
        encoded(records)


@pytest.mark.slow
def test_a_data_frame_goes_through_a_script():
    assert run_stream("const enrich = (record) => record", records=pd.DataFrame(COLUMNS)).records == ROWS


@pytest.mark.slow
def test_a_dictionary_is_a_collection(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "2026-03-14.json").write_text(json.dumps({"n": "1"}))
    collection = {
        "root": tmp_path,
        "streams": {"S": {"path": "{yyyy}-{mm}-{dd}.json", "columns": {"n": {"type": "int"}}}},
    }
    [first], [second] = (run_collection(collection, fout="out", date=date(2026, 3, 14), changed=True) for _ in "12")
    assert (first.manifest.written, second.status) == (1, "unchanged")
    with pytest.raises(InvalidInput, match='unknown key "stream"'):
        run_collection({"stream": {}}, fout="out")
