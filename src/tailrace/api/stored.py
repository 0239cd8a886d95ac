"""Reading what buckets have stored. None of it needs a bucket to be running, or minds if it is."""

import time
from collections.abc import Iterator, Sequence
from datetime import date
from typing import Any

import msgspec

from tailrace.config.values import as_days
from tailrace.store.log import decode_entries
from tailrace.store.names import parse_address
from tailrace.store.reading import coalesce, open_view, stored_buckets

__all__ = ["describe_log", "read_lines", "read_records", "stored_buckets"]

_FOLLOW_POLL_S = 0.025

Days = str | date | Sequence[date]


def read_lines(name: str, days: Days | None = None, *, follow: bool = False) -> Iterator[bytes]:
    """Blocks of JSON lines from `/web/access`, `/web/access:rejects` and so on, in commit order.

    With `follow` it never ends, and gives new records as they are committed.
    """
    address, wanted = parse_address(name), None if days is None else as_days(days)
    with open_view(address.bucket) as view:
        position = 0
        while True:
            end = view.counters().get(address.stream, 0)
            extents = view.after(address.stream, position, limit=-1, days=wanted) if end > position else []
            yield from (extent.read(position) for extent in coalesce(extents))
            if not follow:
                return
            position = max(end, extents[-1].end if extents else 0)
            time.sleep(_FOLLOW_POLL_S)


def read_records(name: str, days: Days | None = None, *, follow: bool = False) -> Iterator[dict[str, Any]]:
    """Like `read_lines`, with each record parsed."""
    decode = msgspec.json.Decoder(dict[str, Any], float_hook=float).decode_lines
    for lines in read_lines(name, days, follow=follow):
        yield from decode(lines)


def describe_log(lines: bytes) -> str:
    """Turn a block of a bucket's `:log` stream into text for a terminal, with one line for each entry."""
    return "".join([f"{entry.describe()}\n" for entry in decode_entries(lines)])
