"""Pass records through a script."""

import asyncio
import io
import logging
import os
import posixpath
import threading
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

import msgspec

from tailrace.api._loop import run_to_end
from tailrace.config.document import Document, Location
from tailrace.config.settings import validate
from tailrace.config.values import format_duration
from tailrace.errors import InvalidInput, Problem, TailraceError
from tailrace.records.batch import Format, Reject
from tailrace.records.reader import ReadOptions
from tailrace.stream.local.paths import input_paths
from tailrace.stream.local.run import Filter, run_filter
from tailrace.stream.local.source import Records
from tailrace.stream.settings import StreamSettings
from tailrace.stream.spark.needed import spark_target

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
    """Whatever else was counted, such as `suppressed` alerts."""
    open_windows: int
    """Those that `state` holds for the next run. `final` closes them."""


def run_stream(
    script: FilePath,
    inputs: FilePath | Iterable[FilePath] | None = None,
    *,
    records: Records | None = None,
    output: FilePath | None = None,
    rejects: FilePath | None = None,
    state: FilePath | None = None,
    reset_state: bool = False,
    final: bool = False,
    format: Format = "auto",
    encoding: str = "utf-8",
    master: "Master | None" = None,
    conf: "Conf" = (),
    once: bool = False,
    stop: threading.Event | None = None,
    **options: Unpack[StreamOptions],
) -> StreamResult:
    """Run a script over files, or over `records`: dictionaries, or lines of text.

    >>> script = "const map = (json) => ({mapKey: JSON.parse(json).ip})"
    >>> run_stream(script, records=[{"ip": "a"}, {"ip": "a"}]).records
    [{'key': 'a', 'value': 2}]

    `script` is a path, or the JavaScript itself. What it prints goes to the logger `tailrace.stream`. A record that
    it fails on is among the result's rejects; a wrong script, option or path raises `InvalidInput`.

    `once` is for inputs that will grow: their last windows stay open in `state`.

    `master` is the URL of a Spark master, with its settings in `conf`, or your own `SparkSession`. There, a folder or
    a Kafka topic is followed until `stop` is set, or with `once` to its present end.
    """
    is_file = not isinstance(script, str) or (script.endswith(".js") and "\n" not in script)
    kept_output, kept_rejects = io.BytesIO(), io.BytesIO()
    paths = _paths(inputs, records)
    shared: dict[str, Any] = {
        "settings": _settings({"script_file" if is_file else "script": script, **options}),
        "options": ReadOptions(format, encoding),
        "log": logging.getLogger("tailrace.stream").info,
        "reset_state": reset_state,
        "final": final,
        "once": once,
    }
    if not (target := spark_target(master, conf, paths, [output, rejects, state])):
        job = Filter(
            inputs=[*input_paths(paths), *([] if records is None else [records])],
            output=Path(output) if output else kept_output,
            rejects=Path(rejects) if rejects else kept_rejects,
            state=Path(state) if state else None,
            **shared,
        )
        tally = run_to_end(run_filter(job, asyncio.Event()))
    else:
        from tailrace.stream.spark.job import SparkStream
        from tailrace.stream.spark.run import run_on_spark

        if records is not None:
            raise InvalidInput("Spark's executors cannot read records=. Write them to a file.")
        on_spark = SparkStream(
            target=target,
            inputs=paths,
            output=os.fspath(output) if output else kept_output,
            rejects=os.fspath(rejects) if rejects else kept_rejects,
            state=os.fspath(state) if state else None,
            **shared,
        )
        tally = run_on_spark(on_spark, stop or threading.Event())
    if tally.failures:
        raise TailraceError("\n".join(tally.failures))
    return StreamResult(
        msgspec.json.Decoder(float_hook=float).decode_lines(kept_output.getvalue()),
        msgspec.json.Decoder(Reject).decode_lines(kept_rejects.getvalue()),
        tally.written,
        tally.rejected,
        tally.counts,
        tally.open_windows,
    )


def _paths(paths: FilePath | Iterable[FilePath] | None, records: Records | None) -> list[str]:
    if paths is None and records is None:
        raise InvalidInput("there is no input. Give some files, or records=.")
    named = [paths] if isinstance(paths, str | os.PathLike) else list(paths or ())
    if not all(isinstance(path, str | os.PathLike) for path in named):
        raise InvalidInput("inputs must be paths. Give dictionaries as records=.")
    return [os.fspath(path) for path in named]


def _settings(options: dict[str, Any]) -> StreamSettings:
    params = msgspec.to_builtins(options.pop("params", {}))
    if len(options) == 1 and isinstance(params, dict):  # nothing to check that is worth pydantic's start
        script_file = Path(posixpath.expanduser(options["script_file"])) if "script_file" in options else None
        return StreamSettings(script=options.get("script"), script_file=script_file, params=params)
    written = {**_as_written(options), "params": params}
    try:
        return validate(StreamSettings, Document(Path("options"), written, dict.fromkeys(_locations(written), 1)))
    except InvalidInput as error:
        raise InvalidInput(*(Problem(problem.message) for problem in error.problems)) from None


def _locations(value: Any, *at: str) -> Iterator[Location]:
    for key, item in value.items() if isinstance(value, dict) else ():
        yield (*at, key)
        yield from _locations(item, *at, key)


def _as_written(value: Any) -> Any:
    match value:
        case Mapping():
            return {key: _as_written(item) for key, item in value.items()}
        case timedelta():
            return format_duration(value)
        case os.PathLike():
            return os.fspath(value)
    return value
