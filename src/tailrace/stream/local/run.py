"""One run of a filter, from its checks to its last commit."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from tailrace.clock import now_ms
from tailrace.config.document import missing_file
from tailrace.errors import Problem, Problems
from tailrace.fs import RemotePath, real_path
from tailrace.records.reader import ReadOptions
from tailrace.stream.engine.driver import prepare, run_driver
from tailrace.stream.engine.pool import WorkerPool
from tailrace.stream.engine.workers.process import workers_for
from tailrace.stream.local.progress import SourceOffsets, Tracker
from tailrace.stream.local.sink import LocalSink, OutputFile
from tailrace.stream.local.source import STDIN, Input, LocalSource
from tailrace.stream.local.state import StateFolder
from tailrace.stream.settings import StreamSettings


@dataclass(frozen=True, kw_only=True)
class StreamJob:
    """What a run is asked to do, on either engine, apart from where it reads and writes."""

    settings: StreamSettings
    name: str = "script"
    """What messages call an inline script."""
    first_line: int = 1
    options: ReadOptions = field(default_factory=ReadOptions)
    log: Callable[[str], None]
    reset_state: bool = False
    final: bool = False
    once: bool = False


@dataclass(frozen=True, kw_only=True)
class Filter(StreamJob):
    inputs: Sequence[Input]
    output: OutputFile
    rejects: OutputFile
    state: Path | None = None


@dataclass(frozen=True)
class StreamCounts:
    written: int
    rejected: int
    open_windows: int
    counts: dict[str, int]
    failures: list[str]
    """Why some input was not read to its end."""


async def run_filter(job: Filter, stop: asyncio.Event) -> StreamCounts:
    async with WorkerPool(job.settings.workers) as pool:
        pool.warm(workers_for(job.inputs, pool.size))
        problems = check_files(job)
        with problems.gathering():
            program = await prepare(job.settings, pool, name=job.name, first_line=job.first_line)
        problems.raise_any()
        with ExitStack() as stack:
            state = stack.enter_context(closing(StateFolder(job.state, reset=job.reset_state))) if job.state else None
            tracker = Tracker(state.manifest.progress if state else SourceOffsets(), now_ms())
            sink = LocalSink(stack, (job.output, job.rejects), job.log, tracker, state)
            options = replace(job.options, names=program.names)
            is_rerun = bool(tracker.progress.files or tracker.progress.rotated)
            may_grow = job.once and not job.final
            feed = LocalSource(job.inputs, options, tracker, program, stop, job.final, may_grow, is_rerun, bool(state))
            try:
                summary = await run_driver(program, feed, sink, pool, filing=None, is_durable=bool(state))
                await sink.finish()
                for note in program.notes:
                    job.log(note)
            finally:
                await feed.close()
                await sink.settle()
    return StreamCounts(sink.written, tracker.progress.rejects, summary.open_windows, dict(sink.counts), feed.failures)


def check_files(job: Filter) -> Problems:
    problems = Problems()
    paths = [source for source in job.inputs if isinstance(source, Path) and source != STDIN]
    problems += (Problem(missing_file(path), str(path)) for path in paths if path.is_dir() or not path.exists())
    if job.once and not job.state:
        problems.append(Problem("--once needs --state DIR, which keeps what is left for the next run."))
    if job.state and job.state.is_file():
        problems.append(Problem("is a file, and --state takes a folder.", str(job.state)))
    remote = [source for source in job.inputs if isinstance(source, RemotePath)]
    if remote and job.state:
        problems.append(Problem("--state cannot keep a place in a remote file. Spark can follow its folder."))
    named = Counter(real_path(path) for some in (paths, remote) for path in some)
    repeated = (name for name, count in named.items() if count > 1)
    problems += (Problem("is named twice, so its records would count twice.", name) for name in repeated)
    tables = [table.path for table in job.settings.tables.values()]
    taken = [path for path in (*paths, *tables, job.settings.script_file) if path and path.is_file()]
    targets = [target for target in (job.output, job.rejects) if isinstance(target, Path)]
    for target in targets:
        if target.is_file() and any(map(target.samefile, taken)):
            problems.append(Problem("is an input too, and writing to it would destroy it.", str(target)))
    if len(targets) == 2 and targets[0].resolve() == targets[1].resolve() and not targets[0].is_char_device():
        problems.append(Problem("cannot take both the output and the rejects.", str(targets[0])))
    return problems
