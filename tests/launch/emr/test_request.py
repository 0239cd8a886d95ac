import json

import boto3
import pytest
from ruamel.yaml import YAML

from tailrace import InvalidInput, TailraceError, plan_job, run_job

pytestmark = pytest.mark.slow
IN_PROCESS = True
JAR = {"name": "count", "runtime-jar": "s3://bkt/job.jar"}


@pytest.fixture
def launch(tailrace, emr, monkeypatch):
    """Launches a job, and gives the request that EMR got."""
    monkeypatch.chdir(tailrace.folder)

    def launched(cluster, *steps, command="run", args=()):
        job = {"cluster": {"bucket": "bkt", "run-id": "R"} | cluster, "steps": steps or [JAR]}
        run_job(tailrace.write("job.yaml", json.dumps(job)), args, command=command)
        return emr.calls[-1][1]

    return launched


def stored(s3):
    keys = [found["Key"] for found in s3.list_objects_v2(Bucket="bkt").get("Contents", [])]
    return {key: s3.get_object(Bucket="bkt", Key=key)["Body"].read().decode() for key in keys}


def test_a_plain_job_gets_a_cluster_of_today_that_ends_with_its_steps(launch):
    request = launch({})
    assert request.pop("Tags")[0]["Key"] == "tailrace:launch"
    assert request == {
        "Name": "R",
        "ReleaseLabel": "emr-7.13.0",
        "Applications": [{"Name": "Hadoop"}],
        "LogUri": "s3://bkt/runs/R/emr-logs",
        "ServiceRole": "EMR_DefaultRole",
        "JobFlowRole": "EMR_EC2_DefaultRole",
        "Instances": {
            "KeepJobFlowAliveWhenNoSteps": False,
            "InstanceGroups": [
                {"InstanceRole": "MASTER", "InstanceType": "m5.xlarge", "InstanceCount": 1, "Market": "ON_DEMAND"}
            ],
        },
        "Steps": [
            {"Name": "count", "ActionOnFailure": "TERMINATE_CLUSTER", "HadoopJarStep": {"Jar": "s3://bkt/job.jar"}}
        ],
    }


def test_lemurs_cluster_keys_map_to_todays_api(launch):
    cluster = {
        "keypair": "kp",
        "subnet-id": "subnet-1",
        "tags": "team=data, query=a=b",
        "hadoop-config.b": ["-m", "x=2", "spark-defaults", "spark.a=b=c"],
        "hadoop-config.a": ["-m", "x=1", "-c", "y=3"],
        "bootstrap-action.10": ["Named", "s3://other/b.sh", ["--n", 1]],
        "bootstrap-action.9": "a.sh",
    }
    step = JAR | {"main-class": "a.Main", "properties": {"p": "v"}, "action-on-failure": "continue"}
    request = launch(cluster, step, args=["--num-instances", "4", "--slave-instance-type", "r5.xlarge"])
    instances = request["Instances"]
    assert (instances["Ec2KeyName"], instances["Ec2SubnetId"]) == ("kp", "subnet-1")
    assert [(group["InstanceType"], group["InstanceCount"]) for group in instances["InstanceGroups"]] == [
        ("m5.xlarge", 1),
        ("r5.xlarge", 3),
    ]
    assert request["Tags"][:2] == [{"Key": "team", "Value": "data"}, {"Key": "query", "Value": "a=b"}]
    assert {found["Classification"]: found["Properties"] for found in request["Configurations"]} == {
        "mapred-site": {"x": "2"},
        "core-site": {"y": "3"},
        "spark-defaults": {"spark.a": "b=c"},
    }
    assert [(action["Name"], action["ScriptBootstrapAction"]) for action in request["BootstrapActions"]] == [
        ("Custom Config", {"Path": "s3://bkt/runs/R/emr-bootstrap/a.sh", "Args": []}),
        ("Named", {"Path": "s3://other/b.sh", "Args": ["--n", "1"]}),
    ]
    assert request["Steps"][0]["ActionOnFailure"] == "CONTINUE"
    assert request["Steps"][0]["HadoopJarStep"]["MainClass"] == "a.Main"
    assert request["Steps"][0]["HadoopJarStep"]["Properties"] == [{"Key": "p", "Value": "v"}]


@pytest.mark.parametrize(("price", "bid"), [("0.25", {"BidPrice": "0.250"}), ("100%", {})])
def test_a_spot_group_bids_its_price(launch, price, bid):
    groups = launch({"num-instances": 2, "spot-task-group": f"c5.xlarge,{price},3"})["Instances"]["InstanceGroups"]
    assert (
        groups[2] == {"InstanceRole": "TASK", "InstanceType": "c5.xlarge", "InstanceCount": 3, "Market": "SPOT"} | bid
    )


def test_a_percentage_of_the_on_demand_price_makes_fleets(launch):
    instances = launch({"num-instances": 3, "spot-task-group": "c5.xlarge,60%,5", "subnet-id": "subnet-1"})["Instances"]
    master, core, task = instances["InstanceFleets"]
    assert (master["TargetOnDemandCapacity"], core["TargetOnDemandCapacity"], task["TargetSpotCapacity"]) == (1, 2, 5)
    assert task["InstanceTypeConfigs"] == [{"InstanceType": "c5.xlarge", "BidPriceAsPercentageOfOnDemandPrice": 60}]
    assert instances["Ec2SubnetIds"] == ["subnet-1"]


def test_files_scripts_programs_and_the_plan_are_uploaded(tailrace, launch, s3):
    for name in ("build/job.jar", "app.py", "scripts/a.sh", "input/x"):
        tailrace.write(name, name)
    s3.put_object(Bucket="bkt", Key="shared/y", Body=b"y")
    cluster = {"scripts-src-path": "scripts", "upload": ["input", "s3://bkt/shared", ":to", "copy"]}
    steps = [{"jar-src-path": "build/job.jar"}, {"spark": "app.py", "args.n": 1}, {"command": ["ls", "-l"]}]
    request = launch(cluster, *steps)
    objects = stored(s3)
    assert len(YAML(typ="safe").load(objects.pop("runs/R/METAJOB.yml"))["steps"]) == 3
    assert objects == {
        "runs/R/jar/job.jar": "build/job.jar",
        "runs/R/jar/app.py": "app.py",
        "runs/R/emr-bootstrap/a.sh": "scripts/a.sh",
        "runs/R/data/input/x": "input/x",
        "runs/R/data/copy/y": "y",
        "shared/y": "y",
    }
    assert [step["HadoopJarStep"] for step in request["Steps"]] == [
        {"Jar": "s3://bkt/runs/R/jar/job.jar"},
        {"Jar": "command-runner.jar", "Args": ["spark-submit", "s3://bkt/runs/R/jar/app.py", "--n", "1"]},
        {"Jar": "command-runner.jar", "Args": ["ls", "-l"]},
    ]
    assert request["Applications"] == [{"Name": "Hadoop"}, {"Name": "Spark"}]


@pytest.mark.parametrize(
    ("command", "cluster", "seconds"),
    [
        ("start", {}, 3600),
        ("run", {"keep-alive": True, "idle-timeout": "10m"}, 600),
        ("start", {"idle-timeout": False}, None),
    ],
)
def test_a_cluster_that_is_kept_alive_gets_an_idle_timeout(launch, command, cluster, seconds):
    request = launch(cluster, command=command)
    assert request["Instances"]["KeepJobFlowAliveWhenNoSteps"] is True
    assert request.get("AutoTerminationPolicy", {}).get("IdleTimeout") == seconds
    assert [step["ActionOnFailure"] for step in request["Steps"]] == ["CANCEL_AND_WAIT"] * (command == "run")


@pytest.mark.parametrize(
    "cluster",
    [
        {"region": "eu-west-1"},
        {"availability-zone": "eu-west-1b"},
        {"endpoint": "elasticmapreduce.eu-west-1.amazonaws.com"},
    ],
)
def test_the_region_comes_from_the_definition(tailrace, launch, moto_url, cluster):
    # Planned first, so that a fault here sends nothing to the host that the endpoint names.
    plan = plan_job(tailrace.write("plan.yaml", json.dumps({"cluster": cluster, "steps": [JAR]})))
    assert (plan.region, plan.endpoint) == ("eu-west-1", None)
    launch(cluster)
    assert len(boto3.client("emr", "eu-west-1", endpoint_url=moto_url).list_clusters()["Clusters"]) == 1


def test_submit_adds_steps_that_cannot_end_the_cluster(tailrace, emr):
    tailrace.write("job.yaml", json.dumps({"cluster": {"bucket": "bkt"}, "steps": [JAR]}))
    cluster_id = tailrace("launch", "start", "--wait", "job.yaml").stdout.removeprefix("JobFlow id: ").strip()
    assert "--jobflow" in tailrace("launch", "submit", "job.yaml", status=3).stderr
    printed = tailrace("launch", "submit", "job.yaml", "--jobflow", cluster_id).stdout
    [step] = emr.moto.list_steps(ClusterId=cluster_id)["Steps"]
    assert (step["Name"], step["ActionOnFailure"]) == ("count", "CANCEL_AND_WAIT")
    assert printed == f"JobFlow id: {cluster_id}\nStep id: {step['Id']}\n"


@pytest.mark.parametrize(
    ("cluster", "steps", "message"),
    [
        ({"ami-version": "2.4.9"}, [], "no longer offers ami-version 2.4.9. Write release-label"),
        ({"master-instance-type": "m1.large"}, [], "no longer offers m1.large for master-instance-type. Write m5"),
        ({"hadoop-version": "0.20"}, [], "no longer offers hadoop-version"),
        ({"hadoop-config.x": ["-M", "file.xml"]}, [], 'cannot take "-M file.xml"'),
        ({"bootstrap-action.1": "s3://elasticmapreduce/bootstrap-actions/configure-hadoop"}, [], "no longer offers"),
        ({"bootstrap-action.1": "scripts/a.sh"}, [], "cannot read the bootstrap action"),
        ({"scripts-src-path": ".", "bootstrap-action.1": "absent.sh"}, [], "action absent.sh does not exist"),
        ({"base-uri": "/tmp/out"}, [], "EMR needs a place on S3"),
        ({"bucket": None}, [], "bucket is required"),
        ({"tags": {"aws:x": "1"}}, [], 'the tag "aws:x"'),
        ({"spot-task-group": "m5.xlarge,3"}, [], "is not type,price,count"),
        ({"upload": "s3://bkt/absent"}, [], "s3://bkt/absent does not exist"),
        ({}, [{"jar-src-path": "absent.jar"}], "jar-src-path: absent.jar does not exist"),
        ({"emr-name": "x" * 257}, [], "at most 256 characters"),
        ({f"bootstrap-action.{n}": "file:///bin/true" for n in range(17)}, [], "at most 16 bootstrap actions"),
        ({"tags": {f"t{n}": "x" for n in range(50)}}, [], "at most 49 tags"),
        ({}, [JAR] * 257, "at most 256"),
        ({}, [JAR | {"args.positional": "x" * 10_225}], "has 10,241 characters"),
        ({}, [JAR | {"args.a": "\x07"}], "U+0007"),
        ({}, [{"command": ["echo", ""]}], "an empty argument"),
        ({}, [{"step-jar": "command-runner.jar", "args.positional": ["echo", ""]}], "an empty argument"),
        ({"region": "US-East-1"}, [], "is not an AWS region"),
        ({"instance-type": "m5.large"}, [], 'Did you mean "slave-instance-type"?'),
        ({}, [{"spark": "s3://bkt/a.py", "args.a": '{"a":{"b":1}}'}], "would delete }}"),
    ],
)
def test_what_emr_would_refuse_or_change_is_refused_first(launch, emr, s3, cluster, steps, message):
    with pytest.raises(InvalidInput) as refused:
        launch(cluster, *steps)
    assert message in str(refused.value)
    assert (emr.calls, stored(s3)) == ([], {})


def test_a_steps_argument_does_not_change_the_cluster(launch, emr):
    own = {"args.region": "eu-west-1", "args.applications": "web,app", "args.release-label": "v2"}
    request = launch({}, JAR | own, args=["--region", "eu-west-2"])
    assert (request["Applications"], request["ReleaseLabel"][:4]) == ([{"Name": "Hadoop"}], "emr-")
    assert request["Steps"][0]["HadoopJarStep"]["Args"][1::2] == ["eu-west-2", "web,app", "v2"]
    assert len(emr.moto.list_clusters()["Clusters"]) == 1


def test_a_job_at_emrs_limits_is_launched(launch):
    assert len(launch({}, *[JAR] * 255, JAR | {"args.positional": "x" * 10_224})["Steps"]) == 256


def test_retired_settings_still_work_locally_and_in_a_dry_run(tailrace, hadoop):
    tailrace.write(
        "job.yaml", json.dumps({"cluster": {"bucket": "b", "ami-version": "2.4.9"}, "steps": [{"step-jar": "a"}]})
    )
    tailrace("launch", "local", "job.yaml", "--base-uri", "out")
    assert len(hadoop()) == 1
    assert "run would refuse this: EMR no longer offers" in tailrace("launch", "dry-run", "job.yaml").stderr


def test_a_failed_upload_starts_no_cluster(tailrace, launch, emr):
    tailrace.write("a", "a")
    with pytest.raises(TailraceError, match=r's3://absent/.*there is no bucket "absent"'):
        launch({"bucket": "absent", "upload": "a"})
    assert emr.calls == []
