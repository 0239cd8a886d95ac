"""The settings that say how a source's bytes become records. Scripts and inputs share them."""

from dataclasses import dataclass
from datetime import timedelta

from tailrace.config.settings import Settings
from tailrace.config.values import Encoding, PositiveDuration, Regex
from tailrace.records.batch import Format
from tailrace.records.reader import ReadOptions


@dataclass(frozen=True, kw_only=True)
class Multiline(Settings):
    start: Regex
    """Matches the first line of a record. Other lines join the record before them."""
    timeout: PositiveDuration = timedelta(seconds=2)
    """How long a record waits for more lines when its source is quiet."""


@dataclass(frozen=True, kw_only=True)
class ReadSettings(Settings):
    format: Format = "auto"
    """`auto` takes JSON where it finds it and makes any other line a `message`. A `.csv` or `.tsv` file is `csv`."""
    encoding: Encoding = "utf-8"
    """The encoding of the text."""
    multiline: Multiline | None = None
    """Joins lines, such as those of a stack trace, into one record."""
    source_field: str | None = None
    """A field that gets the source's name, in each record that does not have the field already."""

    def read_options(self, names: tuple[str, ...] = ()) -> ReadOptions:
        return ReadOptions(self.format, self.encoding, self.multiline.start if self.multiline else None, names)

    @property
    def flush_timeout(self) -> timedelta:
        """How long a source may be quiet before its reader is flushed."""
        return self.multiline.timeout if self.multiline else timedelta(seconds=0.4)
