"""The collection file: every setting, declared once.

The `repr` of these classes is hashed into each manifest's fingerprint. Adding or renaming a field therefore makes
`--changed` collect every published day again.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, cast

import polars as pl

from tailrace.collect.locations import check_template
from tailrace.config.document import Location
from tailrace.config.environment import with_variables
from tailrace.config.settings import FromText, OneOrMany, Settings
from tailrace.config.values import Count, Encoding, parse_timezone
from tailrace.errors import InvalidInput
from tailrace.store.names import parse_address

MAX_FIELD_DOTS = 9
_READ_BY_THE_SERVICE = ("schedule", "timezone", "since", "recheck", "on_failure")

ColumnType = Literal["text", "int", "float", "decimal", "bool", "time", "date"]
TableFormat = Literal["csv", "json", "parquet"]
Conflicts = Iterator[tuple[Location, str]]
NUMBER_TYPES = ("int", "float", "decimal")
TIME_TYPES = ("time", "date")


class UndeclaredType(str):
    """The type of a column that declares none. Such a column is text, but it may really hold numbers."""

    __slots__ = ()


def _pattern(text: str) -> str:
    try:
        pl.Series([""]).str.contains(text)
    except pl.exceptions.PolarsError as error:
        cause = re.search(r"error: (.*)", str(error).partition("\n")[2])
        raise ValueError(f'"{text}" is not a regular expression: {cause[1] if cause else "it is too large"}.') from None
    return text


def _field_name(text: str) -> str:
    if text.count(".") + text.count("[") > MAX_FIELD_DOTS:
        raise ValueError(f'"{text}" has more than {MAX_FIELD_DOTS} dots and indexes.')
    return text


def _address(text: str) -> str:
    try:
        return str(parse_address(text))
    except InvalidInput as error:
        raise ValueError(error) from None


Pattern = Annotated[str, FromText(_pattern)]
FieldName = Annotated[str, FromText(_field_name)]
TimeZone = Annotated[str, FromText(lambda text: str(parse_timezone(text)))]
DecimalMark = Literal[".", ","]
Names = Annotated[tuple[str, ...], OneOrMany]


@dataclass(frozen=True, kw_only=True)
class Field(Settings):
    """A field that a column's value may come from. A bare name is short for `{from: name}`."""

    from_: FieldName
    """The field. `a.b` is `b` inside `a`, or a key with a dot. `a[0]` is the first member of an array."""
    param: str | None = None
    """Take this parameter from the field's `k=v&k=v` text."""

    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        return value if isinstance(value, dict) else {"from": value}


@dataclass(frozen=True, kw_only=True)
class Replace(Settings):
    pattern: Pattern
    """A regular expression. Every match is replaced."""
    by: str = ""
    """The replacement. `${1}` is the first group, and `$$` a dollar sign."""


@dataclass(frozen=True, kw_only=True)
class Split(Settings):
    at: str
    """The separator."""
    take: int
    """Which part to keep, counting from 0. -1 is the last."""


@dataclass(frozen=True, kw_only=True)
class Column(Settings):
    """An output column. A bare name, or a list of them, is short for `{from: ...}`. Rules apply in this order."""

    from_: Annotated[tuple[Field, ...], OneOrMany] | None = None
    """The field, or a list of fields to try in order. The default is the column's name; `[]` is always null."""
    value: str | None = None
    """A fixed value, in place of `from`. In a stream, {yyyy}, {mm} and {dd} stand for the day."""
    param: str | None = None
    """Take this parameter from `k=v&k=v` text."""
    extract: Pattern | None = None
    """Keep a regular expression's first group, or its whole match if it has none. No match gives null."""
    replace: Annotated[tuple[Replace, ...], OneOrMany] = ()
    """Rewrite the text."""
    split: Split | None = None
    """Split the text and keep one part."""
    null_values: Names = ()
    """Texts that mean null, such as `-`."""
    type: ColumnType = cast(ColumnType, UndeclaredType("text"))  # noqa: RUF009
    """A value that does not fit the type makes its record a reject."""
    format: str | None = None
    """How a `time` or a `date` is spelled, such as `%d/%m/%Y %H:%M`. The usual time formats need none."""
    timezone: TimeZone | None = None
    """The zone of a `time` that names none, and the zone in which a `date` is taken. The default is UTC."""
    decimal_mark: DecimalMark | None = None
    """The decimal mark of a number that is written as text. Setting it also allows thousands separators."""
    scale: Count = 1
    """Multiply a number by this: 1000 turns seconds into milliseconds."""
    unit: str | None = None
    """The column's unit, for the manifest. For a `time`, the unit of its epoch numbers: s, ms, us or ns."""

    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        return value if isinstance(value, dict) else {"from": value}

    def conflicts(self) -> Conflicts:
        if self.value is not None and self.from_:
            yield ("value",), 'a column has "from" or "value", not both.'
        for key in ("format", "timezone"):
            if getattr(self, key) and self.type not in TIME_TYPES:
                yield (key,), f'"{key}" is for a column with "type: time" or "type: date".'
        if self.decimal_mark and self.type not in NUMBER_TYPES:
            yield ("decimal_mark",), '"decimal_mark" is for a column of type int, float or decimal.'
        if self.scale != 1 and self.type not in ("int", "float"):
            yield ("scale",), '"scale" is for a column of type int or float.'
        if self.scale >= 1 << 63:
            yield ("scale",), '"scale" does not fit in 64 bits.'
        if self.type in TIME_TYPES and self.unit not in (None, "s", "ms", "us", "ns"):
            yield ("unit",), f'the unit of a time is s, ms, us or ns, not "{self.unit}".'
        if self.split and not self.split.at:
            yield ("split",), "the separator is empty."


@dataclass(frozen=True, kw_only=True)
class Condition(Settings):
    """What a column must hold for its row to be kept. A value, or a list of them, is short for `{one_of: ...}`."""

    one_of: Names | None = None
    """The value is one of these."""
    none_of: Names | None = None
    """The value is none of these. Null passes."""
    min: str | None = None
    """The value is at least this."""
    max: str | None = None
    """The value is at most this."""
    matches: Pattern | None = None
    """The text holds a match of this regular expression."""
    same_as: str | None = None
    """The value equals that of another column."""
    present: bool | None = None
    """`true` keeps only values, and `false` only nulls."""

    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        return value if isinstance(value, dict) else {"one_of": value}

    def conflicts(self) -> Conflicts:
        if self == Condition():
            yield (), "the condition is empty. To keep only nulls, write {present: false}."


@dataclass(frozen=True, kw_only=True)
class Total(Settings):
    """One figure for each group. The bare word `count` counts its rows."""

    sum: str | None = None
    """The column to add up."""
    avg: str | None = None
    """The column whose mean is taken, as a float. Nulls are left out."""
    min: str | None = None
    """The column whose minimum is kept."""
    max: str | None = None
    """The column whose maximum is kept."""
    count_distinct: str | None = None
    """The column whose different values are counted. Nulls are not counted."""

    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        if isinstance(value, str) and value != "count":
            raise ValueError(f'"{value}" is not a total. Write count, or the like of {{sum: bytes}}.')
        return {} if value == "count" else value

    def conflicts(self) -> Conflicts:
        if sum(column is not None for column in vars(self).values()) > 1:
            yield (), "a total has only one of sum, avg, min, max and count_distinct."

    @property
    def operation(self) -> tuple[str, str | None]:
        """The function and its column."""
        return next(((name, column) for name, column in vars(self).items() if column is not None), ("count", None))


@dataclass(frozen=True, kw_only=True)
class Join(Settings):
    catalogue: str
    """The catalogue's name."""
    key: str
    """The column whose value is looked up."""
    columns: Names | None = None
    """The catalogue's columns to append. The default is all of them."""
    unmatched: Literal["keep", "drop"] = "keep"
    """What happens to a row whose key is not in the catalogue."""
    fill: dict[str, str] = field(default_factory=dict)
    """Values that unmatched rows get in place of null."""


@dataclass(frozen=True, kw_only=True)
class Latest(Settings):
    key: Names = ()
    """The columns that identify a thing. In a catalogue, the default is its key."""
    by: str
    """The column whose greatest value marks the latest row. Of equal rows, the last that was read counts."""


def _percentage(text: str) -> float:
    if not re.fullmatch(r"(\d{1,3}(\.\d+)? ?%|0)", text.strip()) or float(text.strip(" %")) > 100:
        raise ValueError(f'"{text}" is not a percentage. Write it like 5%.')
    return float(text.strip(" %"))


@dataclass(frozen=True, kw_only=True)
class Requirements(Settings):
    not_null: Names = ()
    """The columns that must have a value in every row."""
    unique: Annotated[tuple[Names, ...], OneOrMany] = ()
    """The columns in which no value may repeat. An inner list names columns that are unique together."""
    max_unmatched: Annotated[float, FromText(_percentage)] | None = None
    """The share of rows that a join may fail to find, such as 5%."""
    min_rows: Count | None = None
    """The fewest rows that a day may have."""


@dataclass(frozen=True, kw_only=True)
class TableSettings(Settings):
    """The settings that streams and catalogues have in common."""

    path: Annotated[tuple[Annotated[str, FromText(check_template)], ...], OneOrMany] = ()
    """A file, a folder or a glob, in which {yyyy}, {mm}, {dd}, {m} and {d} stand for the day, and {inst} or {INST}
    for `--inst`. ${ENV.NAME} is an environment variable. Of a list, the first that exists is read."""
    format: Literal["auto", "json", "csv", "text", "avro", "parquet"] = "auto"
    """`auto` knows Avro and Parquet by their content and CSV by its suffix, and reads other files as JSON lines.
    `text` makes each line a record with the one field `message`."""
    encoding: Encoding = "utf-8"
    """The encoding of text files."""
    header: bool = True
    """`false` is for CSV without a header. Its fields are named 0, 1, 2 and so on."""
    delimiter: str = ","
    """The separator of CSV without a header. With a header it is found."""
    null_values: Names = ()
    """Texts that mean null in every field."""
    timezone: TimeZone | None = None
    """The default for the `timezone` of the columns."""
    decimal_mark: DecimalMark | None = None
    """The default for the `decimal_mark` of the columns."""
    unnest: FieldName | None = None
    """Make a record of each member of this array. The field then stands for the member."""
    columns: dict[str, Column] = field(default_factory=dict)
    """The columns, in order."""
    latest: Latest | None = None
    """Keep only the latest row for each key."""
    join: Annotated[tuple[Join, ...], OneOrMany] = ()
    """The catalogues whose columns are appended."""
    where: dict[str, Condition] = field(default_factory=dict)
    """Keep only the rows whose columns, joined ones included, meet all of these."""
    totals: dict[str, Total] = field(default_factory=dict)
    """Write one row for each group, with these figures. A catalogue's groups are its keys."""

    def conflicts(self) -> Conflicts:
        if len(self.delimiter.encode()) != 1 or self.delimiter in '"\r\n':
            yield ("delimiter",), 'the delimiter is one ASCII character, such as ";" or "\\t".'
        elif self.delimiter != "," and self.header:
            yield ("delimiter",), '"delimiter" goes with "header: false". With a header the separator is found.'
        if not self.header and self.format not in ("auto", "csv"):
            yield ("header",), '"header" is for CSV.'


@dataclass(frozen=True, kw_only=True)
class Catalogue(TableSettings):
    key: Column
    """What rows are looked up by: one of the columns, a field, or a column's rules."""
    optional: bool = False
    """If the catalogue is missing, give its columns as null and do not fail."""

    def conflicts(self) -> Conflicts:
        yield from super().conflicts()
        if not self.path:
            yield (), 'a catalogue needs a "path".'
        if not self.key.from_:
            yield ("key",), 'the key needs a field: write its name, or "from".'


@dataclass(frozen=True, kw_only=True)
class Stream(TableSettings):
    bucket: Annotated[str, FromText(_address)] | None = None
    """A bucket to read in place of `path`, such as /web/access or /web/access:results."""
    distinct: bool = False
    """Remove rows that repeat another in every one of the stream's own columns."""
    group_by: Names = ()
    """The columns whose values make a group."""
    select: Names | None = None
    """The columns to write, in this order. The default is all of them."""
    require: Requirements = Requirements()
    """What a day must satisfy to be published."""

    def conflicts(self) -> Conflicts:
        yield from super().conflicts()
        if self.latest and not self.latest.key:
            yield ("latest",), '"latest" needs a "key".'
        if bool(self.path) == bool(self.bucket):
            yield (), 'a stream needs either "path" or "bucket".'
        if not self.columns:
            yield (), 'a stream needs "columns".'
        if self.select == ():
            yield ("select",), '"select" names no column.'


@dataclass(frozen=True, kw_only=True)
class Output(Settings):
    layout: Literal["days", "hive"] = "days"
    """A day's folder is `<Stream>/2026/03/14` or, with `hive`, `<Stream>/date=2026-03-14`."""
    null_text: str = ""
    """How CSV spells null."""
    escape_formulas: bool = True
    """In CSV, put a ' before text that a spreadsheet would run as a formula."""

    def conflicts(self) -> Conflicts:
        if re.search(r'[,"\r\n]', self.null_text):
            yield ("null_text",), "null is never quoted, so its text cannot hold a comma, a quote or a line break."


@dataclass(frozen=True, kw_only=True)
class Collection(Settings):
    streams: dict[str, Stream]
    """The tables to write, each into a folder of its name."""
    catalogues: dict[str, Catalogue] = field(default_factory=dict)
    """The tables that rows are looked up in."""
    uniform: dict[str, Stream] = field(default_factory=dict)
    """The streams that `--uniform` writes in place of `streams`."""
    instances: Names = ()
    """What `--inst` may be. The first is the default."""
    output: Output = Output()
    """How days and values are written."""
    fout: Annotated[str, FromText(with_variables)] | None = None
    """The default for `--fout`, from this file's folder."""
    root: Annotated[str, FromText(with_variables)] | None = None
    """The default for `--root`, from this file's folder."""
    format: TableFormat = "csv"
    """The default for `--format`."""

    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return {key: item for key, item in value.items() if key not in _READ_BY_THE_SERVICE}

    def conflicts(self) -> Conflicts:
        if not self.streams:
            yield ("streams",), "there is no stream."
