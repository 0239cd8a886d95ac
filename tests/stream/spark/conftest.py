from tests.fs.servers import hdfs, s3
from tests.spark.cluster import local_spark, spark_cluster, spark_session

__all__ = ["hdfs", "local_spark", "s3", "spark_cluster", "spark_session"]
