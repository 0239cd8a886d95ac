"""What the commands share: a command line that reports all of its mistakes at once."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tailrace.api import values
from tailrace.errors import InvalidInput, Problem, Problems, did_you_mean

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

_PROBLEMS = "tailrace.problems"


class Value(click.ParamType):  # type: ignore[type-arg]
    """A flag's value, read by the function that reads the same setting in a file."""

    def __init__(self, name: str, parse: Callable[[str], Any], examples: Callable[[], Iterable[str]] = tuple) -> None:
        self.name = name
        self.parse = parse
        self.examples = examples

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list["CompletionItem"]:
        from click.shell_completion import CompletionItem

        return [CompletionItem(text) for text in self.examples() if text.startswith(incomplete)]

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not isinstance(value, str):
            return value
        try:
            return self.parse(value)
        except ValueError as error:
            if ctx is None or param is None:
                raise
            label = f"{param.opts[0]}: " if isinstance(param, click.Option) else ""
            ctx.meta[_PROBLEMS].append(Problem(f"{label}{error}"))
            return value


def choice(*choices: str) -> Value:
    def parse(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(f'"{text}" is not one of {", ".join(choices)}.{did_you_mean(text, choices)}')
        return text.lower()

    return Value("|".join(choices), parse, lambda: choices)


def _stored_buckets() -> list[str]:
    from tailrace.api.stored import stored_buckets

    return stored_buckets()


DURATION = Value("duration", values.parse_duration)
POSITIVE_DURATION = Value("duration", values.parse_positive_duration)
SIZE = Value("size", values.parse_size)
COUNT = Value("n", values.parse_count)
DAYS = Value("day[..day]", values.parse_days, lambda: ("today", "yesterday"))
ENCODING = Value("encoding", values.parse_encoding)
BUCKET = Value("name", str, _stored_buckets)
PATH = click.Path(path_type=Path)


class TailraceCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        problems = ctx.meta[_PROBLEMS] = Problems()
        while True:
            try:
                rest = super().parse_args(ctx, list(args))
                break
            except click.NoSuchOption as error:
                problems.append(self._unknown(error.option_name, ctx))
                args = _without(error.option_name, args)
            except click.UsageError as error:
                # A stray word after an unknown flag is that flag's value, and no second mistake.
                if not (problems and "extra argument" in error.message):
                    problems.append(Problem(f"{error.format_message()} See {ctx.command_path} --help."))
                raise InvalidInput(*problems) from None
        if not ctx.resilient_parsing:
            problems.raise_any()
        return rest

    def _unknown(self, flag: str, ctx: click.Context) -> Problem:
        flags = [name for param in self.get_params(ctx) for name in param.opts if name.startswith("--")]
        return Problem(f'unknown flag "{flag}".{did_you_mean(flag, flags) or f" See {ctx.command_path} --help."}')


def _without(flag: str, args: list[str]) -> list[str]:
    kept = [word for word in args if word.partition("=")[0] != flag]
    # A short flag may be one letter of a word, as in -xv.
    return kept if len(kept) < len(args) else [word for word in args if word[:1] != "-" or word[:2] == "--"]


tailrace_command = partial(click.command, cls=TailraceCommand)
