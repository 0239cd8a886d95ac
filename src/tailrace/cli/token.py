import getpass

import click

from tailrace.cli._output import say
from tailrace.cli._parsing import Value, choice, tailrace_command
from tailrace.cli._server import print_table
from tailrace.config.home import tailrace_home
from tailrace.service.access import EVERYTHING, Caller, Role, parse_prefix
from tailrace.service.registry import Registry


@click.group("token")
def command() -> None:
    """Make and revoke the service's tokens. Run this as the owner of $TAILRACE_HOME; it takes effect at once."""


@command.add_command
@tailrace_command("create")
@click.argument("name")
@click.option("--role", type=choice(*Role), required=True, help="Viewers read; editors also add and feed buckets.")
@click.option("--prefix", type=Value("/name", parse_prefix), default=EVERYTHING, help="Only the buckets under this.")
def create(name: str, role: str, prefix: str) -> None:
    """Print a new token. It is stored hashed, and cannot be shown again."""
    registry = Registry.under(tailrace_home())
    secret = registry.tokens.create(Caller(name, Role(role), prefix))
    registry.changes.add(_owner(), "create token", name, f"{role} of {prefix}")
    print(secret)


@command.add_command
@tailrace_command("list")
def list_tokens() -> None:
    """List the tokens, without their secrets."""
    tokens = Registry.under(tailrace_home()).tokens.all()
    rows = [(token.caller.name, token.caller.role, token.caller.prefix, token.created) for token in tokens]
    print_table([("name", "role", "prefix", "created"), *rows])


@command.add_command
@tailrace_command("revoke")
@click.argument("name")
def revoke(name: str) -> None:
    """Revoke a token. The buckets that it added run on."""
    registry = Registry.under(tailrace_home())
    registry.tokens.revoke(name)
    registry.changes.add(_owner(), "revoke token", name)
    say(f"Revoked {name}.")


def _owner() -> str:
    try:
        return f"(user {getpass.getuser()})"
    except (KeyError, OSError):  # a container's user may have no name
        return "(user)"
