"""The column rules, which turn a batch of records into typed rows and rejects."""

from collections.abc import Iterator
from functools import cache

import polars as pl

from tailrace.collect.casts import EXPECTED, cast, scaled
from tailrace.collect.collection import Column, Field
from tailrace.collect.plan import KEY, TablePlan
from tailrace.collect.readers.records import Records
from tailrace.records.batch import Reject

_SHOWN_LENGTH = 60
_URL_START = r'^(?:[^=?]*|"?(?:\w+://|/)[^?]*)\?'


def apply_columns(records: Records, table: TablePlan) -> tuple[pl.DataFrame, list[Reject]]:
    columns: dict[str, pl.Series] = {}
    causes: dict[int, str] = {}
    for name, column in table.columns.items():
        # An empty key counts as null: such a catalogue row is usually a note or a total.
        null_values = (*table.settings.null_values, "") if name == KEY else table.settings.null_values
        raw, values = _read_column(records, column, null_values, skips_blanks=records.is_csv)
        if values.null_count() > raw.null_count() and len(column.from_ or ()) > 1:
            raw, values = _read_column(records, column, null_values, skips_blanks=True)
        is_trimmed = name == KEY and table.trims_keys
        columns[name] = _nullify(values.str.strip_chars(), ("",)) if is_trimmed else values
        if values.null_count() > raw.null_count():
            causes = _reject_causes("the key" if name == KEY else name, column, raw, values) | causes
    rows = pl.DataFrame(columns)
    if causes:
        rows = rows.filter(pl.repeat(True, rows.height, eager=True).scatter(sorted(causes), False))
    return rows, [records.reject(index, causes[index]) for index in sorted(causes)]


def _read_column(
    records: Records, column: Column, null_values: tuple[str, ...], *, skips_blanks: bool
) -> tuple[pl.Series, pl.Series]:
    """Return the column's values before and after the cast. A value that fails the cast becomes null."""
    raw = _first_present(records, column, null_values, skips_blanks=skips_blanks)
    if raw.dtype == pl.Int64 and column == _plain_int(column):
        return raw, scaled(raw, column)
    raw = _apply_text_rules(raw.cast(pl.String), column)
    return raw, cast(raw, column)


def _plain_int(column: Column) -> Column:
    """The column as a plain int, without the rules that need its value as text."""
    return Column(from_=column.from_, type="int", scale=column.scale, unit=column.unit)


def _first_present(records: Records, column: Column, null_values: tuple[str, ...], *, skips_blanks: bool) -> pl.Series:
    """For each record, the first non-null value among the column's fields.

    `skips_blanks` is for where a blank can only mean null: in CSV, and in a column that is not text.
    """
    if column.value is not None:
        return pl.Series([column.value]).new_from_index(0, records.count)
    found: pl.Series | None = None
    candidates = ((field, each) for field in column.from_ or () for each in _field_values(records, field, null_values))
    for field, values in candidates:
        is_skippable = skips_blanks and column.from_ and field != column.from_[-1]
        present = _nullify_blanks(values) if is_skippable else values
        found = present if found is None else found.cast(pl.String).fill_null(present.cast(pl.String))
        if not found.has_nulls():
            break
    return pl.repeat(None, records.count, dtype=pl.String, eager=True) if found is None else found


def _field_values(records: Records, field: Field, null_values: tuple[str, ...]) -> Iterator[pl.Series]:
    for values in records.field(field.from_, only_text=field.param is not None):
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
    if column.type == "time":
        expected += f' in the format "{column.format}"' if column.format else '. Set the column\'s "format" or "unit"'
    shown = text.gather(failed).str.slice(0, _SHOWN_LENGTH)
    return {index: f'{name}: "{value}" is not {expected}' for index, value in zip(failed, shown, strict=True)}
