"""The words that follow the job definition on the command line."""

from collections.abc import Container, Iterable
from typing import NamedTuple

from tailrace.errors import InvalidInput


class CommandLine(NamedTuple):
    given: dict[str, str | bool | None]
    remaining: list[str]


def read_command_line(argv: Iterable[str], options: Container[str]) -> CommandLine:
    """Take out the named options, left to right and by exact name. What is not one of them remains."""
    given: dict[str, str | bool | None] = {}
    remaining: list[str] = []
    words = iter(argv)
    for word in words:
        name, equals, value = word.removeprefix("--").partition("=")
        negated = name.removeprefix("no-")
        if word == "--":
            remaining.extend(words)
        elif not word.startswith("--"):
            remaining.append(word)
        elif name in options and not name.endswith("?"):
            given[name] = value if equals else next(words, None)
            if given[name] is None:
                raise InvalidInput(f"{word} is missing its value. For no value, write --no-{name}.")
        elif f"{name}?" in options:
            given[f"{name}?"] = _truth(name, value) if equals else True
        elif negated in options and not equals and not negated.endswith("?"):
            given[negated] = None
        elif f"{negated}?" in options and not equals:
            given[f"{negated}?"] = False
        else:
            remaining.append(word)
    return CommandLine(given, remaining)


def _truth(name: str, value: str) -> bool:
    if value.lower() not in ("true", "false"):
        raise InvalidInput(f'--{name} is a flag, and cannot be "{value}". Write --{name} or --no-{name}.')
    return value.lower() == "true"
