"""Runs a script on a bucket's recent input, starting with no state. Nothing is stored or sent."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import msgspec

from tailrace.clock import now_ms
from tailrace.errors import InvalidInput
from tailrace.records.batch import Batch
from tailrace.service.access import Caller
from tailrace.service.buckets.admission import BucketVersion
from tailrace.service.buckets.stored import has_had_script, is_stored
from tailrace.service.buckets.visibility import Visibility
from tailrace.store.extents import batch_of, read_intact
from tailrace.store.names import Address
from tailrace.store.reading import open_view
from tailrace.stream.engine.driver import DayPartitioning, prepare, run_driver
from tailrace.stream.engine.events import Checkpoint, EndOfInput, Event, OutputBatch, RecordsArrived
from tailrace.stream.engine.pool import WorkerPool
from tailrace.stream.settings import StreamSettings

TIME_LIMIT_S = 20
_MAX_LINES_SHOWN = 200
_MAX_LINE_BYTES = 10_000


@dataclass
class PlaygroundResult:
    """The counts, and the first entries of each list. Records are JSON text, so that no number loses a digit."""

    read: int = 0
    gave: int = 0
    rejected: int = 0
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    """Results if the script has a `map`, else records."""
    rejects: list[dict[str, str | int | None]] = field(default_factory=list)
    log: list[str] = field(default_factory=list)


async def run_playground(version: BucketVersion, script: str, count: int, caller: Caller) -> PlaygroundResult:
    """Use the bucket's windows, alerts, params and tables. The caller must be one who may read its raw input."""
    name = version.bucket.name
    Visibility(caller, version, await asyncio.to_thread(has_had_script, name)).check(Address(name, "raw"))
    settings = replace(version.bucket.settings.stream or StreamSettings(), script=script, script_file=None)
    arrivals = await asyncio.to_thread(_recent_input, name, count)
    try:
        # A pool of its own, or an endless loop would take a worker from the running buckets.
        async with WorkerPool(1) as pool, asyncio.timeout(TIME_LIMIT_S):
            program = await prepare(settings, pool, name="script")
            adapter = _SourceAndSink(arrivals, shows_results=program.has_map)
            await run_driver(program, adapter, adapter, pool, partitioning=DayPartitioning(None))
    except TimeoutError:
        raise InvalidInput(f"the script was stopped after {TIME_LIMIT_S} s. Try it on fewer records.") from None
    return adapter.result


def _recent_input(name: str, count: int) -> list[tuple[Batch, int]]:
    if not is_stored(name):
        return []
    with open_view(name) as view:
        position = max(view.counters().get("raw", 0) - count, 0)
        extents = view.after("raw", position, count)
    return [
        (
            Batch(each.source, data, batch_of([each], lambda _: None).lines[max(position - each.first, 0) :]),
            each.arrival_ms,
        )
        for each, data in read_intact(extents, lambda _: None, position)
    ]


class _SourceAndSink:
    """Feeds the driver loop from a list, and collects its output."""

    def __init__(self, arrivals: list[tuple[Batch, int]], *, shows_results: bool) -> None:
        self.result = PlaygroundResult(read=sum(batch.count for batch, _ in arrivals))
        self._shows_results = shows_results
        events: list[Event] = [RecordsArrived(batch, at, number) for number, (batch, at) in enumerate(arrivals, 1)]
        self._events = iter([*events, EndOfInput(now_ms(), close_windows=True)])
        for batch, _ in arrivals:
            _keep_first(self.result.inputs, batch.data)

    async def next(self) -> Event | None:
        return next(self._events, None)

    async def restore(self) -> Sequence[bytes]:
        return []

    async def write(self, output: OutputBatch) -> None:
        result = self.result
        for _, data, count in output.results if self._shows_results else output.records:
            result.gave += count
            _keep_first(result.outputs, data)
        result.rejected += len(output.rejects)
        result.rejects += map(msgspec.structs.asdict, output.rejects[: _MAX_LINES_SHOWN - len(result.rejects)])
        result.log += output.log[: _MAX_LINES_SHOWN - len(result.log)]

    async def commit(self, position: int | None, checkpoint: Checkpoint | None) -> None:
        pass


def _keep_first(shown: list[str], data: bytes) -> None:
    lines = data.split(b"\n", _MAX_LINES_SHOWN - len(shown))[:-1]
    shown += (line[:_MAX_LINE_BYTES].decode(errors="replace") for line in lines)
