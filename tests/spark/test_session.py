from dataclasses import replace

import pytest

from tailrace.errors import TailraceError
from tailrace.spark.session import open_spark
from tailrace.spark.target import choose_target

pytestmark = pytest.mark.slow


def test_executors_get_tailrace_and_the_named_libraries_and_no_others(spark_cluster, spark_session):
    def look(_):
        from importlib.util import find_spec

        import msgspec

        import tailrace.errors

        return tailrace.errors.__file__, msgspec.json.encode([1]), find_spec("duckdb")

    with open_spark(choose_target(spark_session), "test", ["msgspec"]) as spark:
        [(path, encoded, duckdb)] = spark.context.parallelize([0], 1).map(look).collect()
    assert path.startswith(str(spark_cluster.folder.resolve() / "work"))
    assert (encoded, duckdb) == (b"[1]", None)
    assert "PYTHONPATH" not in spark_session.sparkContext.environment


def test_a_failed_job_is_one_line_with_its_cause(spark_cluster, spark_session):
    with pytest.raises(TailraceError) as raised, open_spark(choose_target(spark_session), "test", ["msgspec"]) as spark:
        spark.context.parallelize([0], 1).map(lambda zero: 1 / zero).collect()
    assert str(raised.value) == "the Spark job failed: ZeroDivisionError: division by zero"


def test_a_python_that_the_executors_lack_is_named(spark_cluster, spark_session, monkeypatch):
    monkeypatch.setattr(spark_session.sparkContext, "pythonExec", "/no/python")
    expected = r'^Spark cannot run Tailrace: the executors cannot run "/no/python". Name theirs with --conf'
    with pytest.raises(TailraceError, match=expected), open_spark(choose_target(spark_session), "test", ["msgspec"]):
        pass


def test_executors_that_are_sent_nothing_must_have_tailrace(spark_cluster, spark_session):
    target = replace(choose_target(spark_session), conf={"spark.tailrace.ship": "false"})
    with pytest.raises(TailraceError, match=r"^the executors have no Tailrace"), open_spark(target, "test", []):
        pass


def test_another_version_of_python_is_named(spark_cluster, spark_session, monkeypatch):
    monkeypatch.setattr(spark_session.sparkContext, "pythonVer", "3.99")
    expected = r"the executors run Python 3\.\d+, and need 3\.99 as here"
    with pytest.raises(TailraceError, match=expected), open_spark(choose_target(spark_session), "test", ["msgspec"]):
        pass


def test_executors_of_another_platform_are_refused(spark_cluster, spark_session, monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "vax")
    expected = r"^the executors run on .*, where this machine's libraries \(\w+ vax\) do not"
    with pytest.raises(TailraceError, match=expected), open_spark(choose_target(spark_session), "test", ["msgspec"]):
        pass
