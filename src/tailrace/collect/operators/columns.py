"""The column rules, which turn a batch of records into typed rows."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import polars as pl

from tailrace.collect.casts import EXPECTED, cast, scaled, with_decimal_point
from tailrace.collect.collection import TIME_TYPES, Column, Field
from tailrace.collect.plan import KEY, TablePlan
from tailrace.collect.readers.records import Records

_SHOWN_LENGTH = 60
_URL_START = r'^(?:[^=?]*|"?(?:\w+://|/)[^?]*)\?'


class TypedRows(NamedTuple):
    rows: pl.DataFrame
    """One row for each record. A value that does not fit its column is null."""
    causes: dict[int, str]
    """Why each row with such a value is a reject, by the row's index."""
    has_value: dict[str, pl.Series]
    """For each column that is read from a field: which records have a value in that field."""


def apply_columns(records: Records, table: TablePlan) -> TypedRows:
    columns: dict[str, pl.Series] = {}
    causes: dict[int, str] = {}
    has_value = {}
    for name, column in table.columns.items():
        # An empty key counts as null: such a catalogue row is usually a note or a total.
        null_values = (*table.settings.null_values, "") if name == KEY else table.settings.null_values
        found, raw, values = _read_column(records, column, null_values, skips_blanks=records.is_csv)
        if values.null_count() > raw.null_count() and len(column.from_ or ()) > 1:
            found, raw, values = _read_column(records, column, null_values, skips_blanks=True)
        is_trimmed = name == KEY and table.trims_keys
        columns[name] = _nullify(values.str.strip_chars(), ("",)) if is_trimmed else values
        if values.null_count() > raw.null_count():
            causes = _reject_causes("the key" if name == KEY else name, column, raw, values) | causes
        if column.from_:
            has_value[name] = found.is_not_null()
    return TypedRows(pl.DataFrame(columns), causes, has_value)


def _read_column(
    records: Records, column: Column, null_values: tuple[str, ...], *, skips_blanks: bool
) -> tuple[pl.Series, pl.Series, pl.Series]:
    """Return the values as found, after the text rules, and after the cast. A value that fails the cast is null."""
    found = _first_present(records, column, null_values, skips_blanks=skips_blanks)
    if found.dtype == pl.Int64 and column == _plain_int(column):
        return found, found, scaled(found, column)
    raw = text = _apply_text_rules(found.cast(pl.String), column)
    if column.decimal_mark:
        # A number in JSON or Parquet has no locale: 1.234 is never a thousand.
        is_text = _first_present(records, column, null_values, skips_blanks=skips_blanks, only_text=True) == found.cast(
            pl.String
        )
        text = with_decimal_point(raw, column.decimal_mark).zip_with(is_text.fill_null(False), raw)
    return found, raw, cast(text, column)


def _plain_int(column: Column) -> Column:
    """The column as a plain int, without the rules that need its value as text."""
    return Column(from_=column.from_, type="int", scale=column.scale, unit=column.unit)


def _first_present(
    records: Records, column: Column, null_values: tuple[str, ...], *, skips_blanks: bool, only_text: bool = False
) -> pl.Series:
    """For each record, the first non-null value among the column's fields.

    `skips_blanks` is for where a blank can only mean null: in CSV, and in a column that is not text.
    """
    if column.value is not None:
        return pl.Series([column.value]).new_from_index(0, records.count)
    found: pl.Series | None = None
    candidates = (
        (field, each) for field in column.from_ or () for each in _field_values(records, field, null_values, only_text)
    )
    for field, values in candidates:
        is_skippable = skips_blanks and column.from_ and field != column.from_[-1]
        present = _nullify_blanks(values) if is_skippable else values
        found = present if found is None else found.cast(pl.String).fill_null(present.cast(pl.String))
        if not found.has_nulls():
            break
    return pl.repeat(None, records.count, dtype=pl.String, eager=True) if found is None else found


def _field_values(records: Records, field: Field, null_values: tuple[str, ...], only_text: bool) -> Iterator[pl.Series]:
    for values in records.field(field.from_, only_text=only_text or field.param is not None):
        present = _nullify(values, null_values)
        yield present if field.param is None else _parameter(present.cast(pl.String), field.param)


def _nullify(values: pl.Series, null_values: tuple[str, ...]) -> pl.Series:
    if not null_values:
        return values
    is_null = values.cast(pl.String).is_in(null_values).fill_null(False)
    return values.set(is_null, None) if is_null.any() else values


def _nullify_blanks(values: pl.Series) -> pl.Series:
    return values.set((values.cast(pl.String).str.strip_chars() == "").fill_null(False), None)


def _parameter(text: pl.Series, name: str) -> pl.Series:
    """Extract one parameter from `k=v&k=v` text. The text may be a URL, or be wrapped in quotes."""
    if len(urls := text.str.contains(_URL_START).arg_true()):
        text = text.clone().scatter(urls, text.gather(urls).str.extract(r"^[^?#]*\?([^#]*)"))
    return text.str.extract(rf'(?:^"?|&){pl.escape_regex(name)}=([^&]*?)(?:&|"?$)')


def _apply_text_rules(text: pl.Series, column: Column) -> pl.Series:
    if column.param is not None:
        text = _parameter(text, column.param)
    if column.extract is not None:
        text = text.str.extract(column.extract, int(_has_group(column.extract)))
    for rule in column.replace:
        matches = text.str.contains(rule.pattern).arg_true()  # replacing copies every value, changed or not
        if len(matches):
            text = text.clone().scatter(matches, text.gather(matches).str.replace_all(rule.pattern, rule.by))
    if column.split:
        text = text.str.split(column.split.at).list.get(column.split.take, null_on_oob=True)
    return _nullify(text, column.null_values)


@cache
def _has_group(pattern: str) -> bool:
    wrapped = pl.Series([""]).str.extract_groups(f"(?<tailrace>)|{pattern}")
    return len(wrapped.struct.fields) > 1


def _reject_causes(name: str, column: Column, raw: pl.Series, values: pl.Series) -> dict[int, str]:
    """Map the index of each value that failed the cast to a message. Blanks and nulls are not failures."""
    text = raw.cast(pl.String)
    failed = (values.is_null() & (text.str.strip_chars() != "")).arg_true()
    expected = EXPECTED[column.type]
    if column.decimal_mark:
        expected += f' with the decimal mark "{column.decimal_mark}"'
    if column.type in TIME_TYPES:
        expected += f' in the format "{column.format}"' if column.format else '. Set the column\'s "format" or "unit"'
    shown = text.gather(failed).str.slice(0, _SHOWN_LENGTH)
    return {index: f'{name}: "{value}" is not {expected}' for index, value in zip(failed, shown, strict=True)}
