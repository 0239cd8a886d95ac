import csv
import re

import pytest

from tailrace.api.launch import check_job
from tests.support import ROOT

pytestmark = pytest.mark.slow

JOB = ROOT / "examples/launch-collect/job.yaml"
DOCUMENTED = re.findall(r"```(yaml|clojure|python)\n(.*?)```", (ROOT / "docs/launch.md").read_text(), re.DOTALL)


def test_the_example_collects_a_day_locally(tailrace):
    check_job(JOB)
    tailrace("launch", "local", JOB, "--date", "2026-03-14", "--base-uri", "out")
    [part] = (tailrace.folder / "out/data/tables/Requests/2026/03/14").glob("part-*.csv")
    assert "owner" in next(csv.DictReader(part.read_text().splitlines()))


def test_the_example_gives_emr_a_step_that_collects_from_s3_to_s3(tailrace, emr, s3):
    tailrace.write("tailrace.whl", "wheel")
    tailrace("launch", "run", JOB, "--date", "2026-03-14", "--bucket", "bkt", "--wheel", "tailrace.whl")
    [request] = emr.requests("RunJobFlow")
    [(_, command, _, *flags)] = (step["HadoopJarStep"]["Args"] for step in request["Steps"])
    [action] = (action["ScriptBootstrapAction"] for action in request["BootstrapActions"])
    wheels, collection = action["Args"]

    def stored(url):
        return s3.get_object(Bucket="bkt", Key=url.removeprefix("s3://bkt/"))["Body"].read()

    assert stored(action["Path"]).startswith(b"#!/bin/bash")
    assert stored(f"{wheels}/tailrace.whl") == b"wheel"
    tailrace(command, tailrace.write("web.yaml", stored(collection)), *flags)
    keys = [found["Key"] for found in s3.list_objects_v2(Bucket="bkt")["Contents"]]
    [part] = (key for key in keys if re.search(r"/tables/Requests/2026/03/14/part-.*csv$", key))
    assert b"Example University" in stored(part)


@pytest.mark.parametrize("language", ["yaml", "clojure", "python"])
def test_the_manuals_job_is_the_same_in_each_language(tailrace, dry_run, language):
    name = {"yaml": "count.yaml", "clojure": "count-jobdef.clj", "python": "count.py"}[language]
    tailrace.write(name, next(text for kind, text in DOCUMENTED if kind == language))
    [step] = dry_run(":local", name, "--verbose", "extra")["steps"]
    assert step["args"] == ["--days", "1", "--verbose", "extra", "/tmp/lemur/count/data"]
