"""A bucket's stream as a DuckDB view.

DuckDB's own guess at a schema rewrites text that looks like a date, rounds large integers, and fails on keys that
differ only in letter case. Logs have all three, so the columns are worked out here, from every record.
"""

import json
import os
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tailrace.records.batch import MAX_RECORD_BYTES
from tailrace.store.names import Address
from tailrace.store.reading import open_view

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

Shape = str | list["Shape"] | dict[str, "Shape"]
"""A type's name, a list of one shape, or an object's fields: what `json_structure` gives and `json_transform` takes."""

_MOST_NESTED_FIELDS = 200
_NUMBERS = ["BIGINT", "HUGEINT", "DOUBLE"]
_PAST_BIGINT = r"[:,\[]\s*-?(9[2-9]\d{17}|\d{20})"
_REJECT: dict[str, Shape] = {"cause": "VARCHAR", "source": "VARCHAR", "line": "BIGINT", "text": "VARCHAR"}


def define_view(connection: "DuckDBPyConnection", name: str, address: Address, scratch: Path) -> None:
    lines = _lines(address, scratch)
    shapes = connection.execute(
        f"SELECT DISTINCT json_structure(json), regexp_matches(json, {_text(_PAST_BIGINT)}) FROM {lines}"
    )
    merged: Any = _REJECT if address.stream == "rejects" else {}
    for structure, has_huge in shapes.fetchall():
        merged = _merge(merged, json.loads(structure), "HUGEINT" if has_huge else "BIGINT")
    fields = {key: _settled(shape) for key, shape in merged.items()} or {"message": "VARCHAR"}

    # The first spelling of a name keeps it. The others are read one by one, and DuckDB numbers their columns.
    usual = {key: fields[key] for key in {key.lower(): key for key in reversed(fields) if key}.values()}
    columns = [
        f"(record).{_name(key)} AS {_name(key)}"
        if key in usual
        else f"json_transform(json -> {_text(_pointer(key))}, {_text(json.dumps(shape))}) AS {_name(key or '_')}"
        for key, shape in fields.items()
    ]
    records = f"SELECT json, json_transform(json, {_text(json.dumps(usual or {'_': 'JSON'}))}) AS record FROM {lines}"
    connection.execute(f"CREATE VIEW {_name(name)} AS SELECT {', '.join(columns)} FROM ({records})")


def _lines(address: Address, scratch: Path) -> str:
    """SQL for the committed records, each as one JSON value."""
    with open_view(address.bucket) as view:
        segments = [segment for segment in view.segments() if segment.stream == address.stream]
    if not segments:
        return "(SELECT NULL::JSON AS json WHERE false)"
    scratch.mkdir()
    for segment in segments:
        link = scratch / f"{segment.id:012}.jsonl.zst"
        if segment.is_sealed:
            link.symlink_to(segment.path)
        else:  # it may grow, and only its committed bytes count
            shutil.copyfile(segment.path, link)
            os.truncate(link, segment.size)
    return f"read_ndjson_objects({_text(f'{scratch}/*.jsonl.zst')}, maximum_object_size = {2 * MAX_RECORD_BYTES})"


def _merge(known: Shape, seen: Shape, integer: str) -> Shape:
    match known, seen:
        case _, "NULL":
            return known
        case dict() | "NULL", dict():
            fields = known if isinstance(known, dict) else {}
            return fields | {key: _merge(fields.get(key, "NULL"), shape, integer) for key, shape in seen.items()}
        case list() | "NULL", list():
            return [_merge(known[0] if isinstance(known, list) else "NULL", seen[0], integer)]
    seen = integer if seen in ("BIGINT", "UBIGINT", "HUGEINT") else seen
    if known in _NUMBERS and seen in _NUMBERS:
        return max(str(known), str(seen), key=_NUMBERS.index)
    return seen if known in ("NULL", seen) else "JSON"


def _settled(shape: Shape) -> Shape:
    """An object that cannot be a struct, or that is really a map, stays JSON."""
    match shape:
        case list():
            return [_settled(shape[0])]
        case dict() if 0 < len({key.lower() for key in shape if key}) == len(shape) <= _MOST_NESTED_FIELDS:
            return {key: _settled(inner) for key, inner in shape.items()}
        case dict() | "NULL":
            return "JSON"
    return shape


def _pointer(key: str) -> str:
    return "/" + key.replace("~", "~0").replace("/", "~1")


def _text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
