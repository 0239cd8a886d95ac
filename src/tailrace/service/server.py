"""The service's process: its listening socket, its signals and its shutdown."""

import asyncio
import ipaddress
import logging
import socket
import ssl
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import cast

import uvicorn

from tailrace.config.home import tailrace_home
from tailrace.errors import InvalidInput, TailraceError, needs_extra
from tailrace.fs.local import take_lock
from tailrace.pipeline.supervisor import on_stop_signals, raise_open_file_limit
from tailrace.service.cluster.address import ClusterAddress, remember_cluster
from tailrace.service.http.app import make_app
from tailrace.service.http.connections import (
    FILES_PER_CONNECTION,
    KEEP_ALIVE_S,
    MAX_CONNECTIONS,
    LimitedConnection,
    max_connections,
)
from tailrace.service.node import Coordinator, Node, running_node
from tailrace.service.placement import Placement
from tailrace.service.registry import Registry
from tailrace.service.tasks import log

_THREADS = 32  # most of them wait for the disk
_BACKLOG = 1024
_SHUTDOWN_GRACE_S = 10
_MIN_FAILOVER = timedelta(seconds=5)


@dataclass(frozen=True, kw_only=True)
class ServeOptions:
    folder: Path | None
    listen: tuple[str, int]
    tls_cert: Path | None
    tls_key: Path | None
    behind_proxy: bool
    max_backlog: int
    cluster: ClusterAddress | None
    node_url: str | None
    failover: timedelta


def serve(options: ServeOptions) -> None:
    """Run until SIGTERM or SIGINT."""
    _check_options(options)
    logging.Formatter.converter = time.gmtime
    logging.basicConfig(format="%(asctime)s %(levelname)-5s %(message)s", datefmt="%Y-%m-%dT%H:%M:%SZ")
    log.setLevel(logging.INFO)
    raise_open_file_limit(0, spare=MAX_CONNECTIONS * FILES_PER_CONNECTION)
    with _listen(options) as listener:
        local = Registry.under(tailrace_home())
        in_use = f"another tailrace serve is using {tailrace_home()}. Stop it first."
        try:
            with (
                take_lock(tailrace_home() / "service" / "lock", in_use),
                _join_cluster(options, local, listener) as (registry, placement, coordinator),
            ):
                remember_cluster(options.cluster)
                folder = options.folder.resolve() if options.folder else None
                starting = running_node(folder, registry, placement, options.max_backlog, coordinator)
                asyncio.run(_serve(starting, options, listener))
        except asyncio.CancelledError:
            raise TailraceError("Stopped at once. What was committed is safe.") from None


def _check_options(options: ServeOptions) -> None:
    if options.folder and not options.folder.is_dir():
        raise InvalidInput(f"{options.folder} is not a folder.")
    if options.node_url and not options.cluster:
        raise InvalidInput("--node-url needs --cluster.")
    if options.failover < _MIN_FAILOVER:
        raise InvalidInput(
            f"--failover: with under {_MIN_FAILOVER.seconds}s, one late heartbeat would stop every script."
        )
    if options.tls_key and not options.tls_cert:
        raise InvalidInput("--tls-key needs --tls-cert.")
    if options.tls_cert:
        try:
            ssl.create_default_context(ssl.Purpose.CLIENT_AUTH).load_cert_chain(options.tls_cert, options.tls_key)
        except OSError as error:
            raise InvalidInput(f"--tls-cert and --tls-key must be a PEM certificate and its key: {error}") from None


def _listen(options: ServeOptions) -> socket.socket:
    host, port = options.listen
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not (ipaddress.ip_address(address[0]).is_loopback or options.tls_cert or options.behind_proxy):
            raise InvalidInput(
                f"--listen: beyond loopback, tokens would cross the network in the clear. Give --tls-cert and "
                f"--tls-key, or --behind-proxy if a proxy in front of {host} provides TLS."
            )
        listener = socket.create_server(address, family=family, backlog=_BACKLOG)
    except OSError as error:
        raise TailraceError(f"cannot listen on {host}:{port}: {error.strerror}. Change --listen.") from None
    # asyncio turns Nagle's delay off only on sockets that name their protocol, and connections inherit it from here.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def _join_cluster(
    options: ServeOptions, local: Registry, listener: socket.socket
) -> Iterator[tuple[Registry, Placement, Coordinator]]:
    if not options.cluster:
        yield local, Placement(), nullcontext
        return
    with needs_extra("cluster", "--cluster"):
        from tailrace.service.cluster.placement import ClusterPlacement
        from tailrace.service.cluster.state import ClusterState

    with closing(ClusterState(options.cluster, local)) as cluster:
        cluster.libraries.fetch_new()
        if names := sorted(added.name for added in local.buckets.all() if not cluster.registry.buckets.has(added.name)):
            log.warning("These were added outside the cluster, and run once they are added again: %s", " ".join(names))
        url = options.node_url or _url(options, listener, socket.gethostname())
        placement = ClusterPlacement(cluster, url, options.failover.total_seconds())
        yield cluster.registry, placement, placement.coordinate


async def _serve(starting: AbstractAsyncContextManager[Node], options: ServeOptions, listener: socket.socket) -> None:
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREADS))
    stopping, main = asyncio.Event(), asyncio.current_task()

    def stop() -> None:
        """The first signal starts a graceful shutdown. The second kills the scripts and waits for nothing."""
        if stopping.is_set() and main:
            main.cancel()
        stopping.set()

    with on_stop_signals(stop):
        async with starting as node:
            server = _Server(_configure(node, options))
            http_task = asyncio.create_task(server.serve([listener]))
            _announce(node, _url(options, listener))
            await stopping.wait()
            log.info("Stopping.")
            node.closing.set()
            server.should_exit = True
            await http_task


def _configure(node: Node, options: ServeOptions) -> uvicorn.Config:
    return uvicorn.Config(
        make_app(node),
        http=LimitedConnection,
        backlog=max_connections() // 4,  # asyncio accepts this many at a time, before any is counted
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=KEEP_ALIVE_S,
        timeout_graceful_shutdown=_SHUTDOWN_GRACE_S,
        ssl_certfile=options.tls_cert,
        ssl_keyfile=options.tls_key,
    )


def _url(options: ServeOptions, listener: socket.socket, for_any_address: str | None = None) -> str:
    host, port = listener.getsockname()[:2]
    if for_any_address and ipaddress.ip_address(host).is_unspecified:
        host = for_any_address
    return f"{'https' if options.tls_cert else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"


def _announce(node: Node, url: str) -> None:
    log.info("Listening on %s (buckets: %d, collections: %d)", url, len([*node.buckets]), len(node.folder.collections))
    if not node.registry.tokens.all():
        log.info("Nobody can sign in yet. Make a token with: tailrace token create NAME --role admin")


class _Server(uvicorn.Server):
    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        for listener in sockets or ():
            listener.listen(_BACKLOG)  # asyncio has set the kernel's queue to the size of its own batches

    async def on_tick(self, counter: int) -> bool:
        """One sweep a second costs less than a timer for each request."""
        if counter % 10 == 0:
            for connection in list(self.server_state.connections):
                cast(LimitedConnection, connection).close_if_overdue()
        return await super().on_tick(counter)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Keep uvicorn away from signals. It would raise them again before the buckets have stopped."""
        yield
