"""Stands in for `spark-submit` where there is no YARN.

It records its arguments, and gives the job to the tests' standalone cluster with what YARN would give its containers:
HADOOP_CONF_DIR, and archives unpacked in their working folder. Those are named to YARN only after this has run, so it
takes all that have been packed.
"""

import json
import os
import sys
from pathlib import Path

home = Path(os.environ["SPARK_HOME"])
(home / "submitted.json").write_text(json.dumps(sys.argv[1:]))
settings = dict(word.split("=", 1) for word in sys.argv[1:] if "=" in word)
archives = Path(os.environ["TAILRACE_HOME"], "spark").iterdir()
settings["spark.archives"] = ",".join(f"{path.as_uri()}#{path.stem}" for path in archives)
settings["spark.executorEnv.HADOOP_CONF_DIR"] = os.environ["HADOOP_CONF_DIR"]
settings |= json.loads((home / "cluster.json").read_text())
flags = [word for key, value in settings.items() for word in ("--conf", f"{key}={value}")]
program = str(home / "bin/spark-class")
os.execv(program, [program, "org.apache.spark.deploy.SparkSubmit", *flags, sys.argv[-1]])
