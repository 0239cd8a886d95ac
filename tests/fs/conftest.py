from tests.collect.conftest import site
from tests.fs.servers import hdfs, relay, remote, s3

__all__ = ["hdfs", "relay", "remote", "s3", "site"]
