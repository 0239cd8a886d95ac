"""`group_by` and `totals`, in DuckDB, which goes to disk when the groups outgrow memory."""

from itertools import chain
from pathlib import Path
from secrets import token_hex
from typing import Any

import polars as pl

from tailrace.collect.operators.spill import Spool, read_spool, write_spool
from tailrace.collect.operators.steps import fingerprint_of
from tailrace.collect.plan import KEY, TablePlan
from tailrace.errors import TailraceError

_LEAST_MEMORY = 200 << 20
_BATCH_ROWS = 65_536
_FUNCTIONS = {
    "count": "count(*)",
    "count_distinct": "count(DISTINCT {})",
    "min": "min({})",
    "max": "max({})",
    "sum of int": "sum({})::BIGINT",
    "sum of float": "fsum({})",
}


def keys_of(table: TablePlan) -> list[str]:
    return fingerprint_of(KEY) if table.is_catalogue else list(dict.fromkeys(table.group_by))


def columns_used(table: TablePlan) -> list[str]:
    """Rows that are only counted still need a column."""
    totalled = (total.operation[1] for total in table.settings.totals.values())
    return list(dict.fromkeys([*keys_of(table), *filter(None, totalled)])) or list(table.columns)[:1]


def group(table: TablePlan, spool: Spool, memory: int, folder: Path) -> Spool:
    """One row for each group, in the order of their keys. Runs in a worker."""
    import duckdb
    import pyarrow as pa

    keys = keys_of(table)
    operations = {name: total.operation for name, total in table.settings.totals.items()}
    empty = read_spool(spool[:1]).clear()
    # Users' names never enter the SQL, where letter case would not tell two of them apart.
    aliases = {name: f"c{place}" for place, name in enumerate(columns_used(table))}
    terms = [aliases[key] for key in keys]
    for function, column in operations.values():
        of_type = f" of {'int' if empty[str(column)].dtype == pl.Int64 else 'float'}" if function == "sum" else ""
        terms.append(_FUNCTIONS[function + of_type].format(aliases.get(column or "")))
    selected = ", ".join(f"{term} AS r{place}" for place, term in enumerate(terms))

    def as_arrow(rows: pl.DataFrame) -> "pa.Table":
        return rows.select(pl.col(name).alias(alias) for name, alias in aliases.items()).to_arrow()

    batches = (batch for sheet in spool for batch in as_arrow(read_spool([sheet], list(aliases))).to_batches())
    settings: dict[str, str | bool | int | float | list[str]] = {
        "threads": 1,
        "memory_limit": f"{max(memory * 3 // 5, _LEAST_MEMORY)}B",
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
            return write_spool((frame.rename(names) for frame in frames), folder)
    except duckdb.ConversionException:
        raise TailraceError('a sum does not fit in 64 bits. Give its column "type: float".') from None
    except (duckdb.OutOfMemoryException, duckdb.IOException) as error:
        raise TailraceError(f"the groups do not fit: {str(error).splitlines()[0]}. Raise --memory.") from None
