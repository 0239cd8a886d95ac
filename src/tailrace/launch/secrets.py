"""Mask passwords and keys in what is printed and saved. A secret is recognised by the name of its key or flag."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

from tailrace.errors import Problem
from tailrace.launch.job.values import flatten
from tailrace.launch.plan import StepPlan, TracedValue

MASK = "***"
_MIN_SUBSTRING_LENGTH = 4  # anything shorter would also match by chance
_KEY = r"(?:secret|access|api|private|account)[-_.]?key(?:[-_.]?id)?"
_NAME = rf"(?:secret|passw(?:or)?d|passphrase|(?<=[-_.])(?:pass|pwd)|token|credentials?|{_KEY})"
_SECRET_NAME = re.compile(rf"{_NAME}$", re.IGNORECASE)
_ASSIGNED = re.compile(rf"^[\w.-]*{_NAME}=(.+)$", re.IGNORECASE | re.DOTALL)
# An AWS secret key, as in s3n://ID:KEY@bucket, may hold slashes.
_IN_URL = r"(?:s3[an]?://[^/:@\s]*:([^@\s]+)|://[^/:@\s]*:([^@/\s]+))@"
_INSIDE_TEXT = re.compile(
    rf"""{_IN_URL}|(?:{_NAME}|signature)["']?\s*(?:=|:(?=\s*["']))\s*["']?([^\s&;,"']+)""", re.IGNORECASE
)


def find_secrets(named: Iterable[TracedValue], steps: Iterable[StepPlan]) -> frozenset[str]:
    values: list[tuple[str, str]] = []
    for key, value, _ in named:
        items = [item for item in flatten(value) if isinstance(item, str)]
        values += [*((key, item) for item in items), *_flags_with_values(items)]
    for step in steps:
        values += [*step.env, *step.properties, *_flags_with_values(step.argv)]
    return frozenset(secret for name, value in values for secret in _secrets_in(name, value) if secret)


def _flags_with_values(argv: Sequence[str]) -> Iterator[tuple[str, str]]:
    for before, word in pairwise(argv):
        yield (before if before.startswith("-") and not word.startswith("--") else "", word)


def _secrets_in(name: str, value: str) -> Iterator[str]:
    if _SECRET_NAME.search(name):
        yield value
    yield from _ASSIGNED.findall(value)
    yield from map("".join, _INSIDE_TEXT.findall(value))


def masked_problem(problem: Problem, secrets: frozenset[str]) -> Problem:
    return Problem(masked(problem.message, secrets), problem.file, problem.line)


def masked(data: Any, secrets: frozenset[str]) -> Any:
    """Replace each secret with `***` in text, or in lists and dicts of text."""
    match data:
        case dict():
            return {key: masked(value, secrets) for key, value in data.items()}
        case list() | tuple():
            return [masked(item, secrets) for item in data]
        case str():
            for secret in sorted(secrets, key=len, reverse=True):
                if len(secret) >= _MIN_SUBSTRING_LENGTH:
                    data = data.replace(secret, MASK)
                elif secret in data:
                    data = re.sub(rf"(?:^|(?<=[=:])){re.escape(secret)}(?=$|[@&;,])", MASK, data)
            return str(data)
    return data
