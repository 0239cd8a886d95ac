"""The flags of every command that can run on Spark."""

import os
import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from tailrace.errors import InvalidInput


def spark_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Add --master, --yarn and --conf. The command receives them as `master` and `conf`."""

    @click.option("--master", metavar="URL", help="Run on this Spark master, such as spark://host:7077 or local[4].")
    @click.option("--yarn", is_flag=True, help="Run on Spark, on the YARN cluster that HADOOP_CONF_DIR describes.")
    @click.option("--conf", metavar="KEY=VALUE", multiple=True, help="A setting for Spark; may be repeated.")
    @wraps(command)
    def with_master(*, master: str | None, yarn: bool, **options: Any) -> None:
        if yarn and master not in (None, "yarn"):
            raise InvalidInput("--yarn and --master name two clusters. Leave one out.")
        if options["conf"]:
            _restart_without_secrets(options["conf"])
        command(master="yarn" if yarn else master, **options)

    return with_master


def _restart_without_secrets(conf: tuple[str, ...]) -> None:
    """Every user of the machine can read a command line. So start again, with each secret moved to the environment."""
    from tailrace.api.spark import has_literal_secret

    words, variables = sys.orig_argv, {}
    for number, setting in enumerate(filter(has_literal_secret, conf)):
        name = f"TAILRACE_CONF_{number}"
        key, _, variables[name] = setting.partition("=")
        reference = f"{key}=${{ENV.{name}}}"
        words = [{setting: reference, f"--conf={setting}": f"--conf={reference}"}.get(word, word) for word in words]
    if words != sys.orig_argv:
        os.execve(sys.executable, [sys.executable, *words[1:]], os.environ | variables)
