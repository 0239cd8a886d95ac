"""The Spark master and settings that a job runs with, checked before anything starts."""

import os
import re
import shutil
import socket
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from tailrace.errors import InvalidInput, Problem, Problems, TailraceError, did_you_mean, needs_extra
from tailrace.spark.secrets import secret_problem, with_variables

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

Master: TypeAlias = "str | SparkSession"
Conf: TypeAlias = Mapping[str, object] | Iterable[str]
"""Spark's settings, as a mapping or as `KEY=VALUE` texts."""

OWN_PREFIX = "spark.tailrace."
SHIP = "spark.tailrace.ship"
START_SECONDS = "spark.tailrace.startSeconds"
PART_MEGABYTES = "spark.tailrace.partMegabytes"
KAFKA_PREFIX = "spark.tailrace.kafka."

_OWN_SETTINGS = {
    SHIP: ("true|false", "true or false"),
    START_SECONDS: ("[1-9][0-9]{0,8}", "a whole number above 0"),
    PART_MEGABYTES: (r"(?=.*[1-9])[0-9]{1,4}(\.[0-9]+)?", "a number above 0"),
}
_LOCAL = re.compile(r"local(\[(\*|[1-9][0-9]*)(\s*,\s*[1-9][0-9]*)?\])?")
_HOST_AND_PORT = r"(\[[0-9a-fA-F:]+\]|[\w.-]+):[0-9]{1,5}"
_MASTER = re.compile(
    rf"{_LOCAL.pattern}|local-cluster\[[0-9, ]+\]|yarn|k8s://\S+|spark://{_HOST_AND_PORT}(,{_HOST_AND_PORT})*"
)
_CONNECT_SECONDS = 10


@dataclass(frozen=True)
class SparkTarget:
    master: str
    conf: Mapping[str, str]
    verbose: bool = False
    session: "SparkSession | None" = None
    """The caller's own session, which is used unchanged and left running."""

    @property
    def is_local(self) -> bool:
        """Whether tasks run on the driver's machine, with the driver's installed packages."""
        return bool(_LOCAL.fullmatch(self.master))


def choose_target(master: "Master | None", conf: Conf = (), *, verbose: bool = False) -> SparkTarget | None:
    """Check `--master` and `--conf`. Return `None` without a master. Raise `InvalidInput` with every problem."""
    problems = Problems()
    settings = _settings(conf, problems)
    if master is None:
        if settings or problems:
            raise InvalidInput("--conf is for Spark. Add --master URL or --yarn.")
        return None
    if not isinstance(master, str):
        if settings or problems:
            raise InvalidInput("conf cannot change a SparkSession that is running. Give it to the session's builder.")
        return _target_of(master, verbose)
    with problems.gathering(), needs_extra("spark", "--yarn" if master == "yarn" else "--master"):
        import_module("pyspark")
        import_module("packaging")
    problems += map(Problem, filter(None, [_master_problem(master), _java_problem()]))
    problems.raise_any()
    return SparkTarget(master, settings, verbose)


def _target_of(session: "SparkSession", verbose: bool) -> SparkTarget:
    if not hasattr(session, "sparkContext"):
        raise InvalidInput("master is a URL or a classic SparkSession. Spark Connect cannot run Tailrace.")
    problems = Problems()
    own = {key: value for key, value in session.conf.getAll.items() if key.startswith(OWN_PREFIX)}
    settings = _settings(own, problems)
    problems.raise_any()
    return SparkTarget(str(session.sparkContext.master), settings, verbose, session)


def _settings(conf: Conf, problems: Problems) -> dict[str, str]:
    if isinstance(conf, Mapping):
        conf = [f"{key}={str(value).lower() if isinstance(value, bool) else value}" for key, value in conf.items()]
    settings = {}
    for text in [conf] if isinstance(conf, str) else conf:
        key, equals, value = text.partition("=")
        if problem := _setting_problem(key, value) if equals else f'"{text}" is not KEY=VALUE.':
            problems.append(Problem(f"--conf: {problem}"))
        settings[key] = with_variables(value)
    return settings


def _setting_problem(key: str, value: str) -> str | None:
    if not key.startswith("spark."):
        return f'Spark would ignore "{key}". Its settings start with "spark.", and Hadoop\'s with "spark.hadoop.".'
    if key == "spark.master":
        return "name the master with --master URL or --yarn."
    if key == "spark.submit.deployMode" and value != "client":
        return f'the driver runs in this process, so {key} can only be "client".'
    if key in _OWN_SETTINGS:
        pattern, expected = _OWN_SETTINGS[key]
        return None if re.fullmatch(pattern, value) else f'{key} is {expected}, not "{value}".'
    if key.startswith(OWN_PREFIX) and not key.startswith(KAFKA_PREFIX):
        return f'there is no setting "{key}".{did_you_mean(key, _OWN_SETTINGS)}'
    return secret_problem(key, value)


def _master_problem(master: str) -> str | None:
    if not _MASTER.fullmatch(master):
        return f'--master: "{master}" is not a Spark master. Write it like spark://host:7077, local[4] or yarn.'
    if master == "yarn" and not _has_hadoop_settings():
        return "--yarn needs Hadoop's settings: set HADOOP_CONF_DIR to the folder that holds yarn-site.xml."
    return None


def _has_hadoop_settings() -> bool:
    if any(Path(folder).is_dir() for name in ("HADOOP_CONF_DIR", "YARN_CONF_DIR") if (folder := os.environ.get(name))):
        return True
    return _site_script_sets("HADOOP_CONF_DIR") or _site_script_sets("YARN_CONF_DIR")


def _java_problem() -> str | None:
    if _site_script_sets("JAVA_HOME"):
        return None
    if home := os.environ.get("JAVA_HOME"):
        return (
            None if shutil.which(f"{home}/bin/java") else f"Spark needs Java, and JAVA_HOME ({home}) has no bin/java."
        )
    return None if shutil.which("java") else "Spark needs Java 17 or later. Install it, or set JAVA_HOME."


def _site_script_sets(variable: str) -> bool:
    """A cluster's own installation of Spark often keeps such variables in `spark-env.sh`."""
    home = os.environ.get("SPARK_HOME")
    if not (folder := os.environ.get("SPARK_CONF_DIR") or (home and f"{home}/conf")):
        return False
    script = Path(folder, "spark-env.sh")
    return script.is_file() and bool(re.search(rf"^[^#]*\b{variable}=", script.read_text(errors="replace"), re.M))


def check_reachable(master: str) -> None:
    """Fail fast if a standalone master is down. Spark itself would retry for a minute and then name no cause."""
    if not master.startswith("spark://"):
        return
    for address in master.removeprefix("spark://").split(","):
        host, _, port = address.rpartition(":")
        with (
            suppress(OSError, OverflowError),
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS),
        ):
            return
    raise TailraceError(f"no Spark master answers at {master}. Its web page shows its exact URL.")
