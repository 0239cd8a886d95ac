"""Any bytes give records, rejects or an error that names the source."""

import codecs
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tailrace.errors import TailraceError
from tailrace.records.lines import decode
from tailrace.records.reader import Reader, ReadOptions
from tests.fuzzing import fuzz, soup

pytestmark = pytest.mark.slow

ENDS = (b"\n", b"\n", b"\n", b"\r\n", b"\r")
ODD = (b"\xff", b"\0", b"\xc3\xa9", b"\xe2\x80\xa8", codecs.BOM_UTF8, codecs.BOM_UTF16_LE, b"\\ud800", b"\x0c")
LOGS = soup(rb'{ } [ ] , : " \ {"a":1} {"a": },{ "k": 1 true at', b" ", b'{\n "a": 1\n}', *ENDS, *ODD)
TABLES = soup(b'a,b a;b , ; | " "" "," x 1 sep= sep=;', b"\t", b" ", *ENDS, *ODD)
ENCODINGS = st.sampled_from(["utf-8", "utf-8", "cp1252", "utf-16", "shift_jis"])


def outcome(data, step, options):
    """The records, with a restart after each read. Each must be one JSON object in UTF-8 on a line of its own."""
    saved, chunks = None, []
    try:
        for start in range(0, len(data), step):
            reader = Reader("in", options, saved)
            chunks += reader.read(data[start : start + step])
            saved = reader.save()
        batches = [decode(chunk) for chunk in chunks + Reader("in", options, saved).finish()]
    except TailraceError as error:
        assert str(error).startswith("in:")
        return None
    records = [pair for batch in batches for pair in zip(batch.lines, batch.data.split(b"\n")[:-1], strict=True)]
    parsed = [(line, json.loads(text.decode())) for line, text in records]
    assert all(isinstance(record, dict) for _, record in parsed)
    return parsed, [reject.line for batch in batches for reject in batch.rejects]


@fuzz(600)
@given(LOGS, st.integers(1, 9), st.sampled_from(["auto", "json", "text"]), ENCODINGS, st.booleans())
def test_any_log_reads_the_same_in_small_reads_as_whole(data, step, format, encoding, is_multiline):
    options = ReadOptions(format, encoding, re.compile("^[a{]") if is_multiline else None)
    assert outcome(data, step, options) == outcome(data, 1 << 20, options)


@fuzz(600)
@given(st.sampled_from([b"", b"a,b\n"]), TABLES, st.integers(1, 9), ENCODINGS)
def test_any_table_reads_the_same_in_small_reads_as_whole(header, rows, step, encoding):
    options = ReadOptions("csv", encoding, names=("A",))
    assert outcome(header + rows, step, options) == outcome(header + rows, 1 << 20, options)
