"""The values at the edges of Parquet's and Avro's types."""

import io
from datetime import datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.collect.test_reading import as_avro, read_each

pytestmark = pytest.mark.usefixtures("shared_worker")

LONG_MAX = 2**63 - 1
LAST_MICROSECOND = "+294247-01-10T04:00:54.775807Z"


def parquet(options=None, **columns):
    pq.write_table(pa.table(columns), file := io.BytesIO(), **options or {})
    return file.getvalue()


def test_sparks_timestamps_keep_a_far_day(site):
    data = parquet({"use_deprecated_int96_timestamps": True}, t=[datetime.fromisoformat("9999-12-31")])
    read_each(site, {"a.parquet": data}, {"t": {"type": "time"}})
    assert site.values("a.parquet", "t") == ["9999-12-31T00:00:00Z"]


def test_parquet_values_are_exact_alone_beside_a_list_and_inside_one(site):
    cases = [
        (pa.array([LONG_MAX], pa.timestamp("us", "UTC")), LAST_MICROSECOND),
        (pa.array([1], pa.timestamp("ns", "UTC")), "1970-01-01T00:00:00.000000001Z"),
        (pa.array([1], pa.time64("ns")), "00:00:00.000000001"),
        (pa.array([2**31 - 1], pa.date32()), "+5881580-07-11"),
        (pa.array([Decimal(0)], pa.decimal128(20, 10)), "0.0000000000"),
        (pa.array([0.1], pa.float32()), "0.1"),
    ]
    files = {}
    for number, (values, _) in enumerate(cases):
        files[f"alone{number}"] = parquet(v=values)
        files[f"listed{number}"] = parquet(v=values, l=pa.ListArray.from_arrays([0, 1], values))
    files["map"] = parquet(v=pa.array([[("k", {"f": 0.1})]], pa.map_(pa.string(), pa.struct({"f": pa.float32()}))))
    read_each(site, files, {"v": "v", "l": "l"})
    for number, (_, text) in enumerate(cases):
        [listed] = site.rows(f"listed{number}")
        assert [*site.values(f"alone{number}", "v"), listed["v"], listed["l"].strip('["]')] == [text] * 3
    assert site.values("map", "v") == ['{"k":{"f":0.1}}']


def test_a_timestamp_beyond_the_calendar_is_a_reject_in_a_time_column(site):
    data = parquet(t=pa.array([0] * 999 + [LONG_MAX], pa.timestamp("us", "UTC")))
    read_each(site, {"a.parquet": data}, {"t": {"type": "time"}})
    assert site.values("a.parquet", "t") == ["1970-01-01T00:00:00Z"] * 999
    assert [reject["line"] for reject in site.rejects("a.parquet")] == [1000]


def test_avro_that_java_reads_is_not_called_damaged(site):
    cases = {
        "default": ({"type": "string", "default": "xx"}, "a", "a"),
        "far": ({"type": {"type": "long", "logicalType": "timestamp-micros"}}, LONG_MAX, LAST_MICROSECOND),
        "uuid": ({"type": ["null", {"type": "string", "logicalType": "UUID"}]}, "", ""),
        "float": ({"type": "float"}, 0.1, "0.1"),
    }
    files = {}
    for name, (field, value, _) in cases.items():
        schema = {"type": "record", "name": "R", "fields": [{"name": "v"} | field]}
        for count in (1, 200):
            data = as_avro([{"v": value}] * count, schema=schema)  # fastavro will not write the odd schemas itself
            files[f"{name}{count}"] = data.replace(b'"xx"', b"null").replace(b"UUID", b"uuid")
    read_each(site, files, {"v": "v"})
    for name, (*_, text) in cases.items():
        assert site.values(f"{name}1", "v") + site.values(f"{name}200", "v") == [text] * 201
