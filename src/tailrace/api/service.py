"""Running the service, and managing its tokens as the owner of `$TAILRACE_HOME`. Tokens need no running service."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from tailrace.config.home import tailrace_home
from tailrace.errors import needs_extra
from tailrace.service.access import ROOT_PREFIX, Caller, Role, parse_prefix
from tailrace.service.cluster.address import ClusterAddress, last_cluster, parse_cluster
from tailrace.service.registry import Registry
from tailrace.service.registry.changes import local_user
from tailrace.service.registry.tokens import Token

__all__ = [
    "ROOT_PREFIX", "ClusterAddress", "Role", "create_token", "list_tokens", "parse_cluster", "parse_prefix",
    "revoke_token", "serve",
]  # fmt: skip


def serve(**options: Any) -> None:
    """Run the service until SIGTERM or SIGINT. The options are the fields of `ServeOptions`."""
    with needs_extra("cluster", "--cluster") if options["cluster"] else needs_extra("serve", "tailrace serve"):
        from tailrace.service import server

    server.serve(server.ServeOptions(**options))


def create_token(name: str, role: Role, prefix: str, cluster: ClusterAddress | None) -> str:
    """Return the new token's secret. Only its hash is stored."""
    with _open_registry(cluster, notify_nodes=True) as registry:
        secret = registry.tokens.create(Caller(name, role, prefix))
        registry.changes.add(local_user(), "create token", name, f"{role} of {prefix}")
    return secret


def list_tokens(cluster: ClusterAddress | None) -> list[Token]:
    with _open_registry(cluster) as registry:
        return registry.tokens.all()


def revoke_token(name: str, cluster: ClusterAddress | None) -> ClusterAddress | None:
    """Return the cluster in which the token was revoked, or `None` if the token was this machine's own."""
    with _open_registry(cluster, notify_nodes=True) as registry:
        registry.tokens.revoke(name)
        registry.changes.add(local_user(), "revoke token", name)
    return cluster or last_cluster()


@contextmanager
def _open_registry(cluster: ClusterAddress | None, *, notify_nodes: bool = False) -> Iterator[Registry]:
    """Without a `cluster`, use the registry that the service on this machine used last."""
    local = Registry.under(tailrace_home())
    if not (cluster := cluster or last_cluster()):
        yield local
        return
    with needs_extra("cluster", "--cluster"):
        from tailrace.service.cluster.state import ClusterState
        from tailrace.service.cluster.zookeeper import Unreachable

    with closing(ClusterState(cluster, local)) as state:
        yield state.registry
        if notify_nodes:
            with suppress(Unreachable):  # the change is stored, and each node reads the tokens at every heartbeat
                state.broadcast()
