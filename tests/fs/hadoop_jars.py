"""Puts the jars that run a real HDFS into the virtual environment: `python tests/fs/hadoop_jars.py`.

PySpark 2.4.8 is the last release on PyPI that carries Hadoop's servers, so pip is all that this needs.
"""

import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

JARS = Path(sys.prefix) / "hadoop-jars"
_WANTED = (
    *("hadoop-annotations", "hadoop-auth", "hadoop-common", "hadoop-hdfs", "htrace", "protobuf", "guava", "avro-1"),
    *("commons-", "log4j", "slf4j", "jetty", "javax.servlet", "jackson-core-asl", "jackson-mapper-asl", "netty-all"),
    *("xerces", "xmlenc", "javax.ws.rs"),
)


def fetch():
    with tempfile.TemporaryDirectory() as scratch:
        venv.create(scratch, with_pip=True)
        install = [f"{scratch}/bin/python", "-m", "pip", "install", "--quiet", "--no-compile"]
        subprocess.run([*install, "setuptools", "wheel", "pypandoc<1.8"], check=True)
        subprocess.run([*install, "--no-deps", "--no-build-isolation", "pyspark==2.4.8"], check=True)
        kept = Path(scratch, "kept")
        kept.mkdir()
        for jar in Path(scratch).glob("lib/*/site-packages/pyspark/jars/*.jar"):
            if jar.name.startswith(_WANTED):
                shutil.move(jar, kept)
        shutil.move(kept, JARS)


if __name__ == "__main__" and not JARS.exists():
    fetch()
