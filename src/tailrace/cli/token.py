import getpass
from collections.abc import Iterator
from contextlib import closing, contextmanager

import click

from tailrace.cli._output import say
from tailrace.cli._parsing import Value, choice, tailrace_command
from tailrace.cli._server import cluster_option, print_table
from tailrace.config.home import tailrace_home
from tailrace.errors import needs_extra
from tailrace.service.access import EVERYTHING, Caller, Role, parse_prefix
from tailrace.service.cluster.address import ClusterAddress, last_cluster
from tailrace.service.registry import Registry

_cluster = cluster_option("The tokens of this cluster.  [default: the one that the service here last joined]")


@click.group("token")
def command() -> None:
    """Make and revoke the service's tokens. Run this as the owner of $TAILRACE_HOME; it takes effect at once."""


@command.add_command
@tailrace_command("create")
@click.argument("name")
@click.option("--role", type=choice(*Role), required=True, help="Viewers read; editors also add and feed buckets.")
@click.option("--prefix", type=Value("/name", parse_prefix), default=EVERYTHING, help="Only the buckets under this.")
@_cluster
def create(name: str, role: str, prefix: str, cluster: ClusterAddress | None) -> None:
    """Print a new token. It is stored hashed, and cannot be shown again."""
    with _registry(cluster, is_changed=True) as registry:
        secret = registry.tokens.create(Caller(name, Role(role), prefix))
        registry.changes.add(_owner(), "create token", name, f"{role} of {prefix}")
        print(secret)


@command.add_command
@tailrace_command("list")
@_cluster
def list_tokens(cluster: ClusterAddress | None) -> None:
    """List the tokens, without their secrets."""
    with _registry(cluster) as registry:
        tokens = registry.tokens.all()
    rows = [(token.caller.name, token.caller.role, token.caller.prefix, token.created) for token in tokens]
    print_table([("name", "role", "prefix", "created"), *rows])


@command.add_command
@tailrace_command("revoke")
@click.argument("name")
@_cluster
def revoke(name: str, cluster: ClusterAddress | None) -> None:
    """Revoke a token. The buckets that it added run on."""
    cluster = cluster or last_cluster()
    with _registry(cluster, is_changed=True) as registry:
        registry.tokens.revoke(name)
        registry.changes.add(_owner(), "revoke token", name)
    say(f"Revoked {name} in the cluster at {cluster}." if cluster else f"Revoked {name} on this machine.")


@contextmanager
def _registry(cluster: ClusterAddress | None, *, is_changed: bool = False) -> Iterator[Registry]:
    local = Registry.under(tailrace_home())
    if not (cluster := cluster or last_cluster()):
        yield local
        return
    with needs_extra("cluster", "--cluster"):
        from tailrace.service.cluster.shared import Shared

    with closing(Shared(cluster, local)) as shared:
        yield shared.registry
        if is_changed:
            shared.spread()


def _owner() -> str:
    try:
        return f"(user {getpass.getuser()})"
    except (KeyError, OSError):  # a container's user may have no name
        return "(user)"
