"""What comes of a call to the kernel."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from tailrace.records.batch import MAX_REJECT_TEXT, Batch, Reject


class Lines(NamedTuple):
    """JSON lines that belong to one day."""

    day: str | None
    """`YYYY-MM-DD`; `None` when the lines were not to be filed by day."""
    data: bytes
    records: int


class KernelOutput(msgspec.Struct):
    records: list[Lines] = []
    results: list[Lines] = []
    rejects: list[Reject] = []
    faults: list[tuple[int, str]] = []
    """The index and the cause of each record that the script failed on. `fold` never sees a record's text."""
    log: list[str] = []
    counts: dict[str, int] = {}
    mapped: bytes = b""
    """What `map` gives for `fold`."""

    def followed_by(self, later: "KernelOutput") -> "KernelOutput":
        return KernelOutput(
            self.records + later.records,
            self.results + later.results,
            self.rejects + later.rejects,
            self.faults + later.faults,
            self.log + later.log,
            {name: self.counts.get(name, 0) + later.counts.get(name, 0) for name in self.counts | later.counts},
        )


def rejects_of(faults: list[tuple[int, str]], batch: Batch) -> list[Reject]:
    texts = batch.data.split(b"\n")
    return [
        Reject(cause, batch.source, batch.lines[index], texts[index][:MAX_REJECT_TEXT].decode(errors="replace"))
        for index, cause in faults
    ]


def rejects_among(faults: list[tuple[int, str]], parts: Sequence[Batch]) -> list[Reject]:
    """All the rejects of some batches that the script saw as one, in their order."""
    rejects, start = [], 0
    for part in parts:
        own = [(index - start, cause) for index, cause in faults if start <= index < start + part.count]
        rejects += sorted(part.rejects + (rejects_of(own, part) if own else []), key=lambda bad: bad.line or 0)
        start += part.count
    return rejects
