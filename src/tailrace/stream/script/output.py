"""What a kernel call returns, and how the script's errors become rejects."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from tailrace.records.batch import MAX_REJECT_TEXT, Batch, Reject
from tailrace.records.episodes import EpisodeChange


class Lines(NamedTuple):
    """JSON lines that belong to one day."""

    day: str | None
    """`YYYY-MM-DD`, or `None` if the output is not partitioned by day."""
    data: bytes
    records: int


class KernelOutput(msgspec.Struct):
    records: list[Lines] = []
    results: list[Lines] = []
    rejects: list[Reject] = []
    faults: list[tuple[int, str]] = []
    """(index in the batch, cause) for each record that failed. The caller adds the text, which `fold` never sees."""
    log: list[str] = []
    counts: dict[str, int] = {}
    mapped: bytes = b""
    """The serialised entries that `Kernel.map` produces and `Kernel.fold` consumes."""
    episodes: list[EpisodeChange] = []
    """Reported only if the output is partitioned by day."""
    passed_checks: int = 0
    """How many checks of a key ran without an error. Each of the others is a reject with no line."""

    def followed_by(self, later: "KernelOutput") -> "KernelOutput":
        return KernelOutput(
            self.records + later.records,
            self.results + later.results,
            self.rejects + later.rejects,
            self.faults + later.faults,
            self.log + later.log,
            {name: self.counts.get(name, 0) + later.counts.get(name, 0) for name in self.counts | later.counts},
            episodes=self.episodes + later.episodes,
            passed_checks=self.passed_checks + later.passed_checks,
        )


def rejects_of(faults: list[tuple[int, str]], batch: Batch) -> list[Reject]:
    texts = batch.data.split(b"\n")
    return [
        Reject(cause, batch.source, batch.lines[index], texts[index][:MAX_REJECT_TEXT].decode(errors="replace"))
        for index, cause in faults
    ]


def rejects_among(faults: list[tuple[int, str]], parts: Sequence[Batch]) -> list[Reject]:
    """The rejects of several batches that were joined into one, each with its own source and line, in order."""
    rejects, start = [], 0
    for part in parts:
        own = [(index - start, cause) for index, cause in faults if start <= index < start + part.count]
        rejects += sorted(part.rejects + (rejects_of(own, part) if own else []), key=lambda reject: reject.line or 0)
        start += part.count
    return rejects
