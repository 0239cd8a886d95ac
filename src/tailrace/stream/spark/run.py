"""One run on Spark, from its checks to its tally."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace

import msgspec
import pyspark
from packaging.version import Version

from tailrace.errors import InvalidInput, Problem, Problems
from tailrace.fs import real_path
from tailrace.spark.session import Spark, open_spark
from tailrace.spark.storage import storage_needs
from tailrace.stream.engine.driver import Program, prepare
from tailrace.stream.engine.pool import WorkerPool
from tailrace.stream.local.run import StreamCounts
from tailrace.stream.spark.batch import run_batch
from tailrace.stream.spark.following import Follower
from tailrace.stream.spark.job import Places, SparkStream, find_places
from tailrace.stream.spark.kafka import Topic, with_kafka_source
from tailrace.stream.spark.outputs import Outputs
from tailrace.stream.spark.spread import one_group_because
from tailrace.stream.spark.stages import slots_for
from tailrace.stream.spark.state import AFRESH, LEDGER, Ledger, open_saved
from tailrace.stream.spark.task_kernel import Work

_LIBRARIES = ["mini-racer", "msgspec", "psutil", "pyarrow", "pandas", "xopen", "isal", "zlib-ng"]
_TASK_MEGABYTES = 512
"""Beside the sandbox and the heap."""
_LEAST_FOR_STATE = Version("4.1")
"""In 4.0, applyInPandasWithState fails as it reads the state."""
_MOST_DEFAULT_GROUPS = 16
"""Each group reads the time of every record, so many more would cost more than they gain."""


def run_on_spark(job: SparkStream, stop: threading.Event) -> StreamCounts:
    """`stop` ends the following of a folder or a topic."""
    problems = Problems()
    with problems.gathering():
        places = find_places(job)
    with problems.gathering(), ThreadPoolExecutor(1) as thread:  # the caller may be running an event loop
        program = thread.submit(asyncio.run, _prepare(job)).result()
    problems.raise_any()
    if places.state and program.has_map and Version(pyspark.__version__) < _LEAST_FOR_STATE:
        raise InvalidInput(
            f"keyed state needs Spark {_LEAST_FOR_STATE} or later, and PySpark is {pyspark.__version__}."
        )
    source, one_group = places.source, one_group_because(program.script) if program.has_map else None
    with ExitStack() as stack:
        saved = stack.enter_context(open_saved(places.state, reset=job.reset_state)) if places.state else None
        ledger = saved.read(LEDGER, Ledger) if saved else None
        if ledger:
            _check_ledger(job, ledger, places, program, one_group)
        outputs = Outputs(stack, places, job.log)
        for note in program.notes:
            job.log(note)
        if one_group:
            job.log(f"{program.script.name} keeps all keys in one task, because {one_group}.")
        spark = stack.enter_context(_opened_spark(job, places))
        slots = ledger.slots if ledger else _new_slots(spark, program, one_group)
        script = msgspec.structs.replace(program.script, key_groups=len(slots) or None)
        work = Work(replace(program, script=script), replace(job.options, names=program.names), slots)
        if isinstance(source, list):
            run_batch(spark, work, source, outputs)
        elif saved:
            outputs.go_on_from(ledger or Ledger(_identity(places), slots), saved)
            Follower(spark, work, source, saved, outputs, stop).run(once=job.once, final=job.final)
    return outputs.tally()


async def _prepare(job: SparkStream) -> Program:
    async with WorkerPool(1) as pool:
        program = await prepare(job.settings, pool, name=job.name, first_line=job.first_line)
    if because := program.script.traits.one_worker_because:
        message = f"the script needs a single worker, because {because}. Change that, or run it without Spark."
        raise InvalidInput(Problem(message, program.script.name))
    return program


def _opened_spark(job: SparkStream, places: Places) -> AbstractContextManager[Spark]:
    target = with_kafka_source(job.target) if isinstance(places.source, Topic) else job.target
    storage = storage_needs(places.paths, target)
    return open_spark(
        target,
        f"tailrace stream {job.name}",
        [*_LIBRARIES, *storage.libraries],
        task_megabytes=(job.settings.memory_limit >> 20) + _TASK_MEGABYTES,
        environment=storage.environment,
    )


def _new_slots(spark: Spark, program: Program, one_group: str | None) -> list[int]:
    if not program.has_map:
        return []
    usual = min(spark.context.defaultParallelism, _MOST_DEFAULT_GROUPS)
    return slots_for(spark.session, 1 if one_group else program.script.settings.workers or usual)


def _identity(places: Places) -> str:
    """A topic's brokers may change."""
    source = places.source
    return f"the topic {source.name}" if isinstance(source, Topic) else real_path(places.paths[0])


def _check_ledger(job: SparkStream, ledger: Ledger, places: Places, program: Program, one_group: str | None) -> None:
    groups, wanted = len(ledger.slots), 1 if one_group else job.settings.workers
    if ledger.source != _identity(places):
        problem = f"is that of {ledger.source}. Name another folder"
    elif bool(groups) != program.has_map:
        problem = f"is that of a script {'with' if groups else 'without'} map. Keep to that"
    elif groups and wanted not in (None, groups):
        cause = f"{one_group}, which needs one" if one_group else f"workers is {wanted}"
        problem = f"is shared among {groups} key groups, and now {cause}. Put that back"
    else:
        return
    raise InvalidInput(f"the state in {job.state} {problem}, {AFRESH}")
