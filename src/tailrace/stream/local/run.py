"""One run without Spark, from its checks to its last commit."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from tailrace.clock import now_ms
from tailrace.errors import Problem, Problems
from tailrace.fs import AnyPath, RemotePath, is_url
from tailrace.stream.engine.driver import prepare, run_driver
from tailrace.stream.engine.pool import WorkerPool
from tailrace.stream.engine.workers.process import workers_for
from tailrace.stream.local.job import StreamCounts, StreamJob, check_files, is_topic, parse_location, remote_files
from tailrace.stream.local.progress import ProgressTracker, SourceOffsets
from tailrace.stream.local.sink import LocalSink, OutputFile, OutputFiles
from tailrace.stream.local.source import STDIN, Input, LocalSource
from tailrace.stream.local.state import lock_state

_NEEDS_SPARK = "needs Spark. Add --master URL; local[*] runs it on this machine."


async def run_locally(job: StreamJob) -> StreamCounts:
    _refuse_what_needs_spark(job)
    paths = _input_paths(job.inputs)
    inputs: list[Input] = [*paths, *([] if job.records is None else [job.records])]
    output, rejects = (Path(target) if isinstance(target, str) else target for target in (job.output, job.rejects))
    async with WorkerPool(job.settings.workers) as pool:
        pool.warm(workers_for(paths, pool.size))
        problems = _check(job, paths, [output, rejects])
        with problems.gathering():
            program = await prepare(job.settings, pool, name=job.name, first_line=job.first_line)
        problems.raise_any()
        with ExitStack() as stack:
            state = stack.enter_context(lock_state(Path(job.state), reset=job.reset_state)) if job.state else None
            tracker = ProgressTracker(state.manifest.progress if state else SourceOffsets(), now_ms())
            sink = LocalSink(OutputFiles(stack, output, rejects), job.log, tracker, state)
            options = replace(job.options, names=program.names)
            may_grow = job.once and not job.final
            source = LocalSource(inputs, options, tracker, program, job.stop, job.final, may_grow, bool(state))
            try:
                summary = await run_driver(program, source, sink, pool, is_durable=bool(state))
                await sink.finish()
                for note in program.notes:
                    job.log(note)
            finally:
                await source.close()
                await sink.wait_for_commit()
    return StreamCounts(sink.written, tracker.progress.rejects, summary.open_windows, sink.counts, source.failures)


def _refuse_what_needs_spark(job: StreamJob) -> None:
    # The messages quote no URL, because a URL may hold a password.
    urls = [target for target in (job.output, job.rejects, job.state) if isinstance(target, str) and is_url(target)]
    problems = Problems(Problem(f"writing to {url.partition(':')[0]}:// {_NEEDS_SPARK}") for url in urls)
    if any(map(is_topic, job.inputs)):
        problems.append(Problem(f"a Kafka topic {_NEEDS_SPARK}"))
    problems.raise_any()


def _input_paths(names: Iterable[str]) -> list[AnyPath]:
    paths: list[AnyPath] = []
    for name in names:
        path = parse_location(name) if is_url(name) else Path(name)
        paths += [file.path for file in remote_files(path)] if isinstance(path, RemotePath) else [path]
    return paths


def _check(job: StreamJob, paths: Sequence[AnyPath], outputs: Sequence[OutputFile]) -> Problems:
    files = [path for path in paths if path != STDIN]
    problems = check_files(job.settings, files, outputs, job.state and Path(job.state))
    if job.once and not job.state:
        problems.append(Problem("--once needs --state DIR, which keeps what is left for the next run."))
    if job.state and any(isinstance(path, RemotePath) for path in files):
        problems.append(Problem("--state cannot keep a place in a remote file. Spark can follow its folder."))
    return problems
