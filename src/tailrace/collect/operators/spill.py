"""Rows on disk, as Arrow files."""

import os
import secrets
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar, cast

import polars as pl

from tailrace.collect.operators.steps import without_repeats

T = TypeVar("T")

SHEET_BYTES = 16 << 20


class Sheet(NamedTuple):
    path: Path
    rows: int
    size: int


Spool = list[Sheet]


def write_sheet(rows: pl.DataFrame, folder: Path) -> Sheet:
    path = folder / f"{secrets.token_hex(8)}.arrow"
    with path.open("xb", buffering=0) as file:
        rows.write_ipc(file)
    return Sheet(path, rows.height, path.stat().st_size)


def write_spool(frames: Iterable[pl.DataFrame], folder: Path) -> Spool:
    """Even no rows make a sheet, so that a spool always knows its columns."""
    pieces = (piece for frame in frames for piece in sliced(frame))
    return [write_sheet(pl.concat(group), folder) for group in bundled(pieces, _weight, SHEET_BYTES)]


def read_spool(spool: Spool, columns: list[str] | None = None) -> pl.DataFrame:
    return view_spool(spool, columns).rechunk()  # picking rows out of several chunks is seven times as slow


def view_spool(spool: Spool, columns: list[str] | None = None) -> pl.DataFrame:
    """The rows where they lie, mapped by Arrow. Polars would copy each file and check all its text again."""
    import pyarrow as pa

    def view(sheet: Sheet) -> pl.DataFrame:
        with pa.memory_map(os.fsencode(sheet.path)) as file:
            table = pa.ipc.open_file(file).read_all()
        return cast(pl.DataFrame, pl.from_arrow(table if columns is None else table.select(columns), rechunk=False))

    return pl.concat(map(view, spool), rechunk=False)


def rows_in(spool: Spool) -> int:
    return sum(sheet.rows for sheet in spool)


def size_of(spool: Spool) -> int:
    return sum(sheet.size for sheet in spool)


def shares_of(spool: Spool, size: float) -> list[Spool]:
    return list(bundled(spool, lambda sheet: sheet.size, size))


def bundled(items: Iterable[T], weight: Callable[[T], float], limit: float) -> Iterator[list[T]]:
    """Neighbouring items in lists that stay within a weight, unless one item alone is over it."""
    bundle: list[T] = []
    total = 0.0
    for item in items:
        size = weight(item)
        if bundle and total + size > limit:
            yield bundle
            bundle, total = [], 0
        bundle.append(item)
        total += size
    if bundle:
        yield bundle


def scatter(spool: Spool, by: list[str] | None, count: int, folder: Path) -> list[Sheet]:
    """Deal rows into `count` sheets, so that those which are equal in some columns stay together.

    With `by` as `None` that means all columns, and repeats go at once: no deal could spread out the copies of one row.
    """
    rows = read_spool(spool) if by else without_repeats(read_spool(spool))
    # The seed differs with the columns, so that a second deal does not repeat the first.
    places = (rows.select(by).hash_rows(1) if by else rows.hash_rows(2)) % count
    return [write_sheet(rows.filter(places == place), folder) for place in range(count)]


def sliced(rows: pl.DataFrame) -> Iterable[pl.DataFrame]:
    count = int(_weight(rows) // SHEET_BYTES) + 1
    return rows.iter_slices(-(-rows.height // count)) if count > 1 else [rows]


def _weight(rows: pl.DataFrame) -> float:
    return rows.estimated_size() + 16 * rows.height * rows.dtypes.count(pl.String())  # the estimate omits text's views
