"""What executors need to reach S3 and HDFS as the user does."""

import getpass
import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from tailrace.fs import AnyPath, RemotePath
from tailrace.spark.target import SparkTarget

# Keys in the environment are forwarded, as `spark-submit` does. Without keys, each executor uses its own role.
_AWS_VARIABLES = re.compile(
    r"AWS_(ACCESS_KEY_ID|SECRET_ACCESS_KEY|SESSION_TOKEN|(DEFAULT_)?REGION|ENDPOINT_URL(_S3)?|EC2_METADATA_DISABLED)"
)


class StorageNeeds(NamedTuple):
    libraries: list[str]
    environment: dict[str, str]


def storage_needs(paths: Iterable[AnyPath], target: SparkTarget) -> StorageNeeds:
    schemes = {path.scheme for path in paths if isinstance(path, RemotePath)}
    needs = StorageNeeds([], {})
    if "s3" in schemes:
        needs.libraries.append("boto3")
        needs.environment.update(item for item in os.environ.items() if _AWS_VARIABLES.fullmatch(item[0]))
    if "hdfs" in schemes:
        needs.libraries.append("hdfs-native")
        # Executors run as Spark's or YARN's own user. YARN gives them its Hadoop settings, and the user's tokens.
        needs.environment["HADOOP_USER_NAME"] = os.environ.get("HADOOP_USER_NAME") or getpass.getuser()
        if target.master != "yarn" and (folder := os.environ.get("HADOOP_CONF_DIR")):
            needs.environment["HADOOP_CONF_DIR"] = os.path.realpath(folder)
    return needs
