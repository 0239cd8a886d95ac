"""What an input implements, and how its records reach the journal.

An input does its blocking reads in a generator of `ReadResult`. An `InputWriter` runs the generator in a thread, and
adds each result to the journal on the event loop.
"""

from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, field
from typing import Protocol

from tailrace.processes.threads import SerialExecutor
from tailrace.records.batch import BATCH_BYTES, Batch, Chunk
from tailrace.store.journal import Journal
from tailrace.store.sources import BEHIND as BEHIND
from tailrace.store.sources import CAUGHT_UP as CAUGHT_UP

SUBSYSTEM = "Input"

_RESULT_OVERHEAD_BYTES = 1024  # a result without records has a cost too


class Input(Protocol):
    """A running input. Its bucket opens all inputs, and then runs them."""

    async def open(self) -> None:
        """Load the stored offsets, and register the known sources in `journal.sources`. Never wait for a network."""

    async def run(self, *, once: bool) -> None:
        """Read until cancelled, retrying failures. With `once`, read to the present end or raise `TailraceError`."""


@dataclass
class ReadResult:
    """Records that an input has read, and the offsets to commit in the same transaction."""

    batches: list[Batch | Chunk] = field(default_factory=list)
    offsets: dict[str, bytes | None] = field(default_factory=dict)
    """Entries for the store's metadata. `None` deletes an entry."""
    sources: dict[str, int | None] = field(default_factory=dict)
    """The state of each source after these records: `BEHIND` or `CAUGHT_UP`."""
    ended: set[str] = field(default_factory=set)
    """The sources that will have no more records."""
    warnings: list[str] = field(default_factory=list)


ReadResults = Generator[ReadResult, None, None]


def coalesce(results: Iterable[ReadResult]) -> ReadResults:
    """Merge small results, because each one costs a switch from the thread to the event loop."""
    merged, size = ReadResult(), 0
    for result in results:
        merged.batches += result.batches
        merged.offsets |= result.offsets
        merged.sources |= result.sources
        merged.ended |= result.ended
        merged.warnings += result.warnings
        size += sum(len(batch.data) for batch in result.batches) + _RESULT_OVERHEAD_BYTES
        if size >= BATCH_BYTES:
            yield merged
            merged, size = ReadResult(), 0
    yield merged


class InputWriter:
    """Adds what one input reads to the journal. Each input has its own."""

    def __init__(self, journal: Journal, source_field: str | None) -> None:
        self._journal = journal
        self._source_field = source_field
        self.executor = SerialExecutor()
        """Runs the generator, and any other blocking call that must not overlap with it."""

    async def write(self, results: ReadResults, after_each: Callable[[ReadResult], None] = lambda _: None) -> None:
        try:
            while result := await self.executor.call(lambda: next(results, None)):
                await self._add(result)
                after_each(result)
        except BaseException:
            self.executor.start(results.close)
            raise

    async def _add(self, result: ReadResult) -> None:
        journal = self._journal
        for warning in result.warnings:
            journal.log("WARN", SUBSYSTEM, warning)
        if result.batches or result.offsets:
            await journal.add(result.batches, result.offsets, source_field=self._source_field)
        if result.ended or not result.sources.items() <= journal.sources.items():
            journal.sources.update(result.sources)
            for source in result.ended:
                journal.sources.pop(source, None)
            journal.notify()
