"""When a script is next due. Each schedule is a function of the time of the previous poll."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo

from tailrace.config.values import parse_duration

_DAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
_DAY_WORDS = {word: {number} for number, day in enumerate(_DAYS) for word in (day, f"{day}s", day[:3])} | {
    "weekday": {0, 1, 2, 3, 4},
    "weekdays": {0, 1, 2, 3, 4},
    "weekend": {5, 6},
    "weekends": {5, 6},
}
_DAY_WORDS |= {
    f"{_DAYS[first][:letters]}-{_DAYS[(first + more) % 7][:letters]}": {(first + step) % 7 for step in range(more + 1)}
    for first in range(7)
    for more in range(1, 7)
    for letters in (3, None)
}
_CRON_DAYS = {day[:3]: (number + 1) % 7 for number, day in enumerate(_DAYS)} | {str(day): day for day in range(8)}
_CRON_DAY_RANGE = re.compile(r"(?<![^,])(\w+)-(\w+)(?:/([1-7]))?(?![^,])")
_FILLERS = {"every", "each", "on", "at", "and", "day", "daily", "utc"}
_CRON_WORDS = {
    "@hourly": "0 * * * *",
    **dict.fromkeys(["@daily", "@midnight"], "0 0 * * *"),
    "@weekly": "0 0 * * 0",
    **dict.fromkeys(["@monthly", "monthly", "every month", "1 month"], "0 0 1 * *"),
    **dict.fromkeys(["@yearly", "@annually"], "0 0 1 1 *"),
}
_TIME_OF_DAY = re.compile(r"\b(?=\d\d?(?::|\s*[ap]m))(\d\d?)(?::([0-5]\d))?\s*(?:([ap])m)?\b")


@dataclass(frozen=True)
class Interval:
    length: timedelta

    def after(self, moment: datetime, zone: tzinfo) -> datetime:
        return moment + self.length


@dataclass(frozen=True)
class Cron:
    line: str
    zone: tzinfo | None = None

    def after(self, moment: datetime, zone: tzinfo) -> datetime:
        from cronsim import CronSim

        # In the hour that repeats when summer time ends, CronSim may offer a time from the hour's first pass.
        times = (time.astimezone(UTC) for time in CronSim(self.line, moment.astimezone(self.zone or zone)))
        return next(time for time in times if time > moment)


@dataclass(frozen=True)
class Weekdays:
    """Days without a time keep the time of day of the previous poll, as they did in Aleph2."""

    days: frozenset[int]

    def after(self, moment: datetime, zone: tzinfo) -> datetime:
        week = (moment.astimezone(zone) + timedelta(days=ahead) for ahead in range(1, 8))
        return next(day for day in week if day.weekday() in self.days).astimezone(UTC)


Schedule = Interval | Cron | Weekdays


def parse_schedule(text: str) -> Schedule:
    spelled = " ".join(text.lower().split())
    if re.fullmatch(r"[\d*]\S*( [\d*]\S*){2}( \S+){2}", line := _CRON_WORDS.get(spelled, spelled)):
        start, _, weekdays = line.rpartition(" ")
        return _checked(Cron(f"{start} {_CRON_DAY_RANGE.sub(_unwrapped, weekdays)}"), text)
    try:
        length = parse_duration(re.sub(r"(?i)^\s*every ", "", text))
    except ValueError:
        return _parse_calendar(spelled, text)
    if length < timedelta(milliseconds=100):
        raise ValueError(f'"{text}" is too often; the minimum is 100ms.')
    return Interval(length)


def _unwrapped(days: re.Match[str]) -> str:
    """List the days of a range that runs into the next week, such as `fri-sun`. CronSim refuses those."""
    first, last = _CRON_DAYS.get(days[1]), _CRON_DAYS.get(days[2])
    if first is None or last is None or first <= last:
        return days[0]
    return ",".join(str(day % 7) for day in range(first, last + 8, int(days[3] or 1)))


def _parse_calendar(spelled: str, text: str) -> Schedule:
    spelled = spelled.replace("midnight", "0:00").replace("noon", "12:00").replace(",", " ")
    time = _TIME_OF_DAY.search(spelled)
    words = _TIME_OF_DAY.sub(" ", spelled, count=1).split()
    days = {day for word in words for day in _DAY_WORDS.get(word, ())}
    if not (time or days) or not set(words) <= {*_FILLERS, *_DAY_WORDS}:
        raise ValueError(f'"{text}" is not a schedule. Write it like 5m, every day at 03:00, monday, or a cron line.')
    if not time:
        return Weekdays(frozenset(days))
    hour = int(time[1])
    if time[3] and hour <= 12:
        hour = hour % 12 + 12 * (time[3] == "p")
    weekdays = ",".join(_DAYS[day][:3] for day in sorted(days)) or "*"
    return _checked(Cron(f"{int(time[2] or 0)} {hour} * * {weekdays}", UTC if "utc" in words else None), text)


def _checked(cron: Cron, text: str) -> Cron:
    from cronsim import CronSimError

    try:
        cron.after(datetime.now(UTC), UTC)
    except (CronSimError, StopIteration) as error:
        raise ValueError(f'"{text}" is not a schedule: {str(error).lower() or "that time never comes"}.') from None
    return cron
