"""Writes checkpoints for later releases to restore: python -m tests.stream.script.keep_checkpoints FILE

Run it once for each new checkpoint format. A file that is in `kept/` is never written again.
"""

import asyncio
import json
import sys
from pathlib import Path
from typing import NamedTuple

from tailrace.stream.engine.events import SourceEnded, SourceOpened
from tailrace.stream.engine.pool import WorkerPool
from tests.stream.rig import BY_KEY, END, HOUR, MINUTE, NOW, SECOND, Rig, Store, arrived, at, confirmed, quiet


class Case(NamedTuple):
    script: str
    settings: dict
    runs: list
    """The events of each run before the upgrade. The first run saves a full checkpoint, the others incremental ones."""
    continuation: list


EVERY_TYPE = """
function update(key, state, value) {
  if (value === "reset") return reset(key);
  const shared = [];
  state ??= {
    list: shared, alias: shared, set: new Set(), map: new Map(), date: new Date(5), big: 2n ** 70n, zero: -0,
    low: -Infinity, missing: undefined, bare: Object.create(null), javaMap: new java.util.HashMap(),
    javaSet: new java.util.HashSet(), javaList: new java.util.ArrayList(),
  };
  state.list.push(value); state.set.add(value); state.map.set(value, 1); state.bare[value] = 1;
  state.javaMap.put(value, 1); state.javaSet.add(value); state.javaList.add(value);
  return state;
}
const checkEmit = (key, s) => ({
  key, list: s.alias, year: s.date.getFullYear(), big: s.big + 1n, last: mapValueJson,
  sizes: [s.set.size, s.map.size, Object.keys(s.bare).length, s.javaMap.size(), s.javaSet.size(), s.javaList.size()],
  intact: Object.is(s.zero, -0) && s.low === -Infinity && "missing" in s && !s.bare.toString,
});
"""
AT_TWO = BY_KEY + "const checkEmit = (key, count) => (count >= 2 ? {count} : null);"
PROMPT = {"size": "1m", "lateness": "0s"}
SLIDING = {"window": PROMPT | {"size": "2m", "slide": "1m"}}
SLIDING_RUNS = [[arrived(at(0), at(1))], [arrived(at(MINUTE))]]

CASES = {
    "counts": Case(
        BY_KEY,
        {},
        [[arrived(at(0, "a"), at(0, 7), at(0, "reported")), quiet(1)], [arrived(at(0, "a"), at(0, True))]],
        [arrived(at(0, 7)), END],
    ),
    "every type": Case(
        BY_KEY + EVERY_TYPE,
        {},
        [[arrived(at(0, "a", "x"), at(0, "b", "x"), at(0, "c", "w"))], [arrived(at(0, "b", "reset"))]],
        [arrived(at(0, "a", "y")), END],
    ),
    "tumbling": Case(
        BY_KEY,
        {"window": PROMPT},
        [[arrived(at(0), at(1))], [arrived(*confirmed(MINUTE))], [arrived(at(MINUTE + 1))]],
        [arrived(at(2), at(MINUTE + 2)), END],
    ),
    "sliding in slices": Case(BY_KEY, SLIDING, SLIDING_RUNS, [arrived(at(MINUTE + 1)), END]),
    "sliding": Case(BY_KEY + "const update = (k, n) => n + 1;", SLIDING, SLIDING_RUNS, [arrived(at(MINUTE + 1)), END]),
    "several sources": Case(
        BY_KEY,
        {"window": PROMPT},
        [[SourceOpened("slow"), arrived(at(0), *confirmed(5 * MINUTE))], [arrived(at(1), at(2), source="slow")]],
        [arrived(at(6 * MINUTE)), arrived(at(3), source="slow"), SourceEnded("slow")],
    ),
    "quiet source": Case(
        BY_KEY, {"window": PROMPT}, [[arrived(at(0))], [arrived(*confirmed(10 * SECOND))]], [quiet(50 * SECOND)]
    ),
    "unconfirmed jump": Case(
        BY_KEY,
        {"window": PROMPT},
        [[arrived(at(0), at(1))], [arrived(at(5 * HOUR), at(5 * HOUR))]],
        [arrived(at(5 * HOUR), at(2)), END],
    ),
    "wrong first time": Case(
        BY_KEY,
        {"window": PROMPT},
        [[arrived(at(HOUR + MINUTE))], [quiet(HOUR)]],
        [arrived(at(0), at(1), at(HOUR), at(HOUR + MINUTE), arrival=NOW + HOUR), END],
    ),
    "cooldown": Case(
        AT_TWO,
        {"window": PROMPT, "alerts": {"cooldown": "10m"}},
        [[arrived(at(0), at(1))], [arrived(at(MINUTE))]],
        [arrived(at(MINUTE + 1), at(2 * MINUTE), at(3 * MINUTE), at(3 * MINUTE + 1)), END],
    ),
    "cooldown without windows": Case(
        BY_KEY + "function update(key) { emit({key}); }",
        {"alerts": {"cooldown": "10m"}},
        [[arrived(at(0))], [arrived(at(MINUTE))]],
        [arrived(at(2 * MINUTE), at(10 * MINUTE))],
    ),
    "silence": Case(
        BY_KEY + "const checkEmit = () => null;",
        {"alerts": {"silence": "5m"}},
        [[arrived(at(0, "a"), at(1, "a"), at(3 * MINUTE, "b"))], [arrived(*confirmed(6 * MINUTE, "c"))]],
        [arrived(at(7 * MINUTE, "a"), *confirmed(9 * MINUTE, "c")), END],
    ),
    "ttl": Case(
        BY_KEY,
        {"ttl": "5m"},
        [[arrived(at(0, "a"), at(1, "a"))], [arrived(at(3 * MINUTE, "b"))]],
        [arrived(at(6 * MINUTE, "b"), at(7 * MINUTE, "a")), END],
    ),
}


def continued(rig, case, checkpoints):
    store = rig(case.script, case.continuation, Store(checkpoints=checkpoints), **case.settings)
    return {"results": store.results, "causes": store.causes, "counts": store.counts}


def keep(rig, case):
    store = Store()
    for events in case.runs:
        rig(case.script, events, store, **case.settings)
    return {"checkpoints": [data.decode() for data in store.checkpoints], **continued(rig, case, store.checkpoints)}


if __name__ == "__main__":
    with asyncio.Runner() as runner, Path(sys.argv[1]).open("x") as file:
        pool = WorkerPool(1)
        lines = [json.dumps({"case": name, **keep(Rig(runner, pool), case)}) for name, case in CASES.items()]
        runner.run(pool.__aexit__())
        print(*lines, sep="\n", file=file)
