from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tailrace.cli._output import say, write_blocks
from tailrace.cli._parsing import COUNT, PATH, POSITIVE_DURATION, tailrace_command
from tailrace.cli._server import with_client
from tailrace.errors import TailraceError

if TYPE_CHECKING:
    from tailrace.api.client import Client


@tailrace_command("test")
@click.argument("bucket_file", type=PATH)
@click.option("--num-objects", type=COUNT, default="10", show_default=True, help="Stop at this many records.")
@click.option("--max-runtime", type=POSITIVE_DURATION, default="60s", show_default=True, help="Stop after this long.")
@with_client(default=None)
def command(client: "Client | None", bucket_file: Path, num_objects: int, max_runtime: timedelta) -> None:
    """Try a bucket: print its first records, or its results if its script has a map. Nothing is stored or sent."""
    from tailrace.api.buckets import try_bucket

    trial = (client.try_bucket if client else try_bucket)(
        bucket_file, num_objects=num_objects, max_runtime=max_runtime, log=say
    )
    write_blocks(line + b"\n" for line in trial.lines)
    for reject in trial.rejects:
        say(f"Rejected {reject.source}{f':{reject.line}' if reject.line else ''}: {reject.cause}: {reject.text[:200]}")
    if trial.failures:
        raise TailraceError("\n".join(trial.failures))
