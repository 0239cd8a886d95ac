from tests.connectors.conftest import server
from tests.fs.servers import hdfs, s3
from tests.service.cluster.conftest import cluster, zookeeper
from tests.spark.cluster import local_spark

__all__ = ["cluster", "hdfs", "local_spark", "s3", "server", "zookeeper"]
