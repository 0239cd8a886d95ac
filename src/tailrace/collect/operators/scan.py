"""The scan: read a table's input splits, apply its column rules, and spill the rows and the rejects."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from pathlib import Path
from secrets import token_hex
from typing import NamedTuple

import msgspec
import polars as pl

from tailrace.collect.collection import Stream
from tailrace.collect.engine import Inputs, ScanCounts
from tailrace.collect.operators import relational
from tailrace.collect.operators.columns import TypedRows, apply_columns
from tailrace.collect.operators.spill import SpillFiles, batch_by_weight, write_spill
from tailrace.collect.plan import KEY, REJECTED, TablePlan, schema_of
from tailrace.collect.readers.json_lines import moved_down
from tailrace.collect.readers.records import Records
from tailrace.collect.readers.splits import SPLIT_BYTES, InputPart, StoredExtent, line_origin, read_parts
from tailrace.collect.readers.tables import count_lines
from tailrace.fs import parse_path
from tailrace.fs.find import File
from tailrace.records.batch import Reject, encode_rejects
from tailrace.records.formats import detect_format, has_compressed_suffix, is_compressed
from tailrace.store.reading import Extent

_FILE_WEIGHT = 32 << 10  # opening a file costs as much as reading this many bytes
_COMPRESSION_RATIO = 8


class RejectFile(NamedTuple):
    path: Path
    split_start: int
    """The byte offset of the input split. The rejects' line numbers count from there."""


@dataclass
class ScanResult:
    """The spilled rows, counts and rejects from scanning all or part of a table."""

    rows: SpillFiles = field(default_factory=list)
    counts: ScanCounts = field(default_factory=ScanCounts)
    reject_files: list[RejectFile] = field(default_factory=list)
    is_cached: bool = False

    @property
    def first_reject(self) -> Reject:
        return next(self.rejects())

    def rejects(self) -> Iterator[Reject]:
        return with_absolute_lines(self.relative_rejects())

    def relative_rejects(self) -> Iterator[tuple[Reject, int]]:
        """Yield (reject, byte offset of its split). Each line number is relative to that offset."""
        decode = msgspec.json.Decoder(Reject).decode
        for path, start in self.reject_files:
            with path.open("rb") as file:
                yield from ((reject, start) for reject in map(decode, file))


def with_absolute_lines(rejects: Iterable[tuple[Reject, int]]) -> Iterator[Reject]:
    """Make line numbers count from the start of the file. Earlier lines are counted only if there is a reject."""
    counted: dict[str, tuple[int, int]] = {}
    for reject, start in rejects:
        offset, lines = counted.get(reject.source, (0, 0))
        if start > offset:
            counted[reject.source] = start, (lines := lines + _count_lines_between(reject.source, offset, start))
        yield moved_down(reject, lines)


def merge_scans(scans: Sequence[ScanResult]) -> ScanResult:
    merged = ScanResult(is_cached=bool(scans) and all(scan.is_cached for scan in scans))
    for scan in scans:
        merged.rows += scan.rows
        merged.counts.add(scan.counts)
        merged.reject_files += scan.reject_files
    return merged


def _count_lines_between(source: str, start: int, stop: int) -> int:
    with parse_path(source).open("rb") as file:
        file.seek(start)
        return sum(count_lines(file.read(min(SPLIT_BYTES, stop - at))) for at in range(start, stop, SPLIT_BYTES))


@dataclass(frozen=True, eq=False)
class InputGroup:
    """One large file, or many small inputs. It is the unit of scheduling, and of the catalogue cache."""

    table: TablePlan
    inputs: Inputs
    weight: int
    """An estimate of the bytes to parse, after decompression."""
    is_compressed: bool

    def whole_splits(self) -> list[InputPart]:
        settings = self.table.settings
        bucket = str(settings.bucket) if isinstance(settings, Stream) else ""
        return [item.path if isinstance(item, File) else StoredExtent(bucket, item) for item in self.inputs]


def group_inputs(table: TablePlan, inputs: Inputs, weight: int = SPLIT_BYTES) -> list[InputGroup]:
    groups = list(batch_by_weight(inputs, _weight, weight)) or [[]]
    return [InputGroup(table, group, sum(map(_weight, group)), any(map(_is_compressed, group))) for group in groups]


def _is_compressed(item: File | Extent) -> bool:
    if isinstance(item, Extent) or detect_format(item.path.name) in ("avro", "parquet"):
        return True
    if not isinstance(item.path, Path):  # go by the name, since looking inside would cost a round trip
        return item.size > _FILE_WEIGHT and has_compressed_suffix(item.path.name)
    return item.size > _FILE_WEIGHT and is_compressed(item.path)


def _weight(item: File | Extent) -> int:
    return item.size * (_COMPRESSION_RATIO if _is_compressed(item) else 1) + _FILE_WEIGHT


def scan_splits(splits: list[InputPart], table: TablePlan, folder: Path) -> ScanResult:
    """One scan task. It runs in a worker, and writes its files to `folder`."""
    counts, rejects_path = ScanCounts(), folder / f"{token_hex(8)}.rejects"

    def write_rejects(rejects: list[Reject]) -> None:
        counts.add(ScanCounts(read=len(rejects), rejected=len(rejects)))
        rejects_file.write(encode_rejects(rejects))

    def frames() -> Iterator[pl.DataFrame]:
        yield with_hashes(schema_of(table.columns).to_frame().with_columns(pl.lit(False).alias(REJECTED)))
        for item in read_parts(splits, table, counts.damage.append):
            if isinstance(item, Reject):
                write_rejects([item])
                continue
            if table.settings.unnest:
                item.unnest(table.settings.unnest)
            typed = apply_columns(item, table)
            causes = typed.causes | _without_any_field(item, typed, table)
            write_rejects([item.reject(index, causes[index]) for index in sorted(causes)])
            is_rejected = pl.repeat(False, item.count, eager=True).scatter(sorted(causes), True).alias(REJECTED)
            rows = typed.rows.hstack([is_rejected])
            kept = relational.where(rows, table, joined=False)
            counts.add(_count(item, typed, table, read=rows.height - len(causes), filtered=rows.height - kept.height))
            # A catalogue keeps its rejected entries, so that the rows which need one can be rejected too.
            yield with_hashes(kept.filter(~kept[REJECTED]) if causes and not table.is_catalogue else kept)

    def with_hashes(rows: pl.DataFrame) -> pl.DataFrame:
        return relational.as_catalogue_entries(rows) if table.is_catalogue else relational.with_key_hashes(rows, table)

    with rejects_path.open("xb") as rejects_file:
        files = write_spill(frames(), folder)
    start = line_origin(splits[0]) if splits else 0
    return ScanResult(files, counts, [RejectFile(rejects_path, start)] if counts.rejected else [])


def _without_any_field(records: Records, typed: TypedRows, table: TablePlan) -> dict[int, str]:
    """Causes for the records of another shape, which would be written as empty rows unless `where` drops them."""
    if table.is_catalogue or not typed.has_value or any(has_value.all() for has_value in typed.has_value.values()):
        return {}
    is_empty = ~reduce(or_, typed.has_value.values())
    suspects = relational.where(
        typed.rows.with_row_index(KEY).filter(is_empty).with_columns(pl.lit(False).alias(REJECTED)), table, joined=False
    )[KEY]
    names = list(dict.fromkeys(field.from_ for field in table.fields))
    cause = f"the record has none of the fields {', '.join(names)[:200]}"
    return {index: cause for index in suspects if not records.has_any(index, names)}


def _count(records: Records, typed: TypedRows, table: TablePlan, *, read: int, filtered: int) -> ScanCounts:
    non_null = {column.name: len(column) - column.null_count() for column in typed.rows}
    counts = ScanCounts(read=read, filtered=filtered, non_null=non_null)
    gappy = {name: has_value for name, has_value in typed.has_value.items() if not has_value.all()}
    for member, start, length in records.members():
        if member.layout is None:
            absent = {name for name, has_value in gappy.items() if not has_value.slice(start, length).any()}
        else:
            counts.header = counts.header or (f"{member.source}:{member.layout.skip_lines}", member.layout.header)
            wanted = ((name, table.columns[name].from_ or ()) for name in gappy)
            absent = {
                name for name, fields in wanted if all(field.from_ not in member.layout.header for field in fields)
            }
        if length:
            counts.add(ScanCounts(repaired=member.repaired, absent_columns={member.source: absent}))
    return counts
