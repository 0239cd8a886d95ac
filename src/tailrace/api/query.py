"""SQL over stored buckets."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import duckdb

from tailrace.errors import InvalidInput, TailraceError
from tailrace.records.batch import MAX_RECORD_BYTES
from tailrace.store.names import parse_address
from tailrace.store.reading import open_view

if TYPE_CHECKING:
    import pyarrow

_QUOTED_NAME = re.compile(rb'"(/(?:[^"]|"")*)"(?!\s*\.)')
_WRONG_SQL = (duckdb.ParserException, duckdb.BinderException, duckdb.CatalogException)
_NO_RECORDS = {
    "rejects": "NULL::TEXT AS cause, NULL::TEXT AS source, NULL::BIGINT AS line, NULL::TEXT AS text",
}


def query(sql: str) -> "pyarrow.Table":
    """Run DuckDB SQL in which `"/web/access"` names a bucket's records, and `"/web/access:rejects"` its rejects."""
    import pyarrow

    with queried(sql) as relation:
        return pyarrow.table({}) if relation is None else relation.to_arrow_table()


@contextmanager
def queried(sql: str) -> Iterator[duckdb.DuckDBPyRelation | None]:
    """The result as a relation that can be read in parts; `None` for a statement that has no rows."""
    with tempfile.TemporaryDirectory(prefix="tailrace-query-") as scratch:
        settings = {"autoinstall_known_extensions": False, "temp_directory": scratch, "TimeZone": "UTC"}
        with duckdb.connect(config=settings) as connection:  # type: ignore[arg-type]
            try:
                connection.execute("SET enable_progress_bar = false")
                for number, name in enumerate(_bucket_names(sql)):
                    _define(connection, name, Path(scratch, str(number)))
                yield connection.sql(sql)
            except _WRONG_SQL as error:
                raise InvalidInput(str(error)) from None
            except duckdb.Error as error:
                raise TailraceError(str(error)) from None


def _bucket_names(sql: str) -> set[str]:
    """Quoted names that start with a slash. DuckDB's tokenizer tells them from the like in strings and comments."""
    text = sql.encode()
    matches = (_QUOTED_NAME.match(text, offset) for offset, _ in duckdb.tokenize(sql))
    return {match[1].decode().replace('""', '"') for match in matches if match}


def _define(connection: duckdb.DuckDBPyConnection, name: str, folder: Path) -> None:
    address = parse_address(name)
    with open_view(address.bucket) as view:
        segments = [segment for segment in view.segments() if segment.stream == address.stream]
    if not segments:
        columns = _NO_RECORDS.get(address.stream, "NULL::TEXT AS message")
        connection.sql(f"SELECT {columns} WHERE false").create_view(name)
        return
    folder.mkdir()
    for segment in segments:
        link = folder / f"{segment.id:012}.jsonl.zst"
        if segment.is_sealed:
            link.symlink_to(segment.path)
        else:  # it may grow, and only its committed bytes count
            shutil.copyfile(segment.path, link)
            os.truncate(link, segment.size)
    # Every record is sampled: a field that only a few have must still be a column.
    connection.read_json(
        str(folder / "*.jsonl.zst"),
        format="newline_delimited",
        records="true",
        sample_size=-1,
        maximum_sample_files=-1,
        field_appearance_threshold=0.0,
        map_inference_threshold=-1,
        maximum_object_size=2 * MAX_RECORD_BYTES,
    ).create_view(name)
