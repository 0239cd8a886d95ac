"""The process that checks or runs a collection. It reads an `Order` from stdin and prints an `Account` on each line."""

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
class Order:
    text: str
    """The last good version of the file, which may have been broken since."""
    path: str
    fout: str
    root: str
    days: list[date]
    """With none, the collection is only checked."""


@dataclass(frozen=True)
class Account:
    """What became of one stream on one day."""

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


async def carry_out(
    order: Order, take: Callable[[Account], Awaitable[object]] | None = None, preamble: Sequence[str] = ()
) -> None:
    """Raises `TailraceError` with the child's last words if it could not do the work."""
    pipe = asyncio.subprocess.PIPE
    command = [*preamble, sys.executable, "-P", "-c", f"from {__name__} import main; main()"]
    child = await asyncio.create_subprocess_exec(
        *command, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True, limit=1 << 24
    )
    assert child.stdin and child.stdout and child.stderr
    complaints = asyncio.create_task(child.stderr.read())
    try:
        child.stdin.write(msgspec.json.encode(order) + b"\n")
        while take and (line := await child.stdout.readline()):
            await take(msgspec.json.decode(line, type=Account))
        await child.wait()
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)  # a day is swapped in whole, so nothing is left half done
        child.stdin.close()
        said, status = (await complaints).decode(errors="replace").strip(), await child.wait()
    if status:
        raise (InvalidInput if status == 2 else TailraceError)(said[-4000:] or f"collect ended with status {status}.")


def main() -> None:
    from tailrace.collect.job import check_collection, run_collection

    order = msgspec.json.decode(sys.stdin.buffer.readline(), type=Order)
    end_with_parent()
    try:
        check_collection(document := parse_document(order.text, Path(order.path)))
        if order.days:
            run_collection(
                document, fout=order.fout, root=order.root, date=order.days, changed=True, on_result=_print_account
            )
    except CollectionFailed:
        pass  # its accounts say so
    except TailraceError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_code)


def _print_account(result: CollectedStream) -> None:
    counts = {name: getattr(result.manifest, name) for name in COUNTS if result.manifest}
    account = Account(result.day, result.stream, result.status, iso_time(now_ms()), **counts, error=result.error)
    sys.stdout.buffer.write(msgspec.json.encode(account) + b"\n")
    sys.stdout.flush()
