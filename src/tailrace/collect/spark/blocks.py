"""Spooled rows as the items that Spark carries, and back. Runs on executors."""

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import polars as pl

from tailrace.collect.operators.spill import SHEET_BYTES, Sheet, Spool, read_spool, shares_of, sliced
from tailrace.collect.spark.partitioners import Deal, Everywhere, InPlace, hands

_DEALT_BYTES = 4 * SHEET_BYTES
_PARCEL_BYTES = 256 << 10  # an executor's heap holds some for each of its cores, and is 1 GB by default


class Label(NamedTuple):
    """Names a sheet. Sheets are put back in the order of their labels, whichever way they came."""

    stage: str
    task: int
    number: int
    rows: int


class Parcel(NamedTuple):
    label: Label
    offset: int
    data: bytes


def pack(spool: Spool, deal: Deal, stage: str, task: int) -> Iterator[tuple[Sequence[int], Parcel]]:
    """Each parcel with the places that it goes to."""
    for number, (places, rows, data) in enumerate(_dealt(spool, deal, task)):
        for offset in range(0, len(data), _PARCEL_BYTES):
            yield places, Parcel(Label(stage, task, number, rows), offset, data[offset : offset + _PARCEL_BYTES])


def blank_of(spool: Spool) -> bytes:
    """A sheet without rows, which tells an empty place their columns."""
    return _as_bytes(read_spool(spool[:1]).clear())


def unpack(parcels: Iterable[Parcel], blanks: Mapping[str, bytes], folder: Path) -> list[Spool]:
    """A spool for each stage that has a blank."""
    paths: dict[Label, Path] = {}

    def receive(label: Label, offset: int, data: bytes) -> None:
        mode = "r+b" if label in paths else "xb"
        with paths.setdefault(label, folder / f"{len(paths)}.arrow").open(mode) as file:
            file.seek(offset)
            file.write(data)

    for parcel in parcels:
        receive(*parcel)
    for stage in blanks.keys() - {label.stage for label in paths}:
        receive(Label(stage, 0, 0, 0), 0, blanks[stage])
    sheets = [(label.stage, Sheet(path, label.rows, path.stat().st_size)) for label, path in sorted(paths.items())]
    return [[sheet for origin, sheet in sheets if origin == stage] for stage in blanks]


def _dealt(spool: Spool, deal: Deal, task: int) -> Iterator[tuple[Sequence[int], int, bytes]]:
    """Sheets, each with its places and its number of rows."""
    if isinstance(deal, InPlace | Everywhere) or deal.count == 1:
        places = [task] if isinstance(deal, InPlace) else range(deal.count)
        yield from ((places, sheet.rows, sheet.path.read_bytes()) for sheet in spool if sheet.rows)
        return
    for share in shares_of(spool, _DEALT_BYTES):
        for place, hand in hands(read_spool(share), deal):
            yield from (([place], some.height, _as_bytes(some)) for some in sliced(hand))


def _as_bytes(rows: pl.DataFrame) -> bytes:
    rows.write_ipc(data := io.BytesIO())
    return data.getvalue()
