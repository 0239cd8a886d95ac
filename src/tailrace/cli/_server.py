"""Options and output that the service's commands share."""

from collections.abc import Callable, Iterable, Sequence
from datetime import date
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

from tailrace.cli._output import say
from tailrace.cli._parsing import Value

if TYPE_CHECKING:
    from tailrace.api.client import Client

DEFAULT_ADDRESS = "127.0.0.1:8600"


def cluster_option(purpose: str) -> Callable[[Any], Any]:
    def parse(text: str) -> object:
        from tailrace.api.service import parse_cluster

        return parse_cluster(text)

    kind = Value("address", parse)
    return click.option("--cluster", type=kind, metavar="zk://HOST:PORT[,…][/PATH]", help=purpose)


def with_client(*, default: str | None = f"http://{DEFAULT_ADDRESS}") -> Callable[[Callable[..., None]], Any]:
    """Add `--server` and `--token`, and pass the command a `client`, which is `None` if there is no server."""

    def decorate(function: Callable[..., None]) -> Any:
        @click.option(
            "--server",
            metavar="URL",
            default=default,
            envvar="TAILRACE_SERVER",
            show_envvar=True,
            show_default=True,
            help="The service to ask.",
        )
        @click.option(
            "--token",
            metavar="TOKEN",
            envvar="TAILRACE_TOKEN",
            show_envvar=True,
            help="Prefer the variable: other users can see a command line.",
        )
        @wraps(function)
        def connected(server: str | None, token: str | None, **options: Any) -> None:
            function(client=_connect(server, token) if server else None, **options)

        return connected

    return decorate


def _connect(server: str, token: str | None) -> "Client":
    from tailrace.api.client import Client

    return Client(server, token, say)


def stored_lines(client: "Client | None", name: str, days: list[date] | None, follow: bool) -> Iterable[bytes]:
    if client:
        return client.read_lines(name, days, follow=follow)
    from tailrace.api.stored import read_lines

    return read_lines(name, days, follow=follow, on_damage=say if follow else None)


def print_table(rows: Sequence[Sequence[object]]) -> None:
    """The first row is the heading. Numbers are right-aligned, and text that would move the cursor is escaped."""
    cells = [[f"{cell:,}" if isinstance(cell, int) else _one_line(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    sides = [">" if isinstance(cell, int) else "<" for cell in rows[-1]]
    for row in cells:
        print("  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, sides, widths, strict=True)).rstrip())


def _one_line(text: str) -> str:
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)
