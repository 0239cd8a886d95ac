"""What Lemur 1.4.6 gave for each definition and command line, but for the differences that a case marks."""

import json
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

IN_PROCESS = True
CASES = json.loads(Path(__file__).with_name("lemur.json").read_text())
ERRORS = {
    "option is missing its value": (2, "is missing its value"),
    "an argument that nothing uses": (2, "no step or function uses"),
    "an :args.* key is set but not listed in the defstep": (20, "no step lists it"),
    "option declared twice": (2, "the option"),
    "undefined name": (2, "which is not defined"),
    "circular reference": (2, "refers to itself"),
    "unknown profile": (2, "unknown profile"),
    "active profile is not a map": (21, "must be keys with values"),
    "hadoop exited non-zero": (7, "exit code 7"),
    "validation failed: no jar": (3, "has no jar"),
    ":remaining is a reserved key": (2, "is reserved"),
}


def cases(command, outcome="args"):
    chosen = [case for case in CASES if case["command"] == command and outcome in case]
    return pytest.mark.parametrize("case", chosen, ids=[case["name"] for case in chosen])


@pytest.fixture
def launch(tailrace, case, monkeypatch):
    tailrace.write(case["jobdef_file"], case["jobdef"])
    for name, value in case.get("env", {}).items():
        monkeypatch.setenv(name, value)
    words = [*case["profiles"], case["jobdef_file"], *case["argv"]]
    return lambda *flags, **options: tailrace("launch", case["command"], *flags, *words, **options)


def test_every_case_is_of_a_kind_that_is_run_here():
    kinds = {(case["command"], "args" in case) for case in CASES}
    assert kinds == {("local", True), ("local", False), ("dry-run", True), ("run", True)}


@cases("local")
def test_hadoop_gets_lemurs_arguments(case, launch, hadoop):
    launch()
    assert [call["argv"][:2] for call in hadoop()] == [["jar", "job.jar"]] * len(case["args"])
    assert [call["argv"][3:] for call in hadoop()] == case["args"]


@cases("dry-run")
def test_a_dry_run_shows_lemurs_arguments(case, launch):
    assert [step["args"] for step in json.loads(launch("--json").stdout)["steps"]] == case["args"]


@cases("run")
def test_emr_gets_lemurs_arguments(case, launch, emr):
    launch()
    [request] = emr.requests("RunJobFlow")
    assert [step["HadoopJarStep"]["Args"] for step in request["Steps"]] == case["args"]


@cases("local", "error")
def test_a_wrong_job_stops_with_its_cause(case, launch, hadoop):
    status, cause = ERRORS[case["error"]]
    assert cause in launch(status=status).stderr
    assert len(hadoop()) == (case["error"] == "hadoop exited non-zero")
