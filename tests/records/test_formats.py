"""Wherever bytes come in, a format is either read rightly or refused with its name."""

import bz2
import gzip
import io
import lzma
import random
import struct
import tarfile
import zipfile

import pytest

from tailrace.collect.operators.columns import apply_columns
from tailrace.collect.plan import plan_collection
from tailrace.collect.readers.splits import read_parts
from tailrace.config.document import load_document
from tailrace.errors import TailraceError
from tailrace.records.formats import zstd
from tailrace.records.reader import Reader, ReadOptions
from tailrace.records.splits import load, read_file, split_file
from tailrace.stream.spark.splits import SplitReader, decode_split, plan_splits
from tests.collect.test_reading import as_avro, as_parquet
from tests.records.test_reader import gather, records_of
from tests.support import stored

RECORDS = [{"n": 1, "s": "a"}, {"n": 2, "s": "b"}]
FIRST, SECOND = b'{"n":1,"s":"a"}\n', b'{"n":2,"s":"b"}\n'
TEXT, HOLE = FIRST + SECOND, bytes(5000)


def pzstd(data):
    frame = zstd.compress(data)
    return struct.pack("<3I", 0x184D2A50, 4, len(frame)) + frame


def as_zip(data, others=()):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in {"a.json": data, **dict(others)}.items():
            archive.writestr(name, content)
    return file.getvalue()


def as_tar(data):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        member = tarfile.TarInfo("a.json")
        member.size = len(data)
        archive.addfile(member, io.BytesIO(data))
    return file.getvalue()


READABLE = {
    "gzip": gzip.compress(TEXT),
    "bzip2": bz2.compress(TEXT),
    "xz": lzma.compress(TEXT),
    "pzstd": pzstd(FIRST) + pzstd(SECOND),
    "pzstd.zst": pzstd(TEXT),
    "zstd-misnamed.gz": zstd.compress(TEXT),
    "plain-misnamed.gz": TEXT,
    "holes": HOLE + FIRST + HOLE + SECOND + HOLE,
    "holes.gz": gzip.compress(HOLE + TEXT),
}
ONLY_FOR_COLLECT = {
    "avro": (as_avro(RECORDS), "Avro"),
    "avro-misnamed.csv": (as_avro(RECORDS), "Avro"),
    "parquet": (as_parquet(RECORDS), "Parquet"),
    "parquet.gz": (gzip.compress(as_parquet(RECORDS)), "Parquet"),
}
UNREADABLE = {
    "zip": (as_zip(TEXT), "zip archive"),
    "spreadsheet.csv": (as_zip(TEXT, {"[Content_Types].xml": ""}), "spreadsheet"),
    "tar.gz": (gzip.compress(as_tar(TEXT)), "tar archive"),
    "twice.gz": (gzip.compress(gzip.compress(TEXT)), "compressed"),
    "random": (random.Random(0).randbytes(5000), "binary data"),
    "png": (b"\x89PNG\r\n\x1a\n" + TEXT, "an image"),
    "pdf": (b"%PDF-1.7\n" + TEXT, "a PDF document"),
    "elf": (b"\x7fELF" + bytes(5000), "a program"),
    "unmarked-utf-16": (TEXT.decode().encode("utf-16-le"), "set that encoding"),
    "zeroed.gz": (HOLE, "damaged"),
}
REFUSED = ONLY_FOR_COLLECT | UNREADABLE


@pytest.fixture
def collect(tailrace):
    spec = tailrace.write("c.yaml", "streams: {S: {path: unused, columns: {n: {type: int}, s: s}}}")
    table = plan_collection(load_document(spec)).streams["S"]
    return lambda path: [
        row for each in read_parts([path], table, pytest.fail) for row in apply_columns(each, table)[0].to_dicts()
    ]


def records_in(chunks):
    records, rejects = gather(chunks)
    assert rejects == []
    return [record for _, record in records]


@pytest.mark.parametrize("name", READABLE)
def test_every_file_reader_gives_the_same_records(tailrace, collect, name):
    path, options = tailrace.write(name, READABLE[name]), ReadOptions()
    assert records_in(read_file(path, options)) == collect(path) == RECORDS
    on_spark = plan_splits([(name, path, len(READABLE[name]))], options, 10)
    assert records_in(chunk for split in on_spark for chunk in SplitReader(split, options, 100)) == RECORDS
    if splits := split_file(path, options, 10):
        assert records_in(load(split, "auto") for split in splits) == RECORDS


@pytest.mark.parametrize("name", REFUSED)
def test_a_file_that_is_not_text_is_refused_and_never_split(tailrace, collect, name):
    data, cause = REFUSED[name]
    path = tailrace.write(name, data)
    assert split_file(path, ReadOptions(), 10) is None
    with pytest.raises(TailraceError, match=f"^{path}: .*{cause}"):
        list(read_file(path, ReadOptions()))
    if name in ONLY_FOR_COLLECT:
        assert collect(path) == RECORDS
    else:
        with pytest.raises(TailraceError, match=f"^{path}: .*{cause}"):
            collect(path)


def test_a_table_is_read_across_holes(tailrace, collect):
    path = tailrace.write("a.csv", bytes(300_000) + b"n,s\n1,a\n" + HOLE + b"2,b\n")
    assert collect(path) == RECORDS
    assert records_in(read_file(path, ReadOptions())) == [{"n": "1", "s": "a"}, {"n": "2", "s": "b"}]


def test_a_hole_may_be_larger_than_a_record():
    assert records_of(FIRST + bytes(20 << 20) + SECOND, step=1 << 20) == RECORDS


@pytest.mark.parametrize("line", ["PAR1 is up", "BZh91 is up", "PK is up", "Obj", "(", "a\0b", "\x1b[1ma\x1b[0m" * 99])
def test_text_that_only_resembles_a_binary_format_is_read(line):
    assert records_of(line.encode()) == records_of(line.encode(), step=1) == [{"message": line}]


@pytest.mark.parametrize("data", [READABLE["bzip2"], READABLE["pzstd"], ONLY_FOR_COLLECT["parquet"][0]], ids=len)
def test_a_pipe_or_a_post_is_refused_however_its_bytes_arrive(data):
    reader = Reader("in", ReadOptions())
    with pytest.raises(TailraceError, match=r"^in: the input is (compressed|Parquet)"):
        [reader.feed(bytes([byte])) for byte in data]


@pytest.mark.slow
def test_stream_reads_or_refuses_each_file_and_each_lookup_table(tailrace):
    files = READABLE | {name: data for name, (data, _) in REFUSED.items()}
    script = tailrace.write("a.js", "const enrich = (record) => record")
    done = tailrace("stream", script, *(tailrace.write(name, data) for name, data in files.items()), status=1)
    assert done.stdout.encode() == TEXT * len(READABLE)
    assert [name for name in REFUSED if f"/{name}: the " not in done.stderr] == []
    assert "the input is Parquet" in tailrace("stream", script, "--table", "t=parquet:n", status=2).stderr


@pytest.mark.slow
def test_followed_files_are_read_or_refused(tailrace):
    tailrace.write("logs/a", pzstd(TEXT))
    tailrace.write("logs/b", as_parquet(RECORDS))
    done = tailrace("run", "--once", tailrace.bucket(inputs={"file": "logs/*"}), status=1)
    assert (stored("/b"), "b: the input is Parquet" in done.stderr) == (RECORDS, True)


@pytest.mark.slow
def test_the_drop_folder_reads_containers_and_keeps_each_file_that_it_could_not_read_whole(tailrace, home):
    kept = {name: data for name, (data, _) in UNREADABLE.items()} | {"long": b'{"a":"' + b"x" * (2 << 20)}
    containers = {name: data for name, (data, _) in ONLY_FOR_COLLECT.items()}
    containers |= {name: kept.pop(name) for name in ("zip", "tar.gz")}
    kept |= {f"cut-{name}": containers[name][:-30] for name in ("zip", "tar.gz", "parquet", "avro")}
    kept |= {"cut.tar": as_tar(TEXT)[:1024], "half.zip": as_zip(TEXT, {"b.bin": UNREADABLE["random"][0]})}
    for name, data in (READABLE | containers | kept).items():
        tailrace.write(f"new/{name}", data)
    move = 'mv new/* "$A2_BUCKET_HDFS_PATH/managed_bucket/import/ready"'
    tailrace("run", "--once", tailrace.bucket(harvest=move), status=1)
    assert stored("/b") == RECORDS * len(READABLE | containers)
    assert {path.name: path.read_bytes() for path in home.glob("data/b/managed_bucket/dropped/failed/*/*")} == kept


def test_each_member_of_a_dropped_archive_has_its_own_format_and_lines(tailrace):
    members = {"t/a.csv": "n;s\n3;c", "t/b.csv": "s,n\nd,4\nshort\n", "__MACOSX/t/._a.csv": b"\0\5\x16\7"}
    tailrace.write("new/a.zip", as_zip(TEXT, members))
    tailrace("run", "--once", tailrace.bucket(harvest='mv new/* "$A2_BUCKET_HDFS_PATH/managed_bucket/import/ready"'))
    assert stored("/b") == [*RECORDS, {"n": "3", "s": "c"}, {"s": "d", "n": "4"}]
    assert [(bad["source"], bad["line"]) for bad in stored("/b:rejects")] == [("ready/a.zip/t/b.csv", 3)]


def test_splits_that_an_earlier_release_listed_are_read(tailrace, monkeypatch):
    monkeypatch.chdir(tailrace.write("a.log", "one\ntwo\nthree\nfour\n").parent)
    tailrace.write("b.log", "five\n")
    listed = [
        '{"unit":"000000000001000000000","source":"a.log","place":"a.log","start":0,"stop":14,"is_last":false}',
        '{"unit":"000000000001000000001","source":"a.log","place":"a.log","start":14,"stop":19,"is_last":true}',
        '{"unit":"000000000001000000002","source":"b.log","place":"b.log","start":0,"stop":null,"is_last":false}',
    ]
    chunks = (chunk for line in listed for chunk in SplitReader(decode_split(line), ReadOptions(), 100))
    assert [record["message"] for record in records_in(chunks)] == ["one", "two", "three", "four", "five"]
