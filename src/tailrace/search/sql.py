"""A bucket's stream as a DuckDB view.

DuckDB's own guess at a schema rewrites text that looks like a date, rounds large integers, and fails on keys that
differ only in letter case. Logs have all three, so Tailrace infers the columns itself.
"""

import json
from collections.abc import Collection
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tailrace.records.batch import MAX_RECORD_BYTES
from tailrace.search.inference import JsonType, column_type, common_type
from tailrace.search.segments import readable_segments
from tailrace.store.damage import OnDamage
from tailrace.store.names import Address

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_REJECT: dict[str, JsonType] = {"cause": "VARCHAR", "source": "VARCHAR", "line": "BIGINT", "text": "VARCHAR"}


def define_view(
    connection: "DuckDBPyConnection", name: str, address: Address, scratch: Path, on_damage: OnDamage
) -> None:
    files, types = readable_segments(address, scratch, on_damage)
    record: Any = reduce(common_type, [_REJECT if address.stream == "rejects" else {}, *types])
    fields = {key: column_type(json_type) for key, json_type in record.items()} or {"message": "VARCHAR"}

    # The first spelling of a name keeps it. The others are read one by one, and DuckDB numbers their columns.
    first_spellings = {key: fields[key] for key in {key.lower(): key for key in reversed(fields) if key}.values()}

    def column(key: str, json_type: JsonType) -> str:
        if key in first_spellings:
            return f"(record).{_identifier(key)} AS {_identifier(key)}"
        value = f"json -> {_literal(_pointer(key))}"
        return f"json_transform({value}, {_literal(json.dumps(json_type))}) AS {_identifier(key or '_')}"

    columns = [column(key, json_type) for key, json_type in fields.items()]
    structure = _literal(json.dumps(first_spellings or {"_": "JSON"}))
    records = f"SELECT json, json_transform(json, {structure}) AS record FROM {_lines(files)}"
    connection.execute(f"CREATE VIEW {_identifier(name)} AS SELECT {', '.join(columns)} FROM ({records})")


def _lines(files: Collection[Path]) -> str:
    """SQL for each record as one JSON value."""
    if not files:
        return "(SELECT NULL::JSON AS json WHERE false)"
    paths = ", ".join(_literal(str(file)) for file in files)
    return f"read_ndjson_objects([{paths}], maximum_object_size = {2 * MAX_RECORD_BYTES})"


def _pointer(key: str) -> str:
    return "/" + key.replace("~", "~0").replace("/", "~1")


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
