from pathlib import Path

import click

from tailrace.api.client import Client
from tailrace.cli._output import say
from tailrace.cli._parsing import PATH, tailrace_command
from tailrace.cli._server import print_table, with_client


@click.group("library")
def command() -> None:
    """Upload the zip and jar files that hold harvest scripts to a running service."""


@command.add_command
@tailrace_command("add")
@click.argument("jar", type=PATH)
@click.option("--name", help="Such as /app/aleph2/library/x.jar.  [default: the file's name, under the token's prefix]")
@with_client()
def add(client: Client, jar: Path, name: str | None) -> None:
    """Add a library, or replace one. Buckets name it under library_ids_or_names."""
    say(f"Added {client.add_library(jar, name)}.")


@command.add_command
@tailrace_command("list")
@with_client()
def list_libraries(client: Client) -> None:
    """List the libraries under the token's prefix."""
    print_table([("name", "bytes"), *((each["name"], each["bytes"]) for each in client.call("GET", "libraries"))])
