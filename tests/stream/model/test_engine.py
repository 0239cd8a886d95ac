"""The same records give the model's results live or replayed, with any batch size or worker count, across restarts."""

import random
from contextlib import suppress
from dataclasses import replace
from itertools import dropwhile, groupby
from operator import attrgetter

import pytest

from tailrace.records.batch import Chunk
from tailrace.stream.engine import driver, worker_group
from tailrace.stream.engine.events import EndOfInput, RecordsArrived, SourceEnded, SourceOpened, Tick
from tests.stream.model.scenarios import HOUR, generate, lines_of, outcome_of
from tests.stream.rig import Killed, Store


@pytest.fixture(autouse=True)
def _use_every_worker(monkeypatch):
    monkeypatch.setattr(worker_group, "_SCALE_OUT_BYTES", 0)


def seeds(count):
    return [pytest.param(seed, marks=pytest.mark.slow if seed >= 3 else ()) for seed in range(count)]


def batches(records, chance):
    """Cut records into batches of any size. A batch has one source and one time of arrival."""
    most = chance.choice([3, 20, 1000])
    for (source, arrival), group in groupby(records, attrgetter("source", "arrival")):
        waiting = list(group)
        while waiting:
            size = chance.randint(1, most)
            yield RecordsArrived(Chunk(source, lines_of(waiting[:size]), 1, "json"), arrival, 0)
            del waiting[:size]


def live(scenario, chance):
    """Records come when they arrive. In between there are ticks, and now and then a pause, as after `run --once`."""
    tick_rate, now = chance.choice([0.1, 0.9]), scenario.records[0].arrival
    yield from map(SourceOpened, scenario.sources)
    for batch in batches(scenario.records, chance):
        while now < batch.arrival_ms and chance.random() < tick_rate:
            now = chance.choice([batch.arrival_ms, chance.randint(now, batch.arrival_ms)])
            yield Tick(now, dict.fromkeys(scenario.sources, now))
        now = batch.arrival_ms
        yield batch
        if chance.random() < 0.02:
            yield EndOfInput(now, close_windows=False)
    yield EndOfInput(now, close_windows=True)


def replayed(scenario, chance):
    """The order and the arrival times of the live run, with no ticks."""
    yield from map(SourceOpened, scenario.sources)
    yield from batches(scenario.records, chance)
    yield EndOfInput(scenario.records[-1].arrival + HOUR, close_windows=True)


def from_files(scenario, chance):
    """Much later, each source is a file, and the files are read one after the other in any order."""
    now, sources = scenario.records[-1].arrival + 100 * HOUR, chance.sample(scenario.sources, len(scenario.sources))
    yield from map(SourceOpened, sources)
    for source in sources:
        yield from batches([each._replace(arrival=now) for each in scenario.records if each.source == source], chance)
        yield SourceEnded(source)
    yield EndOfInput(now, close_windows=True)


def run(rig, scenario, route, chance):
    """Run with any number of workers. The run is killed at a few commits, and each time resumes from the one before."""
    events = [
        replace(event, position=index) if hasattr(event, "position") else event
        for index, event in enumerate(route(scenario, chance), 1)
    ]
    program, store = rig.prepare(scenario.script, workers=chance.randint(1, 3), **scenario.settings), Store()
    for store.commits_until_kill in [*(chance.randrange(len(events)) // 2 for _ in range(chance.randrange(4))), -1]:
        with suppress(Killed), pytest.MonkeyPatch.context() as patch:
            patch.setattr(driver, "COMMIT_SECONDS", 0 if store.commits_until_kill >= 0 else 1)
            # The ticks of the time that has passed do not come again.
            remaining = dropwhile(lambda event: isinstance(event, Tick), events[store.position or 0 :])
            rig.run(program, remaining, store)
    return store


def outcome(store):
    return outcome_of(store.results, [(reject.cause, reject.text) for reject in store.rejects])


@pytest.mark.parametrize("seed", seeds(30))
def test_every_route_gives_the_models_results_and_the_same_ids_and_no_record_is_late(rig, seed):
    scenario, chance, ids = generate(seed), random.Random(seed), []
    assert scenario.expected.late == []
    for route in (live, replayed, from_files):
        store = run(rig, scenario, route, chance)
        assert outcome(store) == scenario.expected, (route.__name__, scenario.rule)
        ids.append({result.get("alert_id") for result in store.results})
    assert ids[0] == ids[1] == ids[2]


@pytest.mark.parametrize("seed", seeds(15))
def test_the_records_that_are_late_are_those_that_the_model_calls_late(rig, seed):
    scenario = generate(seed, has_stragglers=True)
    assert outcome(run(rig, scenario, replayed, random.Random(seed))) == scenario.expected, scenario.rule
