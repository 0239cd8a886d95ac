"""All the buckets of one process: checking them before any starts, running them, and the signals that stop them."""

import asyncio
import resource
import signal
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager, nullcontext, suppress
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from tailrace.bucket.load import Bucket
from tailrace.clock import iso_time, now_ms
from tailrace.errors import InvalidInput, Problem, Problems, TailraceError
from tailrace.harvest.drop_folder import poll_drop_folders
from tailrace.pipeline.alerts import ending_all_alerts, reconcile_alerts
from tailrace.pipeline.bucket import BucketRun
from tailrace.pipeline.options import RunOptions, RunReport
from tailrace.pipeline.processing import OPEN_WINDOWS_KEY, needs_workers, prepare_script
from tailrace.pipeline.source import SOURCES_KEY
from tailrace.store.index import DiskFull, store_errors
from tailrace.store.journal import FULL_DISK_RETRY_S, STREAM_POSITION
from tailrace.store.log import LogEntry
from tailrace.store.names import bucket_folder
from tailrace.store.writer import Store
from tailrace.stream.engine.driver import Program
from tailrace.stream.engine.pool import WorkerPool

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_FILES_PER_BUCKET = 16


async def supervise(buckets: Sequence[Bucket], options: RunOptions) -> list[RunReport]:
    async with open_runs(buckets, options) as runs:
        return await run_all(runs, options)


@asynccontextmanager
async def open_runs(
    buckets: Sequence[Bucket], options: RunOptions, home: Path | None = None
) -> AsyncIterator[list[BucketRun]]:
    """Compile the scripts, lock the stores and restore the states. Any problem is raised before a bucket runs."""
    _check_names_and_cycles(buckets)
    raise_open_file_limit(len(buckets))
    async with WorkerPool() as pool:
        with ExitStack() as stores:
            programs = await prepare_scripts(buckets, pool)
            runs = []
            for bucket, program in zip(buckets, programs, strict=True):
                runs.append(run := await _open_when_disk_has_space(bucket, program, home, pool, options))
                stores.callback(run.journal.store.close)
            yield runs


async def _open_when_disk_has_space(
    bucket: Bucket, program: Program | None, home: Path | None, pool: WorkerPool, options: RunOptions
) -> BucketRun:
    """Retry while the disk is full. With `once`, fail instead: no lock is held yet, so cron's runs would pile up."""
    has_warned = False
    while True:
        try:
            with store_errors(bucket_folder(bucket.name, home)):
                return await open_run(bucket, program, Store(bucket.name, home), pool, options)
        except DiskFull as error:
            if options.once:
                raise
            if not has_warned:
                warning = f"{error} The bucket starts when there is room."
                options.echo(bucket.name, LogEntry(iso_time(now_ms()), "WARN", "Store", warning))
            has_warned = True
            await asyncio.sleep(FULL_DISK_RETRY_S)


async def open_run(
    bucket: Bucket, program: Program | None, store: Store, pool: WorkerPool, options: RunOptions
) -> BucketRun:
    """Raises `InvalidInput` if the saved state does not fit the bucket. On any failure the store is closed."""
    try:
        if options.reset_state:
            drop_state(store)
        stream = bucket.settings.stream
        reconcile_alerts(store, stream.alerts if stream else None, has_map=bool(program and program.has_map))
        leftover = program is None and _has_backlog(store)  # raw input from when the bucket had a script
        run = BucketRun(bucket, await prepare_script(bucket, pool) if leftover else program, store, pool, options)
        if run.processor:
            await run.processor.check_state(pool)
    except BaseException:
        store.close()
        raise
    store.close_index()
    return run


def drop_state(store: Store) -> None:
    change = ending_all_alerts(store)
    change.metadata |= {SOURCES_KEY: None, OPEN_WINDOWS_KEY: None}
    change.drops_checkpoints = True
    store.commit(change)


async def prepare_scripts(buckets: Sequence[Bucket], pool: WorkerPool) -> list[Program | None]:
    problems, programs = Problems(), []
    for bucket in buckets:
        with problems.gathering():
            programs.append(await prepare_script(bucket, pool) if needs_workers(bucket) else None)
    problems.raise_any()
    return programs


async def run_all(runs: Sequence[BucketRun], options: RunOptions) -> list[RunReport]:
    tasks: dict[str, asyncio.Task[RunReport]] = {}

    async def run_after_upstream(run: BucketRun) -> RunReport:
        # With `once`, a bucket must also read what its upstream buckets add during this run.
        upstream = [tasks[name] for name in run.bucket.settings.upstream_buckets if name in tasks]
        if options.once and upstream:
            await asyncio.wait(upstream)
        return await run.run()

    def stop() -> None:
        """The first signal stops the buckets in order. A second signal kills the scripts and waits for nothing."""
        for run in runs:
            if run.stopping.is_set() and not options.trial:
                tasks[run.bucket.name].cancel()
            run.stopping.set()

    async with asyncio.TaskGroup() as group:
        tasks |= {run.bucket.name: group.create_task(run_after_upstream(run)) for run in runs}
        watching = group.create_task(poll_drop_folders(lambda: [run.drop_folder for run in runs]))
        with nullcontext() if options.is_served else on_stop_signals(stop):
            await asyncio.wait(tasks.values())
        watching.cancel()
    if any(task.cancelled() for task in tasks.values()):
        raise TailraceError("Stopped at once. What was committed is safe, and the next run goes on from there.")
    return [task.result() for task in tasks.values()]


def _check_names_and_cycles(buckets: Sequence[Bucket]) -> None:
    paths: dict[str, Path] = {}
    for bucket in buckets:
        if bucket.name in paths:
            raise InvalidInput(Problem(f"{bucket.name} is the name of {paths[bucket.name]} too.", str(bucket.path)))
        paths[bucket.name] = bucket.path
    check_no_cycle(buckets)


def check_no_cycle(buckets: Sequence[Bucket]) -> None:
    try:
        TopologicalSorter({bucket.name: bucket.settings.upstream_buckets for bucket in buckets}).prepare()
    except CycleError as error:
        raise InvalidInput(f"these buckets would feed each other forever: {' → '.join(error.args[1])}.") from None


def _has_backlog(store: Store) -> bool:
    with store.view() as view:
        return int(view.metadata_value(STREAM_POSITION) or 0) < view.counters().get("raw", 0)


def raise_open_file_limit(buckets: int, spare: int = 1024) -> None:
    wanted = buckets * _FILES_PER_BUCKET + spare
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):  # macOS refuses more than its own ceiling, whatever `hard` says
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))


@contextmanager
def on_stop_signals(stop: Callable[[], None]) -> Iterator[None]:
    """Call `stop` on a stop signal, if this is the main thread. An ignored signal (nohup) stays ignored."""
    loop = asyncio.get_running_loop()
    is_main = threading.current_thread() is threading.main_thread()
    before = {
        number: handler
        for number in _STOP_SIGNALS
        if is_main and (handler := signal.getsignal(number)) != signal.SIG_IGN
    }
    for number in before:
        loop.add_signal_handler(number, stop)
    try:
        yield
    finally:
        for number, handler in before.items():
            loop.remove_signal_handler(number)
            signal.signal(number, handler)
