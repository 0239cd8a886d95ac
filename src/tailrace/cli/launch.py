"""`tailrace launch`, which takes Lemur's command line."""

import json
import sys
from contextlib import redirect_stdout
from datetime import timedelta
from itertools import takewhile
from typing import TYPE_CHECKING, Any

import click
from click.shell_completion import CompletionItem

from tailrace import __version__
from tailrace.cli._parsing import POSITIVE_DURATION, TailraceCommand
from tailrace.errors import InvalidInput, did_you_mean

if TYPE_CHECKING:
    from tailrace.api.launch import Launch

_LAUNCHING = ("local", "run", "start", "submit")
_COMMANDS = (*_LAUNCHING, "dry-run", "help", "formatted-help", "version")
_RETIRED = {
    "display-types": "aws emr list-supported-instance-types",
    "spot-price-history": "aws ec2 describe-spot-price-history",
}


class _FlagsBeforeJob(TailraceCommand):
    """Tailrace's flags may stand anywhere before the job definition. Every word after it is the job's."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        flags: list[str] = []
        words: list[str] = []
        rest = iter(args)
        for word in rest:
            if word == "--poll-interval":
                flags += [word, next(rest, "")]
            elif word.startswith("-"):
                flags += [word] * (word != "--")
            else:
                words.append(word)
                if len(words) > 1 and not word.startswith(":"):
                    break
        return super().parse_args(ctx, [*flags, "--", *words, *rest])


def _complete(ctx: click.Context, _: click.Parameter, typed: str) -> list[CompletionItem]:
    if ctx.params.get("words"):
        return [CompletionItem(typed, type="file")]
    return [CompletionItem(name) for name in _COMMANDS if name.startswith(typed)]


@click.command("launch", cls=_FlagsBeforeJob, options_metavar="")
@click.argument(
    "words",
    nargs=-1,
    type=click.UNPROCESSED,
    metavar="COMMAND [FLAGS] [:PROFILE...] JOBDEF [ARGS...]",
    shell_complete=_complete,
)
@click.option("--json", "as_json", is_flag=True, help="With dry-run: print the plan as JSON.")
@click.option("--wait", is_flag=True, help="On EMR: follow the job to its end. Ctrl-C then ends the job.")
@click.option("--poll-interval", type=POSITIVE_DURATION, default="1s", help="The first pause between polls of EMR.")
def command(words: tuple[str, ...], as_json: bool, wait: bool, poll_interval: timedelta) -> None:
    """Run a batch job from its definition in YAML, Clojure or Python.

    \b
    Commands:
      local           Run the steps on this machine.
      dry-run         Print the plan, and where each value came from.
      run             Run the steps on a new EMR cluster.
      start           Start a cluster that stays alive, without steps.
      submit          Add the steps to the cluster given by --jobflow.
      help            List the job's options.
      formatted-help  List them as YAML.
    """
    from tailrace.api import launch as api

    action: Any = words[0] if words else "help"
    _check_action(action, as_json)
    profiles = list(takewhile(lambda word: word.startswith(":"), words[1:]))
    job, *args = words[1 + len(profiles) :] or [""]
    if action == "version":
        print(f"tailrace {__version__}")
    elif not job and action == "help":
        print(click.get_current_context().get_help())
    elif not job:
        raise InvalidInput(f"the job definition is missing: tailrace launch {action} JOBDEF")
    elif action in _LAUNCHING:
        api.run_job(
            job, args, command=action, profiles=profiles, wait=wait, poll_interval=poll_interval, on_launch=_print_ids
        )
    elif action == "dry-run":
        with redirect_stdout(sys.stderr if as_json else sys.stdout):  # a definition may print
            plans = api.dry_run(job, args, profiles=profiles)
        for plan in plans:
            print(json.dumps(api.plan_data(plan)) if as_json else api.plan_text(plan), flush=True)
            sys.stderr.writelines(f"{warning}\n" for warning in plan.warnings)
    else:
        with redirect_stdout(sys.stderr):
            options = api.job_options(job, profiles=profiles)
        print(api.options_text(options) if action == "help" else api.options_yaml(options).rstrip())


def _check_action(action: str, as_json: bool) -> None:
    if action in _RETIRED:
        raise InvalidInput(f"{action} is now part of the AWS command line: {_RETIRED[action]}")
    if action not in _COMMANDS:
        hint = did_you_mean(action, _COMMANDS) or f" The commands are {', '.join(_COMMANDS)}."
        raise InvalidInput(f'unknown launch command "{action}".{hint}')
    if as_json and action != "dry-run":
        raise InvalidInput(f"--json goes with dry-run, and not with {action}.")


def _print_ids(launch: "Launch") -> None:
    print(f"JobFlow id: {launch.cluster_id}", *(f"Step id: {found}" for found in launch.step_ids), sep="\n", flush=True)
