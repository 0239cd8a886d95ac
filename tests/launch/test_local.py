import functools
import http.server
import json
import os
import signal
import subprocess
import sys
import threading

import pytest
from ruamel.yaml import YAML

from tests.support import eventually, needs_program

IN_PROCESS = True


@pytest.fixture
def local(tailrace):
    def run(*steps, cluster=None, args=(), **options):
        tailrace.write("job.yaml", json.dumps({"cluster": cluster or {}, "steps": steps}))
        return tailrace("launch", "local", "job.yaml", "--base-uri", "out", *args, **options)

    return run


def files(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def test_a_jar_step_gets_hadoop_env_and_no_shell(local, hadoop):
    local({"step-jar": "a.jar", "hadoop-env": {"HEAP": 2048}, "args.positional": ["a,b", "bar baz", "$HOME", "*"]})
    [call] = hadoop()
    assert call["argv"] == ["jar", "a.jar", "a,b", "bar baz", "$HOME", "*"]
    assert (call["env"]["HEAP"], call["env"]["HOME"]) == ("2048", os.environ["HOME"])


def test_the_first_failure_stops_the_job_and_is_its_exit_code(local):
    done = local({"command": "echo 'one  1'"}, {"command": "sh -c 'exit 42'"}, {"command": "echo three"}, status=42)
    assert done.stdout == "one  1\n"


def test_a_missing_program_is_found_before_any_step_runs(local):
    done = local({"command": "echo one"}, {"name": "two", "command": "no-such-program"}, status=12)
    assert (done.stdout, done.stderr) == (
        "",
        'job.yaml:1: the step "two" needs no-such-program, which is not on PATH.\n',
    )


@needs_program("java")
@pytest.mark.slow
def test_a_spark_step_runs_on_spark_with_its_arguments_unchanged(tailrace, local, monkeypatch):
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    tailrace.write(
        "app.py",
        "import json, sys, pyspark\n"
        "print(json.dumps([pyspark.SparkContext().parallelize(range(10)).sum(), sys.argv[1:]]))",
    )
    args = ["", "a,b", "bar baz", "$HOME", "*", '{"a":{"b":1}}', "--master", "two\nlines", "é😀", "\\", "'"]
    spark_args = ["--master", "local[1]", "--conf", "spark.ui.enabled=false"]
    done = local({"spark": "app.py", "spark-args": spark_args, "args.passthrough": True}, args=["--", *args])
    assert json.loads(done.stdout.splitlines()[-1]) == [45, args]


def test_what_spark_submit_would_change_is_refused(local):
    assert "carriage return" in local({"spark": "app.py", "args.a": "x\ry"}, status=2).stderr


def test_a_second_run_starts_from_an_empty_folder_and_saves_its_plan(tailrace, local):
    local({"command": "touch ${base-uri}/old"})
    local({"name": "list", "command": "true", "args.n": 1})
    assert not (tailrace.folder / "out/old").exists()
    saved = YAML(typ="safe").load(tailrace.folder / "out/METAJOB.yml")
    assert (saved["format"], saved["steps"][0]["name"], saved["steps"][0]["args"]) == (1, "list", ["--n", "1"])


def test_a_folder_that_tailrace_did_not_make_is_left_alone(tailrace, local):
    tailrace.write("out/thesis.txt", "years of work")
    assert "Tailrace did not put there" in local({"command": "true"}, status=2).stderr
    assert files(tailrace.folder / "out") == {"thesis.txt": "years of work"}


def test_clearing_follows_no_link_and_spares_the_jobs_own_input(tailrace, local):
    tailrace.write("kept/a", "a")
    local({"command": f"ln -s {tailrace.folder}/kept out/link"})
    local({"command": "touch out/result"})
    assert files(tailrace.folder / "kept") == {"a": "a"}
    assert "is inside base-uri" in local({"command": "true", "upload": "out/result"}, status=2).stderr
    assert (tailrace.folder / "out/result").exists()


def test_uploads_add_up_and_go_under_data_uri(tailrace, local):
    for name in ("a", "b", "c", "dir/d"):
        tailrace.write(name, name)
    cluster = {"upload": ["a", "b", ":to", "renamed", "dir"], "local": {"upload": ["dir", ":to", "into/"]}}
    local({"command": "true", "upload": [["c", "sub/"], "dir/", ":to", "flat/", ["dir", "as"]]}, cluster=cluster)
    assert files(tailrace.folder / "out/data") == {
        "a": "a",
        "renamed": "b",
        "sub/c": "c",
        **dict.fromkeys(["dir/d", "into/dir/d", "flat/d", "as/d"], "dir/d"),
    }


def test_a_jar_comes_from_a_path_from_s3_or_from_the_web(tailrace, local, hadoop, s3):
    tailrace.write("build/built.jar", "built")
    tailrace.write("site/web.jar", "web")
    s3.put_object(Bucket="bkt", Key="jars/stored.jar", Body=b"stored")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tailrace.folder / "site")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as site:
        threading.Thread(target=site.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{site.server_port}"
        try:
            local(
                {"jar-src-path": "build/built.jar"},
                {"runtime-jar": "s3://bkt/jars/stored.jar"},
                {"step-jar": f"{url}/web.jar"},
            )
            copies = files(tailrace.folder / "out/jar")
            assert "answered 404" in local({"step-jar": f"{url}/absent.jar"}, status=1).stderr
        finally:
            site.shutdown()
    assert [call["argv"][1] for call in hadoop()] == ["out/jar/built.jar", "out/jar/stored.jar", "out/jar/web.jar"]
    assert copies == {"built.jar": "built", "stored.jar": "stored", "web.jar": "web"}


def test_s3_folders_are_copied_down_and_across_and_cannot_lead_out_of_their_destination(tailrace, local, s3):
    for key in ("in/a", "in/sub/b", "in/sub/", "in-other/c", "bad/../d"):
        s3.put_object(Bucket="bkt", Key=key, Body=b"" if key.endswith("/") else key.encode())
    local({"command": "true", "upload": ["s3://bkt/in", ["s3://bkt/in/", "s3://bkt/copy/"]]})
    assert files(tailrace.folder / "out/data") == {"in/a": "in/a", "in/sub/b": "in/sub/b"}
    copies = s3.list_objects_v2(Bucket="bkt", Prefix="copy/")["Contents"]
    assert [copy["Key"] for copy in copies] == ["copy/a", "copy/sub/b"]
    assert "leads out of" in local({"command": "true", "upload": "s3://bkt/bad"}, status=2).stderr
    assert "does not exist" in local({"command": "true", "upload": "s3://bkt/in/a/"}, status=2).stderr


def test_two_jars_with_one_name_are_refused(tailrace, local):
    steps = [{"jar-src-path": str(tailrace.write(f"{folder}/job.jar", folder))} for folder in "ab"]
    assert "would both be copied" in local(*steps, status=2).stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_reaches_the_step_and_ends_the_job(tailrace, number):
    sleeper = "import os, time; open('pid', 'w').write(str(os.getpid())); time.sleep(300)"
    steps = [{"command": [sys.executable, "-c", sleeper]}, {"command": "touch second"}]
    tailrace.write("job.yaml", json.dumps({"steps": steps}))
    quiet = {"stdin": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    job = tailrace.start("launch", "local", "job.yaml", "--base-uri", "out", **quiet)
    pid = int(eventually(lambda: files(tailrace.folder).get("pid")))
    job.send_signal(number)
    assert job.wait(60) == 128 + number
    assert not (tailrace.folder / "second").exists()
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


def test_secrets_reach_the_step_and_no_plan(tailrace, local, hadoop, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "hunter-env")
    step = {
        "step-jar": "a.jar",
        "hadoop-env": {"AWS_SECRET_ACCESS_KEY": "hunter-aws"},
        "args.api-key": "hunter-arg",
        "args.max-tokens": 4096,
        "args.db": "user ${ENV.DB_PASSWORD}",
        "args.url": "jdbc:mysql://me:hunter-url@db/x",
        "args.passthrough": True,
    }
    cluster = {
        "bucket": "b",
        "hadoop-config.s3": ["-c", "fs.s3a.secret.key=hunter-conf"],
        "tags": {"token": "hunter-tag"},
        "bootstrap-action.1": ["Mount", "s3://b/mount.sh", ["--password", "hunter-boot"]],
        "db-pass": "hunter-short",
        "input": "s3n://AKID:hunter/slash@b/in",
    }
    args = ["--password", "hunter-cli", "-Ddb.password=hunter prop"]
    shown = [local(step, cluster=cluster, args=args).stderr, (tailrace.folder / "out/METAJOB.yml").read_text()]
    shown += [tailrace("launch", "dry-run", *flag, "job.yaml", *args).stdout for flag in ([], ["--json"])]
    assert " ".join(hadoop()[0]["argv"]).count("hunter") == 5
    for text in shown:
        assert "hunter" not in text
        assert "4096" in text
    assert "hunter-arg" not in tailrace("launch", "help", "job.yaml").stdout
