"""A stream's segments as files for DuckDB, which reads only committed and intact frames from them.

Finding a segment's record type reads all of it, and so also finds any damage. The type is cached with a checksum of
the bytes that it covers, so a later query only computes that checksum.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from zlib_ng import zlib_ng

from tailrace.fs.local import write_atomically
from tailrace.records.formats import zstd
from tailrace.search.inference import JsonType, infer_type
from tailrace.search.repeated_keys import blocks_of, keep_last_values
from tailrace.store.change import compress
from tailrace.store.damage import OnDamage
from tailrace.store.extents import coalesce, read_intact
from tailrace.store.names import Address
from tailrace.store.reading import Segment, StoreView, open_checked_view

_BLOCK_BYTES = 1 << 20


class _Shape(NamedTuple):
    size: int
    type: Any
    has_repeated_keys: bool
    checksum: int
    """Covers the segment's first `size` bytes and the other fields, as the cache may be damaged too."""


def readable_segments(address: Address, scratch: Path, on_damage: OnDamage) -> tuple[list[Path], list[JsonType]]:
    """Give each segment a file in `scratch`. Returns the files, and the type of the records in each."""
    scratch.mkdir()
    files, types, shapes = [], [], {}
    with open_checked_view(address, on_damage) as view:
        cache, cached = view.folder / f"shapes-{address.stream}.json", dict[int, _Shape]()
        with suppress(OSError, ValueError):
            cached = msgspec.json.decode(cache.read_bytes(), type=dict[int, _Shape])
        for segment, path in _committed_parts(view, address, scratch).items():
            try:
                shape = shapes[segment.id] = _shape_of(path, segment.size, cached.get(segment.id))
            except (zstd.ZstdError, EOFError, ValueError, OSError):
                _copy_intact_frames(view, segment, path, on_damage)
                shape = _shape_of(path, path.stat().st_size, None)
            types.append(shape.type)
            files.append(_copy_without_repeated_keys(path) if shape.has_repeated_keys else path)
    if shapes != cached:
        with suppress(OSError):
            write_atomically(cache, msgspec.json.encode(shapes))
    return files, types


def _committed_parts(view: StoreView, address: Address, scratch: Path) -> dict[Segment, Path]:
    while True:
        segments = [segment for segment in view.segments() if segment.stream == address.stream]
        parts = {segment: _committed_part(segment, scratch) for segment in segments}
        missing = {segment.id for segment, path in parts.items() if not path.exists()}
        if missing <= {segment.id for segment in view.segments()}:  # or else one has just been compacted or removed
            return parts


def _committed_part(segment: Segment, scratch: Path) -> Path:
    path = scratch / segment.path.name
    path.unlink(missing_ok=True)
    with suppress(FileNotFoundError):
        if segment.is_sealed and segment.path.stat().st_size == segment.size:
            path.symlink_to(segment.path.absolute())
        else:
            shutil.copyfile(segment.path, path)
            os.truncate(path, min(segment.size, path.stat().st_size))
    return path


def _copy_intact_frames(view: StoreView, segment: Segment, path: Path, on_damage: OnDamage) -> None:
    path.unlink(missing_ok=True)
    with path.open("wb") as file:
        file.write(compress(b""))
        for _, data in read_intact(coalesce(view.extents_of(segment)), on_damage):
            file.write(compress(data))


def _copy_without_repeated_keys(path: Path) -> Path:
    copy = path.with_name(f"unique-{path.name}")
    with zstd.open(path) as lines, copy.open("wb") as file:
        file.writelines(compress(keep_last_values(block)) for block in blocks_of(lines))
    return copy


def _shape_of(path: Path, size: int, known: _Shape | None) -> _Shape:
    """Read only the frames that are new since `known`, unless the earlier bytes have changed."""
    if path.stat().st_size != size:
        raise EOFError
    if (
        not known
        or known.size > size
        or known.checksum != _checksum(path, known.size, known.type, known.has_repeated_keys)
    ):
        known = _Shape(0, {}, False, 0)
    if known.size == size:
        return known
    with path.open("rb") as compressed:
        compressed.seek(known.size)
        with zstd.open(compressed) as lines:
            found, has_repeats = infer_type(lines, known.type)
    has_repeats |= known.has_repeated_keys
    return _Shape(size, found, has_repeats, _checksum(path, size, found, has_repeats))


def _checksum(path: Path, size: int, json_type: Any, has_repeated_keys: bool) -> int:
    checksum = zlib_ng.crc32(msgspec.json.encode([json_type, has_repeated_keys]))
    with path.open("rb", buffering=0) as file:
        while size > 0 and (block := file.read(min(size, _BLOCK_BYTES))):
            checksum, size = zlib_ng.crc32(block, checksum), size - len(block)
    return checksum
