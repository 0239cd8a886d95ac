import asyncio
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
