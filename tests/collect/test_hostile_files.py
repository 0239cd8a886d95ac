"""The parsers of collect/readers on files that were mangled, or that decompress to far more than their size."""

import csv
import gzip
import io
import random
import subprocess
import sys
import zlib

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tailrace.collect.operators.columns import apply_columns
from tailrace.collect.plan import plan_collection
from tailrace.collect.readers import tables
from tailrace.collect.readers.splits import read_parts
from tailrace.config.document import load_document
from tailrace.errors import TailraceError
from tailrace.records.batch import Reject
from tailrace.records.formats import zstd
from tests.collect.site import lines
from tests.collect.test_reading import COLUMNS, RECORDS, SCHEMA, as_avro, as_csv, as_parquet

SAMPLES = {
    "a.json": lambda: lines(*RECORDS[:20]).encode(),
    "a.csv": lambda: as_csv(RECORDS[:20], quoting=csv.QUOTE_NONNUMERIC),
    "a.json.gz": lambda: gzip.compress(lines(*RECORDS[:20]).encode(), mtime=0),
    "a.avro": lambda: as_avro(RECORDS[:120]),
    "deflate.avro": lambda: as_avro(RECORDS[:120], "deflate"),
    "a.parquet": lambda: as_parquet(RECORDS[:20]),
}
SPLICES = [
    b'"',
    b",",
    b"\n",
    b"\r",
    b"\r\n",
    b"{",
    b"}",
    b"[",
    b"\\",
    b" ",
    b"\0",
    b"\xff",
    b"\xef\xbb\xbf",
    b"\xfe" * 9,
]


@pytest.fixture
def read(site):
    site.declare({"S": {"path": "unused", "columns": COLUMNS}})
    table = plan_collection(load_document(site.spec)).streams["S"]

    def read(name, data):
        rows, rejects = [], []
        for item in read_parts([site.write(name, data)], table, pytest.fail):
            if isinstance(item, Reject):
                rejects.append(item)
                continue
            frame, causes, _ = apply_columns(item, table)
            rows += [row for index, row in enumerate(frame.rows()) if index not in causes]
            rejects += [item.reject(index, cause) for index, cause in causes.items()]
        return rows, sorted(reject.line for reject in rejects)

    return read


def mangled(data, rng):
    for _ in range(rng.randint(1, 4)):
        index = rng.randrange(len(data))
        data = data[:index] + rng.choice([*SPLICES, rng.randbytes(1), b""]) + data[index + rng.choice([0, 1, 1, 7]) :]
    return data


@pytest.mark.slow
@pytest.mark.parametrize("name", SAMPLES)
def test_a_mangled_file_gives_rows_and_rejects_or_an_error_that_names_it(read, name, capfd):
    rng, data, noticed = random.Random(name), SAMPLES[name](), 0
    for _ in range(300):
        try:
            noticed += bool(read(name, mangled(data, rng))[1])
        except TailraceError as error:
            assert name in str(error)
            noticed += 1
    assert noticed > 100
    assert capfd.readouterr().err == ""


@pytest.mark.slow
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_the_native_table_parser_agrees_with_the_general_one(read, monkeypatch, quoting):
    rng = random.Random(quoting)
    header, _, body = as_csv(RECORDS[:6], quoting=quoting).partition(b"\n")
    for _ in range(500):
        data, results = header + b"\n" + mangled(body, rng), []
        for min_bytes in (1, 1 << 30):
            monkeypatch.setattr(tables, "_MIN_NATIVE_BYTES", min_bytes)
            try:
                results.append(read("a.csv", data))
            except TailraceError as error:
                results.append(str(error))
        assert results[0] == results[1], data


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.json"])
def test_a_byte_order_mark_declares_the_encoding(read, name, encoding):
    text = lines({"n": 1, "s": "é"}) if name.endswith("json") else "n\ts\r\n1\té\r\n"
    data = ("\ufeff" * encoding.endswith("be") + text).encode(encoding)
    assert read(name, gzip.compress(data) if name.endswith("gz") else data) == ([(1, "é")], [])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz"])
def test_a_row_over_the_limit_is_one_reject_and_no_part_of_it_is_a_row(site, name):
    data = lines("a,b", "1,x", "2," + "x" * (25 << 20) + ",y", "3,x", "4").encode()
    site.write(name, gzip.compress(data, 1) if name.endswith("gz") else data)
    site.run({"S": {"path": name, "columns": {"a": "a", "b": "b"}}})
    assert (site.values("S", "a"), [reject["line"] for reject in site.rejects("S")]) == (["1", "3"], [3, 5])


def repeated(value):
    """Many rows of one value, behind many of none."""
    return pa.DictionaryArray.from_arrays(pa.array([None] * 2000 + [0] * 400, pa.int32()), [value])


REPEATS = {
    "text": (repeated, False),
    "category": (repeated, True),
    "nested": (lambda value: pa.StructArray.from_arrays([repeated(value)], ["a"]), False),
    "list": (lambda value: pa.ListArray.from_arrays([2000] * 2000 + list(range(2000, 2401)), repeated(value)), False),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", REPEATS)
def test_a_long_value_that_parquet_stores_once_is_decoded_for_a_few_rows_at_a_time(site, kind):
    make, keeps_types = REPEATS[kind]
    rows = pa.table({"s": make("x" * (1 << 20))})
    pq.write_table(rows, site.folder / "a.parquet", store_schema=keeps_types, dictionary_pagesize_limit=2 << 20)
    site.declare({"S": {"path": "a.parquet", "columns": {"s": "s"}}})
    table = plan_collection(load_document(site.spec)).streams["S"]
    counts = [records.count for records in read_parts([site.folder / "a.parquet"], table, pytest.fail)]
    assert sum(counts) == rows.num_rows
    assert max(counts) < 256


def avro_of(codec, count, bodies):
    file = io.BytesIO(as_avro([], codec))
    file.seek(0, io.SEEK_END)
    for body in bodies:
        for number in (count, len(body)):
            fastavro.schemaless_writer(file, "long", number)
        file.write(body + b"s" * 16)
    return file.getvalue()


def wide_record(size):
    fastavro.schemaless_writer(file := io.BytesIO(), SCHEMA, {"n": 1, "s": "x" * size})
    return file.getvalue()


def zeros(compressor, megabytes):
    return b"".join(compressor.compress(bytes(1 << 20)) for _ in range(megabytes)) + compressor.flush()


BOMBS = {
    "deflate.avro": (lambda: avro_of("deflate", 1, [zeros(zlib.compressobj(1, wbits=-15), 300)]), "limit of 256 MB"),
    "zstd.avro": (lambda: avro_of("zstandard", 1, [zeros(zstd.ZstdCompressor(1), 2000)]), "limit of 256 MB"),
    "counted.avro": (lambda: avro_of("null", 10**15, [b""]), "more records than"),
    "blocks.avro": (lambda: avro_of("zstandard", 1, [zstd.compress(wide_record(8 << 20))] * 150), "published"),
    "line.json.zst": (lambda: zstd.compress(b"x" * (8 << 20)) * 150, "all 1 records were rejected"),
    "row.csv.zst": (
        lambda: zstd.compress(b'n,s\n1,"') + zstd.compress(b"x" * (8 << 20)) * 40,
        "all 1 records were rejected",
    ),
    "zeros.parquet.zst": (lambda: zeros(zstd.ZstdCompressor(1), 1000), "damaged"),
}
_COLLECT = """
import tailrace
try:
    print(tailrace.run_collection("collection.yaml", fout="out", workers=1)[0].status)
except tailrace.TailraceError as error:
    print(error)
"""
# A process's ru_maxrss starts at the peak of the process that started it, and pytest may be large. So a small process
# stands between the two, and reports only the peak of its descendants.
_MEASURE = """
import resource, subprocess, sys
subprocess.run([sys.executable, "-c", sys.argv[1]], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> (20 if sys.platform == "darwin" else 10))
"""


def output_and_peak_megabytes(code, folder):
    done = subprocess.run([sys.executable, "-c", _MEASURE, code], cwd=folder, stdout=subprocess.PIPE, check=True)
    *output, megabytes = done.stdout.decode().splitlines()
    return "\n".join(output), int(megabytes)


def test_the_measured_peak_is_the_commands_and_not_the_test_runners(tmp_path):
    ballast = b"x" * (200 << 20)
    _, megabytes = output_and_peak_megabytes("b'x' * int('50_000_000')", tmp_path)
    assert 47 < megabytes < 100 < len(ballast) >> 20


@pytest.mark.slow
@pytest.mark.parametrize("name", BOMBS)
def test_a_file_that_decompresses_to_a_thousand_times_its_size_stays_within_the_memory_limit(site, name):
    make, outcome = BOMBS[name]
    site.write(name, make())
    site.declare({"S": {"path": name, "columns": {"n": {"type": "int"}}}})
    output, megabytes = output_and_peak_megabytes(_COLLECT, site.folder)
    assert outcome in output
    assert megabytes < 800
