import bz2
import csv
import gzip
import io
import json
import lzma
import random
import sys
from datetime import UTC, datetime
from decimal import Decimal

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tailrace.collect.readers.tables import CsvBlock, cut_blocks
from tailrace.records.builder import BatchBuilder
from tailrace.records.formats import zstd
from tailrace.records.rows import RowParser
from tailrace.records.table import Layout
from tests.collect.site import lines
from tests.support import json_lines

pytestmark = pytest.mark.usefixtures("shared_worker")

COLUMNS = {"n": {"type": "int"}, "s": "s"}
RECORDS = [{"n": n, "s": f"text {n}"} for n in range(3000)]
SCHEMA = {"type": "record", "name": "R", "fields": [{"name": "n", "type": "long"}, {"name": "s", "type": "string"}]}
PACKERS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zst": zstd.compress}


def as_avro(records, codec="null", schema=SCHEMA):
    fastavro.writer(file := io.BytesIO(), schema, records, codec=codec, sync_marker=b"s" * 16)
    return file.getvalue()


def as_parquet(records, **options):
    pq.write_table(pa.Table.from_pylist(records), file := io.BytesIO(), write_page_checksum=True, **options)
    return file.getvalue()


def as_csv(records, **dialect):
    csv.writer(file := io.StringIO(), **dialect).writerows([records[0], *(record.values() for record in records)])
    return file.getvalue().encode()


def read_each(site, files, columns=COLUMNS, settings=None, **options):
    for name, data in files.items():
        site.write(name, data)
    streams = {name: {"path": name, "columns": columns} | (settings or {}) for name in files}
    return site.run(streams, format="json", **options)


def test_every_format_in_every_compression_gives_the_same_rows(site):
    plain = {"json": lines(*RECORDS).encode(), "csv": as_csv(RECORDS), "avro": as_avro(RECORDS)}
    plain["parquet"] = as_parquet(RECORDS)
    files = {f"a.{kind}": data for kind, data in plain.items()}
    files |= {f"a.{kind}.{suffix}": pack(data) for kind, data in plain.items() for suffix, pack in PACKERS.items()}
    files |= {codec: as_avro(RECORDS, codec) for codec in ("deflate", "snappy", "zstandard", "bzip2", "xz")}
    files |= {"no-suffix": plain["parquet"], "array.json": json.dumps(RECORDS, indent=2)}
    files["windows.json"] = "\ufeff" + lines(*RECORDS).replace("\n", "\r\n\r\n").rstrip()
    read_each(site, files)
    assert {name for name in files if site.rows(name) != RECORDS} == set()


def test_two_gzip_files_joined_give_all_rows(site):
    read_each(site, {"a.gz": gzip.compress(lines(*RECORDS[:5]).encode()) + gzip.compress(lines(*RECORDS[5:]).encode())})
    assert site.rows("a.gz") == RECORDS


def test_a_truncated_or_bit_flipped_file_fails_by_name(site):
    text = lines(*RECORDS).encode()
    whole = {f"json.{suffix}": pack(text) for suffix, pack in PACKERS.items() if suffix != "zst"}
    whole["json.zst"] = zstd.compress(text, options={zstd.CompressionParameter.checksum_flag: 1})
    whole |= {"csv.gz": gzip.compress(as_csv(RECORDS)), "parquet": as_parquet(RECORDS)}
    whole |= {"snappy.avro": as_avro(RECORDS, "snappy"), "few.avro": as_avro(RECORDS[:90], "snappy")}
    whole |= {"xz.avro": as_avro(RECORDS, "xz"), "joined.gz": gzip.compress(text) * 2}
    files = {"empty.avro": b"", "empty.parquet": b"", "plain.avro": as_avro(RECORDS)[:-100]}
    for name, data in whole.items():
        middle = len(data) // 2 + 40
        files[f"flipped.{name}"] = data[:middle] + bytes([data[middle] ^ 4]) + data[middle + 1 :]
        files |= {f"short.{name}": data[:-10], f"half.{name}": data[:middle]}
    results = read_each(site, files)
    for name in files:
        assert f"{site.folder / name}: " in results[name].error
        assert "damaged" in results[name].error


def test_no_flipped_bit_in_an_avro_file_crashes_or_changes_a_row(site):
    rng, data = random.Random(1), as_avro(RECORDS[:300], "snappy")
    body = data.index(b"s" * 16)
    files = {}
    for place in [*range(body, body + 24), *rng.sample(range(body, len(data)), 30)]:
        files[f"{place}.avro"] = data[:place] + bytes([data[place] ^ 1 << rng.randrange(8)]) + data[place + 1 :]
    for name, result in read_each(site, files).items():
        assert name in result.error if result.error else site.rows(name) == RECORDS[:300]


def test_broken_lines_are_rejects_with_file_and_line(site):
    text = lines('{"n":1}', '{"n":2}TRAILER', '{"n":', '{"n":3}', '{"n":4}{"n":5}', '{"n":', "6}", "plain", "")
    read_each(site, {"a.json": text + '{"n":7}'})
    assert site.values("a.json", "n") == [1, 3, 4, 5, 7]
    places = [(reject["source"], reject["line"]) for reject in site.rejects("a.json")]
    assert places == [(str(site.folder / "a.json"), line) for line in (2, 3, 6, 7, 8)]
    assert site.rejects("a.json")[0]["text"] == '{"n":2}TRAILER'


def test_a_line_over_the_limit_is_one_reject(site):
    read_each(site, {"a.json": lines({"n": 1}, {"n": 2, "s": "x" * (17 << 20)}, {"n": 3})})
    assert site.values("a.json", "n") == [1, 3]
    assert [(reject["line"], "limit" in reject["cause"]) for reject in site.rejects("a.json")] == [(2, True)]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.json", "a.json.gz", "a.csv", "a.csv.gz", "a.avro", "a.parquet"])
def test_a_file_that_workers_share_keeps_its_order_and_its_rejects_lines(site, name):
    rng, count, bad = random.Random(2), 40_000, (3, 20_000, 39_999)
    padding = [rng.randbytes(250).hex() + '",\n' * (n % 2) for n in range(count)]
    records = [{"n": "x" if n in bad else str(n), "s": padding[n]} for n in range(count)]
    schema = SCHEMA | {"fields": [{"name": field, "type": "string"} for field in "ns"]}
    data = {
        "json": lambda: lines(*records).encode(),
        "csv": lambda: as_csv(records),
        "avro": lambda: as_avro(records, schema=schema),
        "parquet": lambda: as_parquet(records, row_group_size=5000),
    }[name.split(".")[1]]()
    read_each(site, {name: gzip.compress(data, 1) if name.endswith("gz") else data}, workers=2)
    assert site.rows(name) == [{"n": n, "s": padding[n]} for n in range(count) if n not in bad]
    assert [reject["line"] for reject in site.rejects(name)] == [n + (2 + n // 2 if "csv" in name else 1) for n in bad]


def test_a_folder_is_read_whole_but_for_its_markers(site):
    for n in range(700):
        site.write(f"logs/{n // 100}/{n:03}.json", lines({"n": "x" if n == 650 else n}))
    site.write("logs/_SUCCESS", "done")
    site.write("logs/.part.crc", "crc")
    site.run(
        {"S": {"path": ["absent/{yyyy}", "logs", "collection.yaml"], "columns": COLUMNS}}, format="json", workers=2
    )
    assert site.values("S", "n") == [n for n in range(700) if n != 650]
    assert [(reject["source"], reject["line"]) for reject in site.rejects("S")] == [
        (f"{site.folder}/logs/6/650.json", 1)
    ]


@pytest.mark.parametrize("records", [RECORDS[:3], RECORDS * 2], ids=["small", "large"])
def test_a_table_as_people_save_it_gives_the_rows_of_a_clean_one(site, records):
    clean = as_csv(records, lineterminator="\n")
    files = {
        "semicolons.csv": as_csv(records, delimiter=";"),
        "tabs.tsv": as_csv(records, delimiter="\t"),
        "quoted.csv": as_csv(records, quoting=csv.QUOTE_ALL),
        "title.csv": b"\xef\xbb\xbfExport of 12 April\n\n" + clean,
        "case.CSV": clean.replace(b"n,s", b" N , S", 1),
        "blank-rows.csv": clean.replace(b"\n1,", b"\n\n,\n1,"),
        "empty-row.csv": clean.replace(b"\n1,", b"\n,\n1,"),
        "spaced.csv": clean.replace(b",", b", "),
        "mac.csv": clean.replace(b"\n", b"\r"),
        "unended.csv": clean.rstrip(),
    }
    read_each(site, files)
    assert {name for name in files if site.rows(name) != records} == set()


@pytest.mark.slow
def test_a_large_table_with_a_broken_row_rejects_only_that_row(site):
    faults = {"short.csv": b"7", "long.csv": b"7,a,b", "open.csv": b'7,"a', "stray.csv": b'7,"a"b'}
    clean = as_csv(RECORDS * 30)
    read_each(site, {name: clean.replace(b"\n7,text 7", b"\n" + row, 1) for name, row in faults.items()})
    for name in faults:
        assert site.rows(name) == RECORDS[:7] + RECORDS[8:] + RECORDS * 29
        assert [reject["line"] for reject in site.rejects(name)] == [9]


def test_a_table_without_a_header_may_have_more_fields_but_not_fewer(site):
    rows = [f"{n},text {n}" + ",more" * (n % 3) for n in range(5000)]
    files = {"small": lines(*rows[:9], "9"), "large": lines(*rows), "short": lines("9", *rows)}
    files["gaps"] = lines("", *rows[:9], "", "x,y", " , ", *rows[9:])
    read_each(site, files, {"n": {"from": 0, "type": "int"}, "s": 1}, {"header": False})
    assert [len(site.rows(name)) for name in files] == [9, 5000, 5000, 5000]
    assert [[reject["line"] for reject in site.rejects(name)] for name in files] == [[10], [], [1], [12]]
    assert site.rows("large")[:3000] == RECORDS


@pytest.mark.slow
def test_a_quote_inside_a_value_does_not_confuse_the_cutting_of_a_large_table(site):
    text = lines("n,s", '0,a 5" disk', *(f"{n},{'x' * 900}" for n in range(1, 40_000)))
    files = {"a.csv": text, "a.csv.gz": gzip.compress(text.encode(), 1)}
    read_each(site, files, {"n": {"type": "int"}, "s": {"extract": "^.{0,4}"}})
    for name in files:
        assert site.rows(name) == [{"n": n, "s": "xxxx" if n else 'a 5"'} for n in range(40_000)]


def test_small_files_of_mixed_formats_and_layouts_make_one_table(site):
    swapped = [{"s": record["s"], "n": str(record["n"])} for record in RECORDS]
    files = [("parquet", as_parquet(RECORDS[:2])), ("parquet", as_parquet([{"n": "x"}])), ("csv", as_csv(RECORDS[2:4]))]
    files += [("csv", as_csv(swapped[4:6])), ("avro", as_avro(RECORDS[6:8])), ("parquet", as_parquet(swapped[8:9]))]
    files += [("parquet", as_parquet([{"s": "", "n": "y"}, swapped[9]]))]
    for number, (suffix, data) in enumerate(files):
        site.write(f"in/{number}.{suffix}", data)
    site.write("in/_temporary/9.json", lines({"n": 99}))
    site.run({"S": {"path": "in/**/*.*", "columns": COLUMNS}}, format="json")
    assert site.rows("S") == RECORDS[:10]
    assert [reject["source"][-9:] for reject in site.rejects("S")] == ["1.parquet", "6.parquet"]


def test_a_header_without_a_wanted_field_is_named(site):
    result = read_each(site, {"a.csv": "n,sx\n1,a\n"})["a.csv"]
    assert result.error == f'{site.folder}/a.csv:1: the header has no "s" for the column "s". Did you mean "sx"?'


def test_a_declared_encoding_is_read_and_an_undeclared_one_is_named(site):
    files = {"a.csv": "n,s\n1,Dálith\n".encode("utf-16"), "a.json": '{"n":1,"s":"Dálith"}'.encode("utf-16")}
    read_each(site, files, settings={"encoding": "utf-16"})
    assert site.rows("a.csv") == site.rows("a.json") == [{"n": 1, "s": "Dálith"}]
    assert "b.csv:2: the table is not UTF-8" in read_each(site, {"b.csv": b"n,s\n1,D\xe1lith\n"})["b.csv"].error


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS allows no such name")
def test_a_file_whose_name_is_not_text_is_named(site):
    site.write("in/caf\udce9.json", lines({"n": 1}))
    assert r"caf\xe9.json: the name is not UTF-8" in site.run({"S": {"path": "in", "columns": COLUMNS}})["S"].error


def test_plain_text_lines_are_messages(site):
    columns = {"ms": {"from": "message", "extract": r"(\d+) ms", "type": "int"}}
    read_each(site, {"a.log": "took 5 ms\n{took 6 ms\n"}, columns, {"format": "text"})
    assert site.values("a.log", "ms") == [5, 6]


def test_parquet_gives_nested_and_logical_values(site):
    record = {"a": {"b": 1}, "t": datetime(2017, 4, 12, 10, tzinfo=UTC), "f": 0.1}
    files = {"flat.parquet": as_parquet([record]), "mixed.parquet": as_parquet([record | {"l": [Decimal("1.50")]}])}
    read_each(
        site, files, {"b": {"from": "a.b", "type": "int"}, "t": {"type": "time"}, "f": {"type": "float"}, "l": "l"}
    )
    assert site.rows("flat.parquet") == [{"b": 1, "t": "2017-04-12T10:00:00Z", "f": 0.1, "l": None}]
    assert site.rows("mixed.parquet") == [{"b": 1, "t": "2017-04-12T10:00:00Z", "f": 0.1, "l": "[1.50]"}]


@pytest.mark.slow
def test_every_real_avro_file_is_read(site, shared_data):
    expected, streams = {}, {}
    for path in (shared_data / "avro").glob("*.avro"):
        with path.open("rb") as file:
            expected[path.name] = list(fastavro.reader(file))
        streams[path.name] = {"path": str(path), "columns": {name: [name] for name in expected[path.name][0]}}
    site.run(streams, format="json")
    for name, records in expected.items():
        for record, row in zip(records, site.rows(name), strict=True):
            assert [value is None for value in row.values()] == [value is None for value in record.values()]
            for field, value in record.items():
                if type(value) is float and float(row[field]) != value:  # fastavro widens a 32-bit float
                    assert pa.scalar(float(row[field]), pa.float32()).as_py() == value
                elif type(value) in (str, int, float, Decimal):
                    assert type(value)(row[field]) == value
    weather = json_lines((shared_data / "avro/weather.json").read_text())
    for name in ("weather", "weather-deflate", "weather-snappy", "weather-zstd"):
        assert site.rows(f"{name}.avro") == [{key: str(value) for key, value in row.items()} for row in weather]


def test_every_real_csv_file_gives_its_answer(site, shared_data):
    answers = {path.stem: json.loads(path.read_text()) for path in (shared_data / "csv/json").iterdir()}
    for name in answers:
        data = (shared_data / f"csv/csvs/{name}.csv").read_bytes().replace(b"\r\n", b"\n")  # as Git may have left it
        site.write(f"{name}.csv", data.replace(b"\n", b"\r\n") if name.endswith("crlf") else data)
    streams = {name: {"path": f"{name}.csv", "columns": dict.fromkeys(rows[0])} for name, rows in answers.items()}
    site.run(streams, format="json")
    assert {name: site.rows(name) for name in answers} == answers


def test_every_valid_json_value_is_read(site, shared_data):
    documents = [path.read_bytes() for path in sorted((shared_data / "json").glob("y_*"))]
    text = b"".join(b'{"s":[%s]}\n' % document.replace(b"\n", b" ") for document in documents)
    read_each(site, {"a.json": text})
    assert list(map(json.loads, site.values("a.json", "s"))) == [[json.loads(document)] for document in documents]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz"])
@pytest.mark.parametrize("comma", [",", ", "])
def test_an_inch_mark_does_not_turn_the_lines_of_a_cell_into_rows(site, name, comma):
    cell = f'"l1\n7,inner\n8,inner\n9,{"x" * 1000}"'
    data = lines(f"n{comma}s", f'0{comma}5" disk', *(f"{n}{comma}{cell}" for n in range(1, 18_000))).encode()
    read_each(site, {name: gzip.compress(data, 1) if name.endswith("gz") else data}, {"n": {"type": "int"}})
    assert site.values(name, "n") == list(range(18_000))
    assert site.rejects(name) == []


@pytest.mark.parametrize("layout", [Layout(",", ["a", "b"], 0), Layout("§", ["a", "b"], 0, is_spaced=True)])
def test_any_table_has_the_same_rows_wherever_it_is_cut(layout):
    def parsed(blocks):
        out = BatchBuilder("t")
        for block in blocks:
            RowParser((), 1, layout).parse(block + b"\n", out, final=True, quiet=True)
        batch = out.build()
        return batch.data, [reject.text for reject in batch.rejects]

    rng, marks = random.Random(6), ['"', '"', "x", "°", " ", layout.delimiter, layout.delimiter, "\n", "\r\n", "\r"]
    for _ in range(3000):
        data = "".join(rng.choices(marks, k=40)).encode()
        blocks = cut_blocks(io.BytesIO(data), CsvBlock("t", layout, 1, b""), rng.randint(1, 20))
        assert parsed(block.data for block in blocks) == parsed([data])


@pytest.mark.parametrize("start", ["x^", "x\x01", "x\u0680", "\ufeff"])
def test_a_large_table_may_start_with_any_text(site, start):
    read_each(site, {"a.csv": lines("s,n", f"{start},1", *["text,2"] * 9000)})
    assert site.rows("a.csv")[0] == {"n": 1, "s": start}


@pytest.mark.parametrize("count", [1, 9000])
def test_an_empty_cell_gives_way_to_the_next_field(site, count):
    columns = {"n": {"from": ["a", "b"], "type": "int"}, "s": ["a", "b"]}
    site.write("in/1.csv", lines("a,b", *[",500"] * count))
    site.write("in/2.json", lines({"a": "", "b": 500}))
    site.run({"S": {"path": "in", "columns": columns}}, format="json")
    assert site.rows("S") == [{"n": 500, "s": "500"}] * count + [{"n": 500, "s": ""}]


def test_a_float_is_spelled_the_same_by_every_reader(site):
    rng = random.Random(7)
    records = [{"f": rng.choice([1, rng.random()]) * 10.0 ** rng.randint(-30, 30)} for _ in range(300)]
    files = {}
    for kind, arrow in (("double", pa.float64()), ("float", pa.float32())):
        for name, more in ((kind, {}), (f"{kind}-nested", {"l": [1]})):
            fields = [
                {"name": "f", "type": kind},
                *({"name": "l", "type": {"type": "array", "items": "int"}},) * len(more),
            ]
            rows = [record | more for record in records]
            files[f"{name}.avro"] = as_avro(rows, schema=SCHEMA | {"fields": fields})
            table = pa.Table.from_pylist(rows).set_column(0, "f", pa.array([row["f"] for row in rows], arrow))
            pq.write_table(table, file := io.BytesIO())
            files[f"{name}.parquet"] = file.getvalue()
    read_each(site, files, {"f": "f", "l": "l"})
    for kind in ("double", "float"):
        assert len({tuple(site.values(name, "f")) for name in files if name.startswith(kind)}) == 1


def test_a_table_that_was_taken_for_json_is_told_its_setting(site):
    assert 'set "format: csv"' in read_each(site, {"a.txt": "n\ts\n1\ta\n"})["a.txt"].error
