"""Telling a record that always fails from a target that is down, where the target's answer does not say which.

The evidence is a probe: a later record that is sent out of turn. A record is blamed only if it failed both before and
after the target accepted a probe, and a second probe, if there is one to send, is accepted too. A target that is down
for all accepts none, so it loses nothing.
"""

from collections import Counter

_FAILURES_BEFORE_PROBE = 2
_FAILURES_AFTER_PROBE = 2


class Blame:
    """The failures of one output's records, by offset, since the target last proved to be at fault."""

    def __init__(self) -> None:
        self._failures = Counter[int]()
        self._tries_left: dict[int, int] = {}
        """The suspects: records that had failed when a probe got through."""
        self._is_confirmed = False

    def record_failure(self, offset: int) -> None:
        self._failures[offset] += 1
        if offset in self._tries_left:
            self._tries_left[offset] -= 1

    def record_failed_probe(self, offset: int) -> None:
        self._failures[offset] += 1
        self._tries_left.clear()

    def record_accepted_probe(self, offset: int) -> None:
        if offset in self._failures:
            self.clear()
        elif 0 in self._tries_left.values():
            self.confirm()
        else:
            self._tries_left, self._is_confirmed = dict.fromkeys(self._failures, _FAILURES_AFTER_PROBE), False

    def confirm(self) -> None:
        self._is_confirmed = True

    def forget(self, offset: int) -> None:
        """The record has been rejected."""
        del self._failures[offset]
        self._tries_left.pop(offset, None)

    def clear(self) -> None:
        """The target was at fault, so the failures say nothing about the records."""
        self._failures.clear()
        self._tries_left.clear()

    def needs_probe(self, offset: int) -> bool:
        return self._failures[offset] >= _FAILURES_BEFORE_PROBE and offset not in self._tries_left

    def needs_second_probe(self, offset: int) -> bool:
        return self._tries_left.get(offset) == 0 and not self._is_confirmed

    def is_at_fault(self, offset: int) -> bool:
        return self._tries_left.get(offset) == 0 and self._is_confirmed

    @property
    def first_untried(self) -> int:
        return max(self._failures) + 1

    def least_tried_after(self, offset: int) -> int | None:
        """The record to probe with when all have been tried. Of equals, the newest is least like the one that fails."""
        later = (each for each in self._failures if each > offset)
        return min(later, key=lambda each: (self._failures[each], -each), default=None)
