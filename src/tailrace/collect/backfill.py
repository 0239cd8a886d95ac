"""Taking days through an engine. Small days go several at a time, so that none waits for the disk or a scan alone."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import date
from functools import partial

from tailrace.collect.engine import Engine
from tailrace.collect.request import CollectRequest
from tailrace.collect.results import CollectedStream
from tailrace.collect.run import DayRun

_MOST_STREAMS = 32  # each holds a folder open
_MOST_BYTES = 32 << 20
_SWAPS_AT_ONCE = 8


def run_days(request: CollectRequest, days: Iterable[date], engine: Engine) -> Iterator[CollectedStream]:
    """In the order of the days. The first goes alone, so that a mistake shows at once."""
    waiting, most = deque(days), 1
    while waiting:
        runs = [DayRun(request, waiting.popleft())]
        while waiting and len(runs) < most and sum(run.input_bytes for run in runs) < _MOST_BYTES:
            if not (following := DayRun(request, waiting[0])).may_go_with(runs[0]):
                break  # its inputs are found again when its turn comes
            runs.append(following)
            waiting.popleft()
        if unsettled := [run for run in runs if run.pending]:
            _read(unsettled, engine)
        if unsettled := [run for run in runs if run.pending]:
            _write_and_publish(unsettled, engine)
        yield from (result for run in runs for result in run.results)
        most = _MOST_STREAMS // len(request.streams)


def _read(runs: list[DayRun], engine: Engine) -> None:
    inputs = {table: found for run in runs for table, found in run.to_read.items()}
    readings = engine.read(inputs, partial(runs[0].report, "read"))
    for run in runs:
        run.judge(readings)


def _write_and_publish(runs: list[DayRun], engine: Engine) -> None:
    engine.look_up([stream for run in runs for stream in run.pending])
    with ExitStack() as stack:
        destinations = {stream: place for run in runs for stream, place in run.set_aside(stack).items()}
        outcomes = engine.write(destinations, partial(runs[0].report, "write"))
        if len(runs) == 1:
            runs[0].publish(outcomes, engine)  # in this thread, where Ctrl-C can stop it
            return
        with ThreadPoolExecutor(_SWAPS_AT_ONCE) as threads:
            list(threads.map(lambda run: run.publish(outcomes, engine), runs))
