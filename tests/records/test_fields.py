from tailrace.records.batch import Batch
from tailrace.records.fields import field_texts


def test_any_key_of_a_path_may_have_dots():
    data = b'{"a.b":{"c":1},"a":{}}\n{"a":{"b.c":2}}\n{"a":{"b":{"c":3}}}\n{"a.b.c":4}\n{"a.b":5}\n'
    assert field_texts(Batch("in", data, range(1, 6)), "a.b.c") == [b"1", b"2", b"3", b"4", None]
