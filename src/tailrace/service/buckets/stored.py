"""Reads and resets a bucket's store. The functions block, and none needs the bucket to be running."""

from collections import Counter
from collections.abc import Collection
from contextlib import closing
from datetime import date

from tailrace.connectors.bucket import stored_offset
from tailrace.errors import TailraceError
from tailrace.harvest.history import PastRun, past_runs
from tailrace.pipeline.bucket import HAD_SCRIPT_KEY
from tailrace.pipeline.supervisor import drop_state
from tailrace.service.status import LastError
from tailrace.store.extents import read_intact
from tailrace.store.log import decode_entries
from tailrace.store.names import Address
from tailrace.store.reading import Extent, coalesce, open_view
from tailrace.store.reading import is_stored as is_stored
from tailrace.store.writer import Store

_EXTENTS_PER_READ = 256
_LOG_ENTRIES_SCANNED = 200


def counters_of(name: str) -> Counter[str]:
    if not is_stored(name):
        return Counter()
    with open_view(name) as view:
        return Counter(view.counters())


def extents_after(address: Address, position: int, days: Collection[date] | None, stop: int) -> list[Extent]:
    """Return the next few extents from `position` on, cut off at `stop`."""
    if not is_stored(address.bucket):
        return []
    with open_view(address.bucket) as view:
        extents = view.after(address.stream, position, _EXTENTS_PER_READ, days)
        return [each.before(stop) for each in coalesce(each for each in extents if each.first < stop)]


def unread_upstream(name: str, sources: Collection[Address]) -> int:
    """Return the number of records that wait for a bucket in the buckets that it reads."""
    positions, unread = dict.fromkeys(sources, 0), 0
    if sources and is_stored(name):
        with open_view(name) as view:
            positions = {source: stored_offset(view, source).position for source in sources}
    for source, position in positions.items():
        if is_stored(source.bucket):
            with open_view(source.bucket) as view:
                was_purged = view.counters().get(source.stream, 0) < position
                unread += view.count_after(source.stream, 0 if was_purged else position)
    return unread


def last_error(name: str) -> LastError | None:
    """Return the last error if it is among the log's latest entries."""
    try:
        entries = decode_entries(_tail(Address(name, "log"), _LOG_ENTRIES_SCANNED))
    except (TailraceError, OSError):
        return None  # starting the bucket will say what is wrong
    return next((LastError(entry.time, entry.message) for entry in reversed(entries) if entry.level == "ERROR"), None)


def has_had_script(name: str) -> bool:
    if not is_stored(name):
        return False
    with open_view(name) as view:
        return view.metadata_value(HAD_SCRIPT_KEY) is not None


def runs_of(name: str) -> list[PastRun]:
    if not is_stored(name):
        return []
    with open_view(name) as view:
        return past_runs(view)


def drop_script_state(name: str) -> None:
    if is_stored(name):
        with closing(Store(name)) as store:
            drop_state(store)


def _tail(address: Address, count: int) -> bytes:
    end = counters_of(address.bucket)[address.stream]
    position, blocks = max(end - count, 0), []
    while extents := extents_after(address, position, None, end):
        blocks += [data for _, data in read_intact(extents, lambda _: None, position)]
        position = extents[-1].end
    return b"".join(blocks)
