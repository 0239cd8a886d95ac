"""Cutting a bundle of inputs into tasks that keep every worker busy."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from tailrace.collect.local.pool import ProcessPool
from tailrace.collect.locations import File
from tailrace.collect.operators.intake import Bundle, Intake, combined, read_task
from tailrace.collect.operators.spill import bundled
from tailrace.collect.readers.splits import SPAN_BYTES, Piece, bytes_carried, cut_by_reading, cut_in_place


def read_bundle(
    bundle: Bundle, fair_weight: float, pool: ProcessPool, folder: Path, on_task: Callable[[], None]
) -> Intake:
    intakes = []
    calls = (partial(read_task, pieces, bundle.table, folder) for pieces in _tasks(bundle, fair_weight))
    for intake in pool.run_all(calls):
        intakes.append(intake)
        on_task()
    return combined(intakes)


def _tasks(bundle: Bundle, fair_weight: float) -> Iterable[list[Piece]]:
    """A file that must be read from its start goes to one worker, unless that would leave the others idle."""
    if bundle.weight > SPAN_BYTES and isinstance(file := bundle.inputs[0], File):
        if pieces := cut_in_place(file.path, file.size, bundle.table):
            return ([piece] for piece in pieces)
        if bundle.weight > fair_weight:
            carried = cut_by_reading(file.path, bundle.table)
            return bundled(carried, bytes_carried, SPAN_BYTES / 2)
    return [bundle.whole_pieces()]
