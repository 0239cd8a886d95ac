import random
from collections import Counter, defaultdict

import pytest

from tests.collect.site import lines
from tests.support import json_lines

pytestmark = pytest.mark.usefixtures("shared_worker")

OWNERS = {"owners": {"path": "owners.csv", "key": "net", "columns": {"owner": "owner"}}}


def web(**settings):
    return {"path": "in.json", "columns": {"net": "net", "n": {"type": "int"}}} | settings


def joined(**join):
    return web(join={"catalogue": "owners", "key": "net"} | join)


def test_the_manifest_accounts_for_all_ten_lines(site):
    records = [{"net": net, "n": n} for n, net in enumerate("aaabbbxy")]
    site.write("in.json", lines(*records, '{"net":', records[0]))
    site.write("owners.csv", "net,owner\na,Ann\nb,Bo\n")
    streams = {"Drop": joined(unmatched="drop"), "Keep": joined(), "Fill": joined(fill={"owner": "nobody"})}
    site.run({name: stream | {"distinct": True} for name, stream in streams.items()}, OWNERS, format="json")
    assert site.account("Drop") == {"read": 10, "written": 6, "unmatched": 2, "rejected": 1, "duplicates": 1}
    assert site.account("Keep") == {"read": 10, "written": 8, "unmatched": 2, "rejected": 1, "duplicates": 1}
    assert site.values("Keep", "owner") == ["Ann"] * 3 + ["Bo"] * 3 + [None] * 2
    assert site.values("Fill", "owner")[5:] == ["Bo", "nobody", "nobody"]
    manifest = site.manifest("Drop")
    assert manifest["joins"][0]["unmatched_samples"] == ["x", "y"]
    assert [entry["path"] for entry in manifest["inputs"]] == [str(site.folder / "in.json")]
    assert [column["type"] for column in manifest["columns"]] == ["text", "int", "text"]


def test_equal_entries_count_once_and_conflicting_ones_name_their_key(site):
    site.write("in.json", lines({"net": "a"}))
    site.write("other.json", lines({"net": "b"}))
    site.write("owners.csv", "net,owner\na,Ann\na,Ann\nb,Bo\nb,Cy\n")
    results = site.run({"A": joined(), "B": joined() | {"path": "other.json"}}, OWNERS)
    assert site.values("A", "owner") == ["Ann"]
    assert 'conflicting entries for the key "b": owner is "Bo" in one and "Cy" in another' in results["B"].error


def test_a_null_key_matches_nothing_and_a_key_takes_the_type_of_its_column(site):
    site.write("in.json", lines({"n": 7}, {"n": None}))
    site.write("owners.csv", "net,owner\n007,Ann\n,Nobody\n")
    site.run({"S": joined(key="n")}, OWNERS, format="json")
    assert site.values("S", "owner") == ["Ann", None]


def test_catalogues_chain_and_a_stream_may_join_several(site):
    site.write("in.json", lines({"net": "a", "n": 1}, {"net": "b", "n": 2}, {"net": "c", "n": 1}))
    site.write("owners.csv", "net,owner\na,Ann\nb,Bo\nc,Cy\n")
    site.write("towns.json", lines({"owner": "Ann", "town": "Ulm"}, {"owner": "Bo", "town": "Pau"}))
    site.write("names.csv", "n,name\n1,one\n")
    catalogues = {
        "owners": OWNERS["owners"] | {"join": {"catalogue": "towns", "key": "owner", "unmatched": "drop"}},
        "towns": {"path": "towns.json", "key": "owner", "columns": {"owner": "owner", "town": "town"}},
        "names": {"path": "names.csv", "key": "n", "columns": {"name": "name"}},
    }
    both = [{"catalogue": "owners", "key": "net", "unmatched": "drop"}, {"catalogue": "names", "key": "n"}]
    site.run({"S": web(join=both, select=["town", "name"]), "Ulm": web(join=both, where={"town": "Ulm"})}, catalogues)
    assert site.text("S") == "town,name\nUlm,one\nPau,\n"
    assert site.account("Ulm") == {"read": 3, "written": 1, "unmatched": 1, "filtered": 1}


def test_each_condition_keeps_the_rows_that_it_says(site):
    records = [
        {"n": n, "m": 2, "s": s, "t": f"2017-04-12T0{n}:00:00Z"} for n, s in enumerate(["GET", "PUT", "x", None])
    ]
    site.write("in.json", lines(*records))
    cases = [
        ({"n": {"min": 1, "max": 2}}, [1, 2]),
        ({"s": ["GET", "PUT"], "n": 1}, [1]),
        ({"s": {"none_of": "GET"}}, [1, 2, 3]),
        ({"s": {"matches": "T$"}}, [0, 1]),
        ({"s": {"present": False}}, [3]),
        ({"n": {"same_as": "m"}}, [2]),
        ({"t": {"min": "2017-04-12T03:00:00+01:00"}}, [2, 3]),
    ]
    columns = {"n": {"type": "int"}, "m": {"type": "int"}, "s": "s", "t": {"type": "time"}}
    site.run({f"S{n}": web(columns=columns, where=where) for n, (where, _) in enumerate(cases)}, format="json")
    assert [site.values(f"S{n}", "n") for n in range(len(cases))] == [kept for _, kept in cases]
    assert site.account("S1") == {"read": 4, "written": 1, "filtered": 3}


def test_groups_have_their_totals(site):
    site.write(
        "in.json",
        lines(*({"net": net, "n": n} for net, n in [("b", 2**53), ("b", 1), ("b", 1), ("a", None), (None, None)])),
    )
    site.write("huge.json", lines({"n": 2**62}, {"n": 2**62}))
    site.write("none.json", "")
    totals = {
        "rows": "count",
        "n": {"sum": "n"},
        "N": {"max": "n"},
        "low": {"min": "n"},
        "kinds": {"count_distinct": "n"},
    }
    streams = {"ByNet": web(group_by="net", totals=totals), "All": web(totals={"rows": "count"})}
    streams |= {name: web(path=f"{name}.json", group_by="net", totals=totals) for name in ("huge", "none")}
    results = site.run(streams)
    assert site.text("ByNet") == f"net,rows,n,N,low,kinds\na,1,,,,0\nb,3,{2**53 + 2},{2**53},1,2\n,1,,,,0\n"
    assert (site.manifest("ByNet")["written"], site.manifest("ByNet")["rows"]) == (5, 3)
    assert site.text("All") == "rows\n5\n"
    assert site.text("none") == "net,rows,n,N,low,kinds\n"
    assert "does not fit in 64 bits" in results["huge"].error


@pytest.mark.slow
def test_tables_larger_than_memory_give_the_rows_of_an_independent_computation(site):
    rng, padding = random.Random(3), "p" * 600
    owners = {f"net{n}": f"{padding}{n % 1000}" for n in range(80_000)}
    records = [
        (f"net{rng.randrange(90_000) if rng.random() < 0.5 else 7}", rng.randrange(50_000)) for _ in range(120_000)
    ]
    site.write("owners.csv", lines("net,owner", *map(",".join, owners.items())))
    site.write("in.json", lines(*({"net": net, "n": n, "pad": padding} for net, n in records)))
    columns = {"net": "net", "n": {"type": "int"}, "pad": "pad"}
    streams = {
        "Rows": joined(unmatched="drop") | {"columns": columns, "distinct": True, "select": ["net", "n", "owner"]},
        "Groups": joined() | {"group_by": "owner", "totals": {"n": {"sum": "n"}}},
    }
    site.run(streams, OWNERS, format="json", memory="160MB", workers=2)
    expected = Counter((net, n, owners[net]) for net, n in set(records) if net in owners)
    assert Counter(tuple(row.values()) for row in site.rows("Rows")) == expected
    assert site.account("Rows")["duplicates"] == len(records) - len(set(records))
    assert len(site.parts("Rows")) > 2
    sums = defaultdict(int)
    for net, n in records:
        sums[owners.get(net)] += n
    assert {row["owner"]: row["n"] for row in site.rows("Groups")} == sums


def test_a_blank_key_is_no_key(site):
    site.write("in.json", lines({"net": "a"}, {"net": ""}, {"net": " "}))
    site.write("owners.csv", "net,owner\na,Ann\n,Total\n ,Note\n")
    site.run({"S": joined()}, OWNERS, format="json")
    assert site.values("S", "owner") == ["Ann", None, None]
    site.write("owners.csv", "net,owner\n,Total\n")
    assert "none of its 1 records has a key" in site.run()["S"].error


def test_spaces_around_a_key_matter_only_in_a_catalogue_without_a_header(site):
    site.write("in.json", lines({"net": "a"}, {"net": "b"}, {"net": "c "}, {"net": ""}))
    site.write("owners.csv", "net,owner\na ,Ann\n b,Bo\nc,Cy\n")
    site.write("dump", "a ,1\nb,2\nc ,3\n,4\n")
    dump = {"dump": {"path": "dump", "header": False, "key": 0, "columns": {"id": 1}}}
    site.run({"S": web(join=[{"catalogue": name, "key": "net"} for name in ("owners", "dump")])}, OWNERS | dump)
    assert site.text("S") == 'net,n,owner,id\na,,Ann,\nb,,Bo,2\nc ,,Cy,3\n"",,,\n'


def test_a_row_that_several_joins_miss_is_unmatched_once(site):
    site.write("in.json", lines({"net": "a", "n": 1}, {"net": "x", "n": 1}, {"net": "a", "n": 9}, {"net": "x", "n": 9}))
    site.write("owners.csv", "net,owner\na,Ann\n")
    site.write("names.csv", "n\n1\n")
    both = [{"catalogue": "owners", "key": "net"}, {"catalogue": "names", "key": "n"}]
    site.run({"S": web(join=both, distinct=True)}, OWNERS | {"names": {"path": "names.csv", "key": "n"}})
    assert site.account("S") == {"read": 4, "written": 4, "unmatched": 3}
    assert [join["unmatched"] for join in site.manifest("S")["joins"]] == [2, 2]


def test_a_catalogues_rejects_are_kept_with_the_day(site):
    site.write("in.json", lines({"net": "a"}))
    site.write("owners.csv", "net,owner\na,Ann\nb\nc,Cy,Di\nd,Dan\n")
    site.run({"S": joined()}, OWNERS)
    rejects = json_lines((site.day("S") / "_catalogue_rejects.ndjson").read_text())
    assert [(reject["line"], reject["text"]) for reject in rejects] == [(3, "b"), (4, "c,Cy,Di")]


def test_a_missing_optional_catalogue_is_named(site):
    site.write("in.json", lines({"net": "a", "n": 1}))
    result = site.run({"S": joined(unmatched="drop")}, {"owners": OWNERS["owners"] | {"optional": True}})["S"]
    assert site.text("S") == "net,n,owner\na,1,\n"
    assert result.warnings == ("the optional catalogue owners is not at owners.csv, so its columns are null.",)
    assert site.manifest("S")["catalogues"][0]["missing"]
