import pytest

from tailrace import run_buckets
from tailrace.records.batch import Batch
from tailrace.records.fields import field_texts


def test_any_key_of_a_path_may_have_dots():
    data = b'{"a.b":{"c":1},"a":{}}\n{"a":{"b.c":2}}\n{"a":{"b":{"c":3}}}\n{"a.b.c":4}\n{"a.b":5}\n'
    assert field_texts(Batch("in", data, range(1, 6)), "a.b.c") == [b"1", b"2", b"3", b"4", None]


@pytest.mark.parametrize("stream", [{}, {"stream": {"script": "function enrich(r) { r.n = 1; return r; }"}}])
def test_time_field_reaches_inside_a_key_with_a_dot(tailrace, stream):
    tailrace.write("in.jsonl", '{"a.b":{"c":"2026-03-14T10:00:00Z"}}\n{"a":{"b.c":"2026-03-14T11:00:00Z"}}\n')
    run_buckets(tailrace.bucket(full_name="/t", inputs=[{"file": "in.jsonl"}], time_field="a.b.c", **stream), once=True)
    assert len(tailrace("cat", "/t", "--date", "2026-03-14").stdout.splitlines()) == 2
