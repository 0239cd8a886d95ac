"""One run on Spark, from its checks to its counts."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import replace

import msgspec
import pyspark
from packaging.version import Version

from tailrace.errors import InvalidInput, Problem, Problems
from tailrace.fs import real_path
from tailrace.spark.session import Spark, open_spark
from tailrace.spark.storage import storage_needs
from tailrace.spark.target import SparkTarget
from tailrace.stream.engine.driver import Program, prepare
from tailrace.stream.engine.pool import WorkerPool
from tailrace.stream.episodes import alerts_for_reset
from tailrace.stream.local.job import StreamCounts, StreamJob
from tailrace.stream.local.state import OR_RESET
from tailrace.stream.spark.job import JobLocations, resolve_locations
from tailrace.stream.spark.kafka import FollowedTopic, with_kafka_source
from tailrace.stream.spark.key_groups import single_group_reason
from tailrace.stream.spark.outputs import BatchWriter
from tailrace.stream.spark.plan import batch_plan, choose_shuffle_keys, fetch_in_order
from tailrace.stream.spark.stages import KeyGroupState
from tailrace.stream.spark.state import Ledger, SparkStateFolder, open_state_folder
from tailrace.stream.spark.streaming import StreamingRun
from tailrace.stream.spark.task_kernel import TaskSetup

_LIBRARIES = ["mini-racer", "msgspec", "psutil", "pyarrow", "pandas", "xopen", "isal", "zlib-ng"]
_TASK_OVERHEAD_MEGABYTES = 512
"""What a task needs beside its sandbox and the JVM's heap."""
_MIN_SPARK_FOR_STATE = Version("4.1")
"""In 4.0, applyInPandasWithState fails as it reads the state."""
_MAX_DEFAULT_GROUPS = 16
"""Each group reads the time of every record, so many more would cost more than they gain."""


def run_on_spark(job: StreamJob, target: SparkTarget) -> StreamCounts:
    problems = Problems()
    with problems.gathering():
        locations = resolve_locations(job)
    with problems.gathering(), ThreadPoolExecutor(1) as thread:  # the caller may be running an event loop
        program = thread.submit(asyncio.run, _prepare(job)).result()
    problems.raise_any()
    source, state_path, version = locations.source, locations.state, Version(pyspark.__version__)
    if state_path and program.has_map and version < _MIN_SPARK_FOR_STATE:
        raise InvalidInput(f"keyed state needs Spark {_MIN_SPARK_FOR_STATE} or later, and PySpark is {version}.")
    single_reason = single_group_reason(program.script) if program.has_map else None
    with ExitStack() as stack:
        state = stack.enter_context(open_state_folder(state_path, reset=job.reset_state)) if state_path else None
        ledger = state.read_ledger() if state else None
        if ledger:
            _check_ledger(job, ledger, locations, program, single_reason)
        writer = BatchWriter(stack, locations, job.log)
        for note in program.notes:
            job.log(note)
        if single_reason:
            job.log(f"{program.script.name} keeps all keys in one task, because {single_reason}.")
        spark = stack.enter_context(_open_spark(job, target, locations))
        shuffle_keys = ledger.shuffle_keys if ledger else _new_shuffle_keys(spark, program, single_reason)
        script = msgspec.structs.replace(program.script, key_groups=len(shuffle_keys) or None)
        task = TaskSetup(replace(program, script=script), replace(job.options, names=program.names), shuffle_keys)
        if isinstance(source, list):
            with closing(fetch_in_order(batch_plan(spark, task, source, writer.staging))) as payloads:
                writer.write(payloads, batch=0)
            if writer.parts and not writer.totals.failures:
                writer.parts.write_success_marker()
        elif state:
            reset_alerts = _alerts_for_reset(spark, state, job.log) if job.reset_state else []
            if job.reset_state:
                state.clear()
            writer.resume(ledger or Ledger(_source_identity(locations), shuffle_keys), state)
            writer.write_reset_alerts(reset_alerts)
            StreamingRun(spark, task, source, state, writer).run(job.stop, once=job.once, final=job.final)
    return writer.totals


async def _prepare(job: StreamJob) -> Program:
    async with WorkerPool(1) as pool:
        program = await prepare(job.settings, pool, name=job.name, first_line=job.first_line)
    if reason := program.script.traits.single_worker_reason:
        message = f"the script needs a single worker, because {reason}. Change that, or run it without Spark."
        raise InvalidInput(Problem(message, program.script.name))
    return program


def _open_spark(job: StreamJob, target: SparkTarget, locations: JobLocations) -> AbstractContextManager[Spark]:
    target = with_kafka_source(target) if isinstance(locations.source, FollowedTopic) else target
    storage = storage_needs(locations.executor_paths, target)
    return open_spark(
        target,
        f"tailrace stream {job.name}",
        [*_LIBRARIES, *storage.libraries],
        task_megabytes=(job.settings.memory_limit >> 20) + _TASK_OVERHEAD_MEGABYTES,
        environment=storage.environment,
    )


def _alerts_for_reset(spark: Spark, state: SparkStateFolder, log: Callable[[str], None]) -> list[bytes]:
    """Read each key group's last committed state from Spark's checkpoint, and resolve its open alerts."""
    if not (state.folder / "checkpoint" / "state").exists():
        return []
    try:
        rows = spark.session.read.format("statestore").load(state.url("checkpoint")).select("value.groupState.state")
        groups = (KeyGroupState.deserialize(row.state) for row in rows.toLocalIterator())
        return [line for group in groups for line in alerts_for_reset(group.checkpoints)]
    except Exception as error:  # a reset is also the remedy for a checkpoint that Spark cannot read
        cause = str(error).partition("\n")[0]
        log(f"The old state cannot be read, so any alerts that were open in it get no resolved: {cause}")
        return []


def _new_shuffle_keys(spark: Spark, program: Program, single_reason: str | None) -> list[int]:
    if not program.has_map:
        return []
    default = min(spark.context.defaultParallelism, _MAX_DEFAULT_GROUPS)
    return choose_shuffle_keys(spark.session, 1 if single_reason else program.script.settings.workers or default)


def _source_identity(locations: JobLocations) -> str:
    """What a state is tied to. A topic's brokers are left out, because they may change."""
    source = locations.source
    return f"the topic {source.name}" if isinstance(source, FollowedTopic) else real_path(locations.executor_paths[0])


def _check_ledger(
    job: StreamJob, ledger: Ledger, locations: JobLocations, program: Program, single_reason: str | None
) -> None:
    """Refuse a state that was made for another input, another kind of script or another number of key groups."""
    groups, wanted = len(ledger.shuffle_keys), 1 if single_reason else job.settings.workers
    if ledger.source != _source_identity(locations):
        problem = f"belongs to {ledger.source}. Name another folder"
    elif bool(groups) != program.has_map:
        problem = f"belongs to a script {'with' if groups else 'without'} map. Use such a script"
    elif groups and wanted not in (None, groups):
        cause = f"{single_reason}, which needs one" if single_reason else f"workers is {wanted}"
        problem = f"is partitioned into {groups} key groups, and now {cause}. Put that back"
    else:
        return
    raise InvalidInput(f"the state in {job.state} {problem}, {OR_RESET}")
