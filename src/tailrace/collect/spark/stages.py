"""One step on the executors. Each task spools its rows to its own disk, works on them there, and deals the result out.

A task that fails raises, and Spark tries it again. It never reports a failure in its note: Spark may repeat a task
long after the driver has read the notes, and rows would then go missing unseen.
"""

import gc
import os
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from secrets import token_hex
from tempfile import TemporaryDirectory, gettempdir
from typing import Any, Generic, NamedTuple, TypeVar

import polars as pl
from pyspark import RDD

from tailrace.collect.engine import explained
from tailrace.collect.operators.spill import Spool
from tailrace.collect.operators.steps import hash_version
from tailrace.collect.spark.blocks import Parcel, blank_of, pack, unpack
from tailrace.collect.spark.partitioners import Deal, InPlace
from tailrace.collect.spark.shuffles import Shuffle, items_at, shuffle
from tailrace.errors import TailraceError
from tailrace.spark.failures import plain_errors

N = TypeVar("N")
T = TypeVar("T")

_NOTES, _ASIDES, _ROWS = range(3)  # the places of a shuffle; rows have all from the third on


@dataclass
class Made(Generic[N]):
    """A task's result."""

    rows: Spool
    note: N
    asides: Iterable[object] = ()
    """What is neither rows nor small enough for the driver."""


@dataclass(frozen=True)
class Rows:
    """Rows that the executors hold."""

    name: str
    shuffle: Shuffle
    deal: Deal
    size: int
    blank: bytes


class _Receipt(NamedTuple):
    task: int
    note: Any
    size: int
    blank: bytes


def run_stage(source: "RDD[T]", work: Callable[[Iterable[T], Path], Made[N]], deal: Deal) -> tuple[Rows, list[N]]:
    """`work` is given a partition of the source, and a folder. The notes are in the order of the partitions."""
    name = token_hex(8)
    dealt = shuffle(source, partial(_send, work, deal, name, hash_version()), _ROWS + deal.count)
    receipts: list[_Receipt] = sorted(_collected(items_at([dealt], range(_NOTES, _NOTES + 1))))
    rows = Rows(name, dealt, deal, sum(receipt.size for receipt in receipts), receipts[0].blank)
    return rows, [receipt.note for receipt in receipts]


def transform(
    inputs: Sequence[Rows], work: Callable[[list[Spool], Path], Made[N]], deal: Deal | None = None
) -> tuple[Rows, list[N]]:
    """`work` is given each input's spool at one place. Without a deal, its rows stay dealt as the first's were."""
    kept = inputs[0].deal
    rows, notes = run_stage(_parcels(inputs), partial(_on_spools, work, _blanks(inputs)), deal or InPlace(kept.count))
    return replace(rows, deal=deal or kept), notes


def consume(inputs: Sequence[Rows], work: Callable[[list[Spool], Path], N]) -> list[N]:
    """Like `transform`, for work that makes only a note. Of a task that ran twice, one run's note counts."""
    return _collected(_parcels(inputs).mapPartitions(partial(_noted, partial(_on_spools, work, _blanks(inputs)))))


def consume_asides(inputs: Sequence[Rows], work: Callable[[Iterable[Any], Path], N]) -> N:
    """One task is given them all, in no order."""
    asides = [items_at([rows.shuffle], range(_ASIDES, _ASIDES + 1)) for rows in inputs]
    return _collected(asides[0].context.union(asides).coalesce(1).mapPartitions(partial(_noted, work)))[0]


def on_executors(source: "RDD[T]", work: Callable[[T], N]) -> list[N]:
    return _collected(source.map(partial(_explaining, work)))


def _collected(notes: "RDD[N]") -> list[N]:
    with plain_errors():
        return notes.collect()


def _parcels(inputs: Sequence[Rows]) -> "RDD[Parcel]":
    return items_at([rows.shuffle for rows in inputs], range(_ROWS, _ROWS + inputs[0].deal.count))


def _blanks(inputs: Sequence[Rows]) -> dict[str, bytes]:
    return {rows.name: rows.blank for rows in inputs}


# The rest runs on executors.


def _send(
    work: Callable[[Iterable[T], Path], Made[N]],
    deal: Deal,
    name: str,
    hashes: list[int],
    task: int,
    items: Iterable[T],
) -> Iterator[tuple[int, object]]:
    with _scratch() as folder:
        if _own_hashes() != hashes:
            raise TailraceError(f"an executor's Polars ({pl.__version__}) hashes keys unlike the driver's.")
        made, size = work(items, folder), 0
        for places, parcel in pack(made.rows, deal, name, task):
            size += len(parcel.data)
            yield from ((_ROWS + place, parcel) for place in places)
        yield from ((_ASIDES, aside) for aside in made.asides)
        yield _NOTES, _Receipt(task, made.note, size, b"" if task else blank_of(made.rows))


def _on_spools(
    work: Callable[[list[Spool], Path], N], blanks: dict[str, bytes], parcels: Iterable[Parcel], folder: Path
) -> N:
    return work(unpack(parcels, blanks, folder), folder)


def _noted(work: Callable[[Iterable[T], Path], N], items: Iterable[T]) -> list[N]:
    with _scratch() as folder:
        return [work(items, folder)]


def _explaining(work: Callable[[T], N], item: T) -> N:
    with explained():
        return work(item)


@contextmanager
def _scratch() -> Iterator[Path]:
    """On one of Spark's own disks, which it clears even after a kill."""
    gc.freeze()  # PySpark collects after every task, and would go through all that the libraries have loaded
    disk = random.choice(os.environ.get("SPARK_LOCAL_DIRS", gettempdir()).split(","))
    with explained(), TemporaryDirectory(prefix="tailrace-", dir=disk) as folder:
        yield Path(folder)


_own_hashes = cache(hash_version)
