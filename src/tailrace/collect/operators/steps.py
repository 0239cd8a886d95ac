"""What happens to typed rows, a frame at a time: repeats go, catalogues are joined, conditions are applied."""

from collections.abc import Iterator, Mapping

import polars as pl

from tailrace.collect.collection import Column, Condition
from tailrace.collect.operators.casts import DTYPES, literal
from tailrace.collect.plan import KEY, JoinPlan, TablePlan
from tailrace.errors import TailraceError

_SEEDS = (0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F)

MISSES = f"{KEY}misses"
"""A hidden column. Rows that have it count there the joins that did not find them."""


def fingerprint_of(column: str) -> list[str]:
    """The two hidden columns that stand for a key. A catalogue keeps only these 128 bits of its long keys."""
    return [f"{KEY}{half} {column}" for half in range(len(_SEEDS))]


def with_join_keys(rows: pl.DataFrame, table: TablePlan) -> pl.DataFrame:
    links = {link.key_name: link for link in table.links}
    return rows.hstack([half for link in links.values() for half in _fingerprint(_keys_for(link, rows))])


def _keys_for(link: JoinPlan, rows: pl.DataFrame) -> pl.Series:
    keys = rows[link.settings.key].alias(link.key_name)
    return keys.str.strip_chars() if link.catalogue.trims_keys else keys


def as_entries(rows: pl.DataFrame) -> pl.DataFrame:
    """A catalogue's rows as they are kept. One without a key can match nothing, and is left out."""
    keyed = rows.drop_nulls(KEY) if rows[KEY].has_nulls() else rows
    return keyed.hstack(_fingerprint(keyed[KEY])).drop(KEY)


def _fingerprint(keys: pl.Series) -> list[pl.Series]:
    halves = [keys.hash(seed).alias(name) for name, seed in zip(fingerprint_of(keys.name), _SEEDS, strict=True)]
    return [half.set(keys.is_null(), None) for half in halves] if keys.has_nulls() else halves


def hash_version() -> list[int]:
    """Fingerprints are comparable only while this stays the same."""
    return [pl.Series([key]).hash(seed).item() for seed in _SEEDS for key in ("a", "long" * 99, 1, 0.5)]


def without_repeats(rows: pl.DataFrame) -> pl.DataFrame:
    """Keep the first of equal rows. Only rows that share a hash are compared in full."""
    suspects = rows.hash_rows().is_duplicated().arg_true()
    if suspects.is_empty():
        return rows
    is_first = rows[suspects].select(pl.struct(pl.all()).is_first_distinct()).to_series()
    return rows.filter(pl.repeat(True, rows.height, eager=True).scatter(suspects, is_first))


def join(rows: pl.DataFrame, entries: pl.DataFrame | None, link: JoinPlan) -> tuple[pl.DataFrame, pl.Series]:
    """The rows with a catalogue's columns, and the keys of those that had no entry. `None` is a missing catalogue."""
    key, kinds = link.settings.key, link.catalogue.result
    if entries is None:
        nulls = (pl.lit(None, DTYPES[kinds[name].type]).alias(name) for name in link.columns)
        return rows.with_columns(nulls), rows[key].clear()
    on = fingerprint_of(link.key_name)
    as_ours = dict(zip(fingerprint_of(KEY), on, strict=True))
    entries = entries.select(*as_ours, *link.columns).rename(as_ours)
    if entries[on[0]].n_unique() < entries.height:
        entries = _one_for_each_key(entries, rows, link)
    places = _places(rows.select(on), entries.select(on))
    is_found = places.is_not_null()
    unmatched = rows[key].filter(~is_found)
    if MISSES in rows.columns:
        rows = rows.with_columns(rows[MISSES] + ~is_found)
    if link.settings.unmatched == "drop":
        rows, places, is_found = rows.filter(is_found), places.drop_nulls(), is_found.filter(is_found)
    joined = rows.with_columns(entries[name].rechunk().gather(places) for name in link.columns)
    return joined.with_columns(
        pl.when(is_found).then(name).otherwise(pl.lit(literal(text, kinds[name].type))).alias(name)
        for name, text in link.settings.fill.items()
    ), unmatched


def _places(wanted: pl.DataFrame, held: pl.DataFrame) -> pl.Series:
    """Where each wanted fingerprint stands among those held. A join on one half is twice as fast as on both."""
    first, second = wanted.columns
    pairs = wanted.with_row_index("row").join(held.with_row_index("place"), on=first)
    pairs = pairs.filter(pairs[second] == pairs[f"{second}_right"])
    return pl.repeat(None, wanted.height, dtype=pl.UInt32, eager=True).scatter(pairs["row"], pairs["place"])


def _one_for_each_key(entries: pl.DataFrame, rows: pl.DataFrame, link: JoinPlan) -> pl.DataFrame:
    on = fingerprint_of(link.key_name)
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


def where(rows: pl.DataFrame, table: TablePlan, *, joined: bool) -> pl.DataFrame:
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
