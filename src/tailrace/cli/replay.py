from datetime import date
from pathlib import Path

import click

from tailrace.cli._output import say
from tailrace.cli._parsing import DAYS, PATH, tailrace_command


@tailrace_command("replay")
@click.argument("bucket_file", type=PATH)
@click.option("--date", "days", type=DAYS, required=True, help="The UTC days on which the input arrived.")
@click.option("--send", is_flag=True, help="Let the bucket's outputs send the rebuilt data at its next run.")
def command(bucket_file: Path, days: list[date], send: bool) -> None:
    """Rebuild what came of some days' raw input with today's script, and swap it in whole."""
    from tailrace.api.buckets import replay_bucket

    report = replay_bucket(bucket_file, days, send=send, log=say)
    say(f"Rebuilt {report.bucket}: {report}")
