"""The keys of a collection file that the service reads, and which days a run collects."""

from collections.abc import Container, Iterator
from dataclasses import dataclass, fields
from datetime import UTC, date, timedelta, tzinfo
from typing import Annotated, Any

from tailrace.config.document import Location
from tailrace.config.settings import FromText, OneOrMany, Settings
from tailrace.config.values import MAX_DAYS, Duration, parse_day, parse_timezone
from tailrace.connectors.table import OutputEntry
from tailrace.fs.settings import AnyPathSetting
from tailrace.harvest.schedule import Schedule, parse_schedule


@dataclass(frozen=True, kw_only=True)
class ScheduleSettings(Settings):
    schedule: Annotated[Schedule, FromText(parse_schedule)]
    """When the service collects the day before: `03:00`, `every 6 hours` or a cron line."""
    timezone: Annotated[tzinfo, FromText(parse_timezone)] = UTC
    """The zone of the times in `schedule`. The days that are collected are always UTC days."""
    fout: AnyPathSetting
    """Each stream is written to `<Stream>/YYYY/MM/DD` in this folder."""
    root: AnyPathSetting | None = None
    """Where the relative paths of streams and catalogues start. Default: the file's folder."""
    since: Annotated[date, FromText(parse_day)] | None = None
    """The first day to collect. Default: the day before the service first saw the file."""
    recheck: Duration = timedelta(days=7)
    """Each run looks this far back for days whose input has changed."""
    on_failure: Annotated[tuple[OutputEntry, ...], OneOrMany] = ()
    """The outputs that are told when a day fails."""

    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        """Keep only the schedule's keys. The file's other keys belong to the collection itself."""
        return {key.name: value[key.name] for key in fields(cls) if key.name in value}

    def conflicts(self) -> Iterator[tuple[Location, str]]:
        if self.since and self.since < parse_day("today") - timedelta(days=MAX_DAYS):
            yield ("since",), "since is over a hundred years ago."


def days_to_collect(first: date, last: date, recheck: timedelta, done: Container[date]) -> list[date]:
    """Return every day that is not `done`, and every day within `recheck` of the last one."""
    days = (first + timedelta(days=offset) for offset in range((last - first).days + 1))
    return [day for day in days if day not in done or last - day < max(recheck, timedelta(days=1))]
