from pathlib import Path

import click

from tailrace.cli._output import say
from tailrace.cli._parsing import PATH, tailrace_command
from tailrace.errors import TailraceError


@tailrace_command("run")
@click.argument("bucket_files", metavar="BUCKET_FILE...", type=PATH, nargs=-1, required=True)
@click.option("--once", is_flag=True, help="Run each script once, read each input to its present end, and exit.")
@click.option("--final", is_flag=True, help="Close open windows at the end, instead of saving them for the next run.")
@click.option(
    "--reset-state", is_flag=True, help="Start the stream script with no state. Stored data and cursors stay."
)
def command(bucket_files: tuple[Path, ...], once: bool, final: bool, reset_state: bool) -> None:
    """Run buckets until nothing is running, due or followed, or until Ctrl-C."""
    from tailrace.api.buckets import run_buckets

    reports = run_buckets(*bucket_files, once=once, final=final, reset_state=reset_state, log=say)
    if failures := [f"{report.bucket}: {failure}" for report in reports for failure in report.failures]:
        raise TailraceError("\n".join(failures))
