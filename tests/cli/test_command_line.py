import asyncio
import json
import subprocess
import sys

import pytest

import tailrace as package
from tailrace.cli import COMMANDS
from tests.support import COMMAND


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(tailrace, command):
    assert f"tailrace {command}" in tailrace(command, "--help").stdout


def test_every_wrong_flag_comes_at_once(tailrace):
    errors = tailrace("test", "b.yaml", "--num-object", "3", "--max-runtime", "soon", "--frob", status=2).stderr
    assert errors.splitlines() == [
        'unknown flag "--num-object". Did you mean "--num-objects"?',
        'unknown flag "--frob". See tailrace test --help.',
        '--max-runtime: "soon" is not a duration. Write it like 30s, 5m, 2 hours or 1h30m.',
    ]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["colect"], 'Did you mean "collect"?'),
        (["cat", "/acess"], 'Did you mean "/access"?'),
        (["cat", "access"], 'as in "/access"'),
        (["cat", "/access:reject"], 'Did you mean "rejects"?'),
        (["cat", "/access", "--date", "01/02/2027"], "Write the year first"),
        (["run", "acess.json"], 'Did you mean "access.json"?'),
        (["run", "access.json", "access.json"], "is the name of access.json too"),
        (["query", 'SELECT * FROM "/acess"'], 'Did you mean "/access"?'),
        (["query", 'SELECT mesage FROM "/access"'], "message"),
    ],
)
def test_a_slip_gets_a_suggestion(tailrace, args, message):
    package.run_buckets(tailrace.bucket("access", harvest="echo a"), once=True)
    assert message in tailrace(*args, status=2).stderr


def test_a_reader_that_leaves_early_is_no_error(tailrace):
    tailrace("run", tailrace.bucket(harvest="seq 200000"))
    done = subprocess.run(f"{COMMAND} cat /b | head -1", shell=True, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ('{"message":"1"}\n', "")


def test_query_sees_every_field_and_every_digit(tailrace):
    script = """seq -f '{"n":%g}' 50000; echo '{"n":228930314431312345,"rare":{"at":"2027-01-04T10:00:00Z"}}'"""
    tailrace("run", tailrace.bucket(full_name="/o'brien/a*", harvest=script))
    sql = """SELECT n, rare.at::DATE AS day, '"/no/bucket"' AS "é" FROM "/o'brien/a*" WHERE rare IS NOT NULL"""
    assert tailrace.records("query", sql) == [{"n": 228930314431312345, "day": "2027-01-04", "é": '"/no/bucket"'}]
    assert package.query("""SELECT count(cause) AS n FROM "/o'brien/a*:rejects" """).to_pylist() == [{"n": 0}]
    assert "50001" in tailrace("query", """SELECT count(*) FROM "/o'brien/a*" """, "--format", "table").stdout


@pytest.mark.parametrize(
    "records",
    [
        [{"headers": {"Accept": "a"}}, {"headers": {"accept": "b"}}],
        [{"v": "1-2-3"}, {"v": "12-25-2024"}, {"v": "2027-01-04T10:00:00+02:00"}],
        [{"v": 18446744073709551615}, {"v": -1}],
        [{"v": 1}, {"v": "one"}, {"v": [1]}, {"v": None}],
        [{"v": []}, {"v": [{"a": 1.5}, {"a": 2}]}],
        [{'it\'s "odd"': {}}],
    ],
)
def test_query_gives_values_back_as_they_were_stored(tailrace, records):
    tailrace.write("in", "\n".join(map(json.dumps, records)))
    package.run_buckets(tailrace.bucket(harvest="cat in"))
    assert tailrace.records("query", 'FROM "/b"') == records


def test_query_reads_keys_that_repeat_or_differ_only_in_case(tailrace):
    package.run_buckets(tailrace.bucket(harvest="""echo '{"Host":"a","host":"b","n":1,"n":1,"":2}'"""))
    assert tailrace.records("query", 'FROM "/b"') == [{"Host": "a", "host_1": "b", "n": 1, "_": 2}]


def test_query_sees_a_field_that_arrived_since_the_last_query(tailrace):
    for record in ['{"a":1}', '{"b":2}']:
        package.run_buckets(tailrace.bucket(harvest=f"echo '{record}'"))
        rows = package.query('FROM "/b"').to_pylist()
    assert rows == [{"a": 1, "b": None}, {"a": None, "b": 2}]


def test_the_api_works_inside_a_running_event_loop(tailrace):
    async def notebook_cell():
        return package.run_buckets(tailrace.bucket(harvest="""echo '{"n":1e999}'"""))

    assert asyncio.run(notebook_cell())[0].counts["records"] == 1
    assert list(package.read_records("/b")) == [{"n": float("inf")}]


def test_text_in_the_log_cannot_drive_a_terminal(tailrace):
    tailrace("run", tailrace.bucket(harvest=r"printf '\033[2Jgone\rfake\n' >&2"))
    assert r"\x1b[2Jgone\rfake" in tailrace("logs", "/b").stdout


def test_every_public_name_loads_and_importing_the_package_loads_none():
    assert all(callable(getattr(package, name)) for name in package.__all__)
    loaded = "import sys, tailrace; print([name for name in sys.modules if name.startswith('tailrace.')])"
    assert subprocess.check_output([sys.executable, "-c", loaded], text=True) == "[]\n"
