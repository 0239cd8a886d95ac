"""An input reads in a thread, as a generator of steps. Only this module touches the journal for it."""

from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, field

from tailrace.processes.threads import SerialExecutor
from tailrace.records.batch import BATCH_BYTES, Batch, Chunk
from tailrace.store.journal import Journal

SUBSYSTEM = "Input"
BEHIND = 0
"""In `Journal.sources`: the source has records that are not added yet."""
CAUGHT_UP = None

_LEAST_STEP_BYTES = 1024  # steps without records are not free either


@dataclass
class Step:
    """Records, with the positions that are committed with them."""

    pieces: list[Batch | Chunk] = field(default_factory=list)
    marks: dict[str, bytes | None] = field(default_factory=dict)
    sources: dict[str, int | None] = field(default_factory=dict)
    """How sources stand once the records are added."""
    ended: set[str] = field(default_factory=set)
    """The sources that are gone for good."""
    warnings: list[str] = field(default_factory=list)


Steps = Generator[Step, None, None]


def gathered(steps: Iterable[Step]) -> Steps:
    """Join small steps, since each costs a trip from the thread to the supervisor."""
    joined, size = Step(), 0
    for step in steps:
        joined.pieces += step.pieces
        joined.marks |= step.marks
        joined.sources |= step.sources
        joined.ended |= step.ended
        joined.warnings += step.warnings
        size += sum(len(piece.data) for piece in step.pieces) + _LEAST_STEP_BYTES
        if size >= BATCH_BYTES:
            yield joined
            joined, size = Step(), 0
    yield joined


class Intake:
    def __init__(self, journal: Journal, source_field: str | None) -> None:
        self._journal = journal
        self._source_field = source_field
        self.lane = SerialExecutor()

    async def take(self, steps: Steps, after_each: Callable[[Step], None] = lambda _: None) -> None:
        try:
            while step := await self.lane.call(lambda: next(steps, None)):
                await self._add(step)
                after_each(step)
        except BaseException:
            self.lane.start(steps.close)
            raise

    async def _add(self, step: Step) -> None:
        journal = self._journal
        for warning in step.warnings:
            journal.log("WARN", SUBSYSTEM, warning)
        if step.pieces or step.marks:
            await journal.add(step.pieces, step.marks, source_field=self._source_field)
        if step.ended or not step.sources.items() <= journal.sources.items():
            journal.sources.update(step.sources)
            for source in step.ended:
                journal.sources.pop(source, None)
            journal.notify()
