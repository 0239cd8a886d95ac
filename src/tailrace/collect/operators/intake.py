"""The first pass: a table's inputs to spooled rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from secrets import token_hex
from typing import NamedTuple

import msgspec
import polars as pl

from tailrace.collect.collection import Stream
from tailrace.collect.engine import Inputs, Tally
from tailrace.collect.locations import File
from tailrace.collect.operators import steps
from tailrace.collect.operators.columns import apply_columns
from tailrace.collect.operators.spill import Spool, bundled, write_spool
from tailrace.collect.plan import TablePlan, schema_of
from tailrace.collect.readers.json_lines import moved_down
from tailrace.collect.readers.splits import (
    SPAN_BYTES,
    Piece,
    StoredExtent,
    Stretch,
    read_pieces,
)
from tailrace.collect.readers.tables import count_lines
from tailrace.fs import parse_path
from tailrace.records.batch import Reject, encode_rejects
from tailrace.store.reading import Extent

_FILE_WEIGHT = 32 << 10  # opening a file costs as much as reading this many bytes
_PACKED_RATIO = 8


class RejectFile(NamedTuple):
    path: Path
    counted_from: int
    """The byte of the source at which the rejects' line numbers start."""


@dataclass
class Intake:
    """The result of reading some or all of a table."""

    rows: Spool = field(default_factory=list)
    tally: Tally = field(default_factory=Tally)
    reject_files: list[RejectFile] = field(default_factory=list)
    is_cached: bool = False

    @property
    def first_reject(self) -> Reject:
        return next(self.rejects())

    def rejects(self) -> Iterator[Reject]:
        return with_true_lines(self.rejects_as_read())

    def rejects_as_read(self) -> Iterator[tuple[Reject, int]]:
        """Each with the byte that its line is counted from."""
        decode = msgspec.json.Decoder(Reject).decode
        for path, start in self.reject_files:
            with path.open("rb") as file:
                yield from ((reject, start) for reject in map(decode, file))


def with_true_lines(rejects: Iterable[tuple[Reject, int]]) -> Iterator[Reject]:
    """Lines above a stretch of a file are counted only here, when a reject needs its place."""
    counted: dict[str, tuple[int, int]] = {}
    for reject, start in rejects:
        offset, lines = counted.get(reject.source, (0, 0))
        if start > offset:
            counted[reject.source] = start, (lines := lines + _lines_in(reject.source, offset, start))
        yield moved_down(reject, lines)


def combined(intakes: Sequence[Intake]) -> Intake:
    whole = Intake(is_cached=bool(intakes) and all(intake.is_cached for intake in intakes))
    for intake in intakes:
        whole.rows += intake.rows
        whole.tally.add(intake.tally)
        whole.reject_files += intake.reject_files
    return whole


def _lines_in(source: str, start: int, stop: int) -> int:
    with parse_path(source).open("rb") as file:
        file.seek(start)
        return sum(count_lines(file.read(min(SPAN_BYTES, stop - at))) for at in range(start, stop, SPAN_BYTES))


@dataclass(frozen=True, eq=False)
class Bundle:
    """One large file, or many small inputs."""

    table: TablePlan
    inputs: Inputs
    weight: int
    """Roughly how many bytes there are to parse."""
    is_packed: bool

    def whole_pieces(self) -> list[Piece]:
        settings = self.table.settings
        bucket = str(settings.bucket) if isinstance(settings, Stream) else ""
        return [item.path if isinstance(item, File) else StoredExtent(bucket, item) for item in self.inputs]


def bundles_of(table: TablePlan, inputs: Inputs, weight: int = SPAN_BYTES) -> list[Bundle]:
    groups = list(bundled(inputs, _weight, weight)) or [[]]
    return [Bundle(table, group, sum(map(_weight, group)), any(map(_is_packed, group))) for group in groups]


def _is_packed(item: File | Extent) -> bool:
    if isinstance(item, Extent) or item.path.suffix in (".avro", ".parquet"):
        return True
    return item.size > _FILE_WEIGHT and item.looks_compressed


def _weight(item: File | Extent) -> int:
    return item.size * (_PACKED_RATIO if _is_packed(item) else 1) + _FILE_WEIGHT


def read_task(pieces: list[Piece], table: TablePlan, folder: Path) -> Intake:
    """Runs in a worker."""
    tally, rejects_path = Tally(), folder / f"{token_hex(8)}.rejects"

    def keep(rejects: list[Reject]) -> None:
        tally.add(Tally(read=len(rejects), rejected=len(rejects)))
        rejects_file.write(encode_rejects(rejects))

    def frames() -> Iterator[pl.DataFrame]:
        yield keyed(schema_of(table.columns).to_frame())
        for item in read_pieces(pieces, table):
            if isinstance(item, Reject):
                keep([item])
                continue
            rows, rejects = apply_columns(item, table)
            keep(rejects)
            wanted = steps.where(rows, table, joined=False)
            filled = {column.name: len(column) - column.null_count() for column in rows}
            tally.add(Tally(read=rows.height, filtered=rows.height - wanted.height, filled=filled))
            yield keyed(wanted)

    def keyed(rows: pl.DataFrame) -> pl.DataFrame:
        return steps.as_entries(rows) if table.is_catalogue else steps.with_join_keys(rows, table)

    with rejects_path.open("xb") as rejects_file:
        spool = write_spool(frames(), folder)
    start = pieces[0].span.start if pieces and isinstance(pieces[0], Stretch) else 0
    return Intake(spool, tally, [RejectFile(rejects_path, start)] if tally.rejected else [])
