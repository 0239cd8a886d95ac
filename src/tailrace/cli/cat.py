from datetime import date

import click

from tailrace.cli._output import write_blocks
from tailrace.cli._parsing import DAYS, tailrace_command


@tailrace_command("cat")
@click.argument("name")
@click.option("--date", "days", type=DAYS, help="Only what is filed under these UTC days.")
@click.option("--follow", "-f", is_flag=True, help="Go on printing new records as they are stored.")
def command(name: str, days: list[date] | None, follow: bool) -> None:
    """Print stored data as JSON lines.

    NAME is a bucket, such as /web/access, for its records. Add :raw for what came in, :results for what the script
    emitted, or :rejects for what failed.
    """
    from tailrace.api.stored import read_lines

    write_blocks(read_lines(name, days, follow=follow))
