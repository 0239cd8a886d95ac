import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

from tailrace.cli._parsing import choice, tailrace_command

_SHELLS = {shell.name: shell for shell in (BashComplete, ZshComplete, FishComplete)}


@tailrace_command("completion")
@click.argument("shell", type=choice(*_SHELLS), metavar="|".join(_SHELLS))
@click.pass_context
def command(ctx: click.Context, shell: str) -> None:
    """Print the script that completes commands, flags and bucket names in a shell.

    \b
    In ~/.bashrc:    eval "$(tailrace completion bash)"
    In ~/.zshrc:     eval "$(tailrace completion zsh)"
    In config.fish:  tailrace completion fish | source
    """
    print(_SHELLS[shell](ctx.find_root().command, {}, "tailrace", "_TAILRACE_COMPLETE").source())
