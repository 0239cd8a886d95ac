"""Seeded rules and records, their translation into a script and settings, and results in the model's terms."""

import json
import random
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from operator import attrgetter

from tests.stream.model.reference import Alert, Alerts, Outcome, Record, Rule, Window, expected

SECOND, MINUTE, HOUR = 1000, 60_000, 3_600_000
START = 1_641_600_000_000

SCRIPT = """
function map(json) {
  const r = JSON.parse(json);
  return {mapKey: r.key, mapValue: {number: r.number, isError: r.is_error}, time: r.time};
}
function update(key, state, {number, isError}) {
  const {n, errors, total} = state ?? {n: 0, errors: 0, total: 0};
  return {n: n + 1, errors: isError ? errors + 1 : params.hasWindow ? errors : 0, total: total + number};
}
function checkEmit(key, state, window) {
  if (state.errors < params.minErrors || (params.isRatio && state.errors * 2 <= state.n)) return null;
  return params.hasAlerts ? state : {end: window?.end, key, state};
}
"""
MERGE = "const merge = (a, b) => ({n: a.n + b.n, errors: a.errors + b.errors, total: a.total + b.total});"


@dataclass(frozen=True)
class Scenario:
    rule: Rule
    records: list
    """In the order of their arrival."""
    merges: bool

    @property
    def expected(self):
        return expected(self.rule, self.records)

    @property
    def sources(self):
        return sorted({record.source for record in self.records})

    @property
    def script(self):
        return SCRIPT + MERGE * self.merges

    @property
    def settings(self):
        rule, window, alerts = self.rule, self.rule.window, self.rule.alerts
        params = {"minErrors": rule.min_errors, "isRatio": rule.is_ratio}
        settings = {"params": params | {"hasWindow": bool(window), "hasAlerts": bool(alerts)}} | durations(ttl=rule.ttl)
        if window:
            settings["window"] = durations(**vars(window))
        if alerts:
            settings["alerts"] = {"resolve": alerts.resolve, "early": alerts.early} | durations(
                cooldown=alerts.cooldown,
                keep_firing_for=alerts.keep_firing_for,
                silence=alerts.silence,
                **{"for": alerts.hold_for},
            )
        return settings


def durations(**milliseconds):
    return {name: f"{value}ms" for name, value in milliseconds.items() if value is not None}


def lines_of(records):
    fields = ("number", "key", "time", "is_error")
    return b"".join(json.dumps({name: getattr(each, name) for name in fields}).encode() + b"\n" for each in records)


def outcome_of(results, rejects):
    """`rejects` are (cause, text)."""
    outcome, episodes = Outcome(), defaultdict(dict)
    for result in results:
        if "alert_id" not in result:
            outcome.windows.append((result["end"], result["key"], result["state"]))
            continue
        details = result["details"]
        name = result["key"], "silence" if "last_seen" in details else "rule"
        episode = episodes[name].setdefault(result["alert_id"], len(episodes[name]) + 1)
        details = {"last_seen": epoch_ms(details["last_seen"])} if "last_seen" in details else details
        outcome.alerts.setdefault(name, []).append(Alert(episode, result["status"], epoch_ms(result["time"]), details))
    outcome.late = [json.loads(text)["number"] if cause.startswith("late") else cause for cause, text in rejects]
    return outcome


def epoch_ms(text):
    return round(datetime.fromisoformat(text).timestamp() * 1000)


def generate(seed, *, has_stragglers=False):
    """Without stragglers, each record arrives within the window's lateness, so no record may be late on any route."""
    chance = random.Random(seed)
    rule = _rule(chance, needs_window=has_stragglers)
    alerts = rule.alerts
    # Where a key's order of arrival matters, the key has one source: how sources interleave is not promised.
    shares_keys = rule.window and not (alerts and (alerts.early or alerts.silence)) and chance.random() < 0.5
    # Only windows wait for delayed records.
    max_delay = chance.choice([0, rule.window.lateness]) if rule.window and not (alerts and alerts.silence) else 0
    events = []
    for source in "abc"[: chance.choice([1, 1, 2, 3])]:
        keys = [f"{'' if shares_keys else source}{name}" for name in "xyz"[: chance.randint(1, 3)]]
        events += _source_events(chance, source, keys, max_delay, has_stragglers=has_stragglers)
    # An input's end is where its last records agree that it is, so these records put it after every wrong time.
    end = max(max(time, arrival) for _, _, time, _, arrival in events) + chance.choice([0, 0, 30 * SECOND, HOUR])
    events += [("a", "end", end, False, end)] * 24
    backlog = chance.choice([0, 0, 30 * 24 * HOUR])
    records = (Record(number, *event[:-1], event[-1] + backlog) for number, event in enumerate(events))
    return Scenario(rule, sorted(records, key=attrgetter("arrival")), merges=chance.random() < 0.5)


def _rule(chance, *, needs_window):
    def seconds(*choices):
        return (choice := chance.choice(choices)) and choice * SECOND

    size, slide = chance.choice([(10, 10), (60, 60), (30, 10), (60, 20), (25, 10)])
    has_window = needs_window or chance.random() < 0.7
    window = Window(size * SECOND, slide * SECOND, seconds(0, 5, 60)) if has_window else None
    alerts = Alerts(
        cooldown=seconds(0, 25, 60, 3600),
        resolve=chance.random() < 0.8,
        hold_for=seconds(0, 0, 10, 45),
        keep_firing_for=seconds(0, 0, 20, 90),
        silence=None if needs_window else seconds(None, None, 20, 120),
        early=has_window and chance.random() < 0.4,
    )
    if has_window and chance.random() < 0.25:
        alerts = None
    is_ratio = not (alerts and alerts.early) and chance.random() < 0.4
    ttl = None if has_window or alerts.silence else seconds(None, 40)
    return Rule(chance.randint(1, 3), is_ratio, window, alerts, ttl)


def _source_events(chance, source, keys, max_delay, *, has_stragglers):
    """(source, key, time, is_error, arrival) for one source, with outages, pauses and a clock that may be wrong."""
    length, pace = (
        chance.choice([100, 100, 1500] if has_stragglers else [3, 20, 60, 60, 150]),
        chance.choice([100, SECOND, 5 * SECOND]),
    )
    is_regular, skew = chance.random() < 0.3, chance.choice([7 * SECOND, 3 * MINUTE, 50 * MINUTE, 20 * HOUR])
    first_fast = chance.randrange(1, length)
    fast = chance.choice([(), (), (first_fast,), range(first_fast, first_fast + 10), range(first_fast, length, 20)])
    if length >= 60 and (has_stragglers or not max_delay) and chance.random() < 0.4:
        # Bursts come from a clock that is clearly wrong, and neither start nor end the source.
        first_fast, burst = chance.randrange(24, length // 2), chance.choice([20, 100])
        fast, skew = [n for n in range(first_fast, length - 1) if (n - first_fast) % (burst + 4) < burst], 20 * HOUR
    now, error_rate, events = START + chance.randrange(60) * SECOND, 0.5, []
    for index in range(length):
        now += (
            pace * (1 if is_regular else chance.randrange(4)) + chance.choices([0, MINUTE, 5 * MINUTE], [50, 2, 1])[0]
        )
        error_rate = chance.choice([0, 0.5, 0.9, 1]) if chance.random() < 0.1 else error_rate
        error = skew if index in fast else 0
        if has_stragglers and chance.random() < 0.15:
            error = -chance.randrange(300) * SECOND
        arrival = now + chance.choice([0, max_delay, chance.randint(0, max_delay)]) if index else now
        events.append((source, chance.choice(keys), now + error, chance.random() < error_rate, arrival))
    return events
