"""When a table has too many rejects to be trusted."""

import re
from fractions import Fraction
from typing import NamedTuple


class RejectLimit(NamedTuple):
    """A table fails when its rejects are over both of these."""

    records: int = 10
    share: Fraction = Fraction(1, 100)
    text: str = "1% and 10 records"

    def is_passed(self, rejected: int, read: int) -> bool:
        return rejected > self.records and rejected > self.share * read


def parse_reject_limit(text: str) -> RejectLimit:
    """A count such as `100`, or a share such as `0.5%` or `0.005`."""
    spelled = text.replace(" ", "")
    if re.fullmatch(r"[0-9]{1,18}", spelled):
        return RejectLimit(int(spelled), Fraction(0), spelled)
    if number := re.fullmatch(r"([0-9]{0,9}\.?[0-9]{1,18})(%?)", spelled):
        share = Fraction(number[1]) / (100 if number[2] else 1)
        if share < 1 or (share == 1 and number[2]):
            return RejectLimit(0, share, f"{float(share * 100):g}%")
    raise ValueError(f'"{text}" is not a count or a share. Write it like 100 or 0.5%.')
