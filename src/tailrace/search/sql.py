"""A bucket's stream as a DuckDB view.

DuckDB's own guess at a schema rewrites text that looks like a date, rounds large integers, and fails on keys that
differ only in letter case. Logs have all three, so the columns come from `shapes`.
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

from tailrace.fs.local import DamagedFile, write_atomically, zstd
from tailrace.records.batch import MAX_RECORD_BYTES
from tailrace.search.shapes import Shape, merged, settled, shape_of_lines
from tailrace.store.names import Address, Stream
from tailrace.store.reading import Segment, StoreView, open_view

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_REJECT: dict[str, Shape] = {"cause": "VARCHAR", "source": "VARCHAR", "line": "BIGINT", "text": "VARCHAR"}


def define_view(connection: "DuckDBPyConnection", name: str, address: Address, scratch: Path) -> None:
    scratch.mkdir()
    with open_view(address.bucket) as view:
        files = _committed_parts(view, address.stream, scratch)
    shapes = _shapes(files, view.folder / f"shapes-{address.stream}.json")
    record: Any = reduce(merged, [_REJECT if address.stream == "rejects" else {}, *shapes])
    fields = {key: settled(shape) for key, shape in record.items()} or {"message": "VARCHAR"}

    # The first spelling of a name keeps it. The others are read one by one, and DuckDB numbers their columns.
    usual = {key: fields[key] for key in {key.lower(): key for key in reversed(fields) if key}.values()}
    columns = [
        f"(record).{_name(key)} AS {_name(key)}"
        if key in usual
        else f"json_transform(json -> {_text(_pointer(key))}, {_text(json.dumps(shape))}) AS {_name(key or '_')}"
        for key, shape in fields.items()
    ]
    structure = _text(json.dumps(usual or {"_": "JSON"}))
    records = f"SELECT json, json_transform(json, {structure}) AS record FROM {_lines(files.values())}"
    connection.execute(f"CREATE VIEW {_name(name)} AS SELECT {', '.join(columns)} FROM ({records})")


def _committed_parts(view: StoreView, stream: Stream, scratch: Path) -> dict[Segment, Path]:
    """A file with each segment's committed records."""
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
    paths = ", ".join(_text(str(file)) for file in files)
    return f"read_ndjson_objects([{paths}], maximum_object_size = {2 * MAX_RECORD_BYTES})"


def _shapes(files: dict[Segment, Path], cache: Path) -> list[Shape]:
    """Each segment's shape. They are kept for the next query, with how many bytes each was found from."""
    kept: dict[int, tuple[int, Any]] = {}
    with suppress(OSError, ValueError):
        kept = msgspec.json.decode(cache.read_bytes(), type=dict[int, tuple[int, Any]])
    found = {}
    for segment, path in files.items():
        start, shape = kept.get(segment.id, (0, {}))
        found[segment.id] = (
            (start, shape) if start >= segment.size else (segment.size, _widened(shape, segment, path, start))
        )
    if found != kept:
        with suppress(OSError):
            write_atomically(cache, msgspec.json.encode(found))
    return [shape for _, shape in found.values()]


def _widened(shape: Shape, segment: Segment, path: Path, start: int) -> Shape:
    with path.open("rb") as packed:
        packed.seek(start)
        try:
            with zstd.open(packed) as lines:
                return shape_of_lines(lines, shape)
        except (zstd.ZstdError, EOFError) as error:
            raise DamagedFile(f"{segment.path}: the segment is damaged ({error})") from error


def _pointer(key: str) -> str:
    return "/" + key.replace("~", "~0").replace("/", "~1")


def _text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
