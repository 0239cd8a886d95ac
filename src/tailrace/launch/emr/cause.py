"""Find the probable cause of a failed step, from EMR's status and the step's logs."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from tailrace.fs import RemotePath
from tailrace.fs.local import DamagedFile
from tailrace.launch.uris import s3_files_under, s3_path
from tailrace.records.formats import open_input

_LOGS = ("stderr", "syslog", "stdout", "controller")
_TAIL_LINES = 5
_MAX_LINE_BYTES = 500
# The most informative pattern comes first. The last line that matches a pattern is the root cause.
_ERROR_PATTERNS = (
    re.compile(r"^Caused by: "),
    re.compile(r"^(Exception in thread |Error: |[\w.$]*(Error|Exception)(:|$))"),
    re.compile(r"\b(ERROR|FATAL)\b"),
)


def reported_cause(step: dict[str, Any]) -> list[str]:
    status = step["Status"]
    details = status.get("FailureDetails", {})
    parts = (details.get("Reason"), details.get("Message"), status.get("StateChangeReason", {}).get("Message"))
    return [part.strip() for part in parts if part and not part.startswith("Unknown Error")]


def logged_cause(folder: str, region: str | None) -> list[str] | None:
    """The lines of a step's logs that best explain its failure. None until EMR has copied the logs to `folder`."""
    present = set(s3_files_under(folder, region))
    names = [name for log in _LOGS for name in (f"{log}.gz", log) if name in present]
    if not names:
        return None
    read = [(f"{folder}/{name}", *_scan(_lines(s3_path(f"{folder}/{name}", region)))) for name in names]
    for pattern in _ERROR_PATTERNS:
        for uri, found, _ in read:
            if pattern in found:
                return [found[pattern], f"in {uri}"]
    return next(([*last, f"at the end of {uri}"] for uri, _, last in read if last), [])


def _scan(lines: Iterable[str]) -> tuple[dict[re.Pattern[str], str], list[str]]:
    found: dict[re.Pattern[str], str] = {}
    last = deque[str](maxlen=_TAIL_LINES)
    for line in filter(None, lines):
        last.append(line)
        found.update((pattern, line) for pattern in _ERROR_PATTERNS if pattern.search(line))
    return found, list(last)


def _lines(path: RemotePath) -> Iterator[str]:
    with suppress(DamagedFile, FileNotFoundError), open_input(path) as log:  # a truncated log still has its first lines
        yield from (line[:_MAX_LINE_BYTES].decode(errors="replace").rstrip() for line in log)
