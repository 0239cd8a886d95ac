"""Arrays, the latest rows, decimals, local times, and the hive layout."""

import random
from datetime import date
from decimal import Decimal

import duckdb
import polars as pl
import pytest

from tailrace import InvalidInput
from tests.collect.site import DAY, lines

pytestmark = pytest.mark.usefixtures("shared_worker")

INT = {"type": "int"}
ORDERS = [
    {"id": 1, "items": [{"price": "5", "tags": ["a", "b"]}, {"price": "x", "tags": []}, {"price": "7", "tags": ["c"]}]},
    {"id": 2, "items": []},
    {"id": 3, "items": [{"price": "9", "tags": []}]},
]


@pytest.mark.parametrize("format", ["json", "parquet"])
def test_unnest_gives_a_row_for_each_member_and_an_index_picks_one(site, format):
    write = pl.DataFrame.write_ndjson if format == "json" else pl.DataFrame.write_parquet
    write(pl.DataFrame(ORDERS), site.folder / "in")
    members = {"id": INT, "price": {"from": "items.price"} | INT, "tag": "items.tags[-1]"}
    streams = {
        "Items": {"path": "in", "unnest": "items", "columns": members},
        "Orders": {"path": "in", "columns": {"id": INT, "first": "items[0].price", "tag": "items[0].tags[1]"}},
    }
    site.run(streams, format="json")
    assert [list(row.values()) for row in site.rows("Items")] == [
        [1, 5, "b"],
        [1, 7, "c"],
        [2, None, None],
        [3, 9, None],
    ]
    assert [bad["line"] for bad in site.rejects("Items")] == [1]
    assert [list(row.values()) for row in site.rows("Orders")] == [[1, "5", "b"], [2, None, None], [3, "9", None]]


def test_latest_keeps_one_row_for_each_key_and_filters_after_that(site):
    rng = random.Random(1)
    rows = [{"id": rng.choice([None, *"abcdefgh"]), "at": rng.choice([None, 1, 2, 10]), "n": n} for n in range(60)]
    latest = {row["id"]: row for row in sorted(rows, key=lambda row: row["at"] or 0)}
    site.write("in.json", lines(*rows))
    table = {"path": "in.json", "columns": {"id": "id", "at": INT, "n": INT}, "latest": {"key": "id", "by": "at"}}
    late = {"where": {"n": {"max": 45}}}
    joined = {"path": "in.json", "columns": {"id": "id"}, "join": {"catalogue": "c", "key": "id", "columns": "n"}}
    site.run({"S": table | late, "Joined": joined}, {"c": table | late | {"key": "id"}}, format="json")
    kept = [row for row in rows if row["id"] is None or row is latest[row["id"]]]
    assert site.rows("S") == [row for row in kept if row["n"] <= 45]
    assert site.account("S")["duplicates"] == len(rows) - len(kept)
    numbers = {key: row["n"] for key, row in latest.items() if key and row["n"] <= 45}
    assert 0 < len(numbers) < 8
    assert site.values("Joined", "n") == [numbers.get(row["id"]) for row in rows]


def test_decimals_add_up_exactly_and_keep_their_digits(site):
    amounts = ["0.1", "0.2", '"-12345678901234567.891"', "1e2", "0", "null", "1e-19", '"1e20"']
    site.write("in.json", lines(*(f'{{"v":{amount},"n":{n % 2}}}' for n, amount in enumerate(amounts))))
    stream = {"path": "in.json", "columns": {"v": {"type": "decimal"}, "n": INT}}
    totals = {"sum": {"sum": "v"}, "mean": {"avg": "n"}}
    site.run({"Rows": stream | {"select": "v"}, "Sum": stream | {"totals": totals}}, format="json")
    expected = ["0.1", "0.2", "-12345678901234567.891", "100", "0", "null"]
    assert site.text("Rows") == "".join(f'{{"v":{amount}}}\n' for amount in expected)
    assert site.text("Sum") == '{"sum":-12345678901234467.591,"mean":0.5}\n'
    site.run(streams=None, format="csv")
    assert site.values("Rows", "v") == [*expected[:-1], ""]
    site.run(format="parquet")
    assert pl.read_parquet(site.parts("Sum"))["sum"].item() == Decimal("-12345678901234467.591")


def test_a_decimal_mark_reads_grouped_digits_but_leaves_json_numbers_alone(site):
    values = ["1.234,5", "-1 234 567", "1'234", ",5", "1.234", 1.234, 1000, "", "1.5", "0.123", "1,2,3"]
    site.write("in.json", lines(*({"v": value} for value in values)))
    site.write("us.csv", 'v\n"1,234.5"\n7\n"1,5"\n')
    columns = {"v": {"type": "float"}}
    site.run(
        {
            "S": {"path": "in.json", "decimal_mark": ",", "columns": columns},
            "US": {"path": "us.csv", "decimal_mark": ".", "columns": columns},
        },
        format="json",
    )
    assert site.values("S", "v") == [1234.5, -1234567, 1234, 0.5, 1234, 1.234, 1000, None]
    assert site.values("US", "v") == [1234.5, 7]


def test_a_timezone_applies_to_times_without_a_zone_and_to_dates(site):
    times = {
        "2024-07-01 00:30:00": ("2024-06-30T22:30:00Z", "2024-07-01"),
        "2024-01-01": ("2023-12-31T23:00:00Z", "2024-01-01"),
        "2024-06-30T23:30:00Z": ("2024-06-30T23:30:00Z", "2024-07-01"),
        "1 Jul 2024 00:30 +0000": ("2024-07-01T00:30:00Z", "2024-07-01"),
        "1719790200": ("2024-06-30T23:30:00Z", "2024-07-01"),
        "2024-10-27 02:30:00": ("2024-10-27T00:30:00Z", "2024-10-27"),
        "2024-10-27 02:30:00 CET": ("2024-10-27T01:30:00Z", "2024-10-27"),
        "2024-03-31 02:30:00": ("2024-03-31T01:30:00Z", "2024-03-31"),
    }
    site.write("in.csv", lines("t", *times, "2024-07-01 00:30 PST"))
    columns = {"time": {"from": "t", "type": "time"}, "day": {"from": "t", "type": "date"}}
    streams = {"S": {"path": "in.csv", "timezone": "europe/zurich", "columns": columns}}
    site.run(streams | {"July": streams["S"] | {"where": {"day": "2024-07-01"}}})
    assert [tuple(row.values()) for row in site.rows("S")] == list(times.values())
    assert site.account("July")["written"] == 4
    site.declare(streams, timezone="Europe/Zurich")
    with pytest.raises(InvalidInput, match="set it in a stream"):
        site.run()


def write_hive_table(site):
    """Returns the table's folder, and the rows that any reader must find there."""
    for day in (12, 13):
        site.write(f"{day}.json", lines({"n": day}, {"n": 0}, "{broken"))
    site.declare({"S": {"path": "{dd}.json", "columns": {"n": INT}}}, output={"layout": "hive"}, format="parquet")
    site.run(date=f"{DAY}..2017-04-13")
    return site.folder / "out/S", sorted((n, date(2017, 4, day)) for day in (12, 13) for n in (0, day))


def test_polars_and_duckdb_read_a_hive_table_as_it_is(site):
    folder, rows = write_hive_table(site)
    assert sorted(pl.read_parquet(folder).rows()) == rows
    assert sorted(duckdb.sql(f"FROM '{folder}/*/*.parquet'").fetchall()) == rows
    assert (site.folder / f"out/_manifests/S/date={DAY}/_rejects.ndjson").exists()
    assert site.run(changed=True)["S"].status == "unchanged"


def test_a_time_in_where_or_fill_is_in_the_zone_of_its_column(site):
    site.write("in.csv", lines("k,t", "a,2026-03-14 08:30", "b,2026-03-14 09:30", "c,2026-03-14 10:30"))
    site.write("seen.csv", lines("k,at", "b,2026-01-01 12:00"))
    seen = {"path": "seen.csv", "key": "k", "timezone": "Asia/Tokyo", "columns": {"at": {"type": "time"}}}
    stream = {"path": "in.csv", "timezone": "Europe/Zurich", "columns": {"k": "k", "t": {"type": "time"}}}
    conditions = {
        "From": {"min": "2026-03-14 09:00"},
        "Until": {"max": "2026-03-14 09:00"},
        "At": "2026-03-14 09:30",
        "Utc": {"min": "2026-03-14 09:00Z"},
    }
    streams = {name: stream | {"where": {"t": condition}} for name, condition in conditions.items()}
    streams["Fill"] = stream | {"join": {"catalogue": "seen", "key": "k", "fill": {"at": "2026-01-01 12:00"}}}
    site.declare(streams, catalogues={"seen": seen})
    site.run()
    assert ["".join(row["k"] for row in site.rows(name)) for name in conditions] == ["bc", "a", "b", "c"]
    assert {row["at"] for row in site.rows("Fill")} == {"2026-01-01T03:00:00Z"}


def test_a_reject_spells_a_decimal_key_as_the_table_does(site):
    site.write("in.csv", lines("k", "1", "1", "20.50"))
    site.write("sizes.csv", lines("k,n", "1,1", "2,2", "20.5,many"))
    stream = {"path": "in.csv", "columns": {"k": {"type": "decimal"}}, "join": {"catalogue": "sizes", "key": "k"}}
    site.declare({"S": stream}, catalogues={"sizes": {"path": "sizes.csv", "key": "k", "columns": {"n": INT}}})
    site.run()
    assert [bad["cause"] for bad in site.rejects("S")] == ['the entry for "20.5" in the catalogue sizes was rejected']
