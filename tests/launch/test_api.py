import dataclasses
import json
import re
from datetime import timedelta

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tailrace import InvalidInput, TailraceError, plan_job, run_job
from tailrace.api.launch import Cluster, Job, Option, Step
from tests.support import needs_program

JOB = Job(
    name="count",
    options=[Option("num-days", "Days of history", default=7)],
    cluster=Cluster(bucket="bkt", num_instances=3, settings={"run-id": "R"}),
    steps=[
        Step(
            "count",
            jar="job.jar",
            main_class="demo.Main",
            args={
                "days": "${num-days}",
                "verbose": False,
                "out": lambda options: options["bucket"].upper(),
                "data-uri": True,
            },
            profiles={"local": {"args.days": 1}},
        )
    ],
)

# Text that is hard on shells, on command-runner.jar and on `${...}`, among text of any kind.
PIECES = ["", " ", "}}", "{{", "$HOME", "${nope}", "$", "*", "a,b", "'", '"', "\\", "\n", "--", "--no-x", "--comment"]
ARGUMENTS = st.lists(st.lists(st.sampled_from(PIECES) | st.text(max_size=4), max_size=3).map("".join), max_size=4)
REPORTED = [["", '{"a":{"b":1}}'], ["a,b", "bar baz", "$HOME", "*"]]


def typed(args):
    """The command line that asks for exactly these arguments."""
    return ["--", *(word.replace("${", "$${") for word in args)]


def test_objects_resolve_by_the_same_rules():
    plan = plan_job(JOB, ["--verbose"])
    assert plan.steps[0].args == ("--days", "7", "--verbose", "--out", "BKT", "s3://bkt/runs/R/data")
    assert plan.cluster.num_instances == 3
    assert plan_job(JOB, command="local").steps[0].argv == (
        *("hadoop", "jar", "job.jar", "demo.Main"),
        *("--days", "1", "--out", "BKT", "/tmp/lemur/count/data"),
    )


def test_a_plan_cannot_be_changed():
    plan = plan_job(JOB)
    with pytest.raises(dataclasses.FrozenInstanceError):
        plan.steps = ()
    assert hash(plan) == hash(dataclasses.replace(plan))


def test_a_run_id_is_the_app_the_utc_minute_and_a_random_part():
    first, second = (
        plan_job(Job(name="app", steps=JOB.steps, options=JOB.options, cluster=Cluster(bucket="b"))) for _ in "12"
    )
    assert re.fullmatch(r"s3://b/runs/app/\d{4}-\d\d-\d\d-\d{4}-[0-9a-f]{8}", first.base_uri)
    assert first.base_uri != second.base_uri


def test_validators_and_hooks_are_plain_functions(tmp_path):
    events = []
    job = Job(
        name="hooks",
        options=[Option("date")],
        validators=[lambda options: None if options.get("date") else "give a --date"],
        hooks=[lambda options, _: events.append("after"), lambda options: events.append(options["date"])],
        steps=[Step("s", command=["true"])],
    )
    with pytest.raises(InvalidInput, match="give a --date"):
        run_job(job, ["--base-uri", str(tmp_path)])
    run_job(job, ["--base-uri", str(tmp_path), "--date", "today"])
    assert events == ["today", "after"]


def test_a_failed_step_raises_with_its_exit_code(tmp_path):
    with pytest.raises(TailraceError) as failed:
        run_job(Job(name="x", steps=[Step("s", command=["sh", "-c", "exit 5"])]), ["--base-uri", str(tmp_path)])
    assert failed.value.exit_code == 5


def test_a_launch_on_emr_gives_its_ids(emr):
    emr.step_states = [["COMPLETED"]]
    launch = run_job(JOB, command="run", wait=True, poll_interval=timedelta(milliseconds=10))
    assert launch.step_ids == tuple(step["Id"] for step in emr.moto.list_steps(ClusterId=launch.cluster_id)["Steps"])


def test_the_command_takes_a_python_file(tailrace, dry_run, refusal):
    source = "from tailrace.api.launch import *\njob = Job(name='j', steps=[Step('s', jar='a', args={'n': %s})])"
    tailrace.write("job.py", source % "1")
    assert dry_run("job.py", "--n", "2")["steps"][0]["args"] == ["--n", "2"]
    assert refusal("job.py", source % "1 / 0") == "job.py:2: this code failed. ZeroDivisionError: division by zero\n"
    assert "job.py:2: this code failed. KeyError: 'typo'" in refusal(
        "job.py", source % "lambda options: options['typo']"
    )


@pytest.mark.parametrize("kind", ["jar", "command"])
@settings(max_examples=12)
@example(args=REPORTED[0])
@example(args=REPORTED[1])
@example(args=["\0"])
@given(args=ARGUMENTS)
@pytest.mark.slow
def test_any_argument_reaches_a_local_step_unchanged_or_is_refused(tmp_path, hadoop, kind, args):
    program = {"jar": "a.jar"} if kind == "jar" else {"command": ["hadoop", "jar", "a.jar"]}
    job = Job(name="echo", steps=[Step("s", **program, args={"passthrough": True})])
    words, before = ["--base-uri", str(tmp_path), *typed(args)], len(hadoop())
    if "\0" in "".join(args):
        with pytest.raises(InvalidInput, match="NUL"):
            run_job(job, words)
        assert len(hadoop()) == before
    else:
        run_job(job, words)
        assert hadoop()[-1]["argv"][2:] == args


@needs_program("java")
@settings(max_examples=2)
@given(batches=st.lists(ARGUMENTS, min_size=20, max_size=20))  # in batches, as each run starts a JVM
@pytest.mark.slow
def test_any_argument_that_spark_submit_can_carry_reaches_the_application(tmp_path, monkeypatch, batches):
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    args = [word for batch in batches for word in batch if not {"\0", "\r"} & set(word)]
    (tmp_path / "app.py").write_text("import json, sys; open(sys.argv[1], 'w').write(json.dumps(sys.argv[2:]))")
    step = Step("s", spark=tmp_path / "app.py", args={"positional": tmp_path / "seen", "passthrough": True})
    run_job(Job(name="echo", steps=[step]), ["--base-uri", str(tmp_path / "out"), *typed(args)])
    assert json.loads((tmp_path / "seen").read_text()) == args


@pytest.mark.parametrize("program", [{"jar": "a.jar"}, {"spark": "s3://bkt/a.py"}, {"command": ["echo"]}], ids=str)
@settings(max_examples=12)
@example(args=REPORTED[0])
@example(args=REPORTED[1])
@given(args=ARGUMENTS)
@pytest.mark.slow
def test_any_argument_reaches_an_emr_step_unchanged_or_is_refused(emr, program, args):
    job = Job(name="echo", cluster=Cluster(bucket="bkt"), steps=[Step("s", **program, args={"passthrough": True})])
    emr.calls.clear()
    try:
        launch = run_job(job, typed(args), command="run")
    except InvalidInput:
        assert emr.calls == []
        assert args != REPORTED[1]
        return
    [step] = emr.moto.list_steps(ClusterId=launch.cluster_id)["Steps"]
    received = step["Config"].get("Args", [])
    if step["Config"]["Jar"] == "command-runner.jar":  # as it has been seen to treat them
        received = [word.replace("}}", "") for word in received if word][len(launch.plan.steps[0].command) :]
    assert received == args


@settings(max_examples=60)
@given(text=st.text())
def test_any_string_in_a_clojure_definition_is_read_as_written(tmp_path, text):
    written = json.dumps(text.replace("${", "$${"))  # JSON's escapes are Java's
    (tmp_path / "job.clj").write_text(
        f'(defcluster c) (defstep s :step-jar "a" :args.positional {written}) (fire! c s)'
    )
    assert plan_job(tmp_path / "job.clj").steps[0].args == (text,)
