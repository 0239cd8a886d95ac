"""A bucket's stream as a DuckDB view.

DuckDB's own guess at a schema rewrites text that looks like a date, rounds large integers, and fails on keys that
differ only in letter case. Logs have all three, so Tailrace infers the columns itself.
"""

import json
import os
import shutil
from collections.abc import Collection
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from tailrace.fs.local import DamagedFile, write_atomically
from tailrace.records.batch import MAX_RECORD_BYTES
from tailrace.records.formats import zstd
from tailrace.search.inference import JsonType, column_type, common_type, infer_type
from tailrace.store.names import Address, Stream
from tailrace.store.reading import Segment, StoreView, open_view

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_REJECT: dict[str, JsonType] = {"cause": "VARCHAR", "source": "VARCHAR", "line": "BIGINT", "text": "VARCHAR"}


def define_view(connection: "DuckDBPyConnection", name: str, address: Address, scratch: Path) -> None:
    scratch.mkdir()
    with open_view(address.bucket) as view:
        files = _committed_parts(view, address.stream, scratch)
    types = _segment_types(files, view.folder / f"shapes-{address.stream}.json")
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
    records = f"SELECT json, json_transform(json, {structure}) AS record FROM {_lines(files.values())}"
    connection.execute(f"CREATE VIEW {_identifier(name)} AS SELECT {', '.join(columns)} FROM ({records})")


def _committed_parts(view: StoreView, stream: Stream, scratch: Path) -> dict[Segment, Path]:
    """Give each segment a file in `scratch` that has only its committed frames."""
    while True:
        segments = view.segments()
        try:
            return {segment: _committed_part(segment, scratch) for segment in segments if segment.stream == stream}
        except FileNotFoundError:
            if segments == view.segments():  # or else it has just been sealed or removed
                raise


def _committed_part(segment: Segment, scratch: Path) -> Path:
    path = scratch / segment.path.name
    path.unlink(missing_ok=True)
    if segment.is_sealed:
        path.symlink_to(segment.path)
    else:
        shutil.copyfile(segment.path, path)
        os.truncate(path, segment.size)
    return path


def _lines(files: Collection[Path]) -> str:
    """SQL for each record as one JSON value."""
    if not files:
        return "(SELECT NULL::JSON AS json WHERE false)"
    paths = ", ".join(_literal(str(file)) for file in files)
    return f"read_ndjson_objects([{paths}], maximum_object_size = {2 * MAX_RECORD_BYTES})"


def _segment_types(files: dict[Segment, Path], cache: Path) -> list[JsonType]:
    """Each segment's record type. The cache keeps it for the next query, with the number of bytes that it covers."""
    cached: dict[int, tuple[int, Any]] = {}
    with suppress(OSError, ValueError):
        cached = msgspec.json.decode(cache.read_bytes(), type=dict[int, tuple[int, Any]])
    found = {}
    for segment, path in files.items():
        start, json_type = cached.get(segment.id, (0, {}))
        found[segment.id] = (
            (start, json_type)
            if start >= segment.size
            else (segment.size, _widen_with_new_frames(json_type, segment, path, start))
        )
    if found != cached:
        with suppress(OSError):
            write_atomically(cache, msgspec.json.encode(found))
    return [json_type for _, json_type in found.values()]


def _widen_with_new_frames(json_type: JsonType, segment: Segment, path: Path, start: int) -> JsonType:
    with path.open("rb") as compressed:
        compressed.seek(start)
        try:
            with zstd.open(compressed) as lines:
                return infer_type(lines, json_type)
        except (zstd.ZstdError, EOFError) as error:
            raise DamagedFile(f"{segment.path}: the segment is damaged ({error})") from error


def _pointer(key: str) -> str:
    return "/" + key.replace("~", "~0").replace("/", "~1")


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
