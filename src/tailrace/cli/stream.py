import gc
import signal
import sys
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tailrace.api.stream_setup import (
    configure_from_flags,
    parse_param,
    parse_table,
    parse_topology,
    start_workers_early,
)
from tailrace.api.values import parse_regex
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
from tailrace.errors import TailraceError

if TYPE_CHECKING:
    from tailrace.api.stream import StreamResult

_LOCATION = click.Path()
"""Stays text, because it may be a URL."""
_RUN_OPTIONS = ("reset_state", "final", "once", "format", "encoding", "multiline", "master", "conf", "verbose")
"""Flags that `run_stream` takes as they are. The remaining flags override the script's settings."""
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_COUNTER_LABELS = {
    "suppressed": "Alerts held back by the cooldown",
    "expired": "Idle keys forgotten",
    "repaired": "Lines with bytes that were not UTF-8",
    "passed": "Records that check() passed",
    "skipped": "Records that check() skipped",
    "unlogged": "Printed lines left out of the log",
}


@tailrace_command("stream")
@click.argument("script", type=PATH)
@click.argument("inputs", nargs=-1, type=_LOCATION, metavar="[INPUT]...")
@click.option("-o", "--output", type=_LOCATION, metavar="FILE", help="Write here, not to stdout. On Spark, also DIR/.")
@click.option("--rejects", type=_LOCATION, metavar="FILE", help="Write rejects here, not to stderr.")
@click.option("--param", "params", type=Value("name=value", parse_param), multiple=True, help="Set params.NAME.")
@click.option("--table", "tables", type=Value("name=file:key", parse_table), multiple=True, help="Load tables.NAME.")
@click.option("--window", "size", type=POSITIVE_DURATION, help="Keep a state for each window of this length.")
@click.option("--slide", type=POSITIVE_DURATION, help="How far apart windows start. [default: their length]")
@click.option("--lateness", type=DURATION, help="How long a window waits for late records. [default: 1m]")
@click.option("--alerts", is_flag=True, help="Turn emissions into alerts. The next six flags imply this.")
@click.option("--cooldown", type=DURATION, help="How long repeats of an alert are held back. [default: 1h]")
@click.option("--silence", type=POSITIVE_DURATION, help="Alert on a key that has had no record for this long.")
@click.option("--resolve/--no-resolve", default=None, help="Whether to say when an alert is over. [default: yes]")
@click.option("--for", "for_", type=DURATION, help="How long a key must go on emitting before it fires.")
@click.option("--keep-firing-for", type=DURATION, help="How long a key must emit nothing before it is resolved.")
@click.option("--early/--no-early", default=None, help="Fire before the window closes, as a count may. [default: no]")
@click.option("--state", type=_LOCATION, metavar="DIR", help="Keep state here, and resume from it.")
@click.option("--reset-state", is_flag=True, help="Start afresh, whatever the state folder holds.")
@click.option("--final", is_flag=True, help="Report the open windows at the end, even with --state or after a signal.")
@click.option("--once", is_flag=True, help="Read inputs that will grow to their present end; --state keeps the rest.")
@click.option("--format", type=choice("auto", "json", "text", "csv"), default="auto", help="How to read the input.")
@click.option("--encoding", type=ENCODING, default="utf-8", help="The input's encoding. [default: utf-8]")
@click.option("--multiline", type=Value("regex", parse_regex), help="Join lines to the last one that matches this.")
@click.option("--tick", type=POSITIVE_DURATION, help="How often the timer ticks on live input. [default: 3s]")
@click.option("--ttl", type=POSITIVE_DURATION, help="Forget a key that has had no record for this long.")
@click.option("--max-keys", type=COUNT, help="Reject records that need more keys. [default: 1000000]")
@click.option("--workers", type=COUNT, help="The most worker processes. [default: one for each core]")
@click.option("--cpu-limit", type=POSITIVE_DURATION, help="The most processor time for a record. [default: 5s]")
@click.option("--memory-limit", type=SIZE, help="The most memory for a worker. [default: 1GB]")
@click.option("--topology", type=Value("name", parse_topology), help="The Aleph2 topology that the script is for.")
@spark_flags
@click.option("--verbose", is_flag=True, help="Show Spark's own log.")
def command(
    script: Path, inputs: tuple[str, ...], output: str | None, rejects: str | None, state: str | None, **flags: Any
) -> None:
    """Pass files or stdin through a JavaScript script, and print JSON lines.

    SCRIPT is a .js file, or a YAML or JSON file with the keys of a bucket's stream section. The output is what the
    script emits if it defines map, and else the enriched records. The exit status is 1 if any record was rejected.

    An INPUT may also be on s3:// or hdfs://. On Spark, a folder or kafka://HOST:PORT/TOPIC is followed.
    """
    options = {name: flags.pop(name) for name in _RUN_OPTIONS}
    gc.disable()  # collecting garbage during the imports would take a tenth of the start-up time
    start_workers_early(inputs, 1 if options["master"] else flags["workers"])
    from tailrace.api.stream import IncompleteInput, run_stream

    gc.freeze()
    gc.enable()
    failures = []
    try:
        result = run_stream(
            configure_from_flags(script, flags),
            inputs or "-",
            output=output if output and output != "-" else sys.stdout.buffer,
            rejects=rejects or sys.stderr.buffer,
            state=state,
            stop=_stop_on_signal() if state or not options["master"] else None,  # a Spark batch has nothing to save
            log=_print_to_stderr,
            **options,
        )
    except IncompleteInput as error:
        result, failures = error.result, [str(error)]
    _print_summary(result, state)
    if result.rejected:
        records = "record was" if result.rejected == 1 else "records were"
        failures.append(f"{result.rejected:,} {records} rejected{f'; see {rejects}' if rejects else ''}.")
    if failures:
        raise TailraceError("\n".join(failures))


def _stop_on_signal() -> threading.Event:
    """Return an event that the first INT or TERM sets. A second signal ends the process at once."""
    stop = threading.Event()

    def on_signal(*_: object) -> None:
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        stop.set()

    for number in _STOP_SIGNALS:
        signal.signal(number, on_signal)
    return stop


def _print_summary(result: "StreamResult", state: str | None) -> None:
    for name, count in result.counts.items():
        _print_to_stderr(f"{_COUNTER_LABELS.get(name, name)}: {count:,}.")
    if result.open_windows:
        advice = f"saved in {state};" if state else "not reported; --state saves them and"
        windows = "window is" if result.open_windows == 1 else "windows are"
        _print_to_stderr(f"{result.open_windows:,} {windows} still open, {advice} --final closes them.")


def _print_to_stderr(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
