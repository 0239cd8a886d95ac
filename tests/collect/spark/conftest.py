import pytest

from tests.collect.spark.both_engines import BothEngines
from tests.fs.servers import hdfs, s3
from tests.spark.cluster import local_spark, spark_cluster, spark_session

__all__ = ["hdfs", "local_spark", "s3", "spark_cluster", "spark_session"]


@pytest.fixture
def both(tailrace, spark_cluster, spark_session):
    spark_session.conf.unset("spark.tailrace.partMegabytes")
    return BothEngines(tailrace, spark_session)
