from datetime import date, timedelta

import pytest

from tests.collect.site import lines

pytestmark = pytest.mark.usefixtures("shared_worker")

DAYS = [str(date(2017, 3, 20) + timedelta(n)) for n in range(40)]
DAILY = {"path": "in/{yyyy}-{mm}-{dd}.json", "columns": {"k": "k"}}


def test_each_day_of_a_backfill_has_its_own_rows_rejects_and_status(site):
    missing, broken, flawed = DAYS[5], DAYS[6], DAYS[7]
    site.write("c.csv", "k,v\n" + "".join(f"{day},{n}\n" for n, day in enumerate(DAYS)))
    for day in set(DAYS) - {missing}:
        site.write(f"in/{day}.json", lines(*[{"k": day}] * 2 * (day != broken), *["{]"] * (day in (broken, flawed))))
    streams = {"S": DAILY | {"join": {"catalogue": "c", "key": "k"}}, "Once": DAILY | {"distinct": True}}
    catalogues, results = {"c": {"path": "c.csv", "key": "k", "columns": {"v": "v"}}}, []
    site.run(streams, catalogues, date=f"{DAYS[0]}..{DAYS[-1]}", workers=2, on_result=results.append)
    assert [(str(result.day), result.stream, result.status) for result in results] == [
        (day, name, "failed" if day in (missing, broken) else "published") for day in DAYS for name in streams
    ]
    for day in set(DAYS) - {missing, broken}:
        assert site.rows("S", day) == [{"k": day, "v": str(DAYS.index(day))}] * 2
        assert site.rows("Once", day) == [{"k": day}]
        assert (site.day("S", day) / "_rejects.ndjson").exists() == (day == flawed)
    assert not list((site.folder / "out").glob(".work/*/*"))


def test_each_day_of_a_backfill_is_joined_to_its_own_catalogue(site):
    days = DAYS[9:15]
    site.write("in.json", lines({"k": "a"}))
    for month in ("03", "04"):
        site.write(f"c-{month}.csv", f"k,month\na,{month}\n")
    stream = DAILY | {"path": "in.json", "join": {"catalogue": "c", "key": "k"}}
    catalogue = {"path": "c-{mm}.csv", "key": "k", "columns": {"month": "month"}}
    site.run({"S": stream}, {"c": catalogue}, date=f"{days[0]}..{days[-1]}")
    assert [site.rows("S", day)[0]["month"] for day in days] == [day[5:7] for day in days]


@pytest.mark.parametrize(
    "path",
    [
        "out/S/{yyyy}/{mm}/*/part-*",
        "o*/**/{mm}/*/part-*",
        "{in,out}/S/{yyyy}/{mm}/*/part-*",
        "link/{yyyy}/{mm}/*/part-*",
    ],
)
def test_a_day_that_is_built_on_earlier_days_sees_them_all(site, path):
    days = DAYS[11:15]  # April starts with no day to match
    site.write("in.json", lines({"k": "a"}))
    (site.folder / "link").symlink_to("out/S")
    stream = DAILY | {"path": "in.json", "join": {"catalogue": "c", "key": "k"}}
    catalogue = {"path": path, "optional": True, "key": "k", "totals": {"days_before": "count"}}
    site.run({"S": stream}, {"c": catalogue}, date=f"{days[0]}..{days[-1]}")
    assert [site.rows("S", day)[0]["days_before"] for day in days] == ["", "", "1", "2"]
