"""The process that checks or runs a collection.

It reads one `ChildRequest` from stdin, and prints one `StreamReport` on each line of stdout.
"""

import asyncio
import os
import signal
import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import msgspec

from tailrace.clock import iso_time, now_ms
from tailrace.collect.results import COUNTS, CollectedStream, CollectionFailed, Status
from tailrace.config.document import parse_document
from tailrace.errors import InvalidInput, TailraceError
from tailrace.processes.child import end_with_parent


@dataclass(frozen=True)
class ChildRequest:
    text: str
    """The last good version of the file. The file on disk may have been broken since."""
    path: str
    fout: str
    root: str
    days: list[date]
    """The days to collect. If there are none, the collection is only checked."""


@dataclass(frozen=True)
class StreamReport:
    """The result of collecting one stream for one day."""

    day: date
    stream: str
    status: Status
    time: str
    read: int | None = None
    written: int | None = None
    duplicates: int | None = None
    unmatched: int | None = None
    filtered: int | None = None
    rejected: int | None = None
    error: str | None = None


async def run_in_child(
    request: ChildRequest,
    on_report: Callable[[StreamReport], Awaitable[object]] | None = None,
    preamble: Sequence[str] = (),
) -> None:
    """Pass each report to `on_report`. If the child fails, raise `TailraceError` with the end of its stderr."""
    pipe = asyncio.subprocess.PIPE
    command = [*preamble, sys.executable, "-P", "-c", f"from {__name__} import main; main()"]
    child = await asyncio.create_subprocess_exec(
        *command, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True, limit=1 << 24
    )
    assert child.stdin and child.stdout and child.stderr
    reading_stderr = asyncio.create_task(child.stderr.read())
    try:
        child.stdin.write(msgspec.json.encode(request) + b"\n")
        while on_report and (line := await child.stdout.readline()):
            await on_report(msgspec.json.decode(line, type=StreamReport))
        await child.wait()
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)  # a day is swapped in whole, so nothing is left half done
        child.stdin.close()
        stderr, status = (await reading_stderr).decode(errors="replace").strip(), await child.wait()
    if status:
        raise (InvalidInput if status == 2 else TailraceError)(stderr[-4000:] or f"collect ended with status {status}.")


def main() -> None:
    from tailrace.collect.job import check_collection, run_collection

    request = msgspec.json.decode(sys.stdin.buffer.readline(), type=ChildRequest)
    end_with_parent()
    try:
        check_collection(document := parse_document(request.text, Path(request.path)))
        if request.days:
            run_collection(
                document, fout=request.fout, root=request.root, date=request.days, changed=True, on_result=_print_report
            )
    except CollectionFailed:
        pass  # the printed reports hold the errors
    except TailraceError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_code)


def _print_report(result: CollectedStream) -> None:
    counts = {name: getattr(result.manifest, name) for name in COUNTS if result.manifest}
    report = StreamReport(result.day, result.stream, result.status, iso_time(now_ms()), **counts, error=result.error)
    sys.stdout.buffer.write(msgspec.json.encode(report) + b"\n")
    sys.stdout.flush()
