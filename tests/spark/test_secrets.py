"""A secret is on no command line, and crosses the network only encrypted."""

from contextlib import suppress

import psutil
import pytest

from tailrace.errors import InvalidInput
from tailrace.spark.secrets import check_protected, is_secret, protection
from tailrace.spark.session import open_spark
from tailrace.spark.target import choose_target
from tests.spark.cluster import SECURITY
from tests.support import ROOT, eventually

KEYS = {"AWS_SECRET_ACCESS_KEY": "hush-key"}
COLLECT = ["collect", ROOT / "examples/collect-web/web.yaml", "--date", "2026-03-14", "--fout", "out"]


@pytest.mark.parametrize(
    ("key", "value", "expected"),
    [
        ("spark.executorEnv.AWS_ACCESS_KEY_ID", "a", True),
        ("spark.hadoop.fs.azure.account.key.x.blob.core.windows.net", "a", True),
        ("spark.tailrace.kafka.sasl.jaas.config", "a", True),
        ("spark.db.url", "jdbc:mysql://ann:a@db/x", True),
        ("spark.hadoop.fs.s3a.aws.credentials.provider", "a.B", False),
        ("spark.security.credentials.hive.enabled", "false", False),
        ("AWS_REGION", "us-east-1", False),
    ],
)
def test_a_secret_is_known_by_its_name_or_its_login(key, value, expected):
    assert is_secret(key, value) == expected


def test_yarn_is_told_to_protect_secrets_and_nothing_turns_that_off():
    assert protection("yarn", ["KEY"], {}, {"spark.authenticate": "false"}.get).items() >= SECURITY.items()
    with pytest.raises(InvalidInput, match=r"spark\.authenticate must be true, as KEY goes to the executors"):
        protection("yarn", ["KEY"], {"spark.authenticate": "false"}, {}.get)
    with pytest.raises(InvalidInput, match="in the clear"):
        check_protected(["KEY"], {"spark.authenticate": "true"}.get)


@pytest.mark.slow
def test_secrets_that_cannot_be_protected_are_refused(tailrace, spark_cluster):
    flags = ["--master", spark_cluster.url, "--conf=spark.tailrace.ship=false", "--conf"]
    assert "spark.a.password would travel" in tailrace(*COLLECT, *flags, "spark.a.password=hush", status=2).stderr
    refusal = tailrace(*COLLECT, *flags, "spark.executor.extraJavaOptions=-Da.password=hush", status=2).stderr
    assert "on Java's command line" in refusal and "hush" not in refusal


@pytest.mark.slow
def test_a_secret_in_conf_is_on_no_command_line_while_the_job_runs(tailrace, spark_cluster):
    flags = spark_cluster.flags(**{"spark.a.password": "hush-1", "spark.cores.max": 1, "spark.tailrace.ship": "false"})
    run = tailrace.start(*COLLECT, *flags, "--conf", "spark.executorEnv.API_KEY=hush-2")
    executors = eventually(spark_cluster.executors, 200)
    command = psutil.Process(run.pid)
    words = command.cmdline()
    for process in [*command.children(recursive=True), *executors]:
        with suppress(psutil.NoSuchProcess):  # a launcher that has ended has no command line
            words += process.cmdline()
    assert [word for word in words if "SparkSubmit" in word]
    assert [word for word in words if "hush" in word or "cluster-secret" in word] == []
    assert executors[-1].environ()["API_KEY"] == "hush-2"


@pytest.mark.slow
@pytest.mark.parametrize("master", ["standalone", "local-cluster[1,1,1024]"])
def test_keys_reach_executors_with_authentication_and_encryption_turned_on(spark_cluster, master):
    """The cluster's daemons refuse a driver that does not authenticate, and only the secret is given here."""
    conf = {key: value for key, value in spark_cluster.conf.items() if key not in SECURITY} | {"spark.cores.max": 1}
    target = choose_target(spark_cluster.url, conf) if master == "standalone" else choose_target(master)

    def look(_):
        import os

        return os.environ["AWS_SECRET_ACCESS_KEY"]

    with open_spark(target, "test", [], environment=KEYS) as spark:
        assert spark.context.parallelize([0], 1).map(look).collect() == ["hush-key"]
        used = dict(spark.context.getConf().getAll())
    assert used.items() >= (SECURITY | {"spark.network.crypto.saslFallback": "false"}).items()
