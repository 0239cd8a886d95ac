"""The third stage: what the key groups made of each piece, in the order in which one kernel would have given it."""

import heapq
import io
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby
from operator import attrgetter
from typing import Any

import msgspec

from tailrace.errors import TailraceError
from tailrace.records.batch import Batch, Chunk
from tailrace.records.reader import decode
from tailrace.stream.script.output import rejects_of
from tailrace.stream.spark.blocks import PAGE_BYTES, Parcel, Report, Spool
from tailrace.stream.spark.splits import Stretch
from tailrace.stream.spark.task_kernel import Work

_decode_label = msgspec.json.Decoder().decode
_KEY_RANKS = {bool: 0, int: 1, float: 1, str: 2, type(None): 3}


def merge_groups(work: Work, parcels: Iterable[Parcel]) -> Iterator[Parcel]:
    texts = _Texts(work)
    with closing(Spool(parcels)) as spool:
        for _, same_piece in groupby(spool.labels, attrgetter("unit", "piece")):
            labels, whole = sorted(same_piece, key=attrgetter("slot")), Report()
            groups = [_results(spool, list(own), whole) for _, own in groupby(labels, attrgetter("slot"))]
            for number, page in enumerate(_pages(heapq.merge(*groups, key=_place)), 1):
                yield labels[0]._replace(page=number, body=page.pack())
            if whole.faults and whole.origin:
                whole.rejects += rejects_of(whole.faults, texts.batch(whole.origin, labels[0].piece))
            whole.faults, whole.origin = [], None
            yield labels[0]._replace(page=0, body=whole.pack())


def _results(spool: Spool, pages: list[Parcel], whole: Report) -> Iterator[list[bytes]]:
    """One group's results, each as its label (see `runtime/groups.js`) and its line. The rest goes into `whole`."""
    for report in map(spool.report, pages):
        whole.take_on(report)
        for line in io.BytesIO(report.output):
            yield line.split(b"\t", 1)


def _place(result: list[bytes]) -> list[Any]:
    """JavaScript orders text by its UTF-16 units."""
    place: list[Any] = _decode_label(result[0])
    key = place.pop()
    place += _KEY_RANKS[type(key)], key.encode("utf-16-be") if isinstance(key, str) else key
    return place


def _pages(results: Iterable[list[bytes]]) -> Iterator[Report]:
    lines, size = [], 0
    for _, line in results:
        lines.append(line)
        if (size := size + len(line)) >= PAGE_BYTES:
            yield Report(output=b"".join(lines), written=len(lines))
            lines, size = [], 0
    if lines:
        yield Report(output=b"".join(lines), written=len(lines))


class _Texts:
    """Finds the records that were rejected as they were folded. A file is read again for that, and only then."""

    def __init__(self, work: Work) -> None:
        self._work = work
        self._stretch: Stretch | None = None
        self._pieces: Iterator[tuple[int, Batch | Chunk]] = iter(())

    def batch(self, origin: Stretch | Batch, piece: int) -> Batch:
        if isinstance(origin, Batch):
            return origin
        if origin != self._stretch:
            self._stretch, self._pieces = origin, enumerate(self._work.reader(origin))
        for number, records in self._pieces:
            if number == piece:
                return decode(records)
        raise TailraceError(f"{origin.source}: the file was changed or removed while it was being read.")
