import re
from pathlib import Path
from typing import Any

import click

from tailrace.cli._parsing import COUNT, DURATION, PATH, Value, tailrace_command
from tailrace.cli._server import DEFAULT_ADDRESS, cluster_option


def _parse_address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not port.isdecimal() or int(port) > 65_535:
        raise ValueError(f'"{text}" is not an address like {DEFAULT_ADDRESS}.')
    return host.strip("[]") or "127.0.0.1", int(port)


def _parse_url(text: str) -> str:
    if not re.fullmatch(r"https?://[!-+\--~]+", text):
        raise ValueError(f'"{text}" is not a URL like https://node1.example.com:8600.')
    return text.rstrip("/")


@tailrace_command("serve")
@click.argument("folder", metavar="[DIR]", type=PATH, required=False)
@click.option("--listen", type=Value("host:port", _parse_address), default=DEFAULT_ADDRESS, show_default=True)
@click.option("--tls-cert", type=PATH, help="A PEM certificate. Listening beyond loopback needs one, or a proxy.")
@click.option("--tls-key", type=PATH, help="The certificate's key, unless that file holds it.")
@click.option("--behind-proxy", is_flag=True, help="A proxy provides TLS, so listen beyond loopback without it.")
@click.option(
    "--max-backlog",
    type=COUNT,
    default="1000000",
    show_default=True,
    help="Answer 429 to posted records while a bucket's script is this many behind.",
)
@cluster_option("Share buckets and tokens with other nodes, through this ZooKeeper.")
@click.option(
    "--node-url",
    type=Value("url", _parse_url),
    help="Where a cluster's users reach this node.  [default: from --listen]",
)
@click.option(
    "--failover",
    type=DURATION,
    default="20s",
    show_default=True,
    help="A cluster moves this node's buckets when it has been silent for this long.",
)
def command(folder: Path | None, **options: Any) -> None:
    """Keep many buckets running, with an API and a web page.

    Runs the bucket files and scheduled collections in DIR, and the buckets added through the API. Nobody can sign in
    until you make a token, with: tailrace token create NAME --role admin
    """
    from tailrace.api.service import serve

    serve(folder=folder, **options)
