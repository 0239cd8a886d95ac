import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterable
from datetime import UTC, date, datetime, timedelta
from itertools import islice
from pathlib import Path

import click

from tailrace.cli._parsing import PATH, tailrace_command
from tailrace.cli.demo.access_log import access_log
from tailrace.errors import InvalidInput, TailraceError

_BUCKET = "/demo/access"
_BY_STATUS = f'SELECT status, count(*) AS requests FROM "{_BUCKET}" GROUP BY ALL ORDER BY status'


@tailrace_command("demo")
@click.argument("folder", type=PATH, required=False)
def command(folder: Path | None) -> None:
    """Run the whole pipeline on a generated log, in FOLDER or a new temporary one. Your own buckets are not touched."""
    if folder and folder.exists() and any(folder.iterdir()):
        raise InvalidInput(f"{folder} is not empty. Name a new folder, or none.")
    folder = (folder or Path(tempfile.mkdtemp(prefix="tailrace-demo-"))).absolute()
    shutil.copytree(Path(__file__).with_name("files"), folder, dirs_exist_ok=True)
    os.chdir(folder)
    os.environ["TAILRACE_HOME"] = str(folder / "home")
    yesterday = datetime.now(UTC).date() - timedelta(days=1)
    Path("access.log").write_text(access_log(yesterday - timedelta(days=1), days=2, requests=20_000))

    _harvest_and_stream()
    _collect(yesterday)
    _suggest(folder)


def _harvest_and_stream() -> None:
    from tailrace.api.buckets import run_buckets
    from tailrace.api.stored import read_lines

    _step("A script prints two days of a web log, and JavaScript parses each line", "tailrace run access.yaml")
    [report] = run_buckets("access.yaml")
    if report.failures:
        raise TailraceError("\n".join(report.failures))
    _show([str(report)])
    for title, name, count in [
        ("The records are filed under their own day", _BUCKET, 2),
        ("A sliding window caught someone guessing passwords", f"{_BUCKET}:results", 4),
        ("What could not be used is kept, with its cause", f"{_BUCKET}:rejects", 2),
    ]:
        _step(title, f"tailrace cat {name}")
        _show(islice((line for block in read_lines(name) for line in block.decode().splitlines()), count))


def _collect(day: date) -> None:
    from tailrace.api.collect import run_collection
    from tailrace.cli.collect import account_table

    _step(
        "Yesterday becomes a typed table, joined to a catalogue",
        f"tailrace collect daily.yaml --date {day} --fout tables",
    )
    results = run_collection("daily.yaml", date=day, fout="tables")
    with min(Path("tables").rglob("part-*.csv")).open() as table:
        _show([*account_table(results).splitlines(), "", *map(str.rstrip, islice(table, 4))])


def _suggest(folder: Path) -> None:
    setup = [f"cd {shlex.quote(str(folder))}", 'export TAILRACE_HOME="$PWD/home"']
    if not shutil.which("tailrace"):
        setup.append(f'export PATH={shlex.quote(str(Path(sys.executable).parent))}:"$PATH"')
    click.secho("\nTry next", bold=True)
    _show(
        [
            *setup,
            f"tailrace query '{_BY_STATUS}'",
            "tailrace test access.yaml                  # after editing access.js; stores nothing",
            "tailrace replay access.yaml --date today   # rebuilds the stored records with your edit",
        ]
    )


def _step(title: str, command_line: str) -> None:
    click.secho(f"\n{title}", bold=True)
    click.secho(f"  $ {command_line}", fg="cyan")


def _show(lines: Iterable[str]) -> None:
    for line in lines:
        click.echo(f"  {line}".rstrip())
