"""Why a step failed, as far as EMR and the step's logs can tell."""

import re
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tailrace.errors import TailraceError
from tailrace.fs.local import open_input
from tailrace.launch.s3 import S3

_LOGS = ("stderr", "syslog", "stdout", "controller")
_LAST_LINES = 5
_LONGEST_LINE = 500
# From the most telling to the least. Within one kind the last line is the deepest cause.
_SIGNS = (
    re.compile(r"^Caused by: "),
    re.compile(r"^(Exception in thread |Error: |[\w.$]*(Error|Exception)(:|$))"),
    re.compile(r"\b(ERROR|FATAL)\b"),
)


def reported_cause(step: dict[str, Any]) -> list[str]:
    status = step["Status"]
    details = status.get("FailureDetails", {})
    parts = (details.get("Reason"), details.get("Message"), status.get("StateChangeReason", {}).get("Message"))
    return [part.strip() for part in parts if part and not part.startswith("Unknown Error")]


def logged_cause(s3: S3, folder: str) -> list[str] | None:
    """The telling lines in a step's folder of logs. None while EMR has not copied them there."""
    present = set(s3.files_under(folder))
    names = [name for log in _LOGS for name in (f"{log}.gz", log) if name in present]
    if not names:
        return None
    read = [(f"{folder}/{name}", *_scan(_lines(s3, f"{folder}/{name}"))) for name in names]
    for sign in _SIGNS:
        for uri, found, _ in read:
            if sign in found:
                return [found[sign], f"in {uri}"]
    return next(([*last, f"at the end of {uri}"] for uri, _, last in read if last), [])


def _scan(lines: Iterable[str]) -> tuple[dict[re.Pattern[str], str], list[str]]:
    found: dict[re.Pattern[str], str] = {}
    last = deque[str](maxlen=_LAST_LINES)
    for line in filter(None, lines):
        last.append(line)
        found.update((sign, line) for sign in _SIGNS if sign.search(line))
    return found, list(last)


def _lines(s3: S3, uri: str) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as aside:
        s3.download(uri, Path(aside, "log"))
        try:
            with open_input(Path(aside, "log")) as log:
                yield from (line[:_LONGEST_LINE].decode(errors="replace").rstrip() for line in log)
        except TailraceError:
            return  # a log that was cut short still has its first lines
