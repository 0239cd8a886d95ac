"""A bucket's stream as a DuckDB view.

DuckDB's own guess at a schema rewrites text that looks like a date, rounds large integers, and fails on keys that
differ only in letter case. Logs have all three, so the columns are worked out here, from every record.
"""

import json
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tailrace.files import write_atomically
from tailrace.records.batch import MAX_RECORD_BYTES
from tailrace.store.names import Address
from tailrace.store.reading import Segment, open_view

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

Shape = str | list["Shape"] | dict[str, "Shape"]
"""A type's name, a list of one shape, or an object's fields: what `json_structure` gives and `json_transform` takes."""

_MOST_NESTED_FIELDS = 200
_NUMBERS = ["BIGINT", "HUGEINT", "DOUBLE"]
_INTEGER = re.compile(r'"U?BIGINT"(?!:)')
_PAST_BIGINT = r"[:,\[]\s*-?(9[2-9]\d{17}|\d{20})"
_REJECT: dict[str, Shape] = {"cause": "VARCHAR", "source": "VARCHAR", "line": "BIGINT", "text": "VARCHAR"}


def define_view(connection: "DuckDBPyConnection", name: str, address: Address, scratch: Path) -> None:
    with open_view(address.bucket) as view:
        segments = [segment for segment in view.segments() if segment.stream == address.stream]
    scratch.mkdir()
    files = [_committed_part(segment, scratch) for segment in segments]
    merged: Any = _REJECT if address.stream == "rejects" else {}
    for shape in _shapes(connection, files, view.folder / f"shapes-{address.stream}.json"):
        merged = _merge(merged, shape)
    fields = {key: _settled(shape) for key, shape in merged.items()} or {"message": "VARCHAR"}

    # The first spelling of a name keeps it. The others are read one by one, and DuckDB numbers their columns.
    usual = {key: fields[key] for key in {key.lower(): key for key in reversed(fields) if key}.values()}
    columns = [
        f"(record).{_name(key)} AS {_name(key)}"
        if key in usual
        else f"json_transform(json -> {_text(_pointer(key))}, {_text(json.dumps(shape))}) AS {_name(key or '_')}"
        for key, shape in fields.items()
    ]
    records = (
        f"SELECT json, json_transform(json, {_text(json.dumps(usual or {'_': 'JSON'}))}) AS record FROM {_lines(files)}"
    )
    connection.execute(f"CREATE VIEW {_name(name)} AS SELECT {', '.join(columns)} FROM ({records})")


def _committed_part(segment: Segment, scratch: Path) -> Path:
    """A file with the segment's committed records, named so that one name always means the same content."""
    path = scratch / f"{segment.id}-{segment.size}-{segment.last_arrival_ms}.jsonl.zst"
    if segment.is_sealed:
        path.symlink_to(segment.path)
    else:
        shutil.copyfile(segment.path, path)
        os.truncate(path, segment.size)
    return path


def _lines(files: list[Path]) -> str:
    """SQL for each record as one JSON value."""
    if not files:
        return "(SELECT NULL::JSON AS json WHERE false)"
    paths = ", ".join(_text(str(file)) for file in files)
    return f"read_ndjson_objects([{paths}], filename = true, maximum_object_size = {2 * MAX_RECORD_BYTES})"


def _shapes(connection: "DuckDBPyConnection", files: list[Path], cache: Path) -> list[Shape]:
    """Each file's shape. Finding one costs five times as much as a query, so they are kept for the next."""
    shapes: dict[str, Shape] = {}
    with suppress(OSError, ValueError):
        shapes = json.loads(cache.read_bytes())
    if new := [file for file in files if file.name not in shapes]:
        columns = f"parse_filename(filename), json_structure(json), regexp_matches(json, {_text(_PAST_BIGINT)})"
        for name, structure, has_huge in connection.execute(f"SELECT DISTINCT {columns} FROM {_lines(new)}").fetchall():
            # DuckDB calls any integer that is not negative unsigned, and subtracting those overflows.
            signed = _INTEGER.sub('"HUGEINT"' if has_huge else '"BIGINT"', structure)
            shapes[name] = _merge(shapes.get(name, {}), json.loads(signed))
        with suppress(OSError):
            write_atomically(cache, json.dumps({file.name: shapes[file.name] for file in files}).encode())
    return [shapes[file.name] for file in files]


def _merge(known: Shape, seen: Shape) -> Shape:
    if "NULL" in (known, seen):
        return seen if known == "NULL" else known
    if isinstance(known, dict) and isinstance(seen, dict):
        return known | {key: _merge(known.get(key, "NULL"), shape) for key, shape in seen.items()}
    if isinstance(known, list) and isinstance(seen, list):
        return [_merge(known[0], seen[0])]
    if known in _NUMBERS and seen in _NUMBERS:
        return max(str(known), str(seen), key=_NUMBERS.index)
    return seen if known == seen else "JSON"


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
