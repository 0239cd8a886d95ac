"""Pass records through a script."""

import asyncio
import io
import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack

import msgspec

from tailrace.api._loop import run_to_end
from tailrace.config.document import Document, Location
from tailrace.config.settings import validate
from tailrace.config.values import format_duration
from tailrace.errors import InvalidInput, Problem, TailraceError
from tailrace.records.batch import Format, Reject
from tailrace.records.reader import ReadOptions
from tailrace.runner.filter.feed import Input, Records
from tailrace.runner.filter.run import Filter, run_filter
from tailrace.stream.settings import StreamSettings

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


def run_stream(
    script: FilePath,
    inputs: FilePath | Iterable[FilePath] | None = None,
    *,
    records: Records | None = None,
    output: FilePath | None = None,
    rejects: FilePath | None = None,
    state: FilePath | None = None,
    reset_state: bool = False,
    format: Format = "auto",
    encoding: str = "utf-8",
    **options: Unpack[StreamOptions],
) -> StreamResult:
    """Run a script over files, or over `records`: dictionaries, or lines of text.

    >>> script = "const map = (json) => ({mapKey: JSON.parse(json).ip})"
    >>> run_stream(script, records=[{"ip": "a"}, {"ip": "a"}]).records
    [{'key': 'a', 'value': 2}]

    `script` is a path, or the JavaScript itself. What it prints goes to the logger `tailrace.stream`. A record that
    it fails on is among the result's rejects; a wrong script, option or path raises `InvalidInput`.
    """
    is_file = not isinstance(script, str) or (script.endswith(".js") and "\n" not in script)
    kept_output, kept_rejects = io.BytesIO(), io.BytesIO()
    job = Filter(
        settings=_settings({"script_file" if is_file else "script": script, **options}),
        inputs=_inputs(inputs, records),
        options=ReadOptions(format, encoding),
        output=Path(output) if output else kept_output,
        rejects=Path(rejects) if rejects else kept_rejects,
        log=logging.getLogger("tailrace.stream").info,
        state=Path(state) if state else None,
        reset_state=reset_state,
    )
    tally = run_to_end(run_filter(job, asyncio.Event()))
    if tally.failures:
        raise TailraceError("\n".join(tally.failures))
    return StreamResult(
        msgspec.json.Decoder(float_hook=float).decode_lines(kept_output.getvalue()),
        msgspec.json.Decoder(Reject).decode_lines(kept_rejects.getvalue()),
        tally.written,
        tally.rejected,
        tally.counts,
    )


def _inputs(paths: FilePath | Iterable[FilePath] | None, records: Records | None) -> list[Input]:
    if paths is None and records is None:
        raise InvalidInput("there is no input. Give some files, or records=.")
    named = [paths] if isinstance(paths, str | os.PathLike) else list(paths or ())
    if not all(isinstance(path, str | os.PathLike) for path in named):
        raise InvalidInput("inputs must be paths. Give dictionaries as records=.")
    return [*map(Path, named), *([] if records is None else [records])]


def _settings(options: dict[str, Any]) -> StreamSettings:
    params = options.pop("params", {})
    written = {**_as_written(options), "params": msgspec.to_builtins(params)}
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
