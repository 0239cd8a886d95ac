"""Every test here runs both engines, and `BothEngines` compares rows, text, rejects, manifests, warnings and errors."""

import bz2
import gzip
import json
import random
import subprocess
import sys
import threading
from datetime import UTC, datetime

import polars as pl
import pytest

from tailrace.api.collect import CMS_COLLECTION
from tailrace.records.formats import zstd
from tests.collect import test_shaping, test_wrong_days
from tests.collect.operators import test_relational
from tests.collect.operators.test_relational import OWNERS, joined, web
from tests.collect.site import DAY, Site, lines
from tests.collect.spark.both_engines import files_in, ignoring_parts
from tests.support import ROOT, eventually

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("shared_worker")]


@pytest.mark.parametrize(
    "promise",
    [
        test_relational.test_the_manifest_accounts_for_all_ten_lines,
        test_relational.test_equal_entries_count_once_and_conflicting_ones_name_their_key,
        test_relational.test_groups_have_their_totals,
        test_relational.test_a_missing_optional_catalogue_is_named,
        test_wrong_days.test_a_row_whose_catalogue_entry_was_rejected_is_a_reject,
        test_shaping.test_latest_keeps_one_row_for_each_key_and_filters_after_that,
        test_shaping.test_decimals_add_up_exactly_and_keep_their_digits,
    ],
)
def test_a_small_day_is_the_local_engines_byte_for_byte(both, promise):
    promise(both)


def test_executors_have_the_libraries_for_every_kind_of_input(both):
    record = {"net": "é", "at": datetime(2017, 4, 12, 10, tzinfo=UTC), "inner": {"n": 1}}
    both.write("in/json.zst", zstd.compress(lines(record | {"at": "2017-04-12 10:00"}).encode()))
    both.write("in/table.csv.bz2", bz2.compress("Net;At;inner.n\né;12 Apr 2017 10:00;1\n".encode()))
    pl.DataFrame([record]).write_parquet(both.folder / "in/nested.parquet")
    pl.DataFrame([record | {"at": 1491991200}]).write_avro(both.folder / "in/nested.avro", compression="snappy")
    columns = {"net": "net", "at": {"type": "time"}, "n": {"from": "inner.n", "type": "int"}}
    both.run({"S": {"path": "in", "columns": columns, "group_by": ["at", "net"], "totals": {"n": {"sum": "n"}}}})
    assert both.text("S") == "at,net,n\n2017-04-12T10:00:00Z,é,4\n"


def test_spark_reads_a_hive_table_as_it_is(tailrace, spark_cluster, spark_session):
    folder, rows = test_shaping.write_hive_table(Site(tailrace))
    assert sorted(map(tuple, spark_session.read.parquet(str(folder)).collect())) == rows


def write_random_day(site, files=4, records=1500):
    rng = random.Random(8)

    def record():
        net = rng.choice([None, "net7", "net7", f"net{rng.randrange(3300)}", f"net{rng.randrange(3300)} "])
        return "{broken" if rng.random() < 0.003 else {"net": net, "n": rng.randrange(60), "x": rng.randrange(4) / 4}

    for number in range(files):
        site.write(f"in/{number}.json", lines(*(record() for _ in range(records))))
    site.write("owners.csv", lines("net,owner", *(f"net{n},owner{n % 2500}" for n in [*range(3000), 7]), "short"))
    site.write("towns.csv", lines("owner,town", *(f"owner{n},town{n % 90}" for n in range(2000))))
    site.write("names.csv", lines("n,name", *(f"{n % 50},=name{n}" for n in range(150))))
    return {
        "owners": OWNERS["owners"] | {"join": {"catalogue": "towns", "key": "owner", "fill": {"town": "none"}}},
        "towns": {"path": "towns.csv", "key": "owner", "columns": {"town": "town"}},
        "names": {
            "path": "names.csv",
            "key": "n",
            "columns": {"name": {"type": "text"}},
            "totals": {"last": {"max": "name"}},
        },
    }


def test_rows_that_are_spread_over_tasks_give_the_same_tables(both):
    catalogues = write_random_day(both)
    base = {"path": "in", "columns": {"net": "net", "n": {"type": "int"}, "x": {"type": "float"}}}
    by_net, by_n = {"catalogue": "owners", "key": "net"}, {"catalogue": "names", "key": "n"}
    totals = {"rows": "count", "x": {"sum": "x"}, "nets": {"count_distinct": "net"}}
    streams = {
        "Latest": base | {"latest": {"key": "net", "by": "n"}, "join": by_net, "require": {"unique": "net"}},
        "Plain": base | {"where": {"n": {"min": 5}}},
        "Distinct": base | {"distinct": True},
        "Kept": base | {"distinct": True, "join": [by_n, by_net]},
        "Dropped": base | {"join": [by_net | {"unmatched": "drop"}, by_n], "where": {"town": {"none_of": "none"}}},
        "Groups": base | {"join": by_net, "group_by": ["town", "x"], "totals": {"n": {"sum": "n"}}},
        "All": base | {"totals": totals},
    }
    both.spread(0.06)
    results = both.run(streams, catalogues, format="json")
    assert [name for name in streams if len(results[name].manifest.parts) == 1] == ["All"]
    for in_order in ("Plain", "Groups"):
        theirs = sorted((both.folder / "local" / in_order).glob("*/*/*/part-*"))
        assert both.text(in_order) == "".join(part.read_text() for part in theirs)


def test_a_file_that_is_split_among_several_tasks_has_its_rejects_at_their_true_lines(both):
    rows = [f"{'p' * 200},{n}" for n in range(100_000)]
    rows[90_000] = "net,many"
    both.write("in.csv", lines("net,n", *rows))
    both.spread(6)
    result = both.run({"S": web(path="in.csv", select=["n"])}, format="parquet")["S"]
    assert len(result.manifest.parts) == 2
    assert [reject["line"] for reject in both.rejects("S")] == [90_002]
    assert pl.read_parquet(both.parts("S"))["n"].is_sorted()


def test_the_uniform_cms_day_is_the_same(both):
    make = [sys.executable, ROOT / "benchmarks/collect/make_day.py", "--root", both.folder, "--scale", "0.003"]
    subprocess.run([*make, "--jobs", "1"], check=True)
    both.spread(1)
    results = both.run(spec=CMS_COLLECTION, root=both.folder, uniform=True)
    expected = json.loads((both.folder / "expected.json").read_text())
    assert {name: result.manifest.written for name, result in results.items()} == expected


def test_a_backfill_reads_its_catalogue_once_and_each_day_has_its_own_rows_rejects_and_status(both):
    for day in (11, 12, 13, 14):  # the last three run as one batch
        data = gzip.compress(lines({"net": "a", "n": day}, {"net": "a", "n": 0}, f"broken {day}").encode())
        both.write(f"{day}.json.gz", data[:-10] if day == 13 else data)
    both.write("owners.csv", "net,owner\na,Ann\n")
    reports, stream = [], joined() | {"path": "{dd}.json.gz", "distinct": True}
    both.run({"S": stream}, OWNERS, reports.append, date="2017-04-11..2017-04-14")
    assert both.text("S") == "net,n,owner\na,12,Ann\na,0,Ann\n"
    assert [reject["text"] for reject in both.rejects("S")] == ["broken 12"]
    assert [both.day("S", f"2017-04-{day}").exists() for day in (13, 14)] == [False, True]
    read = [report.summary for report in reports if report.stage == "read" and report.summary]
    assert read == ["owners 1, S 3", "owners 1 (cached), S 3", "owners 1 (cached)", "owners 1 (cached), S 3"]


def test_a_buckets_day_is_read_from_its_store(both, tailrace):
    both.write("in.json", lines(*({"net": "a", "n": n, "at": f"{DAY}T10:00:00Z"} for n in (1, "x"))))
    tailrace("run", tailrace.bucket(harvest="cat in.json", time_field="at"), "--once")
    result = both.run({"S": {"bucket": "/b", "columns": web()["columns"]}})["S"]
    assert (result.manifest.written, result.manifest.rejected) == (1, 1)


def test_executors_that_are_killed_change_no_count_and_double_no_part(both, spark_cluster):
    catalogues, killed = write_random_day(both, files=8), []

    def kill_one():
        executors = spark_cluster.executors(both.session.sparkContext.applicationId)
        killed.append(min(executors, key=lambda executor: executor.create_time()))
        killed[-1].kill()

    def kill_one_while_parts_are_written():
        eventually(lambda: list((both.folder / "out").glob(".work/S/*/.part-*")), 200)
        kill_one()

    killer = threading.Thread(target=kill_one_while_parts_are_written)

    def on_progress(progress):
        if progress.stage == "read" and progress.summary:
            kill_one()  # with its partitions of the rows, the catalogues and the rejects
            killer.start()

    both.spread(0.04)
    results = both.run({"S": joined(unmatched="drop") | {"path": "in", "distinct": True}}, catalogues, on_progress)
    killer.join()
    assert results["S"].status == "published"
    assert len({executor.pid for executor in killed}) == 2


def test_an_input_that_changes_before_a_task_reads_it_fails_its_stream(both):
    site = Site(both.tailrace)
    site.write("in.json", lines({"net": "a"}))

    def append(progress):
        if progress.stage == "read" and progress.share == 0:
            site.write("in.json", lines({"net": "a"}, {"net": "b"}))

    result = site.run({"S": web()}, master=both.session, workers=None, on_progress=append)["S"]
    assert result.error.startswith(f"{site.folder}/in.json changed during the run")


@pytest.mark.parametrize(
    ("stage", "hidden", "advice"), [("read", "in.json", "An input must be"), ("write", "out", "--fout must be")]
)
def test_a_path_that_the_executors_lack_is_named(both, stage, hidden, advice):
    site = Site(both.tailrace)
    site.write("in.json", lines({"net": "a"}))

    def hide(progress):
        if progress.stage == stage and progress.share == 0 and (site.folder / hidden).exists():
            (site.folder / hidden).rename(site.folder / "elsewhere")

    result = site.run({"S": web()}, master=both.session, workers=None, on_progress=hide)["S"]
    assert result.error.startswith(f"the executors cannot see {site.folder / hidden}")
    assert advice in result.error


@pytest.mark.parametrize("storage", ["hdfs", "s3"])
def test_executors_read_and_write_remote_storage(both, storage, request):
    root, site = request.getfixturevalue(storage), Site(both.tailrace)
    catalogues = write_random_day(site, files=2)
    for path in [*site.folder.glob("in/*"), *site.folder.glob("*.csv")]:
        (root / str(path.relative_to(site.folder))).write_bytes(path.read_bytes())
    site.declare({"S": joined() | {"path": "in", "distinct": True}}, catalogues=catalogues)
    both.spread(0.06)
    local = site.run(root=str(root), fout=f"{root}/out", memory="512MB")[
        "S"
    ]  # a new worker, with the storage's settings
    theirs = ignoring_parts(files_in(local.folder))
    result = site.run(root=str(root), fout=f"{root}/out", master=both.session, workers=None)["S"]
    assert len(result.manifest.parts) > 1
    assert ignoring_parts(files_in(root / "out/S" / DAY.replace("-", "/"))) == theirs
