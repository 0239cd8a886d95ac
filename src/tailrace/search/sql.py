"""A bucket's stream as a DuckDB view.

DuckDB's own guess at a schema rewrites text that looks like a date, rounds large integers, and fails on keys that
differ only in letter case. Logs have all three, so Tailrace infers the columns itself.
"""

import json
from collections import Counter
from collections.abc import Collection
from functools import reduce
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tailrace.records.batch import MAX_RECORD_BYTES
from tailrace.search.inference import JsonType, column_type, common_type
from tailrace.search.segments import readable_segments
from tailrace.store.damage import OnDamage
from tailrace.store.names import Address

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_REJECT: dict[str, JsonType] = {"cause": "VARCHAR", "source": "VARCHAR", "line": "BIGINT", "text": "VARCHAR"}


class IrregularField(NamedTuple):
    """A field that holds JSON at some depth, or whose key differs from another only in case."""

    key: str
    column: str


def define_view(
    connection: "DuckDBPyConnection", name: str, address: Address, scratch: Path, on_damage: OnDamage
) -> list[IrregularField]:
    files, types = readable_segments(address, scratch, on_damage)
    record: Any = reduce(common_type, [_REJECT if address.stream == "rejects" else {}, *types])
    fields = {key: column_type(json_type) for key, json_type in record.items()} or {"message": "VARCHAR"}

    # A struct cannot have two spellings of a name, so the later ones are read one by one.
    names = _column_names(fields)
    first_spellings = {key: json_type for key, json_type in fields.items() if names[key] == key}

    def column(key: str, json_type: JsonType) -> str:
        if key in first_spellings:
            return f"(record).{_identifier(key)} AS {_identifier(key)}"
        value = f"json -> {_literal(_pointer(key))}"
        return f"json_transform({value}, {_literal(json.dumps(json_type))}) AS {_identifier(names[key])}"

    columns = [column(key, json_type) for key, json_type in fields.items()]
    structure = _literal(json.dumps(first_spellings or {"_": "JSON"}))
    records = f"SELECT json, json_transform(json, {structure}) AS record FROM {_lines(files)}"
    connection.execute(f"CREATE VIEW {_identifier(name)} AS SELECT {', '.join(columns)} FROM ({records})")
    spellings = Counter(key.lower() for key in fields)
    irregular = (key for key in fields if spellings[key.lower()] > 1 or '"JSON"' in json.dumps(fields[key]))
    return [IrregularField(key, names[key]) for key in irregular]


def _column_names(keys: Collection[str]) -> dict[str, str]:
    """The first spelling of a name keeps it. Later ones get a number, and never the name of another key."""
    names = {key: key for key in {key.lower(): key for key in reversed(list(keys)) if key}.values()}
    taken = {key.lower() for key in keys}
    for key in keys:
        if key not in names:
            candidates = (f"{key}_{number or ''}" for number in count(1 if key else 0))
            names[key] = next(name for name in candidates if name.lower() not in taken)
            taken.add(names[key].lower())
    return names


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
