"""The second stage: one key group's share of every piece, folded in the order of the input."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import count, groupby
from typing import Literal

import msgspec

from tailrace.errors import TailraceError
from tailrace.fs.local import zstd
from tailrace.stream.spark.blocks import FIRST, LAST, PAGE_BYTES, Parcel, Report, Spool, stopping_parcel
from tailrace.stream.spark.task_kernel import Keeper, Request, Work

Kind = Literal["files", "folder", "topic"]
Ending = Literal["tick", "finish"] | None

_AFTER_ITS_PIECES = 1 << 62
_FOLDER = "the folder"

_Tag = tuple[Parcel, Report]


class Group(msgspec.Struct):
    """What a key group keeps in Spark's checkpoint. `saved.FORMAT` is its version."""

    slot: int
    checkpoints: list[bytes] = []
    sources: list[str] = []
    """Those that never end."""

    @staticmethod
    def unpack(data: bytes) -> "Group":
        return msgspec.msgpack.decode(zstd.decompress(data), type=Group)

    def pack(self) -> bytes:
        """Spark keeps two versions in its heap, and a hundred on disk."""
        return zstd.compress(msgspec.msgpack.encode(self), 1)


def fold_group(
    work: Work, group: Group, parcels: Iterable[Parcel], kind: Kind, ending: Ending, now_ms: int
) -> Iterator[Parcel]:
    """Moves the group's state on."""
    with closing(Spool(parcels)) as spool:
        labels = spool.labels
        if labels and labels[0].unit == FIRST:
            yield labels[0]._replace(body=spool.report(labels[0]).pack())
            return
        sources = _sources(labels, kind, group)
        keeper = Keeper(work.program, _requests(spool, sources, group, ending, now_ms), group.checkpoints)
        numbers = count()
        try:
            for (label, report), outcome in keeper:
                report.take_on(Report.of(outcome))
                pages = [Report(output=page) for lines in outcome.results for page in _pages(lines.data)]
                for page in pages if report == Report() else [*pages, report]:
                    yield label._replace(page=next(numbers), body=page.pack())
        except TailraceError as error:
            yield stopping_parcel(error, group.slot)
            return
        group.checkpoints = keeper.checkpoints
        if keeper.open_windows:
            yield _last(group)._replace(page=next(numbers), body=Report(open_windows=keeper.open_windows).pack())


def _sources(labels: list[Parcel], kind: Kind, group: Group) -> list[tuple[str, list[Parcel]]]:
    """Each source's parcels. A folder's last file stands for the folder, whose time goes on when no file comes."""
    sources = [(name, list(own)) for name, own in groupby(labels, lambda label: label.source)]
    if kind == "folder":
        sources[-1:] = [(_FOLDER, own) for _, own in sources[-1:]]
        group.sources = [_FOLDER]
    elif kind == "topic":
        group.sources = sorted({*group.sources, *dict(sources)})
    return sources


def _requests(
    spool: Spool, sources: list[tuple[str, list[Parcel]]], group: Group, ending: Ending, now_ms: int
) -> Iterator[Request[_Tag]]:
    for name, _ in sources:
        yield Request((_last(group), Report()), "opened", (name,))
    for name, labels in sources:
        for label in labels:
            report = spool.report(label)
            mapped, report.mapped = report.mapped, b""
            yield Request((label, report), "fold", (mapped, name, now_ms), len(mapped))
        if name not in group.sources:
            yield Request((labels[-1]._replace(piece=_AFTER_ITS_PIECES), Report()), "ended", (name,))
    if ending == "tick":
        quiet = {name: now_ms for name in group.sources if name not in dict(sources)}
        yield Request((_last(group), Report()), "tick", (now_ms, quiet))
    elif ending == "finish":
        yield Request((_last(group), Report()), "finish", (now_ms, True))


def _last(group: Group) -> Parcel:
    """The label of what no piece has caused."""
    return Parcel(LAST, 0, 0, group.slot, "", b"")


def _pages(lines: bytes) -> Iterator[bytes]:
    start = 0
    while start < len(lines):
        stop = lines.find(b"\n", start + PAGE_BYTES) + 1 or len(lines)
        yield lines[start:stop]
        start = stop
