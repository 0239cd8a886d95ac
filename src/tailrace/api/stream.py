"""Pass records through a script. `tailrace stream` starts its runs here too."""

import io
import logging
import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any, BinaryIO, Literal, TypedDict, Unpack, get_args

import msgspec

from tailrace.api._loop import run_to_end
from tailrace.api.stream_setup import ConfiguredScript, configure_from_options
from tailrace.config.values import parse_encoding, parse_regex
from tailrace.errors import InvalidInput, TailraceError
from tailrace.records.batch import Format, Reject
from tailrace.records.objects import DataFrame, rows_of
from tailrace.records.reader import ReadOptions
from tailrace.stream.local.job import StreamCounts, StreamJob
from tailrace.stream.local.run import run_locally
from tailrace.stream.local.source import Records

if TYPE_CHECKING:
    from tailrace.spark.target import Conf, Master

FilePath = str | os.PathLike[str]
Duration = str | timedelta


class StreamOptions(TypedDict, total=False):
    """The keys of a bucket file's `stream:` section, with values as they are written there."""

    params: Mapping[str, Any]
    tables: Mapping[str, Mapping[str, FilePath]]
    window: Duration | Mapping[str, Duration]
    alerts: Mapping[str, Duration | bool]
    tick: Duration
    workers: int
    max_keys: int
    ttl: Duration
    cpu_limit: Duration
    memory_limit: str | int
    topology: Literal["JavaScriptTopology", "JavaScriptTopology2"]


@dataclass(frozen=True)
class StreamResult:
    records: list[dict[str, Any]]
    """What the script emitted if it has a `map`, else the enriched records. Empty if they went to `output`."""
    rejects: list[Reject]
    """Empty if they went to a file."""
    written: int
    rejected: int
    counts: dict[str, int]
    """Other counters, such as `suppressed` alerts."""
    open_windows: int
    """The windows that `state` holds for the next run. `final` closes them."""


class IncompleteInput(TailraceError):
    """Some input was not read to its end. `result` holds what came of the rest."""

    result: StreamResult


def run_stream(
    script: FilePath | ConfiguredScript,
    inputs: FilePath | Iterable[FilePath] | None = None,
    *,
    records: Records | DataFrame | None = None,
    output: FilePath | BinaryIO | None = None,
    rejects: FilePath | BinaryIO | None = None,
    state: FilePath | None = None,
    reset_state: bool = False,
    final: bool = False,
    once: bool = False,
    format: Format = "auto",
    encoding: str = "utf-8",
    multiline: str | re.Pattern[str] | None = None,
    master: "Master | None" = None,
    conf: "Conf" = (),
    verbose: bool = False,
    stop: threading.Event | None = None,
    log: Callable[[str], None] | None = None,
    **options: Unpack[StreamOptions],
) -> StreamResult:
    """Run a script over files, or over `records`: dictionaries, lines of text, or a data frame.

    >>> script = "const map = (json) => ({mapKey: JSON.parse(json).ip})"
    >>> run_stream(script, records=[{"ip": "a"}, {"ip": "a"}]).records
    [{'key': 'a', 'value': 2}]

    `script` is the JavaScript itself, or the path of a script or a settings file. What the script prints goes to `log`,
    or else to the logger `tailrace.stream`. A record that the script fails on is among the result's rejects. A wrong
    script, option or path raises `InvalidInput`.

    With `state`, the last windows stay open for the next run, unless `final` is set. `once` also leaves a half-written
    last record to that run. Setting `stop` ends the run as TERM ends the command.

    `master` is the URL of a Spark master, with its settings in `conf`, or your own `SparkSession`. On Spark, a folder
    or a Kafka topic is followed until `stop` is set, or with `once` to its present end.
    """
    paths, stop = _input_names(inputs, records), stop or threading.Event()
    if not isinstance(script, ConfiguredScript):
        script = configure_from_options(script, options)
    output_buffer, rejects_buffer = io.BytesIO(), io.BytesIO()
    job = StreamJob(
        settings=script.settings,
        name=script.name,
        first_line=script.first_line,
        inputs=paths,
        records=None if records is None else _until_stopped(rows_of(records), stop),
        options=_read_options(format, encoding, multiline),
        output=_destination(output or output_buffer),
        rejects=_destination(rejects or rejects_buffer),
        state=os.fspath(state) if state else None,
        reset_state=reset_state,
        final=final,
        once=once,
        stop=stop,
        log=log or logging.getLogger("tailrace.stream").info,
    )
    totals = _run(job, master, conf, verbose)
    result = StreamResult(
        msgspec.json.Decoder(float_hook=float).decode_lines(output_buffer.getvalue()),
        msgspec.json.Decoder(Reject).decode_lines(rejects_buffer.getvalue()),
        totals.written,
        totals.rejected,
        dict(totals.counts),
        totals.open_windows,
    )
    if totals.failures:
        error = IncompleteInput("\n".join(totals.failures))
        error.result = result
        raise error
    if totals.counts["skipped"] and not totals.counts["passed"] and not state:  # a later run may bring others
        raise TailraceError(
            f"{script.name}: check() skipped every record, as it returned false for each. Aleph2 never called check(), "
            "so the script worked there. Remove check(), or return true for the records to count."
        )
    return result


def _run(job: StreamJob, master: "Master | None", conf: "Conf", verbose: bool) -> StreamCounts:
    if master is not None or conf:
        from tailrace.spark.target import choose_target

        if target := choose_target(master, conf, verbose=verbose):  # which checks that PySpark can be imported
            from tailrace.stream.spark.run import run_on_spark

            return run_on_spark(job, target)
    return run_to_end(run_locally(job))


def _input_names(inputs: FilePath | Iterable[FilePath] | None, records: object) -> list[str]:
    if inputs is None and records is None:
        raise InvalidInput("there is no input. Give some files, or records=.")
    paths = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs or ())
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise InvalidInput("inputs must be paths. Give dictionaries as records=.")
    return [os.fspath(path) for path in paths]


def _until_stopped(records: Records, stop: threading.Event) -> Iterator[Mapping[str, object] | str]:
    """Every record that is taken from the caller's iterator is passed on, even if `stop` was set meanwhile."""
    iterator = iter(records)
    with suppress(StopIteration):
        while not stop.is_set():
            yield next(iterator)


def _read_options(format: Format, encoding: str, multiline: str | re.Pattern[str] | None) -> ReadOptions:
    if format not in get_args(Format):
        raise InvalidInput(f'format "{format}" is not one of {", ".join(get_args(Format))}.')
    try:
        pattern = parse_regex(multiline) if isinstance(multiline, str) else multiline
        return ReadOptions(format, parse_encoding(encoding), pattern)
    except ValueError as error:
        raise InvalidInput(str(error)) from None


def _destination(target: FilePath | BinaryIO) -> str | BinaryIO:
    return os.fspath(target) if isinstance(target, os.PathLike) else target
