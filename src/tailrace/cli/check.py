from pathlib import Path

import click

from tailrace.cli._output import say
from tailrace.cli._parsing import PATH, tailrace_command
from tailrace.errors import Problems


@tailrace_command("check")
@click.argument("files", metavar="FILE...", type=PATH, nargs=-1, required=True)
def command(files: tuple[Path, ...]) -> None:
    """List every problem in buckets, scripts, collections and job definitions. Nothing is run."""
    from tailrace.api.check import check

    problems = Problems()
    for file in files:
        findings = check(file)
        problems += findings.problems
        for note in findings.notes:
            say(note)
        if not findings.problems:
            say(f"{file}: ok")
    problems.raise_any()
