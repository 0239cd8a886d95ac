"""The collection file: every setting, declared once.

The `repr` of these classes is hashed into each manifest's fingerprint. Renaming a class or a field therefore makes
`--changed` collect every published day again.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import polars as pl

from tailrace.collect.locations import check_template
from tailrace.config.document import Location
from tailrace.config.settings import FromText, OneOrMany, Settings
from tailrace.config.values import Count, Encoding
from tailrace.errors import InvalidInput
from tailrace.store.names import parse_address

MAX_FIELD_DOTS = 9
_READ_BY_THE_SERVICE = ("schedule", "timezone", "since", "recheck", "on_failure")

ColumnType = Literal["text", "int", "float", "bool", "time"]
TableFormat = Literal["csv", "json", "parquet"]
Conflicts = Iterator[tuple[Location, str]]


def _pattern(text: str) -> str:
    try:
        pl.Series([""]).str.contains(text)
    except pl.exceptions.PolarsError as error:
        cause = re.search(r"error: (.*)", str(error).partition("\n")[2])
        raise ValueError(f'"{text}" is not a regular expression: {cause[1] if cause else "it is too large"}.') from None
    return text


def _field_name(text: str) -> str:
    if text.count(".") > MAX_FIELD_DOTS:
        raise ValueError(f'"{text}" has more than {MAX_FIELD_DOTS} dots.')
    return text


def _address(text: str) -> str:
    try:
        return str(parse_address(text))
    except InvalidInput as error:
        raise ValueError(error) from None


Pattern = Annotated[str, FromText(_pattern)]
Names = Annotated[tuple[str, ...], OneOrMany]


@dataclass(frozen=True, kw_only=True)
class Field(Settings):
    """A field that a column's value may come from. A bare name is short for `{from: name}`."""

    from_: Annotated[str, FromText(_field_name)]
    """The field. `a.b` is `b` inside `a`, or a key with a dot in it."""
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
    """A fixed value, in place of `from`."""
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
    type: ColumnType = "text"
    """A value that does not fit the type makes its record a reject."""
    format: str | None = None
    """How a `time` is spelled, such as `%d/%m/%Y %H:%M`. ISO 8601, Apache's form and epoch numbers need none."""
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
        if self.format and self.type != "time":
            yield ("format",), '"format" is for a column with "type: time".'
        if self.scale != 1 and self.type not in ("int", "float"):
            yield ("scale",), '"scale" is for a column of type int or float.'
        if self.scale >= 1 << 63:
            yield ("scale",), '"scale" does not fit in 64 bits.'
        if self.type == "time" and self.unit not in (None, "s", "ms", "us", "ns"):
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
            yield (), "a total has only one of sum, min, max and count_distinct."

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
class TableSettings(Settings):
    """The settings that streams and catalogues have in common."""

    path: Annotated[tuple[Annotated[str, FromText(check_template)], ...], OneOrMany] = ()
    """A file, a folder or a glob, in which {yyyy}, {mm}, {dd}, {m} and {d} stand for the day, and {inst} or {INST}
    for `--inst`. Of a list, the first that exists is read."""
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
    columns: dict[str, Column] = field(default_factory=dict)
    """The columns, in order."""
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

    def conflicts(self) -> Conflicts:
        yield from super().conflicts()
        if bool(self.path) == bool(self.bucket):
            yield (), 'a stream needs either "path" or "bucket".'
        if not self.columns:
            yield (), 'a stream needs "columns".'
        if self.select == ():
            yield ("select",), '"select" names no column.'


@dataclass(frozen=True, kw_only=True)
class Output(Settings):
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
    """How values are written."""
    fout: str | None = None
    """The default for `--fout`, from this file's folder."""
    root: str | None = None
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
