"""What a stream must give, written from docs/stream.md and docs/alerts.md. It shares no code with the engine.

The model sees all the input at once, and knows nothing of batches, workers, ticks or checkpoints. Times and durations
are in milliseconds.
"""

from dataclasses import dataclass, field
from itertools import count, pairwise
from math import inf
from statistics import median_high
from typing import NamedTuple


class Record(NamedTuple):
    number: int
    source: str
    key: str
    time: int
    is_error: bool
    arrival: int


@dataclass(frozen=True)
class Window:
    size: int
    slide: int
    lateness: int

    def ends(self, time):
        """The ends of the windows that hold a time, earliest first."""
        first_start = (time - self.size) // self.slide * self.slide + self.slide
        return [start + self.size for start in range(first_start, time + 1, self.slide)]


@dataclass(frozen=True)
class Alerts:
    cooldown: int
    resolve: bool = True
    hold_for: int = 0
    keep_firing_for: int = 0
    silence: int | None = None
    early: bool = False


@dataclass(frozen=True)
class Rule:
    """A key's state is its numbers of records and errors, and the sum of its records' numbers.

    Without a window, a record that is no error sets the errors back to 0.
    """

    min_errors: int
    is_ratio: bool = False
    """Whether most records must be errors too. Such a rule can turn false as more records come."""
    window: Window | None = None
    alerts: Alerts | None = None
    ttl: int | None = None

    def update(self, state, record):
        n, errors, total = state.values() if state else (0, 0, 0)
        errors = errors + record.is_error if self.window or record.is_error else 0
        return {"n": n + 1, "errors": errors, "total": total + record.number}

    def holds(self, state):
        return (
            bool(state)
            and state["errors"] >= self.min_errors
            and not (self.is_ratio and state["errors"] * 2 <= state["n"])
        )


class Alert(NamedTuple):
    episode: int
    """Counts from 1 for each key. Alerts have the same id exactly if they have the same episode."""
    status: str
    time: int
    details: dict


@dataclass
class Outcome:
    windows: list = field(default_factory=list)
    """(end, key, state) in order, if there are no alerts."""
    alerts: dict = field(default_factory=dict)
    """The alerts of each (key, "rule" or "silence"). The order among keys is not promised."""
    late: list = field(default_factory=list)
    """The numbers of the late records."""


def expected(rule, records):
    """`records` are in the order of their arrival."""
    outcome, end_of_input = Outcome(), max(record.time for record in records)
    states, hits = fill_windows(rule, records, outcome.late) if rule.window else ({}, {})
    if not rule.alerts:
        outcome.windows = sorted((end, key, state) for (key, end), state in states.items() if rule.holds(state))
        return outcome
    for key in {record.key for record in records}:
        own = [record for record in records if record.key == key]
        if rule.window:
            true = {end: state for (of, end), state in states.items() if of == key and rule.holds(state)}
            own_hits = {end: hit for (of, end), hit in hits.items() if of == key and rule.alerts.early}
            outcome.alerts[key, "rule"] = alerts_on_windows(rule, true, own_hits, end_of_input)
        else:
            outcome.alerts[key, "rule"] = alerts_on_records(rule, own, end_of_input)
        if rule.alerts.silence:
            outcome.alerts[key, "silence"] = silences(rule.alerts, own, end_of_input)
    outcome.alerts = {name: alerts for name, alerts in outcome.alerts.items() if alerts}
    return outcome


@dataclass
class Progress:
    """How far one source has got."""

    tolerance: int
    remembered: list = field(default_factory=list)
    waiting: list = field(default_factory=list)
    reached: float = -inf
    limit: float = inf

    def see(self, record, *, is_new=True):
        time, times = capped(record), [capped(each) for each in self.waiting]
        if not times or time <= self.limit or time < times[0] - self.tolerance:
            if not times or time >= self.reached - self.tolerance:
                self.limit = self.limit_at(record.arrival) + (max(times[-1] - times[0], 0) if times else 0)
                self.waiting = [record] if time > self.limit else []
                if not self.waiting:
                    self.remember(record)
            return
        run = self.waiting = [*self.waiting, record]
        if is_new and abs(record.time - record.arrival) <= 60_000 and record.arrival - run[0].arrival >= 1000:
            self.waiting = []
            for each in run:
                self.remember(each)
        elif len(run) == 1000:
            self.waiting, times = [], [*times, time]
            median, *rest = run[times.index(median_high(times)) :]
            self.remember(median)
            for each in rest:
                self.see(each, is_new=False)

    def limit_at(self, arrival):
        if len(self.remembered) < 16:
            return inf
        times = sorted(map(capped, self.remembered))
        waited = max(arrival - self.remembered[-1].arrival, 0)
        return times[-1] + max(self.tolerance, 2 * (times[-8] - times[-16])) + waited

    def remember(self, record):
        self.remembered = [*self.remembered[-23:], record]
        own = [capped(each) for each in self.remembered]
        if len(own) >= 16:
            step = min(later - earlier for earlier, later in pairwise(own[-16:]))
            self.reached = max(self.reached, sorted(own)[-16], own[-16] + 14 * step if step >= 1000 else -inf)


def capped(record):
    return min(record.time, record.arrival)


def watermarks(records, lateness):
    """Yield the stream's watermark after each record, when no source is ever idle or ends."""
    sources = {record.source: Progress(max(lateness, 1000)) for record in records}
    for record in records:
        sources[record.source].see(record)
        yield min(source.reached for source in sources.values())


def fill_windows(rule, records, late):
    """For each (key, window end), return its state, and the (time, state) at which a record first made it true."""
    states, hits = {}, {}
    for record, watermark in zip(records, watermarks(records, rule.window.lateness), strict=True):
        ends = rule.window.ends(record.time)
        still_open = [end for end in ends if end > watermark - rule.window.lateness]
        if still_open != ends:
            late.append(record.number)
        for end in still_open:
            states[record.key, end] = state = rule.update(states.get((record.key, end)), record)
            if end == ends[0] and rule.holds(state):
                hits.setdefault((record.key, end), (record.time, state))
    return states, hits


class Episodes:
    """The alerts of one key, and the state of its current episode."""

    def __init__(self):
        self.alerts, self.number = [], 0
        self.forget()

    def forget(self):
        self.active_at = self.false_since = None
        self.sent = []

    def fire(self, time, details):
        self.number += not self.sent
        self.sent.append(time)
        self.alerts.append(Alert(self.number, "firing", time, details))

    def end(self, time, *, resolve):
        if resolve:
            self.alerts.append(self.alerts[-1]._replace(status="resolved", time=time))
        self.forget()


def alerts_on_windows(rule, true, hits, end_of_input):
    """`true` has the state in each window in which the rule holds. `hits` is in the order of arrival."""
    window, settings, key = rule.window, rule.alerts, Episodes()
    last_true = -inf
    for end in count(min(true), window.slide) if true else ():
        if end > max(true) and end - window.slide > end_of_input:
            break
        if end <= last_true:
            continue  # an early alert has spoken for this window
        if end in true:
            key.active_at, key.false_since, last_true = end if key.active_at is None else key.active_at, None, end
            if key.sent and end - key.sent[-1] >= settings.cooldown:
                key.fire(end, true[end])
            elif not key.sent and end - key.active_at >= settings.hold_for:
                sooner = [of for of, (time, _) in hits.items() if of >= end and time < end + window.lateness]
                last_true = next(iter(sooner), end) if not settings.hold_for else end
                key.fire(*hits.get(last_true, (end, true[end])))
        elif key.sent:
            key.false_since = end if key.false_since is None else key.false_since
            has_lapsed = settings.resolve or end - last_true >= settings.cooldown
            if end - key.false_since >= settings.keep_firing_for and has_lapsed:
                key.end(end, resolve=settings.resolve)
        else:
            key.forget()
    return key.alerts


def verdicts(rule, records, end_of_input):
    """Yield (time, the state if the rule holds) after each record of one key, and when `ttl` forgets the key."""
    state, last = None, -inf
    for record in records:
        if state and rule.ttl and record.time >= last + rule.ttl:
            yield last + rule.ttl, (state := None)
        state, last = rule.update(state, record), max(last, record.time)
        yield record.time, state if rule.holds(state) else None
    if rule.ttl and last + rule.ttl <= end_of_input:
        yield last + rule.ttl, None


def alerts_on_records(rule, records, end_of_input):
    settings, key, latest = rule.alerts, Episodes(), None
    linger = max(settings.keep_firing_for, 0 if settings.resolve else settings.cooldown)

    def pass_time(now):
        if key.active_at is not None and not key.sent and key.active_at + settings.hold_for <= now:
            key.fire(key.active_at + settings.hold_for, latest)
        elif key.false_since is not None and key.false_since + linger <= now:
            key.end(key.false_since + linger, resolve=settings.resolve)

    for time, details in verdicts(rule, records, end_of_input):
        pass_time(time)
        if details:
            key.active_at, key.false_since, latest = min(time, key.active_at or inf), None, details
            if key.sent and all(abs(time - sent) >= settings.cooldown for sent in key.sent[-2:]):
                key.fire(time, details)
        elif key.sent:
            key.false_since = min(time, key.false_since or inf)
        else:
            key.forget()
        pass_time(time)
    pass_time(end_of_input)
    return key.alerts


def silences(settings, records, end_of_input):
    """A key is silent in each long gap between the times of its records, in whatever order those arrived."""
    times, alerts = sorted(record.time for record in records), []
    gaps = [
        (last, then) for last, then in pairwise([*times, None]) if last + settings.silence <= (then or end_of_input)
    ]
    for episode, (last, then) in enumerate(gaps, 1):
        alerts.append(Alert(episode, "silent", last + settings.silence, {"last_seen": last}))
        alerts += [Alert(episode, "resolved", then, {"last_seen": then})] if then and settings.resolve else []
    return alerts
