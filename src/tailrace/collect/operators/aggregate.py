"""`group_by` and `totals`. DuckDB runs them, and spills to disk when the groups outgrow memory."""

from itertools import chain
from pathlib import Path
from secrets import token_hex
from typing import Any

import polars as pl

from tailrace.collect.operators.relational import key_hash_columns
from tailrace.collect.operators.spill import SpillFiles, read_spill, write_spill
from tailrace.collect.plan import KEY, REJECTED, TablePlan
from tailrace.errors import TailraceError

_MIN_MEMORY = 200 << 20
_BATCH_ROWS = 65_536
_FUNCTIONS = {
    "count": "count(*)",
    "count_distinct": "count(DISTINCT {})",
    "min": "min({})",
    "max": "max({})",
    "avg": "avg({})",
    "sum": "sum({})",
    "sum of Int64": "sum({})::BIGINT",
    "sum of Float64": "fsum({})",
    "avg of Float64": "favg({})",
}


def grouping_keys(table: TablePlan) -> list[str]:
    return key_hash_columns(KEY) if table.is_catalogue else list(dict.fromkeys(table.group_by))


def _operations(table: TablePlan) -> dict[str, tuple[str, str | None]]:
    """Each total's function and column. A catalogue's group is rejected if any of its entries was."""
    totals = {name: total.operation for name, total in table.settings.totals.items()}
    return totals | {REJECTED: ("max", REJECTED)} if table.is_catalogue else totals


def columns_used(table: TablePlan) -> list[str]:
    """The columns that the aggregate reads. There is always one, so that a plain count has rows to count."""
    aggregated = (column for _, column in _operations(table).values())
    return list(dict.fromkeys([*grouping_keys(table), *filter(None, aggregated)])) or list(table.columns)[:1]


def aggregate(table: TablePlan, files: SpillFiles, memory: int, folder: Path) -> SpillFiles:
    """Return one row for each group, sorted by the grouping keys. Runs in a worker."""
    import duckdb
    import pyarrow as pa

    keys = grouping_keys(table)
    operations = _operations(table)
    empty = read_spill(files[:1]).clear()
    # Columns get aliases, because SQL cannot tell apart names that differ only in letter case.
    aliases = {name: f"c{index}" for index, name in enumerate(columns_used(table))}
    terms = [aliases[key] for key in keys]
    for function, column in operations.values():
        template = _FUNCTIONS.get(f"{function} of {column and empty[column].dtype}", _FUNCTIONS[function])
        terms.append(template.format(aliases.get(column or "")))
    selected = ", ".join(f"{term} AS r{index}" for index, term in enumerate(terms))

    def as_arrow(rows: pl.DataFrame) -> "pa.Table":
        return rows.select(pl.col(name).alias(alias) for name, alias in aliases.items()).to_arrow()

    batches = (batch for file in files for batch in as_arrow(read_spill([file], list(aliases))).to_batches())
    settings: dict[str, str | bool | int | float | list[str]] = {
        "threads": 1,
        "memory_limit": f"{max(memory * 3 // 5, _MIN_MEMORY)}B",
        "temp_directory": str(folder / token_hex(8)),
        "autoinstall_known_extensions": False,
    }
    try:
        with duckdb.connect(config=settings) as database:
            database.execute("SET enable_progress_bar = false")
            database.register("source", pa.RecordBatchReader.from_batches(as_arrow(empty).schema, batches))
            query = f"SELECT {selected} FROM source GROUP BY ALL ORDER BY ALL"
            reader: Any = database.sql(query).to_arrow_reader(_BATCH_ROWS)
            frames = (pl.DataFrame(batch) for batch in chain([reader.schema.empty_table()], reader))
            names = dict(zip(reader.schema.names, [*keys, *operations], strict=True))
            return write_spill((frame.rename(names) for frame in frames), folder)
    except (duckdb.ConversionException, duckdb.OutOfRangeException):
        raise TailraceError('a sum does not fit in 64 bits, or in a decimal. Give its column "type: float".') from None
    except (duckdb.OutOfMemoryException, duckdb.IOException) as error:
        raise TailraceError(f"the groups do not fit: {str(error).splitlines()[0]}. Raise --memory.") from None
