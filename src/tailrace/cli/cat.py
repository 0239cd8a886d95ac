from datetime import date
from typing import TYPE_CHECKING

import click

from tailrace.cli._output import write_blocks
from tailrace.cli._parsing import BUCKET, DAYS, tailrace_command
from tailrace.cli._server import stored_lines, with_client

if TYPE_CHECKING:
    from tailrace.api.client import Client


@tailrace_command("cat")
@click.argument("name", type=BUCKET)
@click.option("--date", "days", type=DAYS, help="Only what is filed under these UTC days.")
@click.option("--follow", "-f", is_flag=True, help="Go on printing new records as they are stored.")
@with_client(default=None)
def command(client: "Client | None", name: str, days: list[date] | None, follow: bool) -> None:
    """Print stored data as JSON lines.

    NAME is a bucket, such as /web/access, for its records. Add :raw for what came in, :results for what the script
    emitted, or :rejects for what failed.
    """
    write_blocks(stored_lines(client, name, days, follow), is_endless=follow)
