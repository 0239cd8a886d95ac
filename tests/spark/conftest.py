from tests.spark.cluster import local_spark, spark_cluster, spark_session

__all__ = ["local_spark", "spark_cluster", "spark_session"]
