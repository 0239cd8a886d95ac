"""Running, trying and replaying buckets."""

import os
from collections.abc import Callable, Iterable, Sequence
from datetime import date, timedelta
from pathlib import Path

from tailrace.api._loop import run_to_end
from tailrace.bucket.load import Bucket, load_buckets, load_node_settings
from tailrace.config.document import load_document
from tailrace.config.home import tailrace_home
from tailrace.config.values import as_days
from tailrace.errors import InvalidInput, Problem, Problems
from tailrace.harvest.environment import TrialLimits
from tailrace.pipeline.options import RunOptions, RunReport
from tailrace.pipeline.supervisor import supervise
from tailrace.pipeline.trial import TrialReport, run_trial

StrPath = str | os.PathLike[str]
Log = Callable[[str], None]


def _silent(line: str) -> None:
    pass


def run_buckets(
    *files: StrPath, once: bool = False, final: bool = False, reset_state: bool = False, log: Log = _silent
) -> list[RunReport]:
    """Run buckets until nothing is running, due or followed, or until SIGTERM or SIGINT.

    `once` runs each script once and reads each input to its present end. Windows that are open at the end are saved,
    unless `final` closes them. `log` gets each line of the buckets' logs. What failed is in each report's `failures`.
    """
    buckets = _load(files)
    refusals = [(bucket, "it is suspended" if bucket.settings.suspended else bucket.refusal()) for bucket in buckets]
    skipped = [_not_run(bucket, reason) for bucket, reason in refusals if reason]
    eligible = [bucket for bucket, reason in refusals if not reason]
    if not eligible and not all(bucket.settings.suspended for bucket in buckets):
        raise InvalidInput(*skipped)
    for problem in skipped:
        log(str(problem))
    options = RunOptions(once, final, reset_state, echo=lambda bucket, entry: log(entry.describe(bucket)))
    return run_to_end(supervise(eligible, options)) if eligible else []


def try_bucket(
    file: StrPath, *, num_objects: int = 10, max_runtime: timedelta = timedelta(seconds=60), log: Log = _silent
) -> TrialReport:
    """Run a bucket once from a blank state, until it has `num_objects` records. Nothing is stored or sent."""
    bucket, *_ = _load([file])
    if reason := bucket.refusal():
        raise InvalidInput(_not_run(bucket, reason))
    return run_to_end(run_trial(bucket, TrialLimits(num_objects, max_runtime), lambda _, entry: log(entry.describe())))


def replay_bucket(
    file: StrPath, days: str | date | Sequence[date], *, send: bool = False, log: Log = _silent
) -> RunReport:
    """Rebuild what came of the input that arrived on some days. With `send`, outputs get the new data too."""
    from tailrace.pipeline.replay import replay
    from tailrace.service.registry.changes import ChangeLog, local_user

    bucket, *_ = _load([file])
    report = run_to_end(replay(bucket, days := as_days(days), send=send, log=log))
    if (changes := ChangeLog.under(tailrace_home())).path.parent.is_dir():  # only a service keeps a change log
        span = "..".join(dict.fromkeys(map(str, (min(days), max(days)))))
        changes.add(local_user(), "replay", bucket.name, span + " and send" * send)
    return report


def _load(files: Iterable[StrPath]) -> list[Bucket]:
    node, problems, buckets = load_node_settings(), Problems(), []
    for file in files:
        with problems.gathering():
            buckets += load_buckets(load_document(Path(file)), node)
    problems.raise_any()
    return buckets


def _not_run(bucket: Bucket, reason: str) -> Problem:
    return Problem(f"{bucket.name} does not run here: {reason}.", str(bucket.path))
