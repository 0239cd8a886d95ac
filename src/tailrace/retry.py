"""How long to wait before trying again."""

from datetime import timedelta

FIRST_DELAY = timedelta(seconds=1)
LONGEST_DELAY = timedelta(seconds=60)


def backoff(failures: int, first: timedelta = FIRST_DELAY, longest: timedelta = LONGEST_DELAY) -> timedelta:
    """Wait twice as long after each failure in a row, but never give up."""
    doublings = min(failures - 1, 20)
    return min(first * (1 << doublings), longest)
