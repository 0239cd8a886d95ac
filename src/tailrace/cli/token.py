import click

from tailrace.api import service
from tailrace.api.service import ROOT_PREFIX, ClusterAddress, Role, parse_prefix
from tailrace.cli._output import say
from tailrace.cli._parsing import Value, choice, tailrace_command
from tailrace.cli._server import cluster_option, print_table

_cluster = cluster_option("The tokens of this cluster.  [default: the one that the service here last joined]")


@click.group("token")
def command() -> None:
    """Make and revoke the service's tokens. Run this as the owner of $TAILRACE_HOME; it takes effect at once."""


@command.add_command
@tailrace_command("create")
@click.argument("name")
@click.option("--role", type=choice(*Role), required=True, help="Viewers read; editors also add and feed buckets.")
@click.option("--prefix", type=Value("/name", parse_prefix), default=ROOT_PREFIX, help="Only the buckets under this.")
@_cluster
def create(name: str, role: str, prefix: str, cluster: ClusterAddress | None) -> None:
    """Print a new token. It is stored hashed, and cannot be shown again."""
    print(service.create_token(name, Role(role), prefix, cluster))


@command.add_command
@tailrace_command("list")
@_cluster
def list_tokens(cluster: ClusterAddress | None) -> None:
    """List the tokens, without their secrets."""
    tokens = service.list_tokens(cluster)
    rows = [(token.caller.name, token.caller.role, token.caller.prefix, token.created) for token in tokens]
    print_table([("name", "role", "prefix", "created"), *rows])


@command.add_command
@tailrace_command("revoke")
@click.argument("name")
@_cluster
def revoke(name: str, cluster: ClusterAddress | None) -> None:
    """Revoke a token. The buckets that it added run on."""
    cluster = service.revoke_token(name, cluster)
    say(f"Revoked {name} in the cluster at {cluster}." if cluster else f"Revoked {name} on this machine.")
