"""The first stage, which keeps no state: pieces of input through `enrich` and `map`."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple

import msgspec

from tailrace.errors import TailraceError
from tailrace.records.batch import Batch, Chunk
from tailrace.records.reader import decode
from tailrace.stream.script.output import rejects_of
from tailrace.stream.spark.blocks import Parcel, Report, stopping_parcel
from tailrace.stream.spark.splits import Stretch
from tailrace.stream.spark.task_kernel import Keeper, Request, Work


class Piece(NamedTuple):
    unit: str
    number: int
    records: Batch | Chunk
    arrival_ms: int
    report: Report
    """What is known of it before the script sees it."""


def pieces_of(work: Work, stretch: Stretch, arrival_ms: int) -> Iterator[Piece]:
    """The last is empty, and says how the stretch ended. So even an empty file is a source."""
    reader, number = work.reader(stretch), -1
    for number, records in enumerate(reader):
        yield Piece(stretch.unit, number, records, arrival_ms, Report(origin=stretch))
    ending = Report(line_shift=reader.line_shift, ends_file=stretch.is_last, failures=reader.failures)
    yield Piece(stretch.unit, number + 1, Batch(stretch.source, b"", []), arrival_ms, ending)


def listed_pieces(work: Work, batches: Iterable[Any]) -> Iterator[Piece]:
    """From Arrow batches of a stretch as JSON, and the time of arrival."""
    for batch in batches:
        for line, arrival_ms in zip(*(column.to_pylist() for column in batch.columns), strict=True):
            yield from pieces_of(work, msgspec.json.decode(line, type=Stretch), arrival_ms)


def map_pieces(work: Work, pieces: Iterator[Piece]) -> Iterator[Parcel]:
    if (first := next(pieces, None)) is None:
        return  # a stream's tasks mostly have nothing to do, and need no sandbox for that
    trouble: list[TailraceError] = []
    try:
        for piece, outcome in Keeper(work.program, _requests(work, chain([first], pieces), trouble)):
            report = piece.report
            if outcome.faults:
                outcome.rejects += rejects_of(outcome.faults, decode(piece.records))
                outcome.faults = []
            report.take_on(Report.of(outcome))
            if work.slots:
                yield from _shares(work, piece, outcome.mapped)
                continue
            report.origin = None
            report.output = b"".join(lines.data for lines in outcome.records)
            report.written = sum(lines.records for lines in outcome.records)
            yield Parcel(piece.unit, piece.number, 0, 0, piece.records.source, report.pack())
    except TailraceError as error:
        yield stopping_parcel(error, work.slots[0] if work.slots else 0)
    if trouble:
        raise trouble[0]


def _requests(work: Work, pieces: Iterable[Piece], trouble: list[TailraceError]) -> Iterator[Request[Piece]]:
    """`trouble` gets an error in reading, which another try of the task may not meet."""
    method = "map" if work.slots else "process"
    try:
        for piece in pieces:
            yield Request(piece, method, (piece.records, piece.arrival_ms), len(piece.records.data))
    except TailraceError as error:
        trouble.append(error)


def _shares(work: Work, piece: Piece, mapped: bytes) -> Iterator[Parcel]:
    """Every group hears of every piece, to keep its clock. They take turns at carrying the report."""
    times, *entries = mapped.split(b"\n")
    carrier = work.slots[piece.number % len(work.slots)]
    for slot, own in zip(work.slots, entries, strict=True):
        report = piece.report if slot == carrier else Report()
        report.mapped = b"\n".join((times, own))
        yield Parcel(piece.unit, piece.number, 0, slot, piece.records.source, report.pack())
