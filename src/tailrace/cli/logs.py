from datetime import date
from typing import TYPE_CHECKING

import click

from tailrace.cli._output import write_blocks
from tailrace.cli._parsing import BUCKET, DAYS, tailrace_command
from tailrace.cli._server import stored_lines, with_client

if TYPE_CHECKING:
    from tailrace.api.client import Client


@tailrace_command("logs")
@click.argument("name", type=BUCKET)
@click.option("--date", "days", type=DAYS, help="Only these UTC days.")
@click.option("--follow", "-f", is_flag=True, help="Go on printing new lines.")
@with_client(default=None)
def command(client: "Client | None", name: str, days: list[date] | None, follow: bool) -> None:
    """Print a bucket's log, with its scripts' stderr. For JSON, use: tailrace cat NAME:log"""
    from tailrace.api.stored import describe_log

    blocks = stored_lines(client, f"{name.removesuffix(':log')}:log", days, follow)
    write_blocks((describe_log(block).encode() for block in blocks), is_endless=follow)
