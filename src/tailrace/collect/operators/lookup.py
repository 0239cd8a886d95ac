"""Picking from a large catalogue the entries that a day may need, in one scan for all of its streams."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import polars as pl

from tailrace.collect.operators.spill import (
    SHEET_BYTES,
    Sheet,
    Spool,
    read_spool,
    rows_in,
    shares_of,
    size_of,
    view_spool,
    write_sheet,
    write_spool,
)
from tailrace.collect.operators.steps import fingerprint_of, with_join_keys
from tailrace.collect.operators.workers import Workers
from tailrace.collect.plan import KEY, TablePlan

_WORTH_FILTERING_BYTES = 8 << 20
_BITS_PER_KEY = 8
_LEAST_BITS = 1 << 23
_MOST_BITS = 1 << 29
_TASK_BYTES = 256 << 20


def is_worth_filtering(entries_size: int) -> bool:
    return entries_size >= _WORTH_FILTERING_BYTES


def wanted_entries(
    catalogue: TablePlan, entries: Spool, askers: Sequence[tuple[Spool, str]], workers: Workers, folder: Path
) -> Spool:
    """`askers` are the rows that will be joined, with their key columns. Without any, every entry is kept.

    The keys go into a Bloom filter, whose size is bounded where a set's is not. The few entries that it lets through
    in error match no row.
    """
    bloom = workers.run(partial(_build, askers, folder)) if askers else None
    if not (bloom or catalogue.links):
        return entries
    shares = shares_of(entries, min(_TASK_BYTES, size_of(entries) / workers.size * 1.1))
    picked = workers.run_all(partial(_pick, catalogue, share, bloom, folder) for share in shares)
    return [sheet for spool in picked for sheet in spool]


def _build(askers: Sequence[tuple[Spool, str]], folder: Path) -> Sheet:
    keys = sum(rows_in(spool) for spool, _ in askers)
    size = min(max(1 << (keys * _BITS_PER_KEY).bit_length(), _LEAST_BITS), _MOST_BITS)
    bits = pl.repeat(False, size, eager=True)
    for spool, key in askers:
        for share in shares_of(spool, _TASK_BYTES):
            for half in read_spool(share, fingerprint_of(key)):
                bits.scatter(_places(half.drop_nulls(), bits), True)
    return write_sheet(bits.to_frame("bits"), folder)


def _pick(catalogue: TablePlan, entries: Spool, bloom: Sheet | None, folder: Path) -> Spool:
    bits = read_spool([bloom]).to_series() if bloom else None

    def picked(some: Spool) -> pl.DataFrame:
        rows = view_spool(some)
        if bits is not None:
            for half in fingerprint_of(KEY):
                rows = rows.filter(bits[_places(rows[half], bits)])
        return with_join_keys(rows.rechunk(), catalogue)

    return write_spool(map(picked, shares_of(entries, SHEET_BYTES)), folder)


def _places(hashes: pl.Series, bits: pl.Series) -> pl.Series:
    return hashes.cast(pl.UInt32, wrap_numerical=True).rechunk() % len(bits)
