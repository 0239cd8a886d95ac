"""SQL over stored buckets."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import duckdb

from tailrace.errors import InvalidInput, TailraceError
from tailrace.search.rewrite import run_rewritten
from tailrace.search.sql import define_view
from tailrace.store.damage import DamageReport
from tailrace.store.names import parse_address

if TYPE_CHECKING:
    import pyarrow

_SCRATCH_BYTES = 64 << 20
_SHARED_MEMORY = "/dev/shm"
_QUOTED_NAME = re.compile(rb'"(/(?:[^"]|"")*)"(?!\s*\.)')
_WRONG_SQL = (duckdb.ParserException, duckdb.BinderException, duckdb.CatalogException)


def query(sql: str) -> "pyarrow.Table":
    """Run DuckDB SQL in which `"/web/access"` names a bucket's records, and `"/web/access:rejects"` its rejects."""
    import pyarrow

    with queried(sql) as relation:
        return pyarrow.table({}) if relation is None else relation.to_arrow_table()


@contextmanager
def queried(sql: str) -> Iterator[duckdb.DuckDBPyRelation | None]:
    """The result as a relation that can be read in parts; `None` for a statement that has no rows.

    Damaged records are left out. `DamagedFile` is then raised at the end, after the caller has used the result.
    """
    damage = DamageReport()
    with tempfile.TemporaryDirectory(prefix="tailrace-query-", dir=_scratch_root()) as scratch:
        settings = {"autoinstall_known_extensions": False, "temp_directory": scratch, "TimeZone": "UTC"}
        with duckdb.connect(config=settings) as connection:  # type: ignore[arg-type]
            try:
                connection.execute("SET enable_progress_bar = false")
                irregular = []
                for number, name in enumerate(_bucket_names(sql)):
                    folder = Path(scratch, str(number))
                    irregular += define_view(connection, name, parse_address(name), folder, damage.append)
                yield run_rewritten(connection, sql, irregular) if irregular else connection.sql(sql)
            except _WRONG_SQL as error:
                raise InvalidInput(str(error)) from None
            except duckdb.Error as error:
                raise TailraceError(str(error)) from None
    damage.raise_any()


def _scratch_root() -> str:
    """The temporary folder, or memory if that folder's disk is full. Open segments are copied there."""
    with suppress(OSError):
        if shutil.disk_usage(folder := tempfile.gettempdir()).free > _SCRATCH_BYTES:
            return folder
    return _SHARED_MEMORY if os.access(_SHARED_MEMORY, os.W_OK) else tempfile.gettempdir()


def _bucket_names(sql: str) -> set[str]:
    """Quoted names that start with a slash. DuckDB's tokenizer tells them from the like in strings and comments."""
    try:
        text = sql.encode()
    except UnicodeEncodeError:
        raise InvalidInput("the SQL is not UTF-8 text.") from None
    matches = (_QUOTED_NAME.match(text, offset) for offset, _ in duckdb.tokenize(sql))
    return {match[1].decode().replace('""', '"') for match in matches if match}
