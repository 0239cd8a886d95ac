"""What passes from stage to stage. A row is a whole piece of input, or a page of output, and never a record."""

import os
import pickle
from collections.abc import Iterable, Iterator
from tempfile import SpooledTemporaryFile
from typing import Any, NamedTuple, Self

import msgspec
import pyarrow

from tailrace.errors import TailraceError
from tailrace.records.batch import Batch, Reject
from tailrace.stream.script.output import KernelOutput
from tailrace.stream.spark.splits import Stretch

PAGE_BYTES = 1 << 20
_SPOOL_BYTES = 64 << 20

FIRST, LAST = "", "~"
"""The units that stand before and after those of the input."""


class Parcel(NamedTuple):
    """The first three fields give the order in which one kernel would have done the work."""

    unit: str
    """A stretch of a file, or a partition of a topic."""
    piece: int
    page: int
    slot: int
    """Stands for a key group; see `stages.slots_for`."""
    source: str
    body: bytes
    """A `Report`."""


COLUMNS = "unit string, piece long, page long, slot long, source string, body binary"
_SCHEMA = pyarrow.schema(zip(Parcel._fields, ("string", "int64", "int64", "int64", "string", "binary"), strict=True))


class Report(msgspec.Struct):
    """What has come of a piece so far."""

    mapped: bytes = b""
    output: bytes = b""
    written: int = 0
    """The records in the output, or in the draft."""
    draft: str | None = None
    """The file to which a task wrote its unit's output."""
    faults: list[tuple[int, str]] = []
    origin: Stretch | Batch | None = None
    """Where to find the text of a record that `faults` names."""
    rejects: list[Reject] = []
    line_shift: int = 0
    """What a stretch that ends here adds to the line numbers of the rest of its file."""
    ends_file: bool = False
    """Whether the last of a file's several stretches ends here."""
    open_windows: int = 0
    log: list[str] = []
    counts: dict[str, int] = {}
    failures: list[str] = []
    """Why some input was not read to its end."""
    error: TailraceError | None = None
    """Why the run must stop."""

    @classmethod
    def of(cls, outcome: KernelOutput) -> Self:
        """All but the output."""
        return cls(faults=outcome.faults, rejects=outcome.rejects, log=outcome.log, counts=outcome.counts)

    @classmethod
    def unpack(cls, body: bytes) -> "Report":
        report: Report = pickle.loads(body)
        return report

    def pack(self) -> bytes:
        return pickle.dumps(self, pickle.HIGHEST_PROTOCOL)

    def take_on(self, other: "Report") -> None:
        """Add what another key group has to say of the same piece, but for its output."""
        self.faults += other.faults
        self.rejects += other.rejects
        self.log += other.log
        self.failures += other.failures
        self.counts |= {name: self.counts.get(name, 0) + count for name, count in other.counts.items()}
        self.origin = self.origin or other.origin
        self.ends_file |= other.ends_file
        self.open_windows = max(self.open_windows, other.open_windows)
        self.line_shift += other.line_shift
        self.error = self.error or other.error


def stopping_parcel(error: TailraceError, slot: int) -> Parcel:
    """Raised in a task, an error would lose its exit status, and Spark would repeat the task to no purpose."""
    return Parcel(FIRST, 0, 0, slot, "", Report(error=error).pack())


def from_arrow(batches: Iterable[Any]) -> Iterator[Parcel]:
    for batch in batches:
        yield from map(Parcel, *(column.to_pylist() for column in batch.columns))


def to_arrow(parcels: Iterable[Parcel]) -> Iterator[Any]:
    for some in in_bundles(parcels):
        yield pyarrow.record_batch(list(zip(*some, strict=True)), schema=_SCHEMA)


def in_bundles(parcels: Iterable[Parcel]) -> Iterator[list[Parcel]]:
    bundle, size = [], 0
    for parcel in parcels:
        bundle.append(parcel)
        if (size := size + len(parcel.body)) >= PAGE_BYTES:
            yield bundle
            bundle, size = [], 0
    if bundle:
        yield bundle


class Spool:
    """A task's parcels in their order, with the bodies on disk. Spark cannot sort what a stream's task is given."""

    def __init__(self, parcels: Iterable[Parcel]) -> None:
        folder = os.environ.get("SPARK_LOCAL_DIRS", "").partition(",")[0]
        self._file = SpooledTemporaryFile(_SPOOL_BYTES, dir=folder or None)  # noqa: SIM115
        self._places = {
            parcel._replace(body=b""): (self._file.tell(), self._file.write(parcel.body)) for parcel in parcels
        }
        self.labels = sorted(self._places)
        """The parcels without their bodies."""

    def report(self, label: Parcel) -> Report:
        start, size = self._places[label]
        self._file.seek(start)
        return Report.unpack(self._file.read(size))

    def close(self) -> None:
        self._file.close()
