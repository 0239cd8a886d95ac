"""What the drop folder makes of values that JSON lacks, and of a file that it cannot read."""

from math import inf, nan

import pytest

from tests.collect.test_reading import as_avro, as_parquet
from tests.support import stored

pytestmark = pytest.mark.slow

MOVE = 'mv new/* "$A2_BUCKET_HDFS_PATH/managed_bucket/import/ready"'
NUMBER = ["null", "double"]
SCHEMA = {
    "type": "record",
    "name": "row",
    "fields": [
        {"name": "x", "type": NUMBER},
        {"name": "list", "type": {"type": "array", "items": NUMBER}},
        {"name": "inner", "type": {"type": "record", "name": "inner", "fields": [{"name": "x", "type": NUMBER}]}},
    ],
}


def rows(*values):
    return [{"x": x, "list": [1.5, x], "inner": {"x": x}} for x in values]


@pytest.mark.parametrize("encode", [as_parquet, lambda rows: as_avro(rows, schema=SCHEMA)], ids=["parquet", "avro"])
def test_infinity_and_nan_become_text(tailrace, encode):
    tailrace.write("new/a", encode(rows(inf, -inf, nan, None, 0.1)))
    tailrace("run", "--once", tailrace.bucket(harvest=MOVE))
    assert stored("/b") == rows("Infinity", "-Infinity", "NaN", None, 0.1)


def test_a_file_that_cannot_be_read_is_logged_once(tailrace):
    tailrace.write("new/a", as_parquet(rows(1.0))[:-30])
    tailrace("run", "--once", tailrace.bucket(harvest=MOVE), status=1)
    errors = [line for line in tailrace("logs", "/b").stdout.splitlines() if "ERROR" in line]
    assert sum("Nothing of it is stored" in line and "Most records" not in line for line in errors) == 1
