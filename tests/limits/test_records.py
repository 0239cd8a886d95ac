import gzip
import json

import pytest

from tests.collect.test_reading import RECORDS, as_parquet
from tests.limits import bombs
from tests.support import messages, stored

pytestmark = pytest.mark.slow

NESTED = b'{"a":' + b"[" * 100_000 + b"]" * 100_000 + b"}"


def harvest(tailrace, data, status=0, **settings):
    tailrace.write("data", data)
    return tailrace("run", "--once", tailrace.bucket(harvest={"script": "cat data"} | settings), status=status).stderr


def causes():
    return [reject["cause"] for reject in stored("/b:rejects")]


@pytest.mark.parametrize("suffix", bombs.COMPRESSORS)
def test_a_compressed_line_that_would_fill_the_memory_is_one_reject(tailrace, suffix):
    tailrace.memory = 384 << 20
    log = tailrace.write(f"log.{suffix}", bombs.compressed(suffix, start=b"a\n", end=b"\nb\n", size=tailrace.memory))
    tailrace("run", "--once", tailrace.bucket(inputs={"file": log.name}))
    [reject] = stored("/b:rejects")
    assert (messages("/b"), reject["cause"], len(reject["text"])) == (
        ["a", "b"],
        "the record is over the limit of 16 MB",
        1 << 20,
    )


@pytest.mark.parametrize("data", [NESTED, b"[%s]" % NESTED], ids=["line", "member"])
def test_a_record_nested_past_the_limit_is_one_reject(tailrace, data):
    harvest(tailrace, data + b"\nnext")
    assert (messages("/b"), causes()) == (["next"], ["the record is nested more than 200 levels deep"])


def test_a_line_over_the_limit_is_one_reject(tailrace):
    harvest(tailrace, b"a\n" + b"x" * 40_000_000 + b"\nb\n")
    [reject] = stored("/b:rejects")
    assert messages("/b") == ["a", "b"]
    assert (reject["source"], reject["line"], "16 MB" in reject["cause"]) == ("script", 2, True)


def test_a_stack_trace_over_the_limit_is_one_reject(tailrace):
    harvest(tailrace, b"a\n" + (b" " * 999 + b"x\n") * 40_000 + b"a\n", multiline={"start": "^a"})
    assert (messages("/b"), causes()) == (["a"], ["the record is over the limit of 16 MB"])


def test_a_pattern_that_backtracks_without_end_fails_the_run(tailrace):
    said = harvest(tailrace, b"b\n" + b"a" * 80, status=1, multiline={"start": "(a|aa)+[^a]"})
    assert ':2: multiline: "(a|aa)+[^a]" took over 2 s' in said


def test_a_row_over_the_limit_is_one_reject(tailrace):
    harvest(tailrace, b"a,b\n1,2\nx,%s\n3,4\n" % (b"\1" * (3 << 20)), format="csv")  # JSON spells each in six bytes
    assert (len(stored("/b")), causes()) == (2, ["the record is over the limit of 16 MB"])


def test_quotes_that_never_close_cost_one_reading_each(tailrace):
    harvest(tailrace, b"a,b\n1,2\n" + b'x","\n' * 100_000, status=1, format="csv")
    assert (len(stored("/b")), causes()) == (1, ["a quote is never closed"] * 100_000)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (b"x" * 60_000 + b"\n" + b"1\n" * 200_000, "has over 300 bytes"),
        (b",\n" * 200_000 + b"a,b\n1,2\n", "no header ends in the first 262,144 characters"),
    ],
    ids=["name", "start"],
)
def test_a_header_past_a_limit_fails_the_run(tailrace, table, message):
    assert message in harvest(tailrace, table, status=1, format="csv")


@pytest.mark.parametrize(("titles", "status"), [(19, 0), (20, 1)])
def test_a_header_is_looked_for_in_the_first_twenty_rows(tailrace, titles, status):
    tailrace.write("t.csv", "title\n" * titles + "a,b\n" + "1,2\n" * 30)
    script = tailrace.write("a.js", "function enrich(record) {}")
    assert ({"a": "1", "b": "2"} in tailrace.records("stream", script, "t.csv", status=status)) == (status == 0)


def test_a_long_line_on_stderr_becomes_several_entries_and_loses_nothing(tailrace):
    tailrace("run", "--once", tailrace.bucket(harvest="head -c 3000000 /dev/zero | tr '\\0' '~' >&2"))
    counts = [line.count("~") for line in tailrace("logs", "/b").stdout.splitlines() if "script stderr" in line]
    assert (sum(counts), len(counts) > 1, min(counts[:-1]) >= 16 << 10) == (3_000_000, True, True)


def test_query_changes_a_columns_type_only_past_its_limits(tailrace):
    record = {f"keys{count}": {f"k{n}": n for n in range(count)} for count in (200, 201)}
    harvest(tailrace, json.dumps(record | {f"digits{count}": int("9" * count) for count in (38, 39)}))
    [types] = tailrace.records("query", 'SELECT typeof(COLUMNS(*)) AS "\\0" FROM "/b"')
    assert [kind.partition("(")[0] for kind in types.values()] == ["STRUCT", "JSON", "HUGEINT", "JSON"]


def test_a_cursor_over_the_limit_fails_the_run(tailrace):
    bucket = tailrace.bucket(harvest='head -c 2000000 /dev/zero > "$TAILRACE_CURSOR_FILE"')
    assert "over the limit of 1 MB" in tailrace("run", "--once", bucket, status=1).stderr


def test_a_lookup_table_is_not_decompressed_past_the_limit(tailrace):
    tailrace.write("t.csv.gz", bombs.compressed("gz", b"1,%s\n" % (b"x" * 500), start=b"k,v\n"))
    script = tailrace.write("a.js", "function enrich(record) {}")
    assert "over the limit of 128 MB" in tailrace("stream", script, "--table", "t=t.csv.gz:k", status=2).stderr


def collect(tailrace, name, data, status, column="a"):
    tailrace.write(name, data)
    spec = tailrace.write("c.yaml", f"streams: {{s: {{path: {name}, columns: {{a: {column}}}}}}}")
    return tailrace("collect", spec, "--date", "2026-03-14", "--fout", "out", "--workers", 1, status=status).stderr


def test_collect_reads_a_parquet_file_that_is_itself_compressed(tailrace):
    collect(tailrace, "a.parquet.gz", gzip.compress(as_parquet(RECORDS)), status=0, column="n")
    [part] = tailrace.folder.glob("out/s/2026/03/14/part*")
    assert part.read_text().split()[1:] == [str(record["n"]) for record in RECORDS]


def test_a_collections_pattern_cannot_backtrack(tailrace):
    data = json.dumps({"a": "a" * 100_000}) + '\n{"a":"ab"}'
    collect(tailrace, "a.json", data, status=0, column="{from: a, extract: '^((?:a|aa)+[^a])'}")
    [part] = tailrace.folder.glob("out/s/2026/03/14/part*")
    assert part.read_text().endswith("\nab\n")


def test_collect_makes_one_reject_of_a_compressed_line_of_a_gigabyte(tailrace):
    collect(tailrace, "a.json.zst", bombs.compressed("zst", start=b'{"a":1}\n', end=b'\n{"a":2}\n'), status=0)
    [rejects] = tailrace.folder.glob("out/s/2026/03/14/*rejects*")
    assert rejects.read_text().count("over the limit of 16 MB") == 1
