"""Distinct, hash join and filter on one DataFrame. Join keys are compared by a 128-bit hash."""

from collections.abc import Iterator, Mapping

import polars as pl

from tailrace.collect.casts import DTYPES, literal
from tailrace.collect.collection import Column, Condition
from tailrace.collect.plan import KEY, REJECTED, JoinPlan, TablePlan
from tailrace.errors import TailraceError

_SEEDS = (0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F)

MISSES = f"{KEY}misses"
"""A hidden column that counts, for each row, the joins that found no entry."""


def key_hash_columns(column: str) -> list[str]:
    """The names of the two hidden columns that hold a key's hash. A catalogue keeps the hash and not the key."""
    return [f"{KEY}{index} {column}" for index in range(len(_SEEDS))]


def with_key_hashes(rows: pl.DataFrame, table: TablePlan) -> pl.DataFrame:
    joins = {join.key_name: join for join in table.joins}
    return rows.hstack([hashed for join in joins.values() for hashed in _hash_keys(_probe_keys(join, rows))])


def _probe_keys(join: JoinPlan, rows: pl.DataFrame) -> pl.Series:
    keys = rows[join.settings.key].alias(join.key_name)
    return keys.str.strip_chars() if join.catalogue.trims_keys else keys


def as_catalogue_entries(rows: pl.DataFrame) -> pl.DataFrame:
    """Replace the key column by its hash. A row with a null key can match nothing, and is dropped."""
    keyed = rows.drop_nulls(KEY) if rows[KEY].has_nulls() else rows
    return keyed.hstack(_hash_keys(keyed[KEY])).drop(KEY)


def _hash_keys(keys: pl.Series) -> list[pl.Series]:
    hashes = [keys.hash(seed).alias(name) for name, seed in zip(key_hash_columns(keys.name), _SEEDS, strict=True)]
    return [hashed.set(keys.is_null(), None) for hashed in hashes] if keys.has_nulls() else hashes


def hash_version() -> list[int]:
    """Sample hashes. Key hashes from two processes or runs are comparable only if these are equal."""
    return [pl.Series([key]).hash(seed).item() for seed in _SEEDS for key in ("a", "long" * 99, 1, 0.5)]


def drop_duplicates(rows: pl.DataFrame) -> pl.DataFrame:
    """Keep the first of equal rows. Only rows that share a hash are compared in full."""
    candidates = rows.hash_rows().is_duplicated().arg_true()
    if candidates.is_empty():
        return rows
    is_first = rows[candidates].select(pl.struct(pl.all()).is_first_distinct()).to_series()
    return rows.filter(pl.repeat(True, rows.height, eager=True).scatter(candidates, is_first))


def keep_latest(rows: pl.DataFrame, key: list[str], by: str) -> pl.DataFrame:
    """Keep each key's last row in the order of `by`. A rejected entry wins, since it may have been the latest."""
    ordered = rows.select(*{*key, by, REJECTED}).with_row_index(KEY).sort(REJECTED, by, maintain_order=True)
    has_no_key = pl.any_horizontal(pl.col(key).is_null())
    return rows[ordered.filter(pl.struct(key).is_last_distinct() | has_no_key)[KEY].sort()]


def require_unique(rows: pl.DataFrame, key: list[str]) -> pl.DataFrame:
    """As in SQL, a null repeats nothing."""
    keys = rows.select(key).drop_nulls()
    if not (repeats := keys.filter(keys.is_duplicated())).is_empty():
        values = ", ".join(f'{name} "{value}"' for name, value in repeats.row(0, named=True).items())
        raise TailraceError(f"more than one row has {values} (see require.unique).")
    return rows.clear()


def hash_join(rows: pl.DataFrame, entries: pl.DataFrame | None, join: JoinPlan) -> tuple[pl.DataFrame, pl.Series]:
    """Return (joined rows, keys of the unmatched rows). `entries` is the build side, or `None` if it is missing."""
    key, columns = join.settings.key, join.catalogue.result
    if entries is None:
        nulls = (pl.lit(None, DTYPES[columns[name].type]).alias(name) for name in join.columns)
        return rows.with_columns(nulls), rows[key].clear()
    on = key_hash_columns(join.key_name)
    probe_names = dict(zip(key_hash_columns(KEY), on, strict=True))
    entries = entries.select(*probe_names, *join.columns, REJECTED).rename(probe_names)
    if entries[on[0]].n_unique() < entries.height:
        entries = _unique_entries(entries, rows, join)
    matches = _matching_entries(rows.select(on), entries.select(on))
    is_found = matches.is_not_null()
    if entries[REJECTED].any():
        rows = rows.with_columns(rows[REJECTED] | entries[REJECTED].gather(matches).fill_null(False))
    is_found |= rows[REJECTED]  # a rejected row is neither unmatched nor dropped
    unmatched = rows[key].filter(~is_found)
    if MISSES in rows.columns:
        rows = rows.with_columns(rows[MISSES] + ~is_found)
    if join.settings.unmatched == "drop":
        rows, matches, is_found = rows.filter(is_found), matches.filter(is_found), is_found.filter(is_found)
    joined = rows.with_columns(entries[name].rechunk().gather(matches) for name in join.columns)
    return joined.with_columns(
        pl.when(is_found).then(name).otherwise(pl.lit(literal(text, columns[name]))).alias(name)
        for name, text in join.settings.fill.items()
    ), unmatched


def _matching_entries(probe: pl.DataFrame, build: pl.DataFrame) -> pl.Series:
    """For each probe row, the index of its build row or null. Joining on 64 bits is twice as fast as on all 128."""
    first, second = probe.columns
    pairs = probe.with_row_index("row").join(build.with_row_index("entry"), on=first)
    pairs = pairs.filter(pairs[second] == pairs[f"{second}_right"])
    return pl.repeat(None, probe.height, dtype=pl.UInt32, eager=True).scatter(pairs["row"], pairs["entry"])


def _unique_entries(entries: pl.DataFrame, rows: pl.DataFrame, join: JoinPlan) -> pl.DataFrame:
    """Keep one entry for each key that the rows use. Raise `TailraceError` if two entries for such a key differ."""
    on = key_hash_columns(join.key_name)
    entries = drop_duplicates(entries.join(rows.select(on), on=on, how="semi", maintain_order="left"))
    if entries[REJECTED].any():  # a rejected entry might have conflicted with the others of its key
        rejected = entries.filter(REJECTED).unique(on)
        entries = pl.concat([entries.join(rejected, on=on, how="anti", maintain_order="left"), rejected])
    conflicts = entries.filter(entries.select(on).is_duplicated())
    if conflicts.is_empty():
        return entries
    first = conflicts.select(on).head(1)
    key = rows.join(first, on=on, how="semi")[join.settings.key][0]
    one, other = conflicts.join(first, on=on, how="semi").drop(on).head(2).to_dicts()
    name = next(name for name in one if one[name] != other[name])
    raise TailraceError(
        f'the catalogue {join.catalogue.name} has conflicting entries for the key "{key}": '
        f'{name} is "{one[name]}" in one and "{other[name]}" in another.'
    )


def where(rows: pl.DataFrame, table: TablePlan, *, joined: bool) -> pl.DataFrame:
    columns: dict[str, Column] = dict(table.columns)
    for join in table.joins:
        columns |= {name: join.catalogue.result[name] for name in join.columns}
    predicates = [
        predicate
        for name, condition in table.where(joined=joined).items()
        for predicate in _predicates(name, condition, columns)
    ]
    # A rejected row has nulls in place of its bad values, so no condition can judge it.
    return rows.filter(pl.all_horizontal(predicates) | pl.col(REJECTED)) if predicates else rows


def _predicates(name: str, condition: Condition, columns: Mapping[str, Column]) -> Iterator[pl.Expr]:
    column, declared = pl.col(name), columns[name]

    def is_one_of(texts: tuple[str, ...]) -> pl.Expr:
        return column.is_in(
            pl.Series([literal(text, declared) for text in texts], dtype=DTYPES[declared.type]).implode()
        )

    if condition.one_of is not None:
        yield is_one_of(condition.one_of)
    if condition.none_of is not None:
        yield ~is_one_of(condition.none_of).fill_null(False)
    if condition.min is not None:
        yield column >= pl.lit(literal(condition.min, declared))
    if condition.max is not None:
        yield column <= pl.lit(literal(condition.max, declared))
    if condition.matches is not None:
        yield column.str.contains(condition.matches)
    if condition.same_as is not None:
        yield column == pl.col(condition.same_as)
    if condition.present is not None:
        yield column.is_not_null() == condition.present
