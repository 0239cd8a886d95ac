"""What a stream is asked to do and what it reports back, with the checks of its files. Both engines use this."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from tailrace.config.document import missing_file
from tailrace.errors import InvalidInput, Problem, Problems
from tailrace.fs import AnyPath, RemotePath, parse_path, real_path
from tailrace.records.reader import ReadOptions
from tailrace.stream.local.source import Records
from tailrace.stream.settings import StreamSettings

if TYPE_CHECKING:
    from tailrace.fs.find import File


@dataclass(frozen=True, kw_only=True)
class StreamJob:
    """The arguments of `run_stream`. Locations are text as the user wrote them, because they may be URLs."""

    settings: StreamSettings
    name: str
    """With `first_line`, locates an inline script in error messages."""
    first_line: int
    inputs: Sequence[str]
    records: Records | None
    options: ReadOptions
    output: str | BinaryIO
    rejects: str | BinaryIO
    state: str | None
    reset_state: bool
    final: bool
    once: bool
    stop: threading.Event
    """Poll this, and never wait on it: a signal handler sets it, and would deadlock on the lock of a waiter."""
    log: Callable[[str], None]


@dataclass
class StreamCounts:
    written: int = 0
    rejected: int = 0
    open_windows: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    failures: list[str] = field(default_factory=list)
    """Why some input was not read to its end."""


def is_topic(location: str) -> bool:
    return location.lower().startswith("kafka://")


def parse_location(location: str) -> AnyPath:
    try:
        return parse_path(location)
    except ValueError as error:
        raise InvalidInput(str(error)) from None


def remote_files(pattern: RemotePath) -> "tuple[File, ...]":
    """Expand a pattern in a URL, which no shell does."""
    from tailrace.fs.find import MissingInput, find_files

    try:
        return find_files(["."], pattern)
    except MissingInput:
        raise InvalidInput(Problem("there is no such file.", str(pattern))) from None


def check_files(
    settings: StreamSettings, inputs: Sequence[AnyPath], outputs: Sequence[object], state: object
) -> Problems:
    """Find missing and repeated inputs, and outputs that would overwrite something. Only local outputs are checked."""
    local = [path for path in inputs if isinstance(path, Path)]
    problems = Problems(Problem(missing_file(path), str(path)) for path in local if path.is_dir() or not path.exists())
    if isinstance(state, Path) and state.is_file():
        problems.append(Problem("is a file, and --state takes a folder.", str(state)))
    repeated = (name for name, count in Counter(map(real_path, inputs)).items() if count > 1)
    problems += (Problem("is named twice, so its records would count twice.", name) for name in repeated)
    tables = [table.path for table in settings.tables.values()]
    read = [path for path in (*local, *tables, settings.script_file) if path and path.is_file()]
    written = [path for path in outputs if isinstance(path, Path)]
    for path in written:
        if path.is_file() and any(map(path.samefile, read)):
            problems.append(Problem("is an input too, and writing to it would destroy it.", str(path)))
    if len(written) == 2 and written[0].resolve() == written[1].resolve() and not written[0].is_char_device():
        problems.append(Problem("cannot take both the output and the rejects.", str(written[0])))
    return problems
