"""Spill files: rows on disk in Arrow's format, and the ways to batch and partition them."""

import os
import secrets
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar, cast

import polars as pl

from tailrace.collect.operators.relational import drop_duplicates

T = TypeVar("T")

SPILL_FILE_BYTES = 16 << 20


class SpillFile(NamedTuple):
    path: Path
    rows: int
    size: int


SpillFiles = list[SpillFile]


def write_spill_file(rows: pl.DataFrame, folder: Path) -> SpillFile:
    path = folder / f"{secrets.token_hex(8)}.arrow"
    with path.open("xb", buffering=0) as file:
        rows.write_ipc(file)
    return SpillFile(path, rows.height, path.stat().st_size)


def write_spill(frames: Iterable[pl.DataFrame], folder: Path) -> SpillFiles:
    """Write frames as files of about `SPILL_FILE_BYTES`. An empty frame still makes a file, to keep the schema."""
    slices = (part for frame in frames for part in slice_for_spill(frame))
    return [write_spill_file(pl.concat(group), folder) for group in batch_by_weight(slices, _weight, SPILL_FILE_BYTES)]


def read_spill(files: SpillFiles, columns: list[str] | None = None) -> pl.DataFrame:
    return map_spill(files, columns).rechunk()  # picking rows out of several chunks is seven times as slow


def map_spill(files: SpillFiles, columns: list[str] | None = None) -> pl.DataFrame:
    """Memory-map the files with Arrow. Polars's own reader would copy each file and validate its text again."""
    import pyarrow as pa

    def view(file: SpillFile) -> pl.DataFrame:
        with pa.memory_map(os.fsencode(file.path)) as mapped:
            table = pa.ipc.open_file(mapped).read_all()
        return cast(pl.DataFrame, pl.from_arrow(table if columns is None else table.select(columns), rechunk=False))

    return pl.concat(map(view, files), rechunk=False)


def row_count(files: SpillFiles) -> int:
    return sum(file.rows for file in files)


def size_of(files: SpillFiles) -> int:
    return sum(file.size for file in files)


def batches_of(files: SpillFiles, size: float) -> list[SpillFiles]:
    return list(batch_by_weight(files, lambda file: file.size, size))


def batch_by_weight(items: Iterable[T], weight: Callable[[T], float], limit: float) -> Iterator[list[T]]:
    """Group consecutive items into lists that weigh at most `limit`. A heavier item gets a list of its own."""
    batch: list[T] = []
    total = 0.0
    for item in items:
        size = weight(item)
        if batch and total + size > limit:
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += size
    if batch:
        yield batch


def hash_partition(files: SpillFiles, by: list[str] | None, count: int, folder: Path) -> list[SpillFile]:
    """Write `count` files, so that rows with equal values in the columns `by` are in the same file.

    `by=None` means all columns, and drops duplicates first, since all copies of a row would go to one partition.
    """
    rows = read_spill(files) if by else drop_duplicates(read_spill(files))
    # The seed differs with the columns, so that partitioning a partition again still spreads its rows.
    partitions = (rows.select(by).hash_rows(1) if by else rows.hash_rows(2)) % count
    return [write_spill_file(rows.filter(partitions == number), folder) for number in range(count)]


def slice_for_spill(rows: pl.DataFrame) -> Iterable[pl.DataFrame]:
    count = int(_weight(rows) // SPILL_FILE_BYTES) + 1
    return rows.iter_slices(-(-rows.height // count)) if count > 1 else [rows]


def _weight(rows: pl.DataFrame) -> float:
    return rows.estimated_size() + 16 * rows.height * rows.dtypes.count(pl.String())  # the estimate omits text's views
