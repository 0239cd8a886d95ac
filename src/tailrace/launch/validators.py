"""Checks on a job's options. A validator returns its failures as text, or False; anything else is a pass."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tailrace.errors import InvalidInput, Problem, did_you_mean
from tailrace.launch.command_line import read_command_line
from tailrace.launch.definition import Settings
from tailrace.launch.uploads import is_remote
from tailrace.launch.user_code import call_with, place_of
from tailrace.launch.values import Place, flatten, is_set, text

Validator = Callable[[Settings], list[Problem]]

_CHECKS = {
    "required": "is required",
    "numeric": "must be numeric",
    "word": "must hold only letters, digits, - and _",
    "file": "must be a file that exists",
    "dir": "must be a folder that exists",
    "file-or-dir": "must be a file or a folder that exists",
    "local-dir": "must be a folder on this machine",
}


def failures(validators: Iterable[Callable[..., Any]], options: Settings) -> Iterator[Problem]:
    for validator in validators:
        place = place_of(validator)
        result = call_with(validator, options)
        if result is False:
            yield place.problem("a validator failed.")
        for failure in flatten(result):
            if not isinstance(failure, bool):
                yield failure if isinstance(failure, Problem) else place.problem(text(failure))


def check_options(checks: Sequence[str], keys: Sequence[str], message: str | None, place: Place) -> Validator:
    for check in checks:
        if check not in _CHECKS:
            hint = did_you_mean(check, _CHECKS) or f" The checks are {', '.join(_CHECKS)}."
            raise InvalidInput(place.problem(f'unknown check "{check}".{hint}'))

    def validate(options: Settings) -> list[Problem]:
        return [
            place.problem(f"{key}{_shown(options.get(key))}{f': {message}' if message else f' {_CHECKS[check]}.'}")
            for key in keys
            for check in checks
            if not _passes(check, options.get(key), offline=options.get("command") == "dry-run")
        ]

    return validate


def _shown(value: Any) -> str:
    return f' ("{text(value)}")' if is_set(value) else ""


def _passes(check: str, value: Any, offline: bool) -> bool:
    if not is_set(value):
        return check != "required"
    match check:
        case "required":
            return True
        case "numeric":
            return isinstance(value, float) or bool(re.fullmatch(r"-?(\d*\.)?\d+", text(value)))
        case "word":
            return bool(re.fullmatch(r"[-\w]+", text(value), re.ASCII))
        case "local-dir":
            return Path(text(value)).is_dir()
    return (offline and is_remote(text(value))) or kind_at(text(value)) in check.split("-or-")


def kind_at(location: str) -> str | None:
    """`file`, `dir` or None, here or on S3."""
    if location.startswith("s3://"):
        from tailrace.launch.s3 import S3

        return S3().kind_at(location)
    return "dir" if Path(location).is_dir() else "file" if Path(location).exists() else None


def check_remaining(rules: Settings, message: str | None, place: Place) -> Validator:
    """Checks the arguments that no option took, after taking out those that `mini-spec` names."""
    known = ("min", "max", "empty", "required", "mini-spec")
    for rule in rules:
        if rule not in known:
            raise InvalidInput(place.problem(f'unknown rule "{rule}".{did_you_mean(rule, known)}'))
    try:
        least, most = int(rules.get("min", 0)), 0 if rules.get("empty") else int(rules.get("max", sys.maxsize))
    except (TypeError, ValueError):
        raise InvalidInput(place.problem("min and max must be whole numbers.")) from None
    required = list(flatten(rules.get("required")))
    understood = [*flatten(rules.get("mini-spec")), *required]

    def validate(options: Settings) -> list[Problem]:
        given, rest = read_command_line(options["remaining"], understood)
        found = [f"--{name.removesuffix('?')} is required." for name in required if not is_set(given.get(name))]
        if len(rest) < least:
            found.append(f"the job takes at least {least} more arguments, and got {len(rest)}.")
        if len(rest) > most:
            found.append(f"the job takes {f'at most {most}' if most else 'no'} more arguments, and got {text(rest)}.")
        return [place.problem(message or failure) for failure in found]

    return validate
