"""What a bucket's store says about its backlog and its failures, whether or not the bucket runs."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Self

from tailrace.pipeline.bucket import BucketRun
from tailrace.pipeline.health import Failure, saved_failures
from tailrace.service.buckets.admission import BucketVersion
from tailrace.store.change import STREAM_POSITION
from tailrace.store.names import Stream
from tailrace.store.reading import is_stored, open_view


@dataclass(frozen=True)
class StoreSummary:
    counters: Counter[str] = field(default_factory=Counter)
    positions: Counter[str] = field(default_factory=Counter)
    """How far the stream script and each output have got, by metadata key."""
    failures: list[Failure] = field(default_factory=list)

    @classmethod
    def of_run(cls, run: BucketRun) -> Self:
        counters, positions = run.journal.counters, run.journal.positions.copy()
        positions[STREAM_POSITION] = counters["raw"] - run.backlog  # without a script, the journal tracks none
        return cls(counters, positions, run.health.failures)

    @classmethod
    def read(cls, name: str) -> Self:
        """This blocks."""
        if not is_stored(name):
            return cls()
        with open_view(name) as view:
            entries = view.metadata(STREAM_POSITION) | view.metadata("output/")
            positions = Counter({key: int(value) for key, value in entries.items() if value.isdigit()})
            return cls(Counter(view.counters()), positions, saved_failures(view))

    @property
    def lag(self) -> int:
        """The number of raw records that the stream script has not processed yet."""
        return max(self.counters["raw"] - self.positions[STREAM_POSITION], 0)

    def undelivered(self, version: BucketVersion) -> int:
        """The number of records that the slowest of a version's outputs has not sent yet."""
        stream: Stream = "results" if version.program and version.program.has_map else "records"
        offsets = (self.positions[output.offset_key(stream)] for output in version.bucket.settings.outputs)
        return max((self.counters[stream] - offset for offset in offsets), default=0)
