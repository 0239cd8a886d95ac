"""Reading what buckets have stored. None of it needs a bucket to be running, or minds if it is."""

import time
import warnings
from collections.abc import Iterator, Sequence
from datetime import date
from typing import Any

import msgspec

from tailrace.config.values import as_days
from tailrace.store.damage import Damage, DamageReport, OnDamage
from tailrace.store.extents import read_intact
from tailrace.store.log import decode_entries
from tailrace.store.names import parse_address
from tailrace.store.reading import StoreView, coalesce, open_checked_view, open_view, stored_buckets

__all__ = ["describe_log", "read_lines", "read_records", "stored_buckets"]

_FOLLOW_POLL_S = 0.025
_REOPEN_S = 1.0

Days = str | date | Sequence[date]


def read_lines(
    name: str, days: Days | None = None, *, follow: bool = False, on_damage: OnDamage | None = None
) -> Iterator[bytes]:
    """Blocks of JSON lines from `/web/access`, `/web/access:rejects` and so on, in commit order.

    With `follow` it never ends, and gives new records as they are committed. If some records are damaged, all the
    others come first, and then `TailraceError` is raised. With `follow` or `on_damage`, damage is reported at once
    instead: as a warning, or to that function.
    """
    address, wanted = parse_address(name), None if days is None else as_days(days)
    damage, position = DamageReport(), 0
    report = on_damage or (_warn if follow else damage.append)

    def read_new(view: StoreView) -> Iterator[bytes]:
        nonlocal position
        end = view.counters().get(address.stream, 0)
        extents = view.after(address.stream, position, limit=-1, days=wanted) if end > position else []
        yield from (data for _, data in read_intact(coalesce(extents), report, position))
        position = max(position, end, extents[-1].end if extents else 0)

    with open_checked_view(address, report) as view:
        yield from read_new(view)
    damage.raise_any()
    while follow:
        with open_view(address.bucket) as view:
            yield from read_new(view)
            while not view.is_frozen:
                time.sleep(_FOLLOW_POLL_S)
                yield from read_new(view)
        time.sleep(_REOPEN_S)


def _warn(damage: Damage) -> None:
    warnings.warn(str(damage), RuntimeWarning, stacklevel=2)


def read_records(name: str, days: Days | None = None, *, follow: bool = False) -> Iterator[dict[str, Any]]:
    """Like `read_lines`, with each record parsed."""
    decode = msgspec.json.Decoder(dict[str, Any], float_hook=float).decode_lines
    for lines in read_lines(name, days, follow=follow):
        yield from decode(lines)


def describe_log(lines: bytes) -> str:
    """Turn a block of a bucket's `:log` stream into text for a terminal, with one line for each entry."""
    return "".join([f"{entry.describe()}\n" for entry in decode_entries(lines)])
