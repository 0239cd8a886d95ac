"""One step on the executors. Each task spools its rows to its own disk, works on them there, and deals the result out.

A task that fails raises, and Spark tries it again. It never reports a failure in its note: Spark may repeat a task
long after the driver has read the notes, and rows would then go missing unseen.
"""

import gc
import io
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
from tailrace.collect.spark.deals import Deal, Everywhere, InPlace, hands
from tailrace.collect.spark.shuffles import Shuffle, items_at, shuffle
from tailrace.collect.steps import hash_version
from tailrace.collect.tasks.spool import SHEET_BYTES, Sheet, Spool, read_spool, shares_of, sliced
from tailrace.errors import TailraceError
from tailrace.spark.failures import plain_errors

N = TypeVar("N")
T = TypeVar("T")

_DEALT_BYTES = 4 * SHEET_BYTES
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
    """A sheet without rows, which tells an empty place their columns."""


class _Parcel(NamedTuple):
    name: str
    order: tuple[int, int]
    rows: int
    data: bytes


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


def _parcels(inputs: Sequence[Rows]) -> "RDD[_Parcel]":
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
        for number, (places, rows, data) in enumerate(_dealt(made.rows, deal, task)):
            size += len(data)
            yield from ((_ROWS + place, _Parcel(name, (task, number), rows, data)) for place in places)
        yield from ((_ASIDES, aside) for aside in made.asides)
        blank = b"" if task else _as_bytes(read_spool(made.rows[:1]).clear())
        yield _NOTES, _Receipt(task, made.note, size, blank)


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


def _on_spools(
    work: Callable[[list[Spool], Path], N], blanks: dict[str, bytes], parcels: Iterable[_Parcel], folder: Path
) -> N:
    def spooled(rows: int, data: bytes) -> Sheet:
        (path := folder / f"{token_hex(8)}.arrow").write_bytes(data)
        return Sheet(path, rows, len(data))

    sheets = sorted((parcel.order, parcel.name, spooled(parcel.rows, parcel.data)) for parcel in parcels)
    spools = [[sheet for _, of, sheet in sheets if of == name] or [spooled(0, blank)] for name, blank in blanks.items()]
    return work(spools, folder)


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
