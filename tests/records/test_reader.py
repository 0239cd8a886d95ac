import bz2
import csv
import gzip
import io
import json
import lzma
import re
import tracemalloc

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tailrace.errors import TailraceError
from tailrace.records.batch import MAX_RECORD_BYTES, Chunk
from tailrace.records.builder import BatchBuilder
from tailrace.records.formats import zstd
from tailrace.records.lines import LineParser
from tailrace.records.reader import Reader, ReadOptions, decode
from tailrace.records.splits import load, read_file, split_file
from tests.support import json_lines


def gather(chunks):
    batches = [decode(chunk) for chunk in chunks]
    records = [
        (line, record) for batch in batches for line, record in zip(batch.lines, json_lines(batch.data), strict=True)
    ]
    return records, [reject for batch in batches for reject in batch.rejects]


def read(data, step=None, source="in", cut_off=False, resume=False, **options):
    reader, chunks = Reader(source, ReadOptions(**options)), []
    for start in range(0, len(data), step or len(data) or 1):
        chunks += reader.feed(data[start : start + (step or len(data))])
        if resume:
            reader = Reader(source, ReadOptions(**options), reader.save())
    return gather(chunks + reader.finish(cut_off=cut_off))


def records_of(data, **options):
    records, rejects = read(data, **options)
    assert rejects == []
    return [record for _, record in records]


@pytest.mark.parametrize("step", [None, 1, 7])
@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"a\r\nbc", [{"message": "a"}, {"message": "bc"}]),
        (b'\xef\xbb\xbf{"a":"\xc3\xa9"}\r\n\r\n \n{}', [{"a": "é"}, {}]),
        (b'[{"a":1},{"a":[{"b":"]"}]}]', [{"a": 1}, {"a": [{"b": "]"}]}]),
        (b'[\n{"a":1},\n{"a":2}\n]\n{"a":3}\n', [{"a": 1}, {"a": 2}, {"a": 3}]),
        (b'{\n  "a": {\n    "b": true\n  }\n}\ndone\n', [{"a": {"b": True}}, {"message": "done"}]),
        (b'[]\n[\n]\n[][{"a":1}][{"a":2}]', [{"a": 1}, {"a": 2}]),
        (b"[INFO] up\n[1]\n{\n  port: 80\n}", [{"message": m} for m in ["[INFO] up", "[1]", "{", "  port: 80", "}"]]),
        (b"[][req-7] up\n[] [main] up", [{"message": "[][req-7] up"}, {"message": "[] [main] up"}]),
        (b'a\rb\r\n\r{"c":1}\r', [{"message": "a"}, {"message": "b"}, {"c": 1}]),
        (b'a\nGET /\r{"c":1}\n', [{"message": "a"}, {"message": 'GET /\r{"c":1}'}]),
        (b'{"a":1}{"a":"}{"} {"a":{}}\n{"a":4}', [{"a": 1}, {"a": "}{"}, {"a": {}}, {"a": 4}]),
        (b'\xef\xbb\xbf{"a":1}\n\xef\xbb\xbf{"a":2}\n\xef\xbb\xbfb', [{"a": 1}, {"a": 2}, {"message": "b"}]),
        *[
            ('\ufeff{"a":"é"}\r\n日本'.encode(encoding), [{"a": "é"}, {"message": "日本"}])
            for encoding in ("utf-16-le", "utf-16-be", "utf-32-le")
        ],
        (b"caf\xe9", [{"message": "caf\ufffd"}]),
    ],
)
def test_auto_reads_what_scripts_really_print(data, expected, step):
    assert records_of(data, step=step) == expected


def test_broken_lines_are_rejects_with_their_line():
    records, rejects = read(b'{"a":1}\n{"a":2}TRAILER\n{"a":\n{"a":3}\n')
    assert records == [(1, {"a": 1}), (4, {"a": 3})]
    assert [(reject.line, reject.text) for reject in rejects] == [(2, '{"a":2}TRAILER'), (3, '{"a":')]


def test_a_comma_after_a_line_is_named():
    assert "a comma ends the line" in read(b'{"a":1},\n')[1][0].cause


def test_objects_that_run_together_are_records_only_after_a_whole_one():
    records, rejects = read(b'{"a":1}{"a":2}{"a":\n{"a":[{"b":1}{"b":2}{"b":3}]}\n')
    assert records == [(1, {"a": 1}), (1, {"a": 2})]
    assert [reject.text for reject in rejects] == ['{"a":', '{"a":[{"b":1}{"b":2}{"b":3}]}']


@pytest.mark.slow
def test_a_line_of_objects_that_run_together_may_be_longer_than_one_record():
    objects = [{"n": n, "pad": "x" * 100_000} for n in range(400)]
    assert records_of("".join(map(json.dumps, objects)).encode(), step=4 << 20) == objects


def test_a_cut_document_does_not_swallow_the_next():
    records, rejects = read(b'{\n "a": 1,\n{\n "b": 2\n}\n[{"c":3},4,{"d":\nplain\n')
    assert records == [(3, {"b": 2}), (6, {"c": 3}), (7, {"message": "plain"})]
    assert [reject.text for reject in rejects] == ['{\n "a": 1,', "4", '{"d":']


def test_json_and_text_formats_guess_nothing():
    assert records_of(b'{"a":1}\n[]', format="text") == [{"message": '{"a":1}'}, {"message": "[]"}]
    assert [reject.line for reject in read(b'{"a":1}\nhello\n3', format="json")[1]] == [2, 3]


def test_the_unfinished_line_of_a_stopped_source_is_a_reject():
    records, [reject] = read(b"a\nb", cut_off=True)
    assert (records, reject.line, reject.text) == ([(1, {"message": "a"})], 2, "b")


def test_lines_with_bytes_that_are_not_text_are_counted():
    [chunk] = Reader("in", ReadOptions()).feed(b'{"a":"\xff"}\nfine\n\xff\n')
    assert decode(chunk).repaired == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("start", "end"), [(b'{"a":1}\n', b'\n{"b":2}\n'), (b'[{"a":1},{"x":"', b'"},{"b":2}]')], ids=["line", "member"]
)
def test_a_record_over_the_limit_costs_only_itself_and_bounded_memory(start, end):
    reader, block = Reader("in", ReadOptions()), b"x" * (4 << 20)
    tracemalloc.start()
    chunks = [chunk for data in [start, *[block] * 50, end] for chunk in reader.feed(data)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    records, [reject] = gather(chunks + reader.finish())
    assert [record for _, record in records] == [{"a": 1}, {"b": 2}]
    assert "16 MB" in reject.cause
    assert peak < 6 * MAX_RECORD_BYTES


@pytest.mark.parametrize(("depth", "is_kept"), [(200, True), (201, False), (100_000, False)])
def test_nesting_is_limited_to_200_levels(depth, is_kept):
    records, rejects = read(b'{"a":%s%s}\n' % (b"[" * (depth - 1), b"]" * (depth - 1)))
    assert (len(records), ["200 levels" in reject.cause for reject in rejects]) == ((1, []) if is_kept else (0, [True]))


def test_brackets_inside_strings_are_no_nesting():
    record = {"a": ['\\"' + "[{" * 300, "\\", "[" * 300], "b": [{}] * 300}
    assert records_of(json.dumps(record).encode()) == [record]


def test_multiline_json_is_stored_on_one_line():
    assert records_of(b'{\n"a":1}\n', multiline=re.compile("^x")) == [{"a": 1}]


def test_multiline_joins_a_trace_to_its_first_line():
    log = b'2027-01 boom\r\n\tat a\r\n\r\nCaused by: b\r\n\r\n{"a":1}\r\n2027-02 fine'
    expected = [{"message": "2027-01 boom\n\tat a\n\nCaused by: b"}, {"a": 1}, {"message": "2027-02 fine"}]
    assert records_of(log, step=3, resume=True, multiline=re.compile(r"^\d{4}-")) == expected


def test_a_resumed_reader_follows_changed_settings_and_loses_nothing():
    before = Reader("in", ReadOptions(multiline=re.compile("^a")))
    assert before.feed(b"a1\nb1\nc") == []
    after = Reader("in", ReadOptions(), before.save())
    records, _ = gather(after.feed(b"1\n"))
    assert records == [(1, {"message": "a1"}), (2, {"message": "b1"}), (3, {"message": "c1"})]


def test_other_encodings_are_read_across_reads_and_restarts():
    assert records_of("é\n日本".encode("utf-16"), step=3, resume=True, encoding="utf-16") == [
        {"message": "é"},
        {"message": "日本"},
    ]


OWNERS = [{"network": "10.1", "owner": " A, B "}, {"network": "10.2", "owner": "C"}]


@pytest.mark.parametrize(
    "table",
    [
        'network,owner\n10.1," A, B "\n10.2,C\n',
        "network;owner\r\n10.1; A, B \r\n10.2;C",
        "\ufeffsep=;\nnetwork;owner\n10.1; A, B \n10.2;C\n",
        "network\towner\r10.1\t A, B \r10.2\tC\r",
        'Owners, by network\n\nNETWORK, Owner\n10.1," A, B "\n,\n\n10.2,C\n',
        'Owners,,\nExported,2027-01-04,\n,,\nnetwork,owner,\n10.1," A, B ",\n10.2,C,\n',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(table):
    assert records_of(table.encode(), step=5, source="a.CSV", names=("network", "owner")) == OWNERS


def test_a_spreadsheets_unicode_text_needs_no_setting():
    assert records_of("a\tb\r\né\t日本\r\n".encode("utf-16"), step=3, resume=True, source="a.tsv") == [
        {"a": "é", "b": "日本"}
    ]


def test_a_space_after_each_separator_is_no_part_of_a_value():
    assert records_of(b'a, b, c\n1, "x, y", z \n', format="csv") == [{"a": "1", "b": "x, y", "c": "z "}]


def test_a_row_of_words_is_not_taken_for_the_header():
    assert records_of(b"host,note,\nweb,ok,x\n", format="csv") == [{"host": "web", "note": "ok", "column_3": "x"}]
    records, rejects = read(b"a,b\nx,y,z\np,q,r\ns,t\n", format="csv")
    assert (records, len(rejects)) == ([(4, {"a": "s", "b": "t"})], 2)


def test_a_pause_after_a_title_does_not_make_it_the_header():
    reader = Reader("in", ReadOptions("csv"))
    chunks = reader.feed(b"Daily report\nOwners, by network\n") + reader.flush()
    chunks += reader.feed(b"a,b,c\n1,2,3\n") + reader.flush()
    assert gather(chunks) == ([(4, {"a": "1", "b": "2", "c": "3"})], [])


def test_ragged_rows_and_open_quotes_are_rejects():
    records, rejects = read(b'a,b\n1,2,3\n4,5,6\n"7,8\n9,10\n', format="csv")
    assert records == [(5, {"a": "9", "b": "10"})]
    assert [reject.line for reject in rejects] == [2, 3, 4]


@pytest.mark.parametrize(
    ("table", "message"), [(b"a,b\n1,\xe9\n", r"in:2: .*encoding"), (b"a,a\n1,2\n", r'in:1: .*"a" 2 times')]
)
def test_a_table_that_cannot_be_trusted_is_an_error(table, message):
    with pytest.raises(TailraceError, match=message):
        read(table, format="csv")


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress, zstd.compress])
def test_compressed_files_are_read_whole_or_fail_by_name(tmp_path, compress):
    path = tmp_path / "log"
    path.write_bytes(compress(b"a\n") + compress(b"b\n"))
    assert len(gather(read_file(path, ReadOptions()))[0]) == 2
    path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(TailraceError, match=f"{path}: .*damaged"):
        list(read_file(path, ReadOptions()))


def test_public_csv_and_json_suites_read_right(shared_data):
    tables, documents = list(shared_data.glob("csv/csvs/*.csv")), list(shared_data.glob("json/*.json"))
    assert (len(tables), len(documents)) == (11, 95)
    for path in tables:
        answer = json.loads((shared_data / "csv/json" / f"{path.stem}.json").read_text())
        # Copies of this suite often lose their CRs on the way.
        table = re.sub(rb"\r?\n", b"\r\n", path.read_bytes()) if "crlf" in path.name else path.read_bytes()
        assert records_of(table, format="csv") == answer, path.name
    for path in documents:
        assert records_of(b'{\n"v":%s}' % path.read_bytes()) == [{"v": json.loads(path.read_bytes())}], path.name


FRAGMENTS = st.sampled_from(
    [b'{"a":1}', b'{"a":', b"{", b"}", b"[", b"]", b",", b'"k": ', b'"', b"\\", b"true", b"1", b" ", b"text", b"\xff"]
    + [b"\n"] * 6
    + [b"\r\n", b"\r", b"\xef\xbb\xbf", b'{\n"a":', b'[{"a":1}', b',{"a":[{},{}]}', b'{\n"a":1\n}\n']
)
MESSY = st.lists(FRAGMENTS, max_size=30).map(b"".join)


@pytest.mark.slow
@settings(max_examples=1500)
@given(MESSY, st.integers(1, 12), st.sampled_from(["auto", "json"]))
def test_the_result_does_not_depend_on_how_reads_are_cut(data, step, format):
    assert read(data, step, resume=True, format=format) == read(data, format=format)


@pytest.mark.slow
@settings(max_examples=500)
@given(MESSY, st.integers(1, 12), st.sampled_from([None, re.compile("^t")]), st.sampled_from(["auto", "text"]))
def test_reading_gives_what_feeding_and_decoding_gives(data, step, multiline, format):
    reader = Reader("in", ReadOptions(format, multiline=multiline))
    chunks = [batch for start in range(0, len(data), step) for batch in reader.read(data[start : start + step])]
    assert gather(chunks + reader.finish()) == read(data, format=format, multiline=multiline)


@pytest.mark.slow
@settings(max_examples=1000)
@given(MESSY, st.sampled_from(["auto", "json", "text"]))
def test_the_bulk_paths_agree_with_the_line_by_line_one(data, format):
    out = BatchBuilder("in")
    LineParser(format).parse(data + b"\n", out, final=True, quiet=True)
    assert gather([Chunk("in", data + b"\n", 1, format)]) == gather([out.build()])


@pytest.mark.slow
@settings(max_examples=500)
@given(data=MESSY, size=st.integers(1, 20))
def test_splits_give_what_the_whole_file_gives(tmp_path, data, size):
    path, options = tmp_path / "log", ReadOptions()
    path.write_bytes(data)
    assume((splits := split_file(path, options, size)) is not None)
    parts = gather(load(split, "auto") for split in splits)
    whole = gather(read_file(path, options))
    assert [record for _, record in parts[0]] == [record for _, record in whole[0]]
    assert [reject.text for reject in parts[1]] == [reject.text for reject in whole[1]]


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


@given(st.lists(st.dictionaries(st.text(), VALUES, max_size=3)), st.sampled_from([None, 0, 2]), st.integers(1, 40))
def test_any_array_of_objects_gives_its_members(objects, indent, step):
    data = json.dumps(objects, indent=indent, ensure_ascii=False).encode()
    assert records_of(data) == objects
    assert read(data, step) == read(data)


@given(st.lists(st.tuples(st.integers().map(str), st.text(st.sampled_from('ab ",;\n\té'))), min_size=1))
def test_any_table_that_csv_writes_is_read_back(rows):
    table = io.StringIO()
    csv.writer(table).writerows([("id", "note"), *rows])
    assert records_of(table.getvalue().encode(), format="csv") == [{"id": id, "note": note} for id, note in rows]


@pytest.mark.parametrize("name", ["d.csv.1", "logs-1/d.CSV.12.gz", "d.tsv-20260131", "d.csv_2026-01-31T10:00.zst"])
def test_a_rotated_table_is_still_a_table(name):
    reader = Reader(name, ReadOptions())
    assert gather(reader.feed(b"a,b\n1,2\n") + reader.finish()) == ([(2, {"a": "1", "b": "2"})], [])


@pytest.mark.parametrize("name", ["d.csv.log", "d.csv.1.log", "d.csv/1", "d.csv.1/log.2"])
def test_csv_elsewhere_in_a_path_makes_no_table(name):
    assert ReadOptions().format_of(name) == "auto"


def test_a_rotated_table_that_was_begun_as_lines_loses_no_line_to_a_header():
    earlier = Reader("d", ReadOptions())
    earlier.feed(b"a,b\n1,2\n")
    reader = Reader("d.csv.1", ReadOptions(), earlier.save())
    assert gather(reader.feed(b"3,4\n") + reader.finish()) == ([(3, {"message": "3,4"})], [])
