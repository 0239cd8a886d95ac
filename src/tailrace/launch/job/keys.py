"""The options that every job has, the keys that Tailrace reads, and their defaults."""

import os
import re
import time
from pathlib import Path
from typing import Any

from tailrace.launch.job.values import Keyword

BUILT_IN_OPTIONS = {
    "keep-alive?": "Leave the cluster running after its steps, until idle-timeout",
    "enable-debugging?": "No effect: EMR has retired its debugging tool, and logs always go to log-uri",
    "copy-runtime-jar?": "Copy runtime-jar under jar-uri, and run the copy",
    "show-progress?": "Report each file that is uploaded",
    "emr-name": "The cluster's name",
    "master-instance-type": "The instance type of the master",
    "slave-instance-type": "The instance type of the core nodes",
    "availability-zone": "The zone to start the cluster in",
    "jobflow": "The id of the cluster that submit adds its steps to",
    "num-instances": "How many instances to start, counting the master",
    "job-flow-role": "The instance profile of the cluster's nodes",
    "service-role": "The IAM role that EMR acts as",
    "ami-version": "Retired by EMR; set release-label in the job definition",
    "endpoint": "EMR's endpoint, such as elasticmapreduce.eu-west-1.amazonaws.com",
    "subnet-id": "The subnet to start the cluster in",
    "spot-task-group": "Extra spot nodes, as type,price,count: m5.xlarge,60%,10",
    "runtime-jar": "The jar to run: a path, s3:// or http(s)://",
    "jar-uri": "Where jars are copied to",
    "data-uri": "Where the job's data goes",
    "base-uri": "The folder of this run",
    "scripts-src-path": "A local folder of bootstrap scripts to upload",
    "jar-src-path": "A local jar to upload and run",
    "keypair": "The EC2 key pair for SSH",
    "user-packages": "Text for your own bootstrap actions to use",
    "comment": "Text to keep in the saved plan",
}

SPECIAL_ARGS = ("args.passthrough", "args.positional", "args.data-uri")

FREE_FORM_MAPS = ("hadoop-env", "properties", "tags")

NEWER_THAN_LEMUR = frozenset(["applications", "idle-timeout", "region", "release-label"])
"""Cluster keys that Lemur did not have. A Lemur job may use these names for a step's arguments."""

REGION = re.compile(r"[a-z]{2,4}-[a-z-]+\d+")

_KEYS_WITHOUT_DEFAULT = """
    action-on-failure applications args-order bucket cluster-name command display-in-metajob hadoop-env hadoop-version
    jobdef-path main-class properties region remaining skip-step? spark spark-args step-command step-jar step-name
    supported-products tags test-uri upload visible-to-all-users
"""

_DEFAULTS = {
    "app": "${jobdef-file}",
    "run-id": "${app}/${runtime}-${uuid8}",
    "emr-name": "${run-id}",
    "run-path": "${run-id}",
    "base-uri": "s3://${bucket}/runs/${run-path}",
    "data-uri": "${base-uri}/data",
    "jar-uri": "${base-uri}/jar",
    "log-uri": "${base-uri}/emr-logs",
    "std-scripts-prefix": "runs/${run-id}/emr-bootstrap",
    "std-scripts-uri": "s3://${bucket}/${std-scripts-prefix}",
    "metajob-file": True,
    "num-instances": "1",
    "master-instance-type": "m5.xlarge",
    "slave-instance-type": "m5.xlarge",
    "release-label": "emr-7.13.0",
    "ami-version": "latest",
    "service-role": "EMR_DefaultRole",
    "job-flow-role": "EMR_EC2_DefaultRole",
    "idle-timeout": "1h",
    "keep-alive?": False,
    "enable-debugging?": True,
    "copy-runtime-jar?": False,
    "show-progress?": False,
    "local": {Keyword("run-path"): "${app}", Keyword("base-uri"): "/tmp/lemur/${run-path}"},
}

KNOWN_KEYS = frozenset([*BUILT_IN_OPTIONS, *SPECIAL_ARGS, *_DEFAULTS, *_KEYS_WITHOUT_DEFAULT.split()])


def defaults(path: Path) -> dict[str, Any]:
    """The lowest layer of settings, for one run of the job definition at `path`."""
    return _DEFAULTS | {
        "jobdef-file": re.sub(r"[-_]jobdef$", "", path.stem),
        "jobdef-dir": str(path.absolute().parent),
        "runtime": time.strftime("%Y-%m-%d-%H%M", time.gmtime()),
        "uuid8": os.urandom(4).hex(),
        "username": _username,
    }


def _username() -> str:
    import getpass

    return getpass.getuser()


def job_schema() -> dict[str, Any]:
    """The JSON Schema of a YAML job. A cluster and a step allow other keys, since a job may add its own."""
    keys = {
        key.removesuffix("?"): {"description": f"{BUILT_IN_OPTIONS[key]}."} if key in BUILT_IN_OPTIONS else {}
        for key in sorted(KNOWN_KEYS | {"name"})
    }
    table = {"type": ["object", "null"], "properties": keys}
    sections = {
        "use-base": {"description": "Bases whose keys this job inherits."},
        "catch-args": {"description": "The job's options, each with its help, or with help and default."},
        "add-profiles": {"description": "Profiles that are always active."},
        "add-validators": {"description": "Checks of the options, made before anything starts."},
        "cluster": {"description": "The cluster, and keys that all steps share.", **table},
        "steps": {"description": "The steps, in order.", "type": ["array", "null"], "items": table},
    }
    return {"type": "object", "properties": sections, "additionalProperties": False}
