"""The column rules: a batch of records in; typed rows, and the records that do not fit, out."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import polars as pl

from tailrace.collect.collection import Column, Field
from tailrace.collect.operators.casts import EXPECTED, cast, scaled
from tailrace.collect.plan import KEY, TablePlan
from tailrace.collect.readers.records import Records
from tailrace.records.batch import Reject

_SHOWN_LENGTH = 60
_URL_START = r'^(?:[^=?]*|"?(?:\w+://|/)[^?]*)\?'


class Typed(NamedTuple):
    rows: pl.DataFrame
    rejects: list[Reject]


def apply_columns(records: Records, table: TablePlan) -> Typed:
    columns: dict[str, pl.Series] = {}
    causes: dict[int, str] = {}
    for name, column in table.columns.items():
        # A catalogue's row with an empty key is a note or a total.
        null_values = (*table.settings.null_values, "") if name == KEY else table.settings.null_values
        given, values = _read_column(records, column, null_values, skips_blanks=records.is_csv)
        if values.null_count() > given.null_count() and len(column.from_ or ()) > 1:
            given, values = _read_column(records, column, null_values, skips_blanks=True)
        is_trimmed = name == KEY and table.trims_keys
        columns[name] = _without(values.str.strip_chars(), ("",)) if is_trimmed else values
        if values.null_count() > given.null_count():
            causes = _causes("the key" if name == KEY else name, column, given, values) | causes
    rows = pl.DataFrame(columns)
    if causes:
        rows = rows.filter(pl.repeat(True, rows.height, eager=True).scatter(sorted(causes), False))
    return Typed(rows, [records.reject(index, causes[index]) for index in sorted(causes)])


def _read_column(
    records: Records, column: Column, null_values: tuple[str, ...], *, skips_blanks: bool
) -> tuple[pl.Series, pl.Series]:
    """The values as they were given, and in the column's type."""
    given = _first_present(records, column, null_values, skips_blanks=skips_blanks)
    if given.dtype == pl.Int64 and column == _plain_int(column):
        return given, scaled(given, column)
    given = _apply_text_rules(given.cast(pl.String), column)
    return given, cast(given, column)


def _plain_int(column: Column) -> Column:
    """The column as it would be with no rule that needs its value as text."""
    return Column(from_=column.from_, type="int", scale=column.scale, unit=column.unit)


def _first_present(records: Records, column: Column, null_values: tuple[str, ...], *, skips_blanks: bool) -> pl.Series:
    """A blank gives way to a later field where it can only mean null: in CSV, and in a column that is not text."""
    if column.value is not None:
        return pl.Series([column.value]).new_from_index(0, records.count)
    found: pl.Series | None = None
    for field, values in ((one, each) for one in column.from_ or () for each in _readings(records, one, null_values)):
        is_skippable = skips_blanks and column.from_ and field != column.from_[-1]
        present = _without_blanks(values) if is_skippable else values
        found = present if found is None else found.cast(pl.String).fill_null(present.cast(pl.String))
        if not found.has_nulls():
            break
    return pl.repeat(None, records.count, dtype=pl.String, eager=True) if found is None else found


def _readings(records: Records, field: Field, null_values: tuple[str, ...]) -> Iterator[pl.Series]:
    for values in records.field(field.from_, only_text=field.param is not None):
        present = _without(values, null_values)
        yield present if field.param is None else _parameter(present.cast(pl.String), field.param)


def _without(values: pl.Series, null_values: tuple[str, ...]) -> pl.Series:
    if not null_values:
        return values
    is_null = values.cast(pl.String).is_in(null_values).fill_null(False)
    return values.set(is_null, None) if is_null.any() else values


def _without_blanks(values: pl.Series) -> pl.Series:
    return values.set((values.cast(pl.String).str.strip_chars() == "").fill_null(False), None)


def _parameter(text: pl.Series, name: str) -> pl.Series:
    """The text may be a URL, or stand in quotes as a whole."""
    if len(urls := text.str.contains(_URL_START).arg_true()):
        text = text.clone().scatter(urls, text.gather(urls).str.extract(r"^[^?#]*\?([^#]*)"))
    return text.str.extract(rf'(?:^"?|&){pl.escape_regex(name)}=([^&]*?)(?:&|"?$)')


def _apply_text_rules(text: pl.Series, column: Column) -> pl.Series:
    if column.param is not None:
        text = _parameter(text, column.param)
    if column.extract is not None:
        text = text.str.extract(column.extract, int(_has_group(column.extract)))
    for rule in column.replace:
        places = text.str.contains(rule.pattern).arg_true()  # replacing copies every value, changed or not
        if len(places):
            text = text.clone().scatter(places, text.gather(places).str.replace_all(rule.pattern, rule.by))
    if column.split:
        text = text.str.split(column.split.at).list.get(column.split.take, null_on_oob=True)
    return _without(text, column.null_values)


@cache
def _has_group(pattern: str) -> bool:
    wrapped = pl.Series([""]).str.extract_groups(f"(?<tailrace>)|{pattern}")
    return len(wrapped.struct.fields) > 1


def _causes(name: str, column: Column, given: pl.Series, values: pl.Series) -> dict[int, str]:
    """Why each value that was lost does not fit. A blank is no value, and so is null."""
    text = given.cast(pl.String)
    lost = (values.is_null() & (text.str.strip_chars() != "")).arg_true()
    expected = EXPECTED[column.type]
    if column.type == "time":
        expected += f' in the format "{column.format}"' if column.format else '. Set the column\'s "format" or "unit"'
    shown = text.gather(lost).str.slice(0, _SHOWN_LENGTH)
    return {index: f'{name}: "{value}" is not {expected}' for index, value in zip(lost, shown, strict=True)}
