"""The `tailrace` command. Each subcommand is a module with a `command`, loaded only when it is used."""

import gc
import io
import os
import signal
import sys
from importlib import import_module
from typing import TYPE_CHECKING, cast

import click

from tailrace import __version__
from tailrace.errors import InvalidInput, TailraceError, did_you_mean

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

COMMANDS = {
    "demo": "Run the whole pipeline on generated logs.",
    "check": "List every problem in buckets, scripts, collections and jobs.",
    "test": "Try a bucket: print its records, store and send nothing.",
    "run": "Run buckets in the foreground.",
    "replay": "Rebuild days of a bucket with today's script.",
    "stream": "Pass files or stdin through a JavaScript script.",
    "cat": "Print stored data as JSON lines.",
    "logs": "Print a bucket's log.",
    "query": "Run SQL over stored buckets.",
    "verify": "Check a bucket's stored files, and repair them.",
    "collect": "Write a day of logs as typed, joined tables.",
    "launch": "Run a batch job from its definition.",
    "serve": "Keep many buckets running, with an API and a web page.",
    "bucket": "Manage the buckets of a running service.",
    "library": "Upload jars to a running service.",
    "token": "Make and revoke the service's tokens.",
    "schema": "Print the JSON Schema of a kind of file, for editors.",
    "completion": "Print the script that completes commands in a shell.",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            if ctx.resilient_parsing:
                return None
            raise InvalidInput(f'unknown command "{cmd_name}".{did_you_mean(cmd_name, COMMANDS)}')
        command: click.Command = import_module(f"tailrace.cli.{cmd_name}").command
        return command

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list["CompletionItem"]:
        """click would load every command to learn its help."""
        from click.shell_completion import CompletionItem

        names = [CompletionItem(name, help=text) for name, text in COMMANDS.items() if name.startswith(incomplete)]
        return names + click.Command.shell_complete(self, ctx, incomplete)

    def invoke(self, ctx: click.Context) -> None:
        try:
            super().invoke(ctx)
        except BrokenPipeError:
            # The reader has left, as `head` does. End the way that Unix filters do; click would exit with 1.
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)
            os.kill(os.getpid(), signal.SIGPIPE)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, message="tailrace %(version)s")
def tailrace() -> None:
    """Harvest logs with shell scripts, stream them through JavaScript, and collect each day into tables."""


def main() -> None:
    for stream in filter(None, (sys.stdout, sys.stderr)):
        cast(io.TextIOWrapper, stream).reconfigure(encoding="utf-8", errors=stream.errors)
    try:
        tailrace(prog_name="tailrace")
    except TailraceError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_code)
    except OSError as error:
        print(f"{error.filename}: {error.strerror}" if error.filename else error.strerror or error, file=sys.stderr)
        sys.exit(1)
    except UnicodeEncodeError as error:
        text = error.object[max(error.start - 40, 0) : error.end + 40]
        sys.exit(f"{text!r} does not fit the locale's encoding. If names and arguments are UTF-8, set PYTHONUTF8=1.")
    finally:
        gc.freeze()  # or Python would go through every object once more as it exits
