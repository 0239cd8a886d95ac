import gc
import sys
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
from tailrace.cli._stream_flags import parse_param, parse_table, parse_topology, settings_from
from tailrace.config.values import parse_regex
from tailrace.errors import TailraceError
from tailrace.runner.workers.process import start_early

if TYPE_CHECKING:
    from tailrace.runner.filter.run import Filter, Tally

_COUNTED = {
    "suppressed": "Alerts held back by the cooldown",
    "expired": "Idle keys forgotten",
    "repaired": "Lines with bytes that were not UTF-8",
    "unlogged": "Printed lines left out of the log",
}


@tailrace_command("stream")
@click.argument("script", type=PATH)
@click.argument("inputs", nargs=-1, type=PATH, metavar="[INPUT]...")
@click.option("-o", "--output", type=PATH, metavar="FILE", help="Write here, not to stdout.")
@click.option("--rejects", type=PATH, metavar="FILE", help="Write rejects here, not to stderr.")
@click.option("--param", "params", type=Value("name=value", parse_param), multiple=True, help="Set params.NAME.")
@click.option("--table", "tables", type=Value("name=file:key", parse_table), multiple=True, help="Load tables.NAME.")
@click.option("--window", "size", type=POSITIVE_DURATION, help="Keep a state for each window of this length.")
@click.option("--slide", type=POSITIVE_DURATION, help="How far apart windows start. [default: their length]")
@click.option("--lateness", type=DURATION, help="How long a window waits for late records. [default: 1m]")
@click.option("--alerts", is_flag=True, help="Turn emissions into alerts. The next three flags imply this.")
@click.option("--cooldown", type=DURATION, help="How long repeats of an alert are held back. [default: 1h]")
@click.option("--silence", type=POSITIVE_DURATION, help="Alert on a key that has had no record for this long.")
@click.option("--resolve/--no-resolve", default=None, help="Whether to say when an alert is over. [default: yes]")
@click.option("--state", type=PATH, metavar="DIR", help="Keep state here, and go on from it.")
@click.option("--reset-state", is_flag=True, help="Start afresh, whatever the state folder holds.")
@click.option("--final", is_flag=True, help="When stopped by a signal, report the open windows.")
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
def command(
    script: Path,
    inputs: tuple[Path, ...],
    output: Path | None,
    rejects: Path | None,
    state: Path | None,
    reset_state: bool,
    final: bool,
    format: Any,
    encoding: str,
    multiline: Any,
    **flags: Any,
) -> None:
    """Pass files or stdin through a JavaScript script, and print JSON lines.

    SCRIPT is a .js file, or a YAML or JSON file with the keys of a bucket's stream section. The output is what the
    script emits if it defines map, and else the enriched records. The exit status is 1 if any record was rejected.
    """
    gc.disable()  # collecting among the imports would take a tenth of the start
    start_early()
    from tailrace.records.reader import ReadOptions
    from tailrace.runner.filter.feed import STDIN
    from tailrace.runner.filter.run import Filter

    gc.freeze()
    gc.enable()
    settings, first_line = settings_from(script, flags)
    job = Filter(
        settings=settings,
        name=str(script),
        first_line=first_line,
        inputs=inputs or [STDIN],
        options=ReadOptions(format, encoding, multiline),
        output=sys.stdout.buffer if output in (None, STDIN) else output,
        rejects=rejects or sys.stderr.buffer,
        log=_say,
        state=state,
        reset_state=reset_state,
        final=final,
    )
    _report(job, _run_until_signalled(job))


def _run_until_signalled(job: "Filter") -> "Tally":
    import asyncio
    import signal

    from tailrace.runner.filter.run import run_filter

    async def run() -> "Tally":
        loop, stop = asyncio.get_running_loop(), asyncio.Event()

        def on_signal(*_: object) -> None:
            loop.call_soon_threadsafe(stop.set)
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, signal.SIG_DFL)  # a second one ends the process at once

        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, on_signal)
        return await run_filter(job, stop)

    return asyncio.run(run())


def _report(job: "Filter", tally: "Tally") -> None:
    for name, count in tally.counts.items():
        _say(f"{_COUNTED.get(name, name)}: {count:,}.")
    if tally.open_windows:
        fate = f"saved in {job.state}" if job.state else "not reported; --state saves them and --final closes them"
        _say(f"{tally.open_windows:,} {'window is' if tally.open_windows == 1 else 'windows are'} still open, {fate}.")
    failures = list(tally.failures)
    if tally.rejected:
        where = f"; see {job.rejects}" if isinstance(job.rejects, Path) else ""
        failures.append(
            f"{tally.rejected:,} {'record was' if tally.rejected == 1 else 'records were'} rejected{where}."
        )
    if failures:
        raise TailraceError("\n".join(failures))


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
