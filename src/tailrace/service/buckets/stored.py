"""Reading a bucket's data for a response. All of this blocks, and none of it needs the bucket to be running."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from datetime import date
from typing import Any

import msgspec

from tailrace.errors import TailraceError
from tailrace.harvest.history import PastRun, past_runs
from tailrace.service.buckets.status import LastError
from tailrace.store.index import INDEX_FILE
from tailrace.store.log import decode_entries
from tailrace.store.names import MANAGED, Address, bucket_folder
from tailrace.store.reading import Extent, joined, open_view

_EXTENTS_AT_ONCE = 256
_ENTRIES_RECALLED = 200
_ALERTS_LOOKED_AT = 20_000


@dataclass(frozen=True)
class OpenAlert:
    alert_id: str
    status: str
    key: Any
    time: str
    details: Any = None


def is_stored(name: str) -> bool:
    return (bucket_folder(name) / MANAGED / INDEX_FILE).exists()


def counters_of(name: str) -> Counter[str]:
    if not is_stored(name):
        return Counter()
    with open_view(name) as view:
        return Counter(view.counters())


def extents_after(address: Address, position: int, days: Collection[date] | None, stop: int) -> list[Extent]:
    """The next few that begin before `stop`."""
    if not is_stored(address.bucket):
        return []
    with open_view(address.bucket) as view:
        extents = view.after(address.stream, position, _EXTENTS_AT_ONCE, days)
        return [each.before(stop) for each in joined(each for each in extents if each.first < stop)]


def last_words(name: str) -> tuple[Counter[str], LastError | None]:
    """The counts, and the last error if it is among the last entries of the log."""
    try:
        entries = decode_entries(_tail(Address(name, "log"), _ENTRIES_RECALLED))
        errors = [LastError(entry.time, entry.message) for entry in entries if entry.level == "ERROR"]
        return counters_of(name), errors[-1] if errors else None
    except (TailraceError, OSError):
        return Counter(), None  # starting the bucket will say what is wrong


def runs_of(name: str) -> list[PastRun]:
    if not is_stored(name):
        return []
    with open_view(name) as view:
        return past_runs(view)


def open_alerts(name: str) -> list[OpenAlert]:
    """An alert that stays open is sent again after each cooldown, so the latest results hold it."""
    latest: dict[str, OpenAlert] = {}
    for line in _tail(Address(name, "results"), _ALERTS_LOOKED_AT).split(b"\n"):
        if line.startswith(b'{"alert_id":'):
            try:
                alert = msgspec.json.decode(line, type=OpenAlert)
            except msgspec.DecodeError:
                continue  # a result from before the bucket had alerts
            latest[alert.alert_id] = alert
    return [alert for alert in reversed(latest.values()) if alert.status != "resolved"]


def _tail(address: Address, count: int) -> bytes:
    end = counters_of(address.bucket)[address.stream]
    position, blocks = max(end - count, 0), []
    while extents := extents_after(address, position, None, end):
        blocks += [extent.read(position) for extent in extents]
        position = extents[-1].end
    return b"".join(blocks)
