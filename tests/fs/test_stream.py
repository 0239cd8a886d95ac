import gzip

import pytest

import tailrace as api
from tests.stream.spark.cases import BY_KEY, records, write_lines

pytestmark = pytest.mark.slow


def test_remote_files_give_what_local_ones_do(remote, tmp_path):
    later, earlier = (write_lines(tmp_path / name, records(seed, 9000)) for seed, name in enumerate("ab"))
    (remote / "in/a.gz").write_bytes(gzip.compress(later.read_bytes()))
    (remote / "in/b").write_bytes(earlier.read_bytes())

    there, here = (api.run_stream(BY_KEY, each, window="1m") for each in (str(remote / "in/*"), [later, earlier]))

    assert there.records == here.records != []
    assert [(bad.line, bad.cause) for bad in there.rejects] == [(bad.line, bad.cause) for bad in here.rejects]
    assert there.rejects[0].source == str(remote / "in/a.gz")


def test_the_command_reads_a_remote_file_once_and_keeps_no_offset_in_it(tailrace, s3):
    (s3 / "a").write_bytes(b'{"k": "a", "t": 0}')
    words = ["stream", tailrace.write("s.js", BY_KEY), f"{s3}a"]

    assert tailrace(*words).stdout == '{"key":"a","value":1}\n'
    assert "is named twice" in tailrace(*words, f"{s3}*", status=2).stderr
    assert "no such file" in tailrace(*words, f"{s3}b", status=2).stderr
    assert "cannot keep a place" in tailrace(*words, "--state", "state", status=2).stderr
