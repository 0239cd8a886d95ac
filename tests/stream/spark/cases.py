"""Scripts and awkward inputs on which Spark's engine must give what the local engine does."""

import json
import os
import random

START = 1_641_600_000_000
MINUTE, HOUR = 60_000, 3_600_000

KEYS = ["a", "b", "c", "d", "é", "\uffee", "😀", "", 7, -1.5, 228930314431312345, 228930314431312346, True]
BY_KEY = """
function map(json) {
  const r = JSON.parse(json);
  return r.skip ? null : {mapKey: r.k, mapValue: r.v, time: r.t};
}
"""
IN_ORDER = """
function update(key, state, value) {
  if (value % 97 === 0) throw new Error("unlucky");
  const seen = [...(state ?? []), value];
  if (seen.length < 4) return seen;
  emit({key, seen});
  return [];
}
"""
THRESHOLD = "function checkEmit(key, count, window) { return count >= 3 ? {key, count, window} : null; }\n"

CASES = {
    "count": (BY_KEY, {}),
    "values in order, with errors": (BY_KEY + IN_ORDER, {}),
    "tumbling windows": (BY_KEY + IN_ORDER, {"window": {"size": "1m", "lateness": "10s"}}),
    "sliding windows": (BY_KEY, {"window": {"size": "3m", "slide": "1m", "lateness": "0s"}}),
    "alerts in windows": (BY_KEY + THRESHOLD, {"window": "1m", "alerts": {"cooldown": "2m", "silence": "90s"}}),
    "alerts that lapse": (
        BY_KEY + THRESHOLD,
        {"window": {"size": "2m", "slide": "30s"}, "alerts": {"cooldown": "1m", "resolve": False}},
    ),
    "early alerts": (
        BY_KEY + THRESHOLD,
        {"window": {"size": "2m", "slide": "30s"}, "alerts": {"early": True, "keep_firing_for": "1m"}},
    ),
    "alerts that wait": (BY_KEY + THRESHOLD, {"window": "30s", "alerts": {"early": True, "for": "30s"}}),
    "alerts without windows": (
        BY_KEY + "const update = (k, s, v) => v; const checkEmit = (k, v) => (v % 3 ? {v} : null);",
        {"ttl": "1m", "alerts": {"for": "10s", "keep_firing_for": "20s", "silence": "40s"}},
    ),
    "idle keys": (BY_KEY, {"ttl": "40s", "alerts": {"cooldown": "3m", "silence": "1m"}}),
    "idle keys that emit": (BY_KEY, {"ttl": "40s", "alerts": {"cooldown": "3m"}}),
    "emit in map, and reset": (
        """
        function map(json) {
          const r = JSON.parse(json);
          if (r.v % 50 === 0) emit({round: r.v});
          return r.skip ? null : {mapKey: r.k, time: r.t};
        }
        function update(key, count) { if (count === 2) reset(key); return (count ?? 0) + 1; }
        function checkEmit(key, count) { if (key === "b") throw new Error("no"); return {key, count}; }
        """,
        {"window": "1m", "alerts": {"cooldown": "0s"}},
    ),
}


def records(seed, count, start=START):
    """Out of order here and there, with gaps, bad clocks and broken lines."""
    chance, time = random.Random(seed), start
    for number in range(count):
        time += chance.choices([chance.randrange(4000), 5 * MINUTE, 3 * HOUR], [400, 2, 1])[0]
        error = chance.choices([0, -chance.randrange(4 * MINUTE), 30 * HOUR], [100, 8, 1])[0]
        record = {"k": chance.choice(KEYS), "t": time + error, "v": number, "skip": chance.random() < 0.1}
        yield chance.choices([json.dumps(record), '{"k": "cut', json.dumps(record | {"t": "soon"})], [200, 1, 1])[0]


def write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line if isinstance(line, str) else json.dumps(line)}\n" for line in lines))
    os.utime(path, (0, 0))  # so that a followed folder need not wait for it to settle
    return path


def in_any_order_of_keys(rejects):
    """Keep the rejects of records in order, and sort the rejects of keys, whose order depends on the key groups."""
    return [bad for bad in rejects if bad.line is not None] + sorted(
        (bad for bad in rejects if bad.line is None), key=repr
    )
