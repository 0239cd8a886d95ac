import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import psutil
import pytest

from tailrace.api.collect import check_collection
from tailrace.config.document import load_document
from tailrace.errors import InvalidInput
from tests.collect.site import lines
from tests.support import ROOT, eventually

DAILY = {"path": "logs/{yyyy}-{mm}-{dd}.json", "columns": {"k": "k"}}


def test_the_example_runs_and_prints_its_counts(site):
    done = site.tailrace(
        "collect", ROOT / "examples/collect-web/web.yaml", "--date", "2026-03-14", "--fout", "out", "-v"
    )
    assert [line.split() for line in done.stdout.splitlines()] == [
        ["stream", "day", "read", "written", "duplicates", "unmatched", "filtered", "rejected"],
        ["Requests", "2026-03-14", "10", "8", "1", "2", "0", "1", "out/Requests/2026/03/14"],
        ["Errors", "2026-03-14", "10", "3", "0", "0", "6", "1", "out/Errors/2026/03/14"],
    ]
    assert site.text("Errors", "2026-03-14") == lines(
        "owner,requests,bytes,clients", '"Example Hosting, Inc.",2,97,2', "Example University,1,312,1"
    )
    assert "owners 2, Requests 10, Errors 10" in done.stderr
    assert 'access.ndjson:10: status: "OK" is not a whole number' in done.stderr


@pytest.mark.slow
def test_a_terminal_gets_a_progress_bar(site):
    leader, follower = pty.openpty()
    example = ROOT / "examples/collect-web/web.yaml"
    flags = ["--date", "2026-03-14", "--fout", "out"]
    process = site.tailrace.start("collect", example, *flags, stderr=follower, env=os.environ | {"TERM": "xterm"})
    os.close(follower)
    shown = b""
    with suppress(OSError), os.fdopen(leader, "rb", buffering=0) as terminal:
        while data := terminal.read(4096):
            shown += data
    assert process.wait() == 0
    assert b"100%" in shown


@pytest.mark.slow
def test_the_day_defaults_to_yesterday_in_utc(site):
    today = datetime.now(UTC).date()
    site.write("in.json", lines({"k": "a"}))
    site.declare({"S": DAILY | {"path": "in.json"}})
    shown = site.tailrace("collect", site.spec, "--fout", "out", env=os.environ | {"TZ": "Pacific/Kiritimati"}).stdout
    assert str(today - timedelta(days=1)) in shown or datetime.now(UTC).date() != today


def test_a_backfill_reads_its_catalogue_once_and_goes_on_past_a_failed_day(site):
    catalogue = site.write("c.csv", "k,v\na,1\nb,2\n")
    site.write("logs/2017-04-11.json", lines({"k": "a"}))
    site.write("logs/2017-04-13.json", lines({"k": "b"}))
    site.declare(
        {"S": DAILY | {"join": {"catalogue": "c", "key": "k"}}},
        catalogues={"c": {"path": catalogue.name, "key": "k", "columns": {"v": "v"}}},
    )
    done = site.tailrace("collect", site.spec, "--date", "20170411..2017-04-13", "--fout", "out", "-v", status=1)
    assert [site.text("S", day) for day in ("2017-04-11", "2017-04-13")] == ["k,v\na,1\n", "k,v\nb,2\n"]
    assert "S 2017-04-12 failed: no input at" in done.stderr
    assert done.stderr.count("c 2 (cached)") == 1


def test_the_file_may_hold_defaults_for_the_flags(site):
    site.write("data/logs/2017-04-12.json", lines({"k": "a"}))
    site.declare({"S": DAILY}, fout="out", root="data", format="json", schedule="0 3 * * *")
    site.tailrace("collect", site.spec, "--date", "20170412", cwd=site.folder / "data")
    assert site.text("S") == '{"k":"a"}\n'


@pytest.mark.slow
def test_a_buckets_day_is_collected_and_a_day_without_records_gives_a_header(site):
    printed = lines({"k": "a", "at": "2017-04-12T23:59:59Z"}, {"k": "b", "at": "2017-04-14T00:00:00Z"})
    site.tailrace("run", "--once", site.tailrace.bucket(harvest=f"printf '{printed}'", time_field="at"))
    results = site.run({"S": {"bucket": "/b", "columns": {"k": "k"}}, "Lost": {"bucket": "/c", "columns": {"k": "k"}}})
    assert site.text("S") == "k\na\n"
    assert "there is no bucket /c" in results["Lost"].error
    site.run(date="2017-04-13")
    assert site.text("S", "2017-04-13") == "k\n"
    assert site.run(changed=True)["S"].status == "unchanged"


@pytest.mark.slow
def test_a_script_with_threads_and_no_main_guard_can_collect(site):
    site.write("logs/2017-04-12.json", lines({"k": "a"}))
    site.declare({"S": DAILY})
    site.write("polars.py", "raise SystemExit('a file in the working folder was imported')")
    script = site.write(
        "scripts/script.py",
        "import datetime, threading, tailrace\n"
        "print('started')\n"
        "def work():\n"
        "    (result,) = tailrace.run_collection('collection.yaml', fout='out', date=datetime.date(2017, 4, 12))\n"
        "    print(result.status, result.manifest.written)\n"
        "(thread := threading.Thread(target=work)).start()\n"
        "thread.join()\n",
    )
    done = subprocess.run([sys.executable, script], cwd=site.folder, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("started\npublished 1\n", "")


@pytest.mark.slow
def test_ctrl_c_ends_the_run_and_its_workers_and_leaves_nothing(site, home):
    site.write("in.json", lines({"k": "a"}) * 100_000)
    for day in range(1, 32):
        (site.folder / f"{day}.json").symlink_to("in.json")
    site.declare({"S": DAILY | {"path": "{d}.json"}})
    flags = ["--date", "2000-01-01..2017-01-01", "--fout", "out"]
    process = site.tailrace.start("collect", site.spec, *flags, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    eventually(site.day("S", "2000-01-02").exists)
    workers = psutil.Process(process.pid).children()
    process.send_signal(signal.SIGINT)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode != 0
    assert not any(worker.is_running() for worker in workers)
    assert [path.name for path in (home / "collect").iterdir()] == ["cache"]


def test_a_worker_that_dies_fails_one_day_and_is_replaced(site):
    for day in (11, 12, 13):
        site.write(f"logs/2017-04-{day}.json", lines({"k": "a"}))
    results, others = [], set(psutil.Process().children())

    def kill_worker_once(result):
        results.append(result)
        if len(results) == 1:
            (worker,) = set(psutil.Process().children()) - others
            worker.kill()

    site.run({"S": DAILY}, date="2017-04-11..2017-04-13", on_result=kill_worker_once)
    (failed,) = (result for result in results if result.status != "published")
    assert (len(results), "a worker died" in failed.error) == (3, True)


@pytest.mark.parametrize(
    ("flags", "causes"),
    [
        ("--root . --fout out --conf spark.a=1", ["--conf is for Spark"]),
        ("--root gs://b/k --fout s3:///x", ["names no bucket", "--root: gs://"]),
        (
            "--date 12/4/17 --root nowhere --fout out --max-rejects lots --memory 1kb --streams AA --inst prod",
            ["--date", "--max-rejects", "--memory", "--root", 'Did you mean "AAA"?', "--inst"],
        ),
    ],
)
def test_each_wrong_flag_gets_one_line_and_nothing_starts(site, flags, causes):
    problems = site.tailrace("collect", *flags.split(), status=2).stderr.splitlines()
    assert [cause in problem for cause, problem in zip(causes, problems, strict=True)] == [True] * len(causes)
    assert not (site.folder / "out").exists()


def problems_in(site, text):
    with pytest.raises(InvalidInput) as caught:
        check_collection(load_document(site.write("c.yaml", text)))
    return {problem.line: problem.message for problem in caught.value.problems}


def test_every_wrong_setting_is_reported_with_its_line(site):
    problems = problems_in(
        site,
        """streams:
  A:
    path: logs/{year}
    distnct: true
    columns:
      a: {frm: x}
      b: {type: integer}
      c: {extract: '(?=x)'}
  B: {path: 'gs://b/k', columns: {a: a}}
  C: {bucket: web, columns: {a: a}}
  D: {columns: {a: a}}
""",
    )
    causes = {3: "{year}", 4: '"distinct"?', 6: '"from"?', 7: '"int"?', 8: "look-around", 9: "not supported"}
    causes |= {10: "slash", 11: '"path" or "bucket"'}
    assert {line: causes.get(line, "?") in message for line, message in problems.items()} == dict.fromkeys(causes, True)


def test_every_wrong_name_is_reported_with_its_line(site):
    problems = problems_in(
        site,
        """catalogues:
  owners: {path: o.csv, key: net, columns: {ip: ip}}
  loop: {path: l.csv, key: a, columns: {b: b}, join: {catalogue: loop, key: b}}
streams:
  A: {path: a, columns: {net: net}, join: {catalogue: owner, key: net}}
  B: {path: a, columns: {net: net, ip: ip}, join: {catalogue: owners, key: net}}
  C: {path: a, columns: {status: status}, where: {status: {min: 400}}}
  D: {path: a, columns: {n: {type: int}}, where: {n: many}}
  E: {path: a, columns: {bytes: bytes}, totals: {all: {sum: bytes}}}
  F: {path: a, columns: {owner: owner}, group_by: ownr}
  G: {path: a, header: false, columns: {a: name}}
  H: {path: a, columns: {t: {type: time, format: '%Q'}}}
  ../I: {path: a, columns: {a: a}}
""",
    )
    causes = {3: "circle", 5: '"owners"?', 6: "second column", 7: "type: int", 8: '"many"', 9: "no sum"}
    causes |= {10: '"owner"?', 11: "number from 0", 12: "time format", 13: "cannot name a folder"}
    assert {line: causes.get(line, "?") in message for line, message in problems.items()} == dict.fromkeys(causes, True)
