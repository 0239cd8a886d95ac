from datetime import date

import click

from tailrace.cli._output import write_blocks
from tailrace.cli._parsing import DAYS, tailrace_command


@tailrace_command("logs")
@click.argument("name")
@click.option("--date", "days", type=DAYS, help="Only these UTC days.")
@click.option("--follow", "-f", is_flag=True, help="Go on printing new lines.")
def command(name: str, days: list[date] | None, follow: bool) -> None:
    """Print a bucket's log, with its scripts' stderr. For JSON, use: tailrace cat NAME:log"""
    from tailrace.api.stored import read_lines
    from tailrace.store.log import decode_entries

    blocks = read_lines(f"{name.removesuffix(':log')}:log", days, follow=follow)
    write_blocks("".join(f"{entry.describe()}\n" for entry in decode_entries(block)).encode() for block in blocks)
