"""A bucket's cursor holds no text of its file, and reading goes on from it as if it did."""

import gzip
import re
import tarfile

import pytest

from tailrace.records.batch import MAX_RECORD_BYTES
from tailrace.records.reader import Reader, ReadOptions, decode
from tailrace.records.tracking.fingerprint import open_content
from tailrace.records.tracking.saved_text import with_text, without_text
from tailrace.store.reading import open_view
from tests.connectors.support import Bucket, append
from tests.records.tracking.support import run_inputs_once
from tests.store.keep_store import KEPT

MULTILINE = re.compile("^at ")
TEXTS = {
    "lines": ("a.log", None, 'secret é\n\0\0{"secret": "日本"}\nlast secret'),
    "multiline": ("a.log", MULTILINE, "at secret\n\n secret é\n\nat two\n secret\nat secret\n"),
    "document": ("a.log", None, '[\n {"secret": "é",\n "b": [1]}, {"secret": 2}\n]\n{\n "secret": 3\n}\n'),
    "table": ("a.csv", None, 'The secret\n\nSECRET;"secret é"\n1;"secret\nsecret"\n2;secret\n3;4\n'),
}


def outcome(batches):
    found = [decode(batch) for batch in batches]
    return b"".join(batch.data for batch in found), [reject.line for batch in found for reject in batch.rejects]


def resumed(path, options, reader, offset):
    saved, reference = without_text(reader.save())
    assert b"secret" not in saved
    if not reference:
        return saved
    with open_content(path) as content:
        content.seek(offset)
        saved, is_whole = with_text(saved, reference, content, options)
        assert (is_whole, content.offset) == (True, offset)
    return saved


@pytest.mark.parametrize("kind", TEXTS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gb18030"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_reader_is_the_same_again_from_any_offset(tmp_path, kind, encoding, line_end):
    name, multiline, text = TEXTS[kind]
    options = ReadOptions(
        encoding=encoding if encoding == "gb18030" else "utf-8", multiline=multiline, names=("sEcReT",)
    )
    data = text.replace("\n", line_end).encode(encoding)
    (path := tmp_path / name).write_bytes(data)
    for offset in range(4, len(data)):
        reader = Reader(name, options)
        reader.read(data[:offset])
        if kind == "table":
            reader.flush()
        assert resumed(path, options, reader, offset) == reader.save(), offset


@pytest.mark.parametrize(
    ("multiline", "start", "filler", "end"),
    [(None, b"{\n", b' "secret": 1,\n', b' "a": 1\n}\n'), (MULTILINE, b"at\n", b" secret\n", b"")],
)
def test_a_record_that_is_too_large_is_still_one_reject(tmp_path, multiline, start, filler, end):
    options, data = ReadOptions(multiline=multiline), start + filler * (MAX_RECORD_BYTES // len(filler) + 9)
    (path := tmp_path / "a.log.gz").write_bytes(gzip.compress(data + filler, 1))
    reader = Reader("a.log", options)
    reader.read(data)
    reader.read(filler)
    reader = Reader("a.log", options, resumed(path, options, reader, len(data + filler)))
    assert outcome([*reader.read(end + b'{"b":2}\n'), *reader.finish()]) == (b'{"b":2}\n', [1])


@pytest.fixture
def make_bucket(tailrace):
    return lambda name="logs", /, **settings: Bucket(tailrace, name, settings)


def cursors(name):
    with open_view(name) as view:
        return b"".join(view.metadata("input/file").values())


def test_a_bucket_stores_neither_a_header_nor_half_a_row_and_goes_on_with_both(make_bucket, tailrace):
    table, log = tailrace.write("a.csv", "secret,b\n1,2\n"), tailrace.write("a.log", '{"secret": "sec')
    bucket = make_bucket(inputs=[{"file": "a.*"}])
    run_inputs_once(bucket)
    assert b"secret" not in cursors("/logs")
    append(table, "3,4\n")
    append(log, 'ret"}\n')
    run_inputs_once(bucket)
    assert sorted(record["secret"] for record in bucket.stored()) == ["1", "3", "secret"]


def test_half_a_record_whose_file_is_gone_is_reported(make_bucket, tailrace):
    log = tailrace.write("a.log", '{"a": ')
    bucket = make_bucket(inputs=[{"file": "a.log"}])
    run_inputs_once(bucket)
    log.unlink()
    run_inputs_once(bucket)
    assert any("a.log was deleted, truncated or moved away" in message for message in bucket.messages("log"))


def test_an_earlier_formats_cursors_lose_their_text_at_the_next_start(make_bucket, tmp_path, monkeypatch):
    with tarfile.open(KEPT / "format-2.tar.gz") as archive:
        archive.extractall(tmp_path / "kept", filter="data")
    monkeypatch.setenv("TAILRACE_HOME", str(tmp_path / "kept/home"))
    assert b'"shop"' in cursors("/orders")
    run_inputs_once(make_bucket("orders", inputs=[{"file": "other.log"}]))
    assert b'"id"' not in cursors("/orders")
