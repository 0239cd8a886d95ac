"""A runtime filter: prune a large catalogue to the keys that a day uses, in one pass for all of the day's streams."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

import polars as pl

from tailrace.collect.operators import spill
from tailrace.collect.operators.relational import key_hash_columns, with_key_hashes
from tailrace.collect.operators.spill import SPILL_FILE_BYTES, SpillFile, SpillFiles, batches_of, size_of
from tailrace.collect.operators.workers import TaskRunner
from tailrace.collect.plan import KEY, TablePlan

R = TypeVar("R")
ProbeSides = Sequence[tuple[R, str]]
"""For each join with a catalogue: the rows that probe it, and the name of their key."""

_MIN_FILTERED_BYTES = 8 << 20
_BITS_PER_KEY = 8
_MIN_BITS = 1 << 23
_MAX_BITS = 1 << 29
_TASK_BYTES = 256 << 20


def is_worth_filtering(entries_size: int) -> bool:
    return entries_size >= _MIN_FILTERED_BYTES


def prune_entries(
    catalogue: TablePlan, entries: SpillFiles, probe_sides: ProbeSides[SpillFiles], workers: TaskRunner, folder: Path
) -> SpillFiles:
    """Keep the entries whose key may occur in a probe side. Without probe sides, keep every entry.

    A Bloom filter has a bounded size, unlike a set of the keys. Its false positives are harmless: they match no row.
    """
    bloom = workers.run(partial(_build_filter, probe_sides, folder)) if probe_sides else None
    if not (bloom or catalogue.joins):
        return entries
    batches = batches_of(entries, min(_TASK_BYTES, size_of(entries) / workers.size * 1.1))
    pruned = workers.run_all(partial(_prune, catalogue, batch, bloom, folder) for batch in batches)
    return [file for files in pruned for file in files]


def _build_filter(probe_sides: ProbeSides[SpillFiles], folder: Path) -> SpillFile:
    keys = sum(spill.row_count(files) for files, _ in probe_sides)
    size = min(max(1 << (keys * _BITS_PER_KEY).bit_length(), _MIN_BITS), _MAX_BITS)
    bits = pl.repeat(False, size, eager=True)
    for files, key in probe_sides:
        for batch in batches_of(files, _TASK_BYTES):
            for hashes in spill.read_spill(batch, key_hash_columns(key)):
                bits.scatter(_bit_positions(hashes.drop_nulls(), bits), True)
    return spill.write_spill_file(bits.to_frame("bits"), folder)


def _prune(catalogue: TablePlan, entries: SpillFiles, bloom: SpillFile | None, folder: Path) -> SpillFiles:
    bits = spill.read_spill([bloom]).to_series() if bloom else None

    def pruned(batch: SpillFiles) -> pl.DataFrame:
        rows = spill.map_spill(batch)
        if bits is not None:
            for name in key_hash_columns(KEY):
                rows = rows.filter(bits[_bit_positions(rows[name], bits)])
        return with_key_hashes(rows.rechunk(), catalogue)

    return spill.write_spill(map(pruned, batches_of(entries, SPILL_FILE_BYTES)), folder)


def _bit_positions(hashes: pl.Series, bits: pl.Series) -> pl.Series:
    return hashes.cast(pl.UInt32, wrap_numerical=True).rechunk() % len(bits)
