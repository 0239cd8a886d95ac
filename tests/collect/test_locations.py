import pytest

from tests.collect.site import lines

pytestmark = pytest.mark.usefixtures("shared_worker")


def stream(path, **settings):
    return {"path": path, "columns": {"n": {"type": "int"}}} | settings


@pytest.mark.parametrize("path", ["out/S/{yyyy}/{mm}/{dd}", "link/2017/04/12", "link.json"])
def test_a_day_that_holds_an_input_is_not_replaced(site, path):
    raw = site.write("out/S/2017/04/12/raw.json", lines({"n": 1}))
    site.write("in.json", lines({"n": 1}))
    (site.folder / "link").symlink_to("out/S")
    (site.folder / "link.json").symlink_to(raw)
    assert "is an input of S" in site.run({"S": stream(path)})["S"].error
    results = site.run({"S": stream("in.json"), "Other": stream(path)})
    assert "is an input of Other" in results["S"].error
    assert results["Other"].status == "published"
    joined = stream("in.json", join={"catalogue": "c", "key": "n"})
    assert "is an input of c" in site.run({"S": joined}, {"c": {"path": path, "key": "n"}})["S"].error
    assert raw.exists()


def test_a_stream_never_reads_its_own_days(site):
    site.write("in.csv", "n\n1\n")
    site.run({"S": stream("**/*.csv")})
    assert "is an input of S" in site.run(date="2017-04-13")["S"].error


def test_unfinished_files_are_passed_over_and_a_linked_one_is_read_once(site):
    for n, name in enumerate(["0.tmp.csv", "1.csv._COPYING_", "2.csv.tmp"]):
        site.write(f"in/{name}", lines("n", str(n)))
    (site.folder / "in/0-latest").symlink_to("0.tmp.csv")
    streams = {"Folder": stream("in"), "Glob": stream("in/*"), "Tables": stream("in/*.csv")}
    streams["Asked"] = stream("in/*.tmp", format="csv")
    site.run(streams, format="json")
    assert [site.values(name, "n") for name in streams] == [[0], [0], [0], [2]]


def test_changed_notices_a_link_that_leads_elsewhere(site):
    site.write("a.json", lines({"n": 1}))
    (site.folder / "b.json").hardlink_to(site.folder / "a.json")  # the same size and times
    for target in ("a.json", "b.json"):
        (site.folder / "current").unlink(missing_ok=True)
        (site.folder / "current").symlink_to(target)
        assert site.run({"S": stream("current")}, changed=True)["S"].status == "published"


def test_placeholders_work_beside_and_inside_braces(site):
    for n, name in enumerate(["2017/a-12.json", "2017/b-12.json", "2017/c-12.json", "old/a-12.json", "2017/a-13.json"]):
        site.write(f"in/{name}", lines({"n": n}))
    site.run({"S": stream("in/{{yyyy},old}/{a,b}-{dd}.json")}, format="json")
    assert sorted(site.values("S", "n")) == [0, 1, 3]
