"""The plan of a collection: its tables and the joins between them, with every name and type checked."""

import hashlib
import re
from collections.abc import Collection as Container
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property

import polars as pl

from tailrace.collect.casts import DTYPES, EXPECTED, cast, literal
from tailrace.collect.collection import (
    NUMBER_TYPES,
    TIME_TYPES,
    Catalogue,
    Collection,
    Column,
    ColumnType,
    Condition,
    Field,
    Join,
    TableSettings,
    UndeclaredType,
)
from tailrace.collect.collection import Stream as StreamSettings
from tailrace.collect.locations import fill_placeholders, has_placeholder
from tailrace.collect.times import is_time_format
from tailrace.config.document import Document, Location
from tailrace.config.settings import validate
from tailrace.errors import Problems, did_you_mean

KEY = "\x1f"
"""The column that holds a catalogue's key while it is read. No user's column can have this name."""
REJECTED = f"{KEY}rejected"
"""A hidden column that marks a catalogue's rejected entries, and the rows that were joined to them."""

_FOLDER_NAME = re.compile(r"\w[\w .-]{0,100}")
_BAD_NAME = re.compile(r"|\*|\^.*\$|.*[\x00-\x1f].*", re.DOTALL)  # Polars would read the middle two as patterns


@dataclass(frozen=True)
class JoinPlan:
    """A join, with its catalogue and the columns to append resolved."""

    settings: Join
    catalogue: "TablePlan"
    columns: tuple[str, ...]

    @property
    def key_name(self) -> str:
        """The name under which the probe key is hashed. A trimmed key and an untrimmed key get different names."""
        return self.settings.key + KEY * self.catalogue.trims_keys


@dataclass(frozen=True, eq=False)
class TablePlan:
    """A stream or a catalogue. Plans are compared by identity, and engines use them as dictionary keys."""

    name: str
    settings: StreamSettings | Catalogue
    columns: dict[str, Column]
    """The columns that are read from each record."""
    joins: tuple[JoinPlan, ...]
    result: dict[str, Column]
    """The output columns, after joins, aggregation and `select`."""

    @property
    def is_catalogue(self) -> bool:
        return isinstance(self.settings, Catalogue)

    @property
    def trims_keys(self) -> bool:
        """Hand-made tables have stray spaces around keys. A headerless dump has none, and is slow to trim."""
        return self.settings.header and self.columns[KEY].type == "text"

    @property
    def counts_repeat_misses(self) -> bool:
        return len(self.joins) > 1 and all(join.settings.unmatched == "keep" for join in self.joins)

    @property
    def is_distinct(self) -> bool:
        return isinstance(self.settings, StreamSettings) and self.settings.distinct

    @property
    def group_by(self) -> tuple[str, ...]:
        return self.settings.group_by if isinstance(self.settings, StreamSettings) else ()

    @property
    def latest_key(self) -> tuple[str, ...] | None:
        """The columns that are the key of `latest`, or `None` for the catalogue's own key."""
        key = self.settings.latest.key if self.settings.latest else ()
        return None if _is_catalogue_key(key, self.settings) else key

    @property
    def unique_keys(self) -> tuple[tuple[str, ...], ...]:
        """The sets of columns to check for repeats. Groups are unique already."""
        return self.settings.require.unique if isinstance(self.settings, StreamSettings) and not self.is_grouped else ()

    @property
    def is_grouped(self) -> bool:
        return bool(self.group_by or self.settings.totals)

    @cached_property
    def fields(self) -> tuple[Field, ...]:
        fields = [field for column in self.columns.values() for field in column.from_ or ()]
        return tuple(dict.fromkeys([*fields, Field(from_=self.settings.unnest)] if self.settings.unnest else fields))

    def on_day(self, day: date, instance: str) -> "TablePlan":
        """A copy of a stream's plan, with the day filled into its fixed values."""
        columns = {
            name: replace(column, value=fill_placeholders(column.value, day, instance)) if column.value else column
            for name, column in self.columns.items()
        }
        return replace(self, columns=columns)

    @cached_property
    def digest(self) -> str:
        """A hash of the table's definition, including the catalogues that it joins."""
        return digest(self.settings, self.columns, [join.catalogue.digest for join in self.joins])

    def where(self, *, joined: bool) -> dict[str, Condition]:
        """The conditions that need a joined column or, if not `joined`, those that apply during the scan.

        With `latest`, none applies during the scan. Otherwise an old row could take the place of a filtered one.
        """
        if self.settings.latest:
            return self.settings.where if joined else {}
        return {
            name: condition
            for name, condition in self.settings.where.items()
            if joined == (name not in self.columns or (condition.same_as or name) not in self.columns)
        }


@dataclass(frozen=True)
class CollectionPlan:
    settings: Collection
    streams: dict[str, TablePlan]
    uniform: dict[str, TablePlan]


def digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:32]


def schema_of(columns: dict[str, Column]) -> pl.Schema:
    return pl.Schema({name: DTYPES[column.type] for name, column in columns.items()})


def catalogues_of(tables: Iterable[TablePlan]) -> list[TablePlan]:
    """Every catalogue that the tables join, directly or not. A catalogue comes after those that it joins."""
    direct = [join.catalogue for table in tables for join in table.joins]
    return list(dict.fromkeys([*catalogues_of(dict.fromkeys(direct)), *direct])) if direct else []


def plan_collection(document: Document) -> CollectionPlan:
    """Raises `InvalidInput` with every problem in the file."""
    collection = validate(Collection, document)
    planner = _Planner(collection, document)
    streams, uniform = (
        {name: planner.plan_table((section, name), settings) for name, settings in declared.items()}
        for section, declared in (("streams", collection.streams), ("uniform", collection.uniform))
    )
    for name in collection.catalogues.keys() - {name for name, _ in planner.catalogues}:
        planner.plan_catalogue(name, "text")
    if "timezone" in document.data and "schedule" not in document.data:
        planner.refuse(("timezone",), 'here "timezone" is for "schedule". For times in the data, set it in a stream.')
    planner.problems.sort(key=lambda problem: problem.line or 0)
    planner.problems.raise_any()
    return CollectionPlan(collection, streams, uniform)


class _Planner:
    def __init__(self, collection: Collection, document: Document) -> None:
        self.collection = collection
        self.document = document
        self.problems = Problems()
        self.catalogues: dict[tuple[str, ColumnType], TablePlan] = {}
        self.chain: list[str] = []  # the catalogues being planned, to detect a cycle

    def refuse(self, at: Location, message: str) -> None:
        self.problems.append(self.document.problem(at, message))

    def check_known(self, at: Location, name: str, known: Container[str], kind: str = "column") -> bool:
        if name not in known:
            choices = f" The choices are {', '.join(known)}." if known else ""
            self.refuse(at, f'there is no {kind} "{name}" here.{did_you_mean(name, known) or choices}')
        return name in known

    def check_value(self, at: Location, text: str, column: Column) -> None:
        if literal(text, column) is None:
            self.refuse(at, f'"{text}" is not {EXPECTED[column.type]}, as the column is.')

    def plan_catalogue(self, name: str, key_type: ColumnType) -> TablePlan:
        """A key without a declared type takes the type of the probe column, so there is one plan for each type."""
        if (name, key_type) not in self.catalogues:
            settings = self.collection.catalogues[name]
            key = settings.key
            for column_name, column in settings.columns.items():
                if settings.key == Column(from_=(Field(from_=column_name),)):
                    key = column
            key = replace(key, from_=key.from_ or settings.key.from_, type=key_type if key.type == "text" else key.type)
            key = _with_defaults(key, settings)
            self.chain.append(name)
            self.catalogues[name, key_type] = self.plan_table(("catalogues", name), settings, key)
            self.chain.pop()
        return self.catalogues[name, key_type]

    def plan_table(self, at: Location, settings: StreamSettings | Catalogue, key: Column | None = None) -> TablePlan:
        if not (key or _FOLDER_NAME.fullmatch(str(at[-1]))):
            self.refuse(at, f'"{at[-1]}" cannot name a folder. Use letters, digits, "_", "-" and ".".')
        columns = {
            name: self.plan_column((*at, "columns", name), _with_defaults(column, settings))
            for name, column in settings.columns.items()
        }
        self.check_latest((*at, "latest"), settings, columns)
        joined, joins = dict(columns), []
        for index, declared in enumerate(settings.join):
            if join := self.plan_join((*at, "join", index), declared, columns, joined):
                joins.append(join)
                joined |= {name: join.catalogue.result[name] for name in join.columns}
        # After a broken join, its columns would only be reported again as unknown.
        result = self.result_columns(at, settings, joined) if len(joins) == len(settings.join) else joined
        table = TablePlan(str(at[-1]), settings, columns | {KEY: key} if key else columns, tuple(joins), result)
        if isinstance(settings, StreamSettings) and len(joins) == len(settings.join):
            self.check_output(at, settings, table)
        for field in () if settings.header else table.fields:
            if not re.fullmatch(r"0|[1-9][0-9]{0,3}", field.from_):
                self.refuse((*at, "header"), f'without a header, a field is a number from 0, not "{field.from_}".')
        return table

    def plan_column(self, at: Location, column: Column) -> Column:
        self.check_name(at)
        if column.format and "%Z" in column.format.replace("%%", "") and not column.timezone:
            self.refuse((*at, "format"), '%Z is ambiguous: CST is three zones. Set "timezone", or use %z for +0100.')
        elif column.format and not is_time_format(column.format):
            self.refuse((*at, "format"), f'"{column.format}" is not a time format with a whole day, such as %d/%m/%Y.')
        if column.value and at[0] == "catalogues" and has_placeholder(column.value):
            self.refuse((*at, "value"), "only a stream's value may name the day, since days share their catalogues.")
        elif column.value is not None:
            value = fill_placeholders(column.value, date(2001, 2, 3), "")
            if cast(pl.Series([value]), column).has_nulls():
                self.refuse((*at, "value"), f'"{column.value}" is not {EXPECTED[column.type]}, as the column is.')
        is_named_only = column.value is None and column.from_ is None
        return replace(column, from_=(Field(from_=str(at[-1])),)) if is_named_only else column

    def check_latest(self, at: Location, settings: TableSettings, columns: dict[str, Column]) -> None:
        if latest := settings.latest:
            for name in () if _is_catalogue_key(latest.key, settings) else latest.key:
                self.check_known((*at, "key"), name, columns)
            if self.check_known((*at, "by"), latest.by, columns):
                self.check_ordered((*at, "by"), latest.by, columns[latest.by])

    def check_ordered(self, at: Location, name: str, column: Column) -> None:
        if isinstance(column.type, UndeclaredType):
            advice = 'Give it a "type", such as int or time. To compare it as text, write "type: text".'
            self.refuse(at, f'"{name}" is text, in which "1000" comes before "99". {advice}')

    def check_output(self, at: Location, settings: StreamSettings, table: TablePlan) -> None:
        require = settings.require
        for key, names in [("not_null", require.not_null), *(("unique", names) for names in require.unique)]:
            for name in names:
                self.check_known((*at, "require", key), name, table.result)
        if table.is_grouped and not all(set(table.group_by) <= set(names) for names in require.unique):
            self.refuse(
                (*at, "require", "unique"), 'with groups, "unique" takes all the columns of "group_by" together.'
            )
        if require.max_unmatched is not None and not table.joins:
            self.refuse((*at, "require", "max_unmatched"), 'the stream has no "join".')
        if self.collection.output.layout == "hive" and "date" in map(str.lower, table.result):
            self.refuse((*at, "columns"), 'the hive layout adds the column "date". Give yours another name.')

    def check_name(self, at: Location) -> None:
        if _BAD_NAME.fullmatch(str(at[-1])):
            self.refuse(at, f"{at[-1]!r} cannot name a column.")

    def plan_join(
        self, at: Location, settings: Join, own: dict[str, Column], joined: dict[str, Column]
    ) -> JoinPlan | None:
        has_key = self.check_known((*at, "key"), settings.key, own)
        if not (
            self.check_known((*at, "catalogue"), settings.catalogue, self.collection.catalogues, "catalogue")
            and has_key
        ):
            return None
        if settings.catalogue in self.chain:
            self.refuse(at, f"the catalogues join in a circle: {' > '.join([*self.chain, settings.catalogue])}.")
            return None
        key_type = own[settings.key].type
        catalogue = self.plan_catalogue(settings.catalogue, key_type)
        if catalogue.columns[KEY].type != key_type:
            catalogue_key_type = catalogue.columns[KEY].type
            self.refuse(
                (*at, "key"),
                f'"{settings.key}" is {key_type}, but the key of {settings.catalogue} is {catalogue_key_type}.',
            )
        if len(catalogue.joins) < len(catalogue.settings.join):
            return None
        if settings.columns is None:
            key_fields = catalogue.columns[KEY].from_
            names = [
                name for name, kind in catalogue.result.items() if name != settings.key or kind.from_ != key_fields
            ]
        else:
            names = [name for name in settings.columns if self.check_known((*at, "columns"), name, catalogue.result)]
        for name in joined.keys() & set(names):
            self.refuse(at, f'the join brings a second column "{name}". Rename one, or list the join\'s "columns".')
        for name, text in settings.fill.items():
            if self.check_known((*at, "fill", name), name, names):
                self.check_value((*at, "fill", name), text, catalogue.result[name])
        return JoinPlan(settings, catalogue, tuple(dict.fromkeys(names)))

    def result_columns(
        self, at: Location, settings: StreamSettings | Catalogue, rows: dict[str, Column]
    ) -> dict[str, Column]:
        for name, condition in settings.where.items():
            if self.check_known((*at, "where", name), name, rows):
                self.check_condition((*at, "where", name), condition, rows[name], rows)
        group_by, select = (settings.group_by, settings.select) if isinstance(settings, StreamSettings) else ((), None)
        if group_by or settings.totals:
            groups = {name: rows[name] for name in group_by if self.check_known((*at, "group_by"), name, rows)}
            for name, total in settings.totals.items():
                if name in group_by:
                    self.refuse((*at, "totals", name), f'"{name}" is in group_by too. Give the total another name.')
                groups[name] = self.total_column((*at, "totals", name), *total.operation, rows)
            rows = groups
        if select:
            rows = {name: rows[name] for name in select if self.check_known((*at, "select"), name, rows)}
        return rows

    def check_condition(self, at: Location, condition: Condition, column: Column, rows: dict[str, Column]) -> None:
        for text in (*(condition.one_of or ()), *(condition.none_of or ()), condition.min, condition.max):
            if text is not None:
                self.check_value(at, text, column)
        bounds = (condition.min, condition.max)
        if column.type == "text" and any(literal(bound or "", Column(type="float")) for bound in bounds):
            self.refuse(at, f'"{at[-1]}" is text, in which "1000" comes before "400". Give it "type: int".')
        if condition.matches is not None and column.type != "text":
            self.refuse(at, f'"matches" is for text, and "{at[-1]}" is {column.type}.')
        if (other := condition.same_as) and self.check_known(at, other, rows) and rows[other].type != column.type:
            self.refuse(at, f'"{at[-1]}" is {column.type}, but "{other}" is {rows[other].type}.')

    def total_column(self, at: Location, function: str, name: str | None, rows: dict[str, Column]) -> Column:
        self.check_name(at)
        if name is None or not self.check_known(at, name, rows) or function == "count_distinct":
            return Column(type="int")
        if function in ("min", "max"):
            self.check_ordered(at, name, rows[name])
        elif rows[name].type not in NUMBER_TYPES:
            advice = 'Give it "type: int", "type: float" or "type: decimal".'
            self.refuse(at, f'"{name}" is {rows[name].type}, which has no {function}. {advice}')
        source = rows[name]
        return Column(type="float" if function == "avg" else source.type, unit=source.unit, timezone=source.timezone)


def _with_defaults(column: Column, table: TableSettings) -> Column:
    if column.type in TIME_TYPES:
        return replace(column, timezone=column.timezone or table.timezone)
    return (
        replace(column, decimal_mark=column.decimal_mark or table.decimal_mark)
        if column.type in NUMBER_TYPES
        else column
    )


def _is_catalogue_key(names: tuple[str, ...], settings: TableSettings) -> bool:
    """Whether the key of `latest` is left out, or names the catalogue's key."""
    return isinstance(settings, Catalogue) and (
        not names or names == tuple(field.from_ for field in settings.key.from_ or ())
    )
