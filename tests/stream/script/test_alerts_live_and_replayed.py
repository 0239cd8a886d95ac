"""A key's alerts depend neither on ticks, batches and restarts, nor on how far the watermark lags."""

import random

import pytest

from tailrace.stream.engine.events import SourceEnded, SourceOpened, Tick
from tests.stream.rig import BY_KEY, END, SECOND, START, Store, arrived, at

COUNT = BY_KEY + "const checkEmit = (key, count) => (count >= 3 ? {count} : null);"
EMIT = BY_KEY + "function update(key, state, value) { if (value > 6) emit({value}); return 0; }"
GAUGE = BY_KEY + "const update = (k, s, v) => v; const checkEmit = (k, value) => (value > 4 ? {value} : null);"
MAX_DELAY = 25 * SECOND


def generated_case(rng):
    alerts = {name: rng.choice(["0s", "0s", "20s", "70s"]) for name in ("for", "keep_firing_for", "cooldown")}
    alerts["resolve"] = rng.random() < 0.8
    if rng.random() < 0.3:
        return rng.choice([GAUGE, EMIT]), {"alerts": alerts, "ttl": rng.choice([None, "45s"])}
    window = {"size": rng.choice(["20s", "1m"]), "slide": rng.choice(["10s", "20s"]), "lateness": "1m"}
    return rng.choice([COUNT, COUNT, EMIT]), {"window": window, "alerts": alerts | {"early": rng.random() < 0.8}}


def by_key(store):
    assert store.causes == []
    return sorted(store.results, key=lambda alert: alert["key"])


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 20))])
def test_a_keys_alerts_are_the_same_live_and_replayed(rig, seed):
    rng, now, records, live_events = random.Random(seed), 0, [], []
    script, settings = generated_case(rng)
    for _ in range(200):
        pause = rng.choice([1, 500, 2000, 4000, 4000, 30_000])
        if rng.random() < 0.5:
            live_events.append(Tick(START + now + pause - 1, {"in": START + now + pause - 1}))
        now += pause
        delay = rng.randrange(MAX_DELAY) if "window" in settings else 0
        records.append(at(now - delay, rng.choice("ab"), rng.randrange(10)))
        live_events.append(arrived(records[-1], arrival=START + now))
    records.append(at(now + 600 * SECOND, "last", 0))  # every run then ends at the same event time
    ending = [arrived(*records[-1:] * 30, arrival=START + now + 600 * SECOND), END]
    program, live = rig.prepare(script, **settings), Store()
    for start in range(0, len(live_events), 80):
        rig.run(program, live_events[start : start + 80], live)
    rig.run(program, ending, live)
    replayed = rig.run(program, [arrived(*records[:-1]), *ending])
    held_back = rig.run(program, [SourceOpened("unread"), arrived(*records[:-1]), SourceEnded("unread"), *ending])

    assert by_key(live) == by_key(replayed) == by_key(held_back)
    assert live.counts == replayed.counts == held_back.counts
