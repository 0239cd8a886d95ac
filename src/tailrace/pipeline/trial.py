"""A trial runs a bucket for real, but on a temporary store and without its outputs."""

import asyncio
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from operator import methodcaller
from pathlib import Path

import msgspec

from tailrace.bucket.load import Bucket
from tailrace.config.home import tailrace_home
from tailrace.harvest.environment import TrialLimits
from tailrace.pipeline.bucket import BucketRun
from tailrace.pipeline.options import RunOptions
from tailrace.pipeline.supervisor import open_runs, run_all
from tailrace.records.batch import Reject
from tailrace.store.log import LogEntry
from tailrace.store.names import Stream

_REJECTS_SHOWN = 20


@dataclass(frozen=True)
class TrialReport:
    lines: list[bytes] = field(default_factory=list)
    """The first results if the script has a `map`, else the first records, as JSON."""
    rejects: list[Reject] = field(default_factory=list)
    """The first few rejects."""
    failures: list[str] = field(default_factory=list)


async def run_trial(
    bucket: Bucket, trial: TrialLimits, echo: Callable[[str, LogEntry], None], *, is_served: bool = False
) -> TrialReport:
    options = RunOptions(once=True, final=True, trial=trial, is_served=is_served, echo=echo)
    bucket = replace(bucket, settings=replace(bucket.settings, retention=None))
    parent = tailrace_home() if is_served else None  # no grant covers it, so other callers cannot read it
    with tempfile.TemporaryDirectory(prefix="tailrace-test-", dir=parent) as scratch:
        async with open_runs([bucket], options, Path(scratch)) as [run]:
            limit = asyncio.create_task(_stop_at_limit(run, trial))
            [report] = await run_all([run], options)
            limit.cancel()
            rejects = await _head(run, "rejects", _REJECTS_SHOWN)
            return TrialReport(
                await _head(run, run.output_stream, trial.num_objects),
                [msgspec.json.decode(line, type=Reject) for line in rejects],
                report.failures,
            )


async def _stop_at_limit(run: BucketRun, trial: TrialLimits) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(trial.max_runtime.total_seconds()):
            await run.journal.until(lambda: run.journal.counters[run.output_stream] >= trial.num_objects)
    run.stopping.set()


async def _head(run: BucketRun, stream: Stream, count: int) -> list[bytes]:
    lines: list[bytes] = []
    for extent in await run.journal.read(methodcaller("after", stream, 0, count)):
        if len(lines) < count:
            lines += extent.read().split(b"\n")[:-1]
    return lines[:count]
