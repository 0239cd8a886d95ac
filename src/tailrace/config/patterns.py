"""Users' regular expressions. They are written as for `re`, and run by `regex`, which can be given a time limit."""

import math
import re
from collections.abc import Callable
from functools import partial

from tailrace.config.settings import MAX_VALUE_CHARACTERS

MAX_MATCH_SECONDS = 2
MAX_REPEATS = 100_000

_WITHOUT_CHOICES = re.compile(r"\^[^*+?|,(]*")
_COUNTED_REPEAT = re.compile(r"(\)?)\{(\d{1,20})[,}]")


def parse_regex(text: str) -> re.Pattern[str]:
    import regex

    if len(text) > MAX_VALUE_CHARACTERS:
        raise ValueError(f"a regular expression may have at most {MAX_VALUE_CHARACTERS:,} characters.")
    _check_repeats(text)
    try:
        regex.compile(text)
        return re.compile(text)
    except (re.error, regex.error, OverflowError, ValueError) as error:
        raise ValueError(f'"{text}" is not a regular expression: {error}.') from None
    except RecursionError:
        raise ValueError("the regular expression has too many groups inside each other.") from None


def _check_repeats(text: str) -> None:
    """`regex` writes out each counted repeat, so a short pattern could take all memory."""
    repeats = [(after_group, int(count) or 1) for after_group, count in _COUNTED_REPEAT.findall(text)]
    of_groups = math.prod(count for after_group, count in repeats if after_group)
    if of_groups * (sum(count for after_group, count in repeats if not after_group) or 1) > MAX_REPEATS:
        raise ValueError(f'"{text}" counts over {MAX_REPEATS:,} repeats. Write + or * in place of a count.')


def limited_search(pattern: str) -> Callable[[str], object]:
    """Make a function that searches text for the pattern. It raises `TimeoutError` rather than hang."""
    if _WITHOUT_CHOICES.fullmatch(pattern):
        return re.compile(pattern).match  # it cannot backtrack, and watching the clock costs more than matching
    import regex

    return partial(regex.compile(pattern).search, concurrent=False, timeout=MAX_MATCH_SECONDS)


def limited_split(pattern: str, text: str) -> list[str]:
    """The pieces between a pattern's matches, without its groups. Raises `TimeoutError` rather than hang."""
    import regex

    compiled = regex.compile(pattern)
    return compiled.split(text, timeout=MAX_MATCH_SECONDS)[:: compiled.groups + 1]


def too_slow(pattern: str) -> str:
    """The message for a `TimeoutError` from this module."""
    return f'"{pattern}" took over {MAX_MATCH_SECONDS} s to match. Look for a repeat inside a repeat, as in (a+)+.'
