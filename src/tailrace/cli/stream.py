import gc
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tailrace.cli._parsing import (
    COUNT,
    DURATION,
    ENCODING,
    PATH,
    POSITIVE_DURATION,
    SIZE,
    Value,
    choice,
    tailrace_command,
)
from tailrace.cli._spark_flags import spark_flags
from tailrace.cli._stream_flags import parse_param, parse_table, parse_topology, settings_from
from tailrace.config.values import parse_regex
from tailrace.errors import TailraceError
from tailrace.stream.engine.workers.process import start_early, workers_for

if TYPE_CHECKING:
    from tailrace.stream.local.run import Filter, StreamCounts
    from tailrace.stream.spark.job import SparkStream

_PLACE = click.Path()
"""Stays text, since it may be a URL."""

_COUNTED = {
    "suppressed": "Alerts held back by the cooldown",
    "expired": "Idle keys forgotten",
    "repaired": "Lines with bytes that were not UTF-8",
    "unlogged": "Printed lines left out of the log",
}


@tailrace_command("stream")
@click.argument("script", type=PATH)
@click.argument("inputs", nargs=-1, type=_PLACE, metavar="[INPUT]...")
@click.option("-o", "--output", type=_PLACE, metavar="FILE", help="Write here, not to stdout. On Spark, also DIR/.")
@click.option("--rejects", type=_PLACE, metavar="FILE", help="Write rejects here, not to stderr.")
@click.option("--param", "params", type=Value("name=value", parse_param), multiple=True, help="Set params.NAME.")
@click.option("--table", "tables", type=Value("name=file:key", parse_table), multiple=True, help="Load tables.NAME.")
@click.option("--window", "size", type=POSITIVE_DURATION, help="Keep a state for each window of this length.")
@click.option("--slide", type=POSITIVE_DURATION, help="How far apart windows start. [default: their length]")
@click.option("--lateness", type=DURATION, help="How long a window waits for late records. [default: 1m]")
@click.option("--alerts", is_flag=True, help="Turn emissions into alerts. The next three flags imply this.")
@click.option("--cooldown", type=DURATION, help="How long repeats of an alert are held back. [default: 1h]")
@click.option("--silence", type=POSITIVE_DURATION, help="Alert on a key that has had no record for this long.")
@click.option("--resolve/--no-resolve", default=None, help="Whether to say when an alert is over. [default: yes]")
@click.option("--state", type=_PLACE, metavar="DIR", help="Keep state here, and go on from it.")
@click.option("--reset-state", is_flag=True, help="Start afresh, whatever the state folder holds.")
@click.option("--final", is_flag=True, help="Report the open windows at the end, even with --once or after a signal.")
@click.option("--once", is_flag=True, help="Read inputs that will grow to their present end; --state keeps the rest.")
@click.option("--format", type=choice("auto", "json", "text", "csv"), default="auto", help="How to read the input.")
@click.option("--encoding", type=ENCODING, default="utf-8", help="The input's encoding. [default: utf-8]")
@click.option("--multiline", type=Value("regex", parse_regex), help="Join lines to the last one that matches this.")
@click.option("--tick", type=POSITIVE_DURATION, help="How often the timer ticks on live input. [default: 3s]")
@click.option("--ttl", type=POSITIVE_DURATION, help="Forget a key that has had no record for this long.")
@click.option("--max-keys", type=COUNT, help="Reject records that need more keys. [default: 5000000]")
@click.option("--workers", type=COUNT, help="The most worker processes. [default: one for each core]")
@click.option("--cpu-limit", type=POSITIVE_DURATION, help="The most processor time for a record. [default: 5s]")
@click.option("--memory-limit", type=SIZE, help="The most memory for a worker. [default: 1GB]")
@click.option("--topology", type=Value("name", parse_topology), help="The Aleph2 topology that the script is for.")
@spark_flags
@click.option("--verbose", is_flag=True, help="Show Spark's own log.")
def command(
    script: Path,
    inputs: tuple[str, ...],
    output: str | None,
    rejects: str | None,
    state: str | None,
    reset_state: bool,
    final: bool,
    once: bool,
    master: str | None,
    conf: tuple[str, ...],
    verbose: bool,
    format: Any,
    encoding: str,
    multiline: Any,
    **flags: Any,
) -> None:
    """Pass files or stdin through a JavaScript script, and print JSON lines.

    SCRIPT is a .js file, or a YAML or JSON file with the keys of a bucket's stream section. The output is what the
    script emits if it defines map, and else the enriched records. The exit status is 1 if any record was rejected.

    An INPUT may also be on s3:// or hdfs://. On Spark, a folder or kafka://HOST:PORT/TOPIC is followed.
    """
    gc.disable()  # collecting among the imports would take a tenth of the start
    start_early(1 if master else workers_for(inputs, flags["workers"]))
    from tailrace.records.reader import ReadOptions
    from tailrace.stream.local.paths import input_paths
    from tailrace.stream.local.run import Filter
    from tailrace.stream.local.source import STDIN
    from tailrace.stream.spark.needed import spark_target

    gc.freeze()
    gc.enable()
    settings, first_line = settings_from(script, flags)
    shared: dict[str, Any] = {
        "settings": settings,
        "name": str(script),
        "first_line": first_line,
        "options": ReadOptions(format, encoding, multiline),
        "log": _say,
        "reset_state": reset_state,
        "final": final,
        "once": once,
    }
    output = None if output == "-" else output
    if target := spark_target(master, conf, inputs, [output, rejects, state], verbose=verbose):
        from tailrace.stream.spark.job import SparkStream

        tally = _run_on_spark(
            SparkStream(
                target=target,
                inputs=inputs,
                output=output or sys.stdout.buffer,
                rejects=rejects or sys.stderr.buffer,
                state=state,
                **shared,
            )
        )
    else:
        tally = _run_embedded(
            Filter(
                inputs=input_paths(inputs) or [STDIN],
                output=Path(output) if output else sys.stdout.buffer,
                rejects=Path(rejects) if rejects else sys.stderr.buffer,
                state=Path(state) if state else None,
                **shared,
            )
        )
    _report(tally, rejects, state)


def _run_embedded(job: "Filter") -> "StreamCounts":
    import asyncio

    from tailrace.stream.local.run import run_filter

    async def run() -> "StreamCounts":
        loop, stop = asyncio.get_running_loop(), asyncio.Event()
        _on_first_signal(lambda: loop.call_soon_threadsafe(stop.set))
        return await run_filter(job, stop)

    return asyncio.run(run())


def _run_on_spark(job: "SparkStream") -> "StreamCounts":
    import threading

    from tailrace.stream.spark.run import run_on_spark

    stop = threading.Event()
    if job.state:  # a batch has nothing to save, so a signal just ends it
        _on_first_signal(stop.set)
    return run_on_spark(job, stop)


def _on_first_signal(react: Callable[[], object]) -> None:
    import signal

    def on_signal(*_: object) -> None:
        react()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)  # a second one ends the process at once

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, on_signal)


def _report(tally: "StreamCounts", rejects: str | None, state: str | None) -> None:
    for name, count in tally.counts.items():
        _say(f"{_COUNTED.get(name, name)}: {count:,}.")
    if tally.open_windows:
        fate = f"saved in {state};" if state else "not reported; --state saves them and"
        windows = "window is" if tally.open_windows == 1 else "windows are"
        _say(f"{tally.open_windows:,} {windows} still open, {fate} --final closes them.")
    failures = list(tally.failures)
    if tally.rejected:
        where = f"; see {rejects}" if rejects else ""
        failures.append(
            f"{tally.rejected:,} {'record was' if tally.rejected == 1 else 'records were'} rejected{where}."
        )
    if failures:
        raise TailraceError("\n".join(failures))


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
