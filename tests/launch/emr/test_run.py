import gzip
import json
import signal
import subprocess
import threading
from itertools import pairwise

import pytest

from tests.support import eventually

pytestmark = pytest.mark.slow

IN_PROCESS = True
WAIT = ("--wait", "--poll-interval", "20ms")


@pytest.fixture(autouse=True)
def job(tailrace):
    steps = [{"name": name, "runtime-jar": "s3://bkt/job.jar", "args.password": "hunter2"} for name in ("one", "two")]
    tailrace.write("job.yaml", json.dumps({"cluster": {"bucket": "bkt", "run-id": "R"}, "steps": steps}))


def clusters(emr):
    return {found["Id"]: found["Status"]["State"] for found in emr.moto.list_clusters()["Clusters"]}


def step_ids(emr, cluster_id):
    return [step["Id"] for step in reversed(emr.moto.list_steps(ClusterId=cluster_id)["Steps"])]


def start(tailrace, *words):
    return tailrace.start("launch", *words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)


def test_wait_shows_each_change_of_state_once(tailrace, emr):
    emr.step_states = [["RUNNING", "PENDING"]] * 2 + [["COMPLETED", "RUNNING"], ["COMPLETED", "COMPLETED"]]
    lines = [line.split() for line in tailrace("launch", "run", *WAIT, "job.yaml").stderr.splitlines()]
    assert [f"{name} {state}" for _, name, _, state in lines if name != "cluster"] == [
        "one RUNNING",
        "two PENDING",
        "one COMPLETED",
        "two RUNNING",
        "two COMPLETED",
    ]


def test_throttling_and_outages_slow_the_polling_and_fail_nothing(tailrace, emr):
    emr.faults["RunJobFlow"] = ["throttle"] * 2
    emr.faults["DescribeCluster"] = ["throttle"] * 5 + ["error", "lose"]
    emr.step_states = [["COMPLETED", "COMPLETED"]]
    tailrace("launch", "run", *WAIT, "job.yaml")
    gaps = [later - earlier for earlier, later in pairwise(emr.times("DescribeCluster"))]
    assert len(gaps) == 7
    assert all(gap >= 0.02 * 1.5**number for number, gap in enumerate(gaps, 1))
    assert len(clusters(emr)) == 1


def test_a_lost_answer_finds_its_cluster_and_makes_no_second(tailrace, emr):
    same_name = tailrace("launch", "run", "job.yaml").stdout.split()[-1]
    emr.faults["RunJobFlow"] = ["lose"]
    found = tailrace("launch", "run", "--poll-interval", "20ms", "job.yaml").stdout.split()[-1]
    assert sorted(clusters(emr)) == sorted([same_name, found])


def test_a_request_with_an_unknown_outcome_is_not_repeated(tailrace, emr):
    emr.faults["RunJobFlow"] = ["error"]
    assert "It was not repeated" in tailrace("launch", "run", "--poll-interval", "5ms", "job.yaml", status=1).stderr
    assert len(emr.requests("RunJobFlow")) == 1


def test_a_lost_answer_adds_no_step_twice(tailrace, emr):
    cluster_id = tailrace("launch", "run", "job.yaml", "--keep-alive").stdout.split()[-1]
    emr.faults["AddJobFlowSteps"] = ["lose"]
    printed = tailrace("launch", "submit", "job.yaml", "--jobflow", cluster_id).stdout
    assert [line.split()[-1] for line in printed.splitlines()[1:]] == step_ids(emr, cluster_id)[2:]
    assert len(step_ids(emr, cluster_id)) == 4


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_while_waiting_ends_the_cluster_and_names_it(tailrace, emr, number):
    waiting = start(tailrace, "run", *WAIT, "job.yaml", "--keep-alive")
    eventually(lambda: emr.requests("ListSteps"))
    emr.faults["TerminateJobFlows"] = ["throttle"]
    waiting.send_signal(number)
    last_line = waiting.communicate(timeout=60)[1].splitlines()[-1]
    [(cluster_id, state)] = clusters(emr).items()
    assert (waiting.returncode, state) == (128 + number, "TERMINATED")
    assert cluster_id in last_line


def test_an_interrupt_during_the_request_leaves_no_cluster_running(tailrace, emr):
    emr.faults["RunJobFlow"] = [answer := threading.Event()]
    launching = start(tailrace, "run", "job.yaml")
    eventually(lambda: clusters(emr))
    launching.send_signal(signal.SIGINT)
    answer.set()
    launching.communicate(timeout=60)
    assert (launching.returncode, list(clusters(emr).values())) == (130, ["TERMINATED"])


def test_an_interrupt_after_submit_cancels_only_its_own_steps(tailrace, emr):
    cluster_id = tailrace("launch", "run", "job.yaml", "--keep-alive").stdout.split()[-1]
    waiting = start(tailrace, "submit", *WAIT, "job.yaml", "--jobflow", cluster_id)
    eventually(lambda: emr.requests("DescribeCluster"))
    waiting.send_signal(signal.SIGINT)
    stderr, own = waiting.communicate(timeout=60)[1], step_ids(emr, cluster_id)[2:]
    assert emr.requests("CancelSteps") == [{"ClusterId": cluster_id, "StepIds": own}]
    assert emr.requests("TerminateJobFlows") == []
    assert " ".join(own) in stderr


def test_an_interrupt_that_cannot_end_the_cluster_says_how_to(tailrace, emr):
    emr.faults["TerminateJobFlows"] = ["deny"]
    waiting = start(tailrace, "run", *WAIT, "job.yaml")
    eventually(lambda: emr.requests("ListSteps"))
    waiting.send_signal(signal.SIGINT)
    assert f"aws emr terminate-clusters --cluster-ids {next(iter(clusters(emr)))}" in waiting.communicate(timeout=60)[1]


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        ("Exception in thread main\n\tat a.B\nCaused by: java.io.IOException: no input\n\tat c.D\n", "no input"),
        ("Traceback (most recent call last):\n  File x\nKeyError: 'hunter2'\nINFO Shutdown\n", "KeyError: '***'"),
        ("usage: job --date DAY\n", "usage: job --date DAY"),
    ],
)
def test_a_failed_step_shows_its_probable_cause_once_its_logs_arrive(tailrace, emr, s3, log, cause):
    waiting = start(tailrace, "run", *WAIT, "job.yaml")
    [cluster_id] = eventually(lambda: clusters(emr))
    logs = f"runs/R/emr-logs/{cluster_id}"
    s3.put_object(Bucket="bkt", Key=f"{logs}/node/setup.log", Body=b"")
    emr.step_states = [["FAILED", "CANCELLED"]]
    assert any("Waiting for its logs" in line for line in waiting.stderr)
    key = f"{logs}/steps/{step_ids(emr, cluster_id)[0]}/stderr.gz"
    s3.put_object(Bucket="bkt", Key=key, Body=gzip.compress(log.encode()))
    stderr = waiting.stderr.read()
    assert waiting.wait(60) == 1
    assert 'The step "one"' in stderr
    assert f"{cause}\n" in stderr
    assert key in stderr


def test_a_failed_step_without_logs_shows_what_emr_knows(tailrace, emr):
    emr.step_states = [[{"State": "FAILED", "FailureDetails": {"Reason": "Output directory already exists."}}]]
    assert "Output directory already exists." in tailrace("launch", "run", *WAIT, "job.yaml", status=1).stderr


def test_a_cluster_that_dies_fails_the_wait_with_its_reason(tailrace, emr):
    emr.cluster_status = {"State": "TERMINATED_WITH_ERRORS", "StateChangeReason": {"Message": "bootstrap failed"}}
    for command in ("run", "start"):
        assert "bootstrap failed" in tailrace("launch", command, *WAIT, "job.yaml", status=1).stderr


def test_clojure_can_wait_on_the_cluster_and_on_a_step(tailrace, emr):
    tailrace.write(
        "job.clj",
        """(defcluster c :bucket "bkt" :runtime-jar "s3://bkt/job.jar")
        (defstep one-step) (defstep two-step)
        (add-hooks (fn [eopts _] (println (context-get :jobflow-id))))
        (fire! c one-step two-step)
        (wait :ready)
        (println (:success (wait-on-step one-step 60)) (:timeout (wait-on-step two-step 0)))""",
    )
    emr.step_states = [["RUNNING", "PENDING"]] * 2 + [["COMPLETED", "RUNNING"]]
    printed = tailrace("launch", "run", "--poll-interval", "20ms", "job.clj").stdout
    assert printed.splitlines()[1:] == [*clusters(emr), "true true"]


@pytest.mark.parametrize(("state", "status"), [("COMPLETED", 0), ("CANCELLED", 1), ("RUNNING", 255)])
def test_lemurs_emr_functions_act_on_the_jobs_cluster(tailrace, emr, state, status):
    tailrace.write(
        "job.clj",
        """(defcluster c :bucket "bkt" :runtime-jar "s3://bkt/job.jar" :keep-alive? true
          :bootstrap-action.1 (emr/bootstrap "Tune" "s3://bkt/tune.sh" ["-x"]))
        (defstep one-step)
        (fire! c one-step)
        (let [id (context-get :jobflow-id)]
          (emr/wait-until-ready id)
          (println (emr/jobflow-status id))
          (try (emr/wait-and-exit id "one" 0) (finally (emr/terminate-flow-id id))))""",
    )
    emr.step_states = [[state]]
    assert tailrace("launch", "run", "job.clj", status=status).stdout.split()[-1] == "WAITING"
    assert list(clusters(emr).values()) == ["TERMINATED"]
    assert emr.requests("RunJobFlow")[0]["BootstrapActions"][0]["ScriptBootstrapAction"]["Args"] == ["-x"]
