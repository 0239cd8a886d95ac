"""When a script is next due. Each schedule is a function of the time of the previous poll."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo

from tailrace.config.values import parse_duration

_DAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
_DAY_WORDS = {word: {number} for number, day in enumerate(_DAYS) for word in (day, f"{day}s", day[:3])} | {
    "weekday": {0, 1, 2, 3, 4},
    "weekdays": {0, 1, 2, 3, 4},
    "mon-fri": {0, 1, 2, 3, 4},
    "weekend": {5, 6},
    "weekends": {5, 6},
}
_FILLERS = {"every", "each", "on", "at", "and", "day", "daily", "utc"}
_CRON_WORDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    **dict.fromkeys(["@monthly", "monthly", "every month", "1 month"], "0 0 1 * *"),
    "@yearly": "0 0 1 1 *",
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

        return next(CronSim(self.line, moment.astimezone(self.zone or zone))).astimezone(UTC)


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
        return _checked(Cron(line), text)
    try:
        length = parse_duration(re.sub(r"(?i)^\s*every ", "", text))
    except ValueError:
        return _parse_calendar(spelled, text)
    if length < timedelta(milliseconds=100):
        raise ValueError(f'"{text}" is too often; the minimum is 100ms.')
    return Interval(length)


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
