"""Lemur's utility namespaces, as far as job definitions commonly call them."""

import os
import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

from tailrace.launch.exits import JobEnded
from tailrace.launch.job.definition import Settings
from tailrace.launch.job.values import UNKNOWN_LOCATION, Keyword, as_list, to_text
from tailrace.launch.lemur.java import java_format
from tailrace.launch.plan import Upload
from tailrace.launch.transfer import FileCopier
from tailrace.launch.uris import base_name, file_type

_TIME_FIELDS = {
    "yyyy": "%Y",
    "yy": "%y",
    "MMMM": "%B",
    "MMM": "%b",
    "MM": "%m",
    "M": "%-m",
    "dd": "%d",
    "d": "%-d",
    "DDD": "%j",
    "EEEE": "%A",
    "EEE": "%a",
    "HH": "%H",
    "H": "%-H",
    "hh": "%I",
    "a": "%p",
    "mm": "%M",
    "ss": "%S",
}


def key_value_pairs(items: Sequence[Any]) -> list[tuple[Any, Any]]:
    """`:a 1 :b 2` as pairs."""
    if len(items) % 2:
        raise ValueError(f"{to_text(items[-1])} has no value")
    return list(zip(items[::2], items[1::2], strict=True))


def quit_job(*items: Any) -> None:
    given = dict(key_value_pairs(items))
    raise JobEnded(to_text(given.get("msg")), int(given.get("exit-code", 0)))


def diff_test_data(*tests: list[str]) -> Callable[[Settings, Any], None]:
    """A hook that compares, in any order, the lines that a local run wrote with those under `${test-uri}/expected`."""

    def lines(folder: Path) -> Counter[bytes]:
        if not (parts := list(folder.glob("part-*"))):
            raise JobEnded(f"{folder} has no part-* files to compare.")
        return Counter(line for part in parts for line in part.read_bytes().splitlines())

    def compare(options: Settings, _: Any) -> None:
        for name, path in tests:
            expected = lines(Path(to_text(options.get("test-uri")), "expected", path))
            written = lines(Path(to_text(options.get("data-uri")), path))
            changes = [b"-" + line for line in expected - written] + [b"+" + line for line in written - expected]
            if changes:
                shown = b"\n".join(changes[:20]).decode(errors="replace")
                raise JobEnded(f"{name}: {path} differs from what was expected.\n{shown}")
        print("The output is as expected.", file=sys.stderr)

    return compare


def _time_str(pattern: str = "yyyy-MM-dd-HHmm") -> str:
    now = time.gmtime()

    def field(match: re.Match[str]) -> str:
        if match[0].startswith("'"):
            return match[0][1:-1] or "'"
        if match[0] not in _TIME_FIELDS:
            raise ValueError(f"{match[0]} is not one of {', '.join(_TIME_FIELDS)}")
        return time.strftime(_TIME_FIELDS[match[0]], now)

    return re.sub(r"'[^']*'|([A-Za-z])\1*", field, pattern)


def _uuid(length: int | None = None) -> str:
    import uuid

    return str(uuid.uuid4())[:length]


def _shell(*items: Any) -> dict[Keyword, Any]:
    import subprocess

    argv = list(takewhile(lambda item: not isinstance(item, Keyword), items))
    given = dict(key_value_pairs(items[len(argv) :]))
    sys.stdout.flush()
    done = subprocess.run(
        argv,
        input=given.get("in", ""),
        stdout=None if given.get("out") == "pass" else subprocess.PIPE,
        stderr=None if given.get("err") == "pass" else subprocess.PIPE,
        cwd=given.get("dir"),
        env=given.get("env") and {str(name): to_text(value) for name, value in given["env"].items()},
        errors="replace",
    )
    return {Keyword("exit"): done.returncode, Keyword("out"): done.stdout, Keyword("err"): done.stderr}


def _log(level: str, *parts: Any) -> None:
    print(level.upper(), *map(to_text, parts), file=sys.stderr)


def _log_formatted(level: str, template: str, *parts: Any) -> None:
    _log(level, java_format(template, *parts))


def _copy(source: str, destination: str) -> None:
    FileCopier(None, print).copy([Upload(source, destination, "cp", UNKNOWN_LOCATION)])


_SHELL: dict[str, Callable[..., Any]] = {"sh": _shell, "merge-env": lambda extra: dict(os.environ) | (extra or {})}

LIBRARIES: dict[str, dict[str, Callable[..., Any]]] = {
    "lemur.util": {
        "time-str": _time_str,
        "uuid": _uuid,
        "as-int": lambda value: int(value or 0),
        "fixed-wait": time.sleep,
        "collectify": as_list,
        "data-path": lambda path: "${data-uri}/" + base_name(path),
        "file-exists?": lambda uri: file_type(uri) == "file",
        "dir-exists?": lambda uri: file_type(uri) == "dir",
        "file-or-dir-exists?": lambda uri: file_type(uri) is not None,
        "cp": _copy,
    },
    "clojure.tools.logging": {
        **{level: partial(_log, level) for level in ("info", "warn", "error")},
        **{f"{level}f": partial(_log_formatted, level) for level in ("info", "warn", "error")},
        **{level: lambda *_: None for level in ("trace", "debug", "debugf")},
    },
    "clojure.java.shell": _SHELL,
    "com.climate.shell": _SHELL,
    "com.climate.io": {"basename": base_name, "dirname": lambda path: path.rpartition("/")[0], "cp": _copy},
    "com.climate.services.aws.s3": {
        "s3path": lambda bucket, key: f"s3://{bucket}/{key.removeprefix('/')}" if key else f"s3://{bucket}",
        "s3path?": lambda uri: isinstance(uri, str) and uri.startswith("s3://"),
        "parse-s3path": lambda uri: list(uri.removeprefix("s3://").partition("/")[::2]),
        "slash?": lambda path: path.startswith("/"),
        "slash": lambda path: "/" + path.removeprefix("/"),
        "slash!": lambda path: path.removeprefix("/"),
        "slash$?": lambda path: path.endswith("/"),
        "slash$": lambda path: path.removesuffix("/") + "/",
        "slash!$": lambda path: path.removesuffix("/"),
        "cp": _copy,
    },
    # These namespaces worked on the Java SDK's objects. They exist so that a base can still require them.
    "com.climate.services.aws.ec2": {},
    "lemur.bootstrap-actions": {},
}
