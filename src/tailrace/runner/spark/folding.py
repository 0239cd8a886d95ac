"""The second stage: one key group's share of every piece, folded in the order of the input."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import count, groupby
from typing import Literal

import msgspec

from tailrace.errors import TailraceError
from tailrace.runner.spark.keeper import Keeper, Request, Work
from tailrace.runner.spark.parcels import FIRST, PAGE_BYTES, Parcel, Report, Spool, stopping_parcel

Kind = Literal["files", "folder", "topic"]
Ending = Literal["tick", "finish"] | None

_AFTER_ITS_PIECES = 1 << 62
_FOLDER = "the folder"

_Tag = tuple[Parcel, Report]


class GroupState(msgspec.Struct):
    """What a key group keeps in Spark's checkpoint. `saved.FORMAT` is its version."""

    checkpoints: list[bytes] = []
    sources: list[str] = []
    """Those that never end."""


def fold_group(
    work: Work, kind: Kind, ending: Ending, parcels: Iterable[Parcel], state: GroupState
) -> Iterator[Parcel]:
    """Moves `state` on. One parcel is the group's beat: its unit is `LAST`, and its piece is the wall time."""
    with closing(Spool(parcels)) as spool:
        *labels, beat = spool.labels
        if labels and labels[0].unit == FIRST:
            yield labels[0]._replace(body=spool.report(labels[0]).pack())
            return
        sources = _sources(labels, kind, state)
        keeper = Keeper(work.program, _requests(spool, sources, beat, ending, state), state.checkpoints)
        numbers = count()
        try:
            for (label, report), outcome in keeper:
                report.take_on(Report.of(outcome))
                pages = [Report(output=page) for lines in outcome.results for page in _pages(lines.data)]
                for page in pages if report == Report() else [*pages, report]:
                    yield label._replace(page=next(numbers), body=page.pack())
        except TailraceError as error:
            yield stopping_parcel(error, beat.slot)
            return
        state.checkpoints = keeper.checkpoints
        if keeper.open_windows:
            yield beat._replace(page=next(numbers), body=Report(open_windows=keeper.open_windows).pack())


def _sources(labels: list[Parcel], kind: Kind, state: GroupState) -> list[tuple[str, list[Parcel]]]:
    """Each source's parcels. A folder's last file stands for the folder, whose time goes on when no file comes."""
    sources = [(name, list(own)) for name, own in groupby(labels, lambda label: label.source)]
    if kind == "folder":
        sources[-1:] = [(_FOLDER, own) for _, own in sources[-1:]]
        state.sources = [_FOLDER]
    elif kind == "topic":
        state.sources = sorted({*state.sources, *dict(sources)})
    return sources


def _requests(
    spool: Spool, sources: list[tuple[str, list[Parcel]]], beat: Parcel, ending: Ending, state: GroupState
) -> Iterator[Request[_Tag]]:
    now_ms = beat.piece
    for name, _ in sources:
        yield Request((beat, Report()), "opened", (name,))
    for name, labels in sources:
        for label in labels:
            report = spool.report(label)
            mapped, report.mapped = report.mapped, b""
            yield Request((label, report), "fold", (mapped, name, now_ms), len(mapped))
        if name not in state.sources:
            yield Request((labels[-1]._replace(piece=_AFTER_ITS_PIECES), Report()), "ended", (name,))
    if ending == "tick":
        quiet = {name: now_ms for name in state.sources if name not in dict(sources)}
        yield Request((beat, Report()), "tick", (now_ms, quiet))
    elif ending == "finish":
        yield Request((beat, Report()), "finish", (now_ms, True))


def _pages(lines: bytes) -> Iterator[bytes]:
    start = 0
    while start < len(lines):
        stop = lines.find(b"\n", start + PAGE_BYTES) + 1 or len(lines)
        yield lines[start:stop]
        start = stop
