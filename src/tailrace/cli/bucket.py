import sys
from pathlib import Path
from typing import Any

import click
import msgspec

from tailrace.api.client import Client, parse_prefix
from tailrace.cli._output import say, write_blocks
from tailrace.cli._parsing import PATH, Value, tailrace_command
from tailrace.cli._server import print_table, with_client
from tailrace.errors import InvalidInput, TailraceError

_name = click.argument("name")
_prefix = click.argument("prefix", type=Value("prefix", parse_prefix))


@click.group("bucket")
def command() -> None:
    """Manage the buckets of a running service."""


@command.add_command
@tailrace_command("add")
@click.argument("bucket_files", metavar="BUCKET_FILE...", type=PATH, nargs=-1, required=True)
@click.option("--reset-state", is_flag=True, help="Start the stream script with no state. Data and cursors stay.")
@with_client()
def add(client: Client, bucket_files: tuple[Path, ...], reset_state: bool) -> None:
    """Add buckets, or replace them. One without a full_name is named after its file, under the token's prefix."""
    for file in bucket_files:
        _say_state(client.send_bucket("PUT", "buckets", file, reset_state=reset_state))


@command.add_command
@tailrace_command("list")
@click.option("--json", "as_json", is_flag=True, help="Print each bucket's status as a JSON line.")
@with_client()
def list_buckets(client: Client, as_json: bool) -> None:
    """List the buckets, with their state, counts and lag."""
    statuses = client.call("GET", "buckets")
    if as_json:
        return write_blocks([msgspec.json.Encoder().encode_lines(statuses)])
    node_column = ["nodes"] if any(each["nodes"] for each in statuses) else []
    rows = [
        (
            *(each["name"], each["state"], *(" ".join(each[key]) for key in node_column)),
            *(each["counts"]["records"], each["counts"]["rejects"], each["lag"], _problem_summary(each)),
        )
        for each in statuses
    ]
    return print_table([("name", "state", *node_column, "records", "rejects", "lag", ""), *rows])


@command.add_command
@tailrace_command("show")
@_name
@with_client()
def show(client: Client, name: str) -> None:
    """Print a bucket's document, and its state on stderr."""
    _say_state(client.call("GET", "status", client.full_name(name))["status"])
    print(client.text("buckets", client.full_name(name)).rstrip("\n"))


@command.add_command
@tailrace_command("suspend")
@_name
@with_client()
def suspend(client: Client, name: str) -> None:
    """Stop a bucket until it is resumed."""
    _say_state(client.call("POST", "suspend", client.full_name(name)))


@command.add_command
@tailrace_command("resume")
@_name
@with_client()
def resume(client: Client, name: str) -> None:
    """Start a suspended bucket again, or a stream script that was paused."""
    _say_state(client.call("POST", "resume", client.full_name(name)))


@command.add_command
@tailrace_command("run")
@_name
@click.option("--script", metavar="NAME", help="Start only this one of the bucket's scripts.")
@with_client()
def run(client: Client, name: str, script: str | None) -> None:
    """Start a bucket's harvest scripts now, without waiting for their next poll or for their end."""
    started = client.call("POST", "run", name := client.full_name(name), script=script)
    if not (started["scripts"] or started["nodes"]):
        raise TailraceError(f"Nothing was started: {script or 'every script'} of {name} is running already.")
    if started["scripts"]:
        say(f"Started {', '.join(started['scripts'])} of {name}. Follow it with: tailrace logs {name} --follow")
    if started["nodes"]:
        say(f"Asked {', '.join(started['nodes'])} to start {script or 'the scripts'} of {name}.")


@command.add_command
@tailrace_command("reset")
@_name
@with_client()
def reset(client: Client, name: str) -> None:
    """Start a bucket's stream script with no state. Data and cursors stay."""
    _say_state(client.call("POST", "reset", client.full_name(name)))


@command.add_command
@tailrace_command("purge")
@_name
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
@with_client()
def purge(client: Client, name: str, yes: bool) -> None:
    """Remove all that a bucket has stored, its cursors and state too."""
    name = client.full_name(name)
    if not yes:
        print(f"Remove all the data of {name} for good? [y/N] ", end="", file=sys.stderr, flush=True)
        if not (answer := sys.stdin.readline()):
            raise InvalidInput("\nThere was no answer, so nothing was removed. To purge without asking, pass --yes.")
        if answer.strip().lower() not in ("y", "yes"):
            raise TailraceError("Nothing was removed.")
    client.call("DELETE", "records", name)
    say(f"Purged {name}.")


@command.add_command
@tailrace_command("delete")
@_name
@with_client()
def delete(client: Client, name: str) -> None:
    """Stop a bucket and forget its document. Its data stays."""
    client.call("DELETE", "buckets", client.full_name(name))
    say(f"Deleted {name}. Its data stays until: tailrace bucket purge {name}")


@command.add_command
@tailrace_command("grant")
@_prefix
@click.argument("grants", metavar="GRANT...", nargs=-1, required=True)
@click.option("--withdraw", is_flag=True, help="Take the grants back. Buckets that need them stop.")
@with_client()
def grant(client: Client, prefix: str, grants: tuple[str, ...], withdraw: bool) -> None:
    """Let editors' buckets under a prefix reach beyond the sandbox.

    A GRANT is network, webhook, kafka, notify, patterns, limits, path:/FOLDER, write:/FOLDER, env:NAME, prefix:/NAME
    or archive:URL.
    """
    granted = client.call("DELETE" if withdraw else "POST", "grants", prefix, grant=grants)
    say(f"{prefix} has {', '.join(granted) or 'no grants'}.")


@command.add_command
@tailrace_command("grants")
@with_client()
def list_grants(client: Client) -> None:
    """List the grants of each prefix."""
    rows = [(prefix, " ".join(grants)) for prefix, grants in client.call("GET", "grants").items()]
    print_table([("prefix", "grants"), *rows])


def _causes(status: dict[str, Any]) -> list[str]:
    return [*filter(None, [status["problem"]]), *(failure["cause"] for failure in status["failures"])]


def _problem_summary(status: dict[str, Any]) -> str:
    first, *others = _causes(status) or [""]
    return first.partition("\n")[0] + (f" (and {len(others)} more)" if others else "")


def _say_state(status: dict[str, Any]) -> None:
    location = f" on {', '.join(status['nodes'])}" if status["nodes"] else ""
    say(f"{status['name']} is {status['state']}{location}. {' '.join(_causes(status))}".rstrip())
