"""What happens to typed rows, a frame at a time: repeats go, catalogues are joined, conditions are applied."""

from collections.abc import Iterator, Mapping

import polars as pl

from tailrace.collect.casts import DTYPES, literal
from tailrace.collect.collection import Column, Condition
from tailrace.collect.plan import KEY, Link, Table, schema_of
from tailrace.errors import TailraceError

_SEEDS = (0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F)
_FOUND = f"{KEY}found"


def fingerprint_of(column: str) -> list[str]:
    """The two hidden columns that stand for a key. A catalogue keeps only these 128 bits of its long keys."""
    return [f"{KEY}{half} {column}" for half in range(len(_SEEDS))]


def with_fingerprints(rows: pl.DataFrame, table: Table) -> pl.DataFrame:
    """A catalogue's entry without a key can match nothing, and is left out."""
    keys = dict.fromkeys([link.settings.key for link in table.links] + [KEY] * table.is_catalogue)
    hashed = rows.with_columns(
        rows[key].cast(pl.String).hash(seed).alias(name)
        for key in keys
        for name, seed in zip(fingerprint_of(key), _SEEDS, strict=True)
    )
    return hashed.drop_nulls(KEY).drop(KEY) if table.is_catalogue else hashed


def hash_version() -> list[int]:
    """Fingerprints are comparable only while this stays the same."""
    return [pl.Series(["tailrace" * length]).hash(seed).item() for seed in _SEEDS for length in (1, 40)]


def no_rows(table: Table) -> pl.DataFrame:
    return with_fingerprints(schema_of(table.columns).to_frame(), table)


def without_repeats(rows: pl.DataFrame) -> pl.DataFrame:
    """Keep the first of equal rows. Only rows that share a hash are compared in full."""
    suspects = rows.hash_rows().is_duplicated().arg_true()
    if suspects.is_empty():
        return rows
    is_first = rows[suspects].select(pl.struct(pl.all()).is_first_distinct()).to_series()
    return rows.filter(pl.repeat(True, rows.height, eager=True).scatter(suspects, is_first))


def join(rows: pl.DataFrame, entries: pl.DataFrame | None, link: Link) -> tuple[pl.DataFrame, pl.Series]:
    """The rows with a catalogue's columns, and the keys of those that had no entry. `None` is a missing catalogue."""
    key, kinds = link.settings.key, link.catalogue.result
    if entries is None:
        nulls = (pl.lit(None, DTYPES[kinds[name].type]).alias(name) for name in link.columns)
        return rows.with_columns(nulls), rows[key].clear()
    on = fingerprint_of(key)
    entries = entries.select(
        *(pl.col(theirs).alias(ours) for theirs, ours in zip(fingerprint_of(KEY), on, strict=True)), *link.columns
    )
    if entries[on[0]].n_unique() < entries.height:
        entries = _one_for_each_key(entries, rows, link)
    joined = rows.join(entries.with_columns(pl.lit(True).alias(_FOUND)), on=on, how="left", maintain_order="left")
    is_found = joined.drop_in_place(_FOUND).is_not_null()
    unmatched = joined[key].filter(~is_found)
    if link.settings.unmatched == "drop":
        return joined.filter(is_found), unmatched
    return joined.with_columns(
        pl.when(is_found).then(name).otherwise(pl.lit(literal(text, kinds[name].type))).alias(name)
        for name, text in link.settings.fill.items()
    ), unmatched


def _one_for_each_key(entries: pl.DataFrame, rows: pl.DataFrame, link: Link) -> pl.DataFrame:
    on = fingerprint_of(link.settings.key)
    entries = without_repeats(entries.join(rows.select(on), on=on, how="semi", maintain_order="left"))
    conflicts = entries.filter(entries.select(on).is_duplicated())
    if conflicts.is_empty():
        return entries
    first = conflicts.select(on).head(1)
    key = rows.join(first, on=on, how="semi")[link.settings.key][0]
    one, other = conflicts.join(first, on=on, how="semi").drop(on).head(2).to_dicts()
    name = next(name for name in one if one[name] != other[name])
    raise TailraceError(
        f'the catalogue {link.catalogue.name} has conflicting entries for the key "{key}": '
        f'{name} is "{one[name]}" in one and "{other[name]}" in another.'
    )


def where(rows: pl.DataFrame, table: Table, *, joined: bool) -> pl.DataFrame:
    kinds: dict[str, Column] = dict(table.columns)
    for link in table.links:
        kinds |= {name: link.catalogue.result[name] for name in link.columns}
    tests = [test for name, condition in table.where(joined=joined).items() for test in _tests(name, condition, kinds)]
    return rows.filter(tests) if tests else rows


def _tests(name: str, condition: Condition, kinds: Mapping[str, Column]) -> Iterator[pl.Expr]:
    column, kind = pl.col(name), kinds[name].type

    def among(texts: tuple[str, ...]) -> pl.Expr:
        return column.is_in(pl.Series([literal(text, kind) for text in texts], dtype=DTYPES[kind]).implode())

    if condition.one_of is not None:
        yield among(condition.one_of)
    if condition.none_of is not None:
        yield ~among(condition.none_of).fill_null(False)
    if condition.min is not None:
        yield column >= pl.lit(literal(condition.min, kind))
    if condition.max is not None:
        yield column <= pl.lit(literal(condition.max, kind))
    if condition.matches is not None:
        yield column.str.contains(condition.matches)
    if condition.same_as is not None:
        yield column == pl.col(condition.same_as)
    if condition.present is not None:
        yield column.is_not_null() == condition.present
