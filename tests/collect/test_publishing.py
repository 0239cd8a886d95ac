import gzip
import random
import resource
import shutil
import subprocess
import time

import polars as pl
import psutil
import pytest

from tailrace.collect import committers
from tailrace.collect.collection import Output
from tailrace.collect.writer import Destination, write_part
from tests.collect.site import DAY, lines
from tests.support import eventually

pytestmark = pytest.mark.usefixtures("shared_worker")


def stream(path="in.json", **settings):
    return {"path": path, "columns": {"n": {"type": "int"}}} | settings


def numbers(good, bad=0):
    return lines(*({"n": n} for n in range(good)), *["broken"] * bad)


def start(site, *flags):
    command = ["collect", site.spec.name, "--date", DAY, "--fout", "out", "--workers", "1", *flags]
    return site.tailrace.start(*command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)


def hidden(site):
    return [*(site.folder / "out/S").rglob(".*"), *(site.folder / "out/.work/S").glob("*")]


def test_a_failed_stream_keeps_its_old_day_and_the_others_are_published(site):
    faults = {
        "missing": (None, "no input at"),
        "damaged": (gzip.compress(numbers(50).encode())[:-10], "damaged"),
        "emptied": ("", "--allow-empty"),
        "all-bad": (numbers(0, 2), "all 2 records were rejected"),
        "most-bad": (numbers(1, 3), "3 of 4 records were rejected"),
        "many-bad": (numbers(1000, 11), "11 of 1,011 records were rejected"),
    }
    fine = {"ten-bad": numbers(10, 10), "one-percent": numbers(1980, 20)}
    streams = {name: stream(name) for name in [*faults, *fine]}
    streams["no-catalogue"] = stream("ten-bad", join={"catalogue": "c", "key": "n"})
    for name in [*streams, "c"]:
        site.write(name, numbers(3))
    site.run(streams, {"c": {"path": "c", "key": "n"}})
    old = {name: site.snapshot(name) for name in streams}
    for name, content in (fine | {name: content for name, (content, _) in faults.items()} | {"c": ""}).items():
        site.write(name, content) if content is not None else (site.folder / name).unlink()
    errors = site.command(status=1).stderr.splitlines()
    for name, (_, cause) in (faults | {"no-catalogue": ("", "the catalogue c: it is empty")}).items():
        assert site.snapshot(name) == old[name]
        assert any(line.startswith(f"{name} {DAY} failed") and cause in line for line in errors)
    assert [len(site.rows(name)) for name in fine] == [10, 1980]


def test_a_task_that_writes_again_while_the_day_is_swapped_in_doubles_no_row(site, monkeypatch):
    def write_late(staging):
        if ".new-" in staging.name:
            write_part(pl.DataFrame({"n": [0]}), Destination(staging, "csv", Output()), 0)

    monkeypatch.setattr(committers, "sync_folder", write_late)
    site.write("in.json", numbers(1))
    site.run({"S": stream()})
    assert site.values("S", "n") == ["0"]
    assert len(list(site.day("S").glob(".*"))) == 1


def test_max_rejects_is_an_exact_count_or_percentage(site):
    site.write("in.json", numbers(98, 2))
    site.declare({"S": stream()})
    statuses = [site.run(max_rejects=limit)["S"].status for limit in (1, 2, "1.9%", "0.02")]
    assert statuses == ["failed", "published", "failed", "published"]


def test_an_empty_input_gives_a_header_but_replaces_rows_only_when_allowed(site):
    site.write("in.json", "")
    site.run({"S": stream()})
    assert site.text("S") == "n\n"
    site.write("out/S/2017/04/12/part-00000.csv", "n\nfrom the old tool\n")
    (site.day("S") / "_manifest.json").unlink()
    assert site.run()["S"].status == "failed"
    site.run(allow_empty=True)
    assert site.text("S") == "n\n"


def test_publishing_deletes_everything_that_was_in_the_days_folder(site):
    site.write("in.json", numbers(1))
    site.write("out/S/2017/04/12/notes/old.txt", "x")
    neighbour = site.write("out/S/2017/04/11/part-00000.csv", "x")
    site.run({"S": stream()})
    assert sorted(site.snapshot("S")) == ["_SUCCESS", "_manifest.json", "part-00000.csv"]
    assert neighbour.exists()
    assert hidden(site) == []


@pytest.mark.slow
def test_a_kill_at_any_point_leaves_a_whole_day_and_the_next_run_tidies_up(site, home):
    site.write("in.json", numbers(3))
    site.run({"S": stream()})
    old, rng = site.snapshot("S"), random.Random(5)
    site.write("in.json", numbers(200_000))
    for _ in range(3):
        leftovers = set(hidden(site))
        process = start(site)
        while process.poll() is None and not set(hidden(site)) - leftovers:
            time.sleep(0.001)
        workers = psutil.Process(process.pid).children() if process.returncode is None else []
        time.sleep(rng.random() * 0.04)  # varies the moment of the kill; any moment must pass
        process.kill()
        process.communicate()  # returns once the workers, which share its stderr, have gone too
        assert site.snapshot("S") == old or len(site.rows("S")) == site.manifest("S")["written"] == 200_000
        eventually(lambda workers=workers: not any(map(is_alive, workers)))
    site.run()
    assert hidden(site) == []
    assert [path.name for path in (home / "collect").iterdir()] == ["cache"]


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.slow
def test_two_runs_of_one_day_do_not_mix(site):
    site.write("a/in.json", numbers(50_000))
    site.write("b/in.json", numbers(60_000))
    site.declare({"S": stream()})
    runs = [start(site, "--root", "a"), start(site, "--root", "b", "--format", "json")]
    assert [(run.communicate()[1], run.returncode) for run in runs] == [("", 0), ("", 0)]
    assert len(site.rows("S")) == site.manifest("S")["written"] in (50_000, 60_000)
    assert hidden(site) == []


@pytest.mark.parametrize("left", [f".work/S/{DAY}", "S/2017/04/.12"], ids=["today", "an earlier release"])
def test_without_an_atomic_swap_a_day_that_a_crash_left_as_a_backup_is_restored(site, monkeypatch, left):
    monkeypatch.setattr(committers, "_exchange", lambda *folders: False)
    for count in (1, 2):
        site.write("in.json", numbers(count))
        site.run({"S": stream()})
    assert (site.values("S", "n"), hidden(site)) == (["0", "1"], [])
    site.day("S").rename(site.folder / f"out/{left}.old")
    site.write(f"out/{left}.new-0123/part-00000.csv", "n\n7\n")
    (site.folder / "in.json").unlink()
    assert site.run()["S"].status == "failed"
    assert (site.values("S", "n"), hidden(site)) == (["0", "1"], [])


@pytest.mark.slow
def test_a_write_that_fails_is_reported_and_keeps_the_old_day(site):
    site.write("in.json", numbers(3))
    site.run({"S": stream(), "Wide": stream() | {"columns": {"n": "n", "x" * 900: "n"}}}, format="json")
    old = site.snapshot("Wide")
    for count in (20_000, 200):  # the first fails in the work folder, and the second in the output
        site.write("in.json", numbers(count))
        limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))  # noqa: E731
        assert "File too large" in site.command("--format", "json", status=1, preexec_fn=limit).stderr
        assert site.snapshot("Wide") == old


def test_a_swap_that_fails_halfway_puts_the_old_day_back(site, monkeypatch):
    site.write("in.json", numbers(1))
    site.run({"S": stream()})
    old = site.snapshot("S")
    monkeypatch.setattr(committers, "_exchange", lambda staging, day: shutil.rmtree(staging))
    assert site.run()["S"].status == "failed"
    assert (site.snapshot("S"), hidden(site)) == (old, [])


def test_an_empty_day_does_not_replace_a_day_that_another_runs_crash_left_as_a_backup(site):
    def crash_another_run(progress):
        if progress.stage == "write" and progress.summary:
            site.day("S").rename(site.folder / f"out/.work/S/{DAY}.old")

    site.write("in.json", numbers(1))
    site.run({"S": stream()})
    site.write("in.json", "")
    assert "--allow-empty" in site.run(on_progress=crash_another_run)["S"].error
    assert (site.values("S", "n"), hidden(site)) == (["0"], [])


def test_changed_does_not_skip_a_day_with_too_many_rejects_or_from_another_release(site, monkeypatch):
    site.write("in.json", numbers(5, 1))
    site.run({"S": stream()})
    assert [site.run(changed=True, max_rejects=limit)["S"].status for limit in (1, 0)] == ["unchanged", "failed"]
    monkeypatch.setattr("tailrace.collect.run.__version__", "99")
    assert site.run(changed=True)["S"].status == "published"


def test_changed_collects_a_day_again_if_its_manifest_is_damaged_or_too_new(site):
    site.write("in.json", numbers(1))
    site.run({"S": stream()})
    manifest = site.day("S") / "_manifest.json"
    for text in ("{", manifest.read_text().replace('"version": 1', '"version": 2')):
        manifest.write_text(text)
        assert site.run(changed=True)["S"].status == "published"


def test_changed_skips_a_day_until_an_input_or_the_definition_changes(site):
    site.write("c.csv", "k,v\na,1\n")
    site.write("logs/2017-04-12.json", lines({"k": "a"}))
    daily = {"path": "logs/{yyyy}-{mm}-{dd}.json", "columns": {"k": "k"}}
    streams = {"Joined": daily | {"join": {"catalogue": "c", "key": "k"}}, "Plain": daily}
    catalogues = {"c": {"path": "c.csv", "key": "k", "columns": {"v": "v"}}}

    def rebuilt(**options):
        results = site.run(streams, catalogues, changed=True, **options)
        return [name for name, result in results.items() if result.status != "unchanged"]

    assert [rebuilt(), rebuilt()] == [["Joined", "Plain"], []]
    site.write("c.csv", "k,v\na,2\n")
    assert rebuilt() == ["Joined"]
    streams["Plain"] = daily | {"distinct": True}
    assert rebuilt() == ["Plain"]
    site.parts("Plain")[0].unlink()
    assert rebuilt() == ["Plain"]
    site.write("logs/2017-04-12.json", lines({"k": "b"}))
    assert [rebuilt(), rebuilt(format="json")] == [["Joined", "Plain"]] * 2
