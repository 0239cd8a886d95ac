"""A day that is wrong for a reason that Tailrace can see is not published."""

import pytest

from tailrace import InvalidInput
from tests.collect.site import DAY, lines

pytestmark = pytest.mark.usefixtures("shared_worker")

INT = {"type": "int"}


def test_a_record_with_none_of_the_fields_is_a_reject_unless_it_is_filtered(site):
    site.write("in.json", lines({"id": 1}, {"id": None}, {"id": 2}, {"ID": 3}, {"other": 4}))
    stream = {"path": "in.json", "columns": {"id": INT, "amt": INT}, "distinct": True}
    site.run({"S": stream, "Filtered": stream | {"where": {"id": {"present": True}}}})
    assert site.account("S") == {"read": 5, "written": 3, "rejected": 2}
    assert [(bad["line"], bad["cause"]) for bad in site.rejects("S")] == [
        (line, "the record has none of the fields id, amt") for line in (4, 5)
    ]
    assert site.account("Filtered") == {"read": 5, "written": 2, "filtered": 3}


@pytest.mark.parametrize(
    "files",
    [
        {"a.csv": "id\n1\n2\n", "b.csv": "id,x\n3,\n", "c.csv": "x;id\n7;4\n"},
        {"a.json": lines({"id": 1}, {"id": 2, "y": 1}), "c.json": lines({"id": 3}, {"id": 4, "x": 7})},
    ],
    ids=["csv", "json"],
)
def test_a_column_that_one_file_lacks_is_null_there_with_a_warning_and_a_count(site, files):
    paths = [site.write(f"in/{name}", text) for name, text in files.items()]
    result = site.run({"S": {"path": "in", "columns": {"id": INT, "x": INT}}})["S"]
    assert result.warnings == (f'the column "x" is missing from {paths[0]}, so it is null there.',)
    assert [column["nulls"] for column in site.manifest("S")["columns"]] == [0, 3]


def test_bytes_that_are_not_text_are_counted(site):
    site.write("in.json", '{"name":"Zoë"}\n{"name":"Al"}\n'.encode("latin-1"))
    [warning] = site.run({"S": {"path": "in.json", "columns": {"name": "name"}}})["S"].warnings
    assert (site.manifest("S")["repaired"], "U+FFFD" in warning) == (1, True)


def test_the_greatest_of_an_untyped_column_is_refused(site):
    site.write("in.json", lines({"n": 99}, {"n": 1000}))
    stream = {"path": "in.json", "columns": {"n": "n"}, "totals": {"most": {"max": "n"}}}
    with pytest.raises(InvalidInput, match='"n" is text, in which "1000" comes before "99"'):
        site.run({"S": stream})
    site.run({kind: stream | {"columns": {"n": {"type": kind}}} for kind in ("int", "text")})
    assert [site.values(kind, "most") for kind in ("int", "text")] == [["1000"], ["99"]]


def test_a_row_whose_catalogue_entry_was_rejected_is_a_reject(site):
    site.write("in.json", lines(*({"k": key} for key in "abcdeex")))
    site.write("many.json", lines(*({"k": key} for key in "aaab")))
    site.write("items.csv", lines("k,price,maker", "a,oops,1", "b,2,1", "c,3,2", "d,4,1", "e,5,1"))
    site.write("makers.csv", lines("id,year", "1,1990", "2,soon", "3,2000"))
    catalogues = {
        "items": {
            "path": "items.csv",
            "key": "k",
            "columns": {"price": INT, "maker": INT},
            "where": {"price": {"min": 2}},
            "join": {"catalogue": "makers", "key": "maker", "unmatched": "drop"},
        },
        "makers": {
            "path": "makers.csv",
            "key": "id",
            "columns": {"y": {"from": "year"} | INT},
            "totals": {"n": "count"},
        },
    }
    stream = {"path": "in.json", "columns": {"k": "k"}, "join": {"catalogue": "items", "key": "k", "unmatched": "drop"}}
    results = site.run({"S": stream, "Many": stream | {"path": "many.json"}}, catalogues)
    assert site.account("S") == {"read": 7, "written": 4, "unmatched": 1, "rejected": 2}
    assert [(bad["cause"], bad["text"]) for bad in site.rejects("S")] == [
        (f'the entry for "{key}" in the catalogue items was rejected', f'{{"k":"{key}"}}') for key in "ac"
    ]
    assert results["Many"].error.startswith("3 of 4 records were rejected")


def test_a_day_that_misses_a_requirement_or_loses_every_row_keeps_the_old_day(site):
    site.write("c.csv", "k\na\nb\n")
    join = {"catalogue": "c", "key": "k"}
    failures = {
        "not_null": ({"require": {"not_null": "n"}}, 'the column "n" is null in 1 of 3 rows'),
        "unique": ({"require": {"unique": ["n", "k"]}}, 'more than one row has k "x"'),
        "max_unmatched": ({"join": join, "require": {"max_unmatched": "99%"}}, "3 of 3 rows were not found"),
        "min_rows": ({"require": {"min_rows": 2}, "where": {"n": {"max": 2}, "k": ["a", "b", "y"]}}, "it has 1 rows"),
        "drop": ({"join": join | {"unmatched": "drop"}}, "so every row was dropped"),
    }
    stream = {"path": "in.json", "columns": {"k": "k", "n": INT}}
    streams = {name: stream | settings for name, (settings, _) in failures.items()}
    streams["pairs"] = stream | {"require": {"unique": [["k", "n"]]}}
    site.write("in.json", lines({"k": "a", "n": 1}, {"k": "b", "n": 2}))
    assert {result.status for result in site.run(streams, {"c": {"path": "c.csv", "key": "k"}}).values()} == {
        "published"
    }
    site.write("in.json", lines({"k": "x", "n": 1}, {"k": "x"}, {"k": "y", "n": 2}))
    results = site.run()
    for name, (_, cause) in failures.items():
        assert (cause in results[name].error, site.values(name, "k")) == (True, ["a", "b"]), results[name].error
    assert site.values("pairs", "k") == ["x", "x", "y"]


def test_several_days_never_get_the_same_rows(site):
    site.write("2017-04.json", lines({"n": 1}))
    columns, results = {"n": INT, "day": {"value": "{yyyy}-{mm}-{dd}", "type": "date"}}, []
    with pytest.raises(InvalidInput, match="names no day"):
        site.run({"S": {"path": "2017-04.json", "columns": columns}}, date=f"{DAY}..2017-04-13")
    site.run(
        {"S": {"path": "{yyyy}-{mm}.json", "columns": columns}}, date=f"{DAY}..2017-04-13", on_result=results.append
    )
    assert site.rows("S") == [{"n": "1", "day": DAY}]
    assert f"the same files as on {DAY}" in results[1].error


def test_a_tables_folder_holds_only_the_old_day_while_a_new_one_is_written(site):
    def look(progress):
        if progress.stage == "write" and progress.summary:
            seen.append(sorted(site.folder.glob("out/S/**/*")))

    site.write("in.json", lines({"n": 1}))
    site.run({"S": {"path": "in.json", "columns": {"n": INT}}})
    seen = [sorted(site.folder.glob("out/S/**/*"))]
    site.run(on_progress=look)
    assert seen == [seen[0]] * 2


def test_a_dry_run_reports_each_day_as_json_and_writes_nothing(site, monkeypatch):
    monkeypatch.setenv("LOGS", "here")
    site.write("here/in.json", lines({"n": 1}))
    stream = {"path": "${ENV.LOGS}/in.json", "columns": {"n": INT}}
    site.declare({"Good": stream, "Bad": stream | {"require": {"min_rows": 2}}})
    good, bad = site.tailrace.records("collect", site.spec, "--fout", "out", "--dry-run", "--json", status=1)
    assert (good["stream"], good["status"], good["manifest"]["written"]) == ("Good", "checked", 1)
    assert (bad["status"], "min_rows" in bad["error"]) == ("failed", True)
    assert not (site.folder / "out").exists()
    monkeypatch.delenv("LOGS")
    assert "LOGS is not set" in site.command(status=2).stderr
