"""Validators of a job's options. A validator fails by returning text or False, and passes otherwise."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tailrace.errors import InvalidInput, Problem, did_you_mean
from tailrace.launch.job.definition import Settings, read_command_line
from tailrace.launch.job.user_code import call_with_options, location_of
from tailrace.launch.job.values import SourceLocation, flatten, is_set, to_text
from tailrace.launch.uris import file_type, is_remote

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


def run_validators(validators: Iterable[Callable[..., Any]], options: Settings) -> Iterator[Problem]:
    for validator in validators:
        location = location_of(validator)
        result = call_with_options(validator, options)
        if result is False:
            yield location.problem("a validator failed.")
        for failure in flatten(result):
            if not isinstance(failure, bool):
                yield failure if isinstance(failure, Problem) else location.problem(to_text(failure))


def check_options(
    checks: Sequence[str], keys: Sequence[str], message: str | None, location: SourceLocation
) -> Validator:
    for check in checks:
        if check not in _CHECKS:
            hint = did_you_mean(check, _CHECKS) or f" The checks are {', '.join(_CHECKS)}."
            raise InvalidInput(location.problem(f'unknown check "{check}".{hint}'))

    def validate(options: Settings) -> list[Problem]:
        return [
            location.problem(
                f"{key}{_quoted_value(options.get(key))}{f': {message}' if message else f' {_CHECKS[check]}.'}"
            )
            for key in keys
            for check in checks
            if not _passes(check, options.get(key), offline=options.get("command") == "dry-run")
        ]

    return validate


def _quoted_value(value: Any) -> str:
    return f' ("{to_text(value)}")' if is_set(value) else ""


def _passes(check: str, value: Any, offline: bool) -> bool:
    if not is_set(value):
        return check != "required"
    match check:
        case "required":
            return True
        case "numeric":
            return isinstance(value, float) or bool(re.fullmatch(r"-?(\d*\.)?\d+", to_text(value)))
        case "word":
            return bool(re.fullmatch(r"[-\w]+", to_text(value), re.ASCII))
        case "local-dir":
            return Path(to_text(value)).is_dir()
    return (offline and is_remote(to_text(value))) or file_type(to_text(value)) in check.split("-or-")


def check_remaining(rules: Settings, message: str | None, location: SourceLocation) -> Validator:
    """Make a validator of the arguments that no option took, not counting the options that `mini-spec` names."""
    known = ("min", "max", "empty", "required", "mini-spec")
    for rule in rules:
        if rule not in known:
            raise InvalidInput(location.problem(f'unknown rule "{rule}".{did_you_mean(rule, known)}'))
    try:
        minimum, maximum = int(rules.get("min", 0)), 0 if rules.get("empty") else int(rules.get("max", sys.maxsize))
    except (TypeError, ValueError):
        raise InvalidInput(location.problem("min and max must be whole numbers.")) from None
    required = list(flatten(rules.get("required")))
    declared = [*flatten(rules.get("mini-spec")), *required]

    def validate(options: Settings) -> list[Problem]:
        given, rest = read_command_line(options["remaining"], declared)
        found = [f"--{name.removesuffix('?')} is required." for name in required if not is_set(given.get(name))]
        if len(rest) < minimum:
            found.append(f"the job takes at least {minimum} more arguments, and got {len(rest)}.")
        if len(rest) > maximum:
            found.append(
                f"the job takes {f'at most {maximum}' if maximum else 'no'} more arguments, and got {to_text(rest)}."
            )
        return [location.problem(message or failure) for failure in found]

    return validate
