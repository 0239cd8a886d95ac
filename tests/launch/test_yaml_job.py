import pytest
from ruamel.yaml import YAML

from tailrace import InvalidInput
from tailrace.api.launch import check_job

IN_PROCESS = True
JOB = """\
catch-args:
  num-days: {help: Days of history, default: 7}
cluster:
  bucket: my-bucket
  num-instances: 3
  run-id: R
steps:
  - name: count
    runtime-jar: job.jar
    main-class: demo.Main
    args.days: ${num-days}
    args.verbose: false
    args.passthrough: true
    args.positional: [foo, bar baz]
    args.data-uri: true
    local: {args.days: 1}
"""


def step(*lines):
    return "cluster: {bucket: b}\nsteps:\n  - name: s\n    command: [echo]\n" + "".join(f"    {x}\n" for x in lines)


@pytest.mark.parametrize(
    ("words", "args"),
    [
        (["job.yaml"], ["--days", "7", "foo", "bar baz", "s3://my-bucket/runs/R/data"]),
        ([":local", "job.yaml"], ["--days", "1", "foo", "bar baz", "/tmp/lemur/job/data"]),
        (
            [":local", "job.yaml", "--days=4", "--verbose", "--json", "--no-data-uri"],
            ["--days", "4", "--verbose", "--json", "foo", "bar baz"],
        ),
    ],
)
def test_yaml_follows_lemurs_rules(tailrace, dry_run, words, args):
    tailrace.write("job.yaml", JOB)
    [planned] = dry_run(*words)["steps"]
    assert (planned["name"], planned["args"]) == ("count", args)


def test_a_dry_run_tells_where_each_value_came_from(tailrace):
    tailrace.write("job.yaml", JOB)
    shown = tailrace("launch", "dry-run", ":local", "job.yaml", "--comment", "hi").stdout
    rows = [line.split(maxsplit=2) for line in shown.splitlines()]
    assert ["num-instances", "3", "cluster, job.yaml:5"] in rows
    assert ["days", "1", "profile :local, job.yaml:16"] in rows
    assert ["comment", "hi", "command line"] in rows
    assert ["app", "job", "default"] in rows
    assert "$ hadoop jar job.jar demo.Main --days 1 foo 'bar baz' /tmp/lemur/job/data" in shown


def test_a_dry_run_contacts_and_changes_nothing(tailrace, emr, s3):
    tailrace.write("job.yaml", JOB.replace("my-bucket", "bkt"))
    tailrace("launch", "dry-run", "job.yaml")
    tailrace("launch", "dry-run", ":local", "job.yaml", "--base-uri", "out")
    assert (emr.calls, s3.list_objects_v2(Bucket="bkt")["KeyCount"]) == ([], 0)
    assert [path.name for path in tailrace.folder.iterdir()] == ["job.yaml"]


def test_a_dry_run_with_the_local_profile_shows_the_local_command(tailrace, dry_run):
    tailrace.write("app.py", "")
    tailrace.write("job.yaml", "cluster: {bucket: b, run-id: R}\nsteps: [{spark: app.py}]")
    assert dry_run("job.yaml")["steps"][0]["command"] == ["spark-submit", "s3://b/runs/R/jar/app.py"]
    assert dry_run(":local", "job.yaml")["steps"][0]["command"] == ["spark-submit", "app.py"]


def test_scalars_arrive_as_they_were_written(tailrace, dry_run):
    tailrace.write("job.yaml", step("args.positional: [010, 1.10, 1e3, no, 2017-04-12, 'true', '$${x}']"))
    assert dry_run("job.yaml")["steps"][0]["args"] == ["010", "1.10", "1e3", "no", "2017-04-12", "true", "${x}"]


def test_a_flag_needs_no_question_mark(tailrace, dry_run):
    job = step("args.fast: false", "args.passthrough: no", "big: {fast: yes, keep-alive: true}")
    tailrace.write("job.yaml", job)
    plan = dry_run(":big", "job.yaml")
    assert (plan["steps"][0]["args"], plan["steps"][0]["action-on-failure"]) == (["--fast"], "CANCEL_AND_WAIT")
    tailrace("launch", "dry-run", "job.yaml", "stray", status=2)


def test_a_flag_can_drive_an_argument_and_other_flags(tailrace, dry_run):
    tailrace.write(
        "job.yaml",
        """catch-args: {quick: {default: false}}
cluster: {bucket: b, keep-alive: "${quick?}"}
steps:
  - {name: always, command: [a], args.quick: "${quick}", args.fast: "${quick}"}
  - {name: slow, command: [b], skip-step: "${quick?}"}""",
    )
    for words, args in [([], [[], []]), (["--quick"], [["--quick", "--fast"]])]:
        plan = dry_run("job.yaml", *words)
        assert [step["args"] for step in plan["steps"]] == args
        assert plan["cluster"]["Instances"]["KeepJobFlowAliveWhenNoSteps"] == bool(words)


def test_data_and_list_items_stay_as_written(tailrace, dry_run):
    step = "{command: [a, True], args.positional: [FALSE], hadoop-env: {command: a b, DEBUG: True}}"
    [planned] = dry_run(tailrace.write("job.yaml", f"steps: [{step}]"))["steps"]
    assert (planned["command"], planned["args"]) == (["a", "True"], ["FALSE"])
    assert planned["hadoop-env"] == {"command": "a b", "DEBUG": "True"}


@pytest.mark.parametrize("written", ['args.json: {"a": {"b": 1}}', "args.positional: [a: b]", "spark-args: {a: b}"])
def test_a_map_is_not_taken_for_an_argument(refusal, written):
    assert "job.yaml:3: an argument is text or a list" in refusal("job.yaml", f"steps:\n- spark: a.py\n  {written}")


def test_spark_args_on_one_line_are_split_as_a_shell_would(tailrace, dry_run):
    job = tailrace.write("job.yaml", "steps:\n- spark: s3://b/a.py\n  spark-args: --name 'a b' --conf c=d")
    assert dry_run(job)["steps"][0]["command"][:5] == ["spark-submit", "--name", "a b", "--conf", "c=d"]


def test_a_whole_command_in_one_item_gets_a_warning(tailrace):
    job = tailrace.write("job.yaml", "cluster: {bucket: demo-bucket}\nsteps: [command: [tailrace collect]]")
    assert "one item with spaces" in tailrace("launch", "dry-run", job).stderr


def test_an_upload_may_be_written_on_one_line(tailrace, dry_run):
    tailrace.write("a b.txt", "")
    tailrace.write("job.yaml", "cluster:\n  data-uri: s3://b/d\n  upload:\n  - a b.txt :to in/\nsteps: [command: a]")
    assert dry_run("job.yaml")["uploads"] == [{"source": "a b.txt", "destination": "s3://b/d/in/"}]


def test_a_steps_profile_may_add_an_argument(tailrace, dry_run):
    tailrace.write("job.yaml", step("args.a: 1", "test: {args.sample: 10}"))
    assert dry_run("job.yaml")["steps"][0]["args"] == ["--a", "1"]
    assert dry_run(":test", "job.yaml")["steps"][0]["args"] == ["--a", "1", "--sample", "10"]
    assert dry_run(":test", "job.yaml", "--no-sample")["steps"][0]["args"] == ["--a", "1"]


def test_a_jobs_own_region_and_spark_are_only_arguments(tailrace, emr):
    job = "cluster: {bucket: bkt}\nsteps: [{step-jar: a.jar, args.region: midwest, args.spark: big}]"
    tailrace("launch", "run", tailrace.write("job.yaml", job))
    [step] = emr.requests("RunJobFlow")[0]["Steps"]
    assert step["HadoopJarStep"] == {"Jar": "a.jar", "Args": ["--region", "midwest", "--spark", "big"]}
    assert len(emr.moto.list_clusters()["Clusters"]) == 1


def test_maps_merge_one_level_deep_and_nil_removes_a_key(tailrace, dry_run):
    tailrace.write("team.yaml", "base:\n  hadoop-env: {A: base, B: base}\n  keypair: team\n  num-instances: 5")
    tailrace.write("job.yaml", "use-base: team.yaml\n" + step("hadoop-env: {B: step}").replace("b}", "b, keypair: ~}"))
    plan = dry_run("job.yaml")
    assert plan["steps"][0]["hadoop-env"] == {"A": "base", "B": "step"}
    assert "Ec2KeyName" not in plan["cluster"]["Instances"]
    assert plan["values"]["num-instances"] == {"value": "5", "from": "base, team.yaml:4"}


@pytest.mark.slow
def test_yaml_can_build_on_a_clojure_base(tailrace, dry_run):
    tailrace.write("my_org/base.clj", '(ns my-org.base) (update-base {:env "prod"})')
    tailrace.write("job.yaml", "use-base: my-org.base\n" + step("args.positional: ${env}"))
    assert dry_run("job.yaml")["steps"][0]["args"] == ["prod"]


def test_every_failed_validator_is_listed(refusal):
    job = "add-validators:\n  required: [date]\n  numeric: n\n  remaining: {min: 1}\n" + step("args.n: x", "args.date:")
    assert refusal("job.yaml", job, status=3).splitlines() == [
        "job.yaml:2: date is required.",
        'job.yaml:3: n ("x") must be numeric.',
        "job.yaml:4: the job takes at least 1 more arguments, and got 0.",
    ]


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ("stpes: []", 'job.yaml:1: unknown key "stpes". Did you mean "steps"?'),
        ("steps: {name: s}", "job.yaml:1: steps must be a list"),
        ("- name: s", "job.yaml:1: expected keys with values"),
        (step("main_class: x"), 'job.yaml:5: unknown key "main_class". Did you mean "main-class"?'),
        (step("arg.days: 1"), 'job.yaml:5: unknown key "arg.days". Did you mean "args.days"?'),
        (step("args: [a]"), 'job.yaml:5: unknown key "args". Write args.NAME'),
        (step("args.a: ${buckt}"), 'job.yaml:5: "a" uses ${buckt}, which is not defined. Did you mean "bucket"?'),
        (step("args.positional: ['${buckt}']"), 'Did you mean "bucket"?'),
        (step("args.a: ${b}", "b: ${a}"), '"a" refers to itself: a -> b -> a.'),
        (step("hadoop-env: x"), "job.yaml:5: hadoop-env must be keys with values."),
        (step("action-on-failure: contine"), 'Did you mean "CONTINUE"?'),
        (step("upload: [nothing.txt]"), "job.yaml:5: upload: nothing.txt does not exist."),
        (step("upload: ['${comment}']"), "job.yaml:5: a source in upload is empty."),
        (step("upload: [a, ':to']"), "job.yaml:5: upload takes sources"),
        ("catch-args: {n: {defualt: 1}}", 'unknown key "defualt" in the option "n". Did you mean "default"?'),
        ("use-base: absent\n" + step(), "job.yaml:1: absent was not found"),
        (step().replace("b}", "b, num-instances: many}"), 'job.yaml:1: num-instances: "many" is not a whole number'),
        (step("args.a: ${k0}", *(f"k{n}: ${{k{n + 1}}}${{k{n + 1}}}" for n in range(40)), "k40: x"), "grows to more"),
        (step("args.a: ${k0}", *(f"k{n}: ${{k{n + 1}}}" for n in range(500))), "more than 50 references"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_mistake_is_named_with_its_line(refusal, job, message):
    assert message in refusal("job.yaml", job)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["dry-run", "job.yaml", "--dyas", "1"], 'Did you mean "--days"?'),
        (["run", "job.yaml", "--wait"], "flags stand before the job definition"),
        (["dry-run", ":tset", "job.yaml"], 'unknown profile ":tset". Did you mean ":test"?'),
        (["dryrun", "job.yaml"], 'Did you mean "dry-run"?'),
        (["dry-run", "--jsno", "job.yaml"], 'Did you mean "--json"?'),
        (["dry-run", "jbo.yaml"], 'Did you mean "job.yaml"?'),
        (["local"], "the job definition is missing"),
        (["dry-run", "job.yaml", "--keep-alive=maybe"], "is a flag"),
    ],
)
def test_a_wrong_command_line_gets_a_suggestion(tailrace, words, message):
    tailrace.write("job.yaml", step("args.days: 1", "test: {days: 2}"))
    assert message in tailrace("launch", *words, status=2).stderr


def test_help_lists_the_jobs_options_as_text_and_as_yaml(tailrace):
    tailrace.write("job.yaml", JOB)
    shown = " ".join(tailrace("launch", "help", "job.yaml").stdout.split())
    assert "--num-days VALUE Days of history (default: 7)" in shown
    assert "--[no-]verbose" in shown
    options = YAML(typ="safe").load(tailrace("launch", "formatted-help", "job.yaml").stdout)["OPTIONS"]
    assert options[0] == ["num-days", "Days of history", "7"]
    assert {name: default for name, _, default in options}["keep-alive?"] is False
    assert "dry-run" in tailrace("launch", "help").stdout


def test_check_needs_no_command_line_and_looks_into_every_profile(tailrace):
    job = "add-validators: {required: date}\n" + step("args.date:")
    check_job(tailrace.write("good.yaml", job))
    with pytest.raises(InvalidInput, match=r"bad.yaml:7: .*\$\{dat\}.*\"date\""):
        check_job(tailrace.write("bad.yaml", job + "    big: {out: '${dat}'}\n"))
