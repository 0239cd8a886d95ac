"""Running several tables' work at once, so that one table's last tasks do not leave the cluster idle."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from secrets import token_hex
from typing import TypeVar

from pyspark import SparkContext

from tailrace.collect.engine import OnShare, attempt
from tailrace.collect.plan import TablePlan
from tailrace.errors import TailraceError
from tailrace.spark.executors import cancel_jobs
from tailrace.spark.failures import plain_errors

T = TypeVar("T")

_AT_ONCE = 8
_POLL_SECONDS = 1


def together(
    context: SparkContext, verb: str, work: Callable[[TablePlan], T], tables: Iterable[TablePlan], on_share: OnShare
) -> dict[TablePlan, T | TailraceError]:
    groups = {table: f"tailrace-{token_hex(4)}" for table in tables}

    def run(table: TablePlan) -> T:
        with plain_errors():
            context.setJobGroup(groups[table], f"{verb} {table.name}")
            return work(table)

    on_share(0)
    with ThreadPoolExecutor(_AT_ONCE) as threads:
        try:
            futures = {table: threads.submit(attempt, partial(run, table)) for table in groups}
            while wait(futures.values(), _POLL_SECONDS).not_done:
                shares = [1 if futures[table].done() else _share_done(context, groups[table]) for table in groups]
                on_share(sum(shares) / len(shares))
        except BaseException:
            threads.shutdown(wait=False, cancel_futures=True)
            for group in groups.values():
                cancel_jobs(context, group)
            raise
    return {table: future.result() for table, future in futures.items()}


def _share_done(context: SparkContext, group: str) -> float:
    """Of the largest stage that is running."""
    tracker = context.statusTracker()
    jobs = filter(None, map(tracker.getJobInfo, tracker.getJobIdsForGroup(group)))
    running = {stage for job in jobs for stage in job.stageIds} & set(tracker.getActiveStageIds())
    stages = filter(None, map(tracker.getStageInfo, running))
    tasks, done = max(((stage.numTasks, stage.numCompletedTasks) for stage in stages), default=(1, 0))
    return done / tasks
