"""Reading Avro files. Blocks are checked and decompressed here, since both decoders overlook some damage."""

import bz2
import io
import json
import lzma
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, cast

import polars as pl

from tailrace.collect.plan import TablePlan
from tailrace.collect.readers.records import RecordFrame, RecordList, spellings
from tailrace.collect.readers.values import date_text, shortest_float32, timestamp_text
from tailrace.errors import TailraceError
from tailrace.fs.local import DamagedFile
from tailrace.records.formats import AVRO_MAGIC, zstd

_SYNC_BYTES = 16
_MAX_BLOCK_BYTES = 256 << 20
_MAX_DECOMPRESSED_BYTES = 32 << 20
_PART_BYTES = 4 << 20
_PART_RECORDS = 8192
_MIN_NATIVE_RECORDS = 100
_SENTINELS = {"string": "\0end", "long": -0x5EA1ED0FF5EA1ED, "int": -0x5EA1ED0F, "double": -5e-307, "boolean": True}
_FAR_TIMES: dict[str, Callable[[int], str]] = {
    "int-date": date_text,
    "long-timestamp-millis": partial(timestamp_text, digits=3, is_utc=True),
    "long-timestamp-micros": partial(timestamp_text, digits=6, is_utc=True),
    "long-local-timestamp-millis": partial(timestamp_text, digits=3, is_utc=False),
    "long-local-timestamp-micros": partial(timestamp_text, digits=6, is_utc=False),
}


class _TooLarge(Exception):
    pass


def _decompress_snappy(body: bytes, limit: int) -> bytes:
    import cramjam

    if cramjam.snappy.decompress_raw_len(body[:-4]) > limit:
        raise _TooLarge
    data = bytes(cramjam.snappy.decompress_raw(body[:-4]))
    if zlib.crc32(data) != int.from_bytes(body[-4:]):
        raise ValueError("a block's checksum is wrong")
    return data


def _decompress(make_decompressor: Callable[[], Any], body: bytes, limit: int) -> bytes:
    decompressor = make_decompressor()
    if len(data := decompressor.decompress(body, limit + 1)) > limit:
        raise _TooLarge
    if not decompressor.eof:
        raise EOFError
    return cast(bytes, data)


_CODECS: dict[str, Callable[[bytes, int], bytes]] = {
    "null": lambda body, limit: body,
    "deflate": partial(_decompress, partial(zlib.decompressobj, -zlib.MAX_WBITS)),
    "snappy": _decompress_snappy,
    "zstandard": partial(_decompress, zstd.ZstdDecompressor),
    "bzip2": partial(_decompress, bz2.BZ2Decompressor),
    "xz": partial(_decompress, lzma.LZMADecompressor),
}


class Blocks(NamedTuple):
    """Consecutive blocks of a file, still compressed."""

    source: str
    schema: Any
    codec: str
    bodies: list[bytes]
    counts: list[int]
    numbers: range
    """The numbers of their records in the file, from 1."""


def cut_blocks(file: BinaryIO, source: str) -> Iterator[Blocks]:
    from fastavro import schemaless_reader as read

    with _reporting_damage(source):
        if file.read(len(AVRO_MAGIC)) != AVRO_MAGIC:
            raise ValueError("it does not start as Avro does")
        metadata: Any = read(file, {"type": "map", "values": "bytes"})
        schema, codec = json.loads(metadata["avro.schema"]), metadata.get("avro.codec", b"null").decode()
        if len(sync := file.read(_SYNC_BYTES)) < _SYNC_BYTES:
            raise EOFError
        if codec not in _CODECS:
            raise TailraceError(f'{source}: the Avro codec "{codec}" is not one of {", ".join(_CODECS)}.')
        bodies, counts, first, end, size = [], [], 1, 1, 0
        while start := file.read(1):
            count, length = _read_long(file, start), _read_long(file, file.read(1))
            if length > _MAX_BLOCK_BYTES:
                raise _TooLarge
            bodies.append(file.read(max(length, 0)))
            counts.append(count)
            if min(count, length) < 0 or file.read(_SYNC_BYTES) != sync:
                raise ValueError(f"the block after record {end - 1} is broken")
            end, size = end + count, size + length
            if size >= _PART_BYTES or end - first >= _PART_RECORDS:
                yield Blocks(source, schema, codec, bodies, counts, range(first, end))
                bodies, counts, first, size = [], [], end, 0
        yield Blocks(source, schema, codec, bodies, counts, range(first, end))


def _read_long(file: BinaryIO, byte: bytes) -> int:
    """Read a zigzag-encoded number, whose first byte the caller has read."""
    value = 0
    for shift in range(0, 70, 7):
        if not byte:
            break
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return (value >> 1) ^ -(value & 1)
        byte = file.read(1)
    raise EOFError


def read_blocks(blocks: Blocks, table: TablePlan) -> Iterator[RecordFrame | RecordList]:
    """Decompress and decode a few blocks at a time, since all of them together may not fit in memory."""
    first = end = blocks.numbers.start
    decompressed, size = [], 0
    for body, count in zip(blocks.bodies, blocks.counts, strict=True):
        with _reporting_damage(blocks.source):
            decompressed.append(_CODECS[blocks.codec](body, _MAX_BLOCK_BYTES))
        end, size = end + count, size + len(decompressed[-1])
        if size >= _MAX_DECOMPRESSED_BYTES:
            yield _read_decompressed(blocks._replace(numbers=range(first, end)), decompressed, table)
            decompressed, first, size = [], end, 0
    yield _read_decompressed(blocks._replace(numbers=range(first, end)), decompressed, table)


def _read_decompressed(blocks: Blocks, decompressed: list[bytes], table: TablePlan) -> RecordFrame | RecordList:
    with _reporting_damage(blocks.source):
        if len(blocks.numbers) > sum(map(len, decompressed)) + _PART_RECORDS:  # records of nulls alone take no bytes
            raise ValueError("a block counts more records than it has bytes")
        frame = _read_with_polars(blocks, decompressed, table) if len(blocks.numbers) >= _MIN_NATIVE_RECORDS else None
    if frame is None:
        return _read_with_fastavro(blocks, decompressed)
    return RecordFrame(
        blocks.source, frame, lambda: _read_with_fastavro(blocks, decompressed), size=sum(map(len, decompressed))
    )


def _read_with_polars(blocks: Blocks, decompressed: list[bytes], table: TablePlan) -> pl.DataFrame | None:
    """Polars is ten times as fast as fastavro, but sound only on flat records of plain types.

    No checksum covers a block's count, and Polars would not notice one that is too low. So all the records go to it
    as one block with a sentinel record after them, which must come out last.
    """
    import fastavro

    fields = blocks.schema.get("fields", []) if isinstance(blocks.schema, dict) else []
    sentinel = {field["name"]: _sentinel_for(field["type"]) for field in fields}
    wanted = {path[0] for field in table.fields for path in spellings(field.from_)}
    if None in sentinel.values() or not (names := [name for name in sentinel if name in wanted]):
        return None
    file, ending, sync = io.BytesIO(), io.BytesIO(), bytes(_SYNC_BYTES)
    schema = _for_reading(blocks.schema)
    fastavro.schemaless_writer(ending, schema, sentinel)
    fastavro.writer(file, schema, [], sync_marker=sync)
    for number in (len(blocks.numbers) + 1, sum(map(len, decompressed)) + ending.tell()):
        fastavro.schemaless_writer(file, "long", number)
    whole = io.BytesIO(b"".join([file.getvalue(), *decompressed, ending.getvalue(), sync]))
    try:
        with _without_stderr():  # where Polars prints a backtrace for some kinds of damage
            frame = pl.read_avro(whole, columns=names)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
        return None
    return frame.head(-1) if frame.tail(1).to_dicts() == [{name: sentinel[name] for name in names}] else None


@contextmanager
def _without_stderr() -> Iterator[None]:
    with os.fdopen(os.dup(2), "wb") as stderr, Path(os.devnull).open("wb") as null:
        os.dup2(null.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(stderr.fileno(), 2)


def _sentinel_for(kind: Any) -> object:
    """Return a value of an Avro type that real data is unlikely to have. `None` if Polars should not read the type."""
    if isinstance(kind, list) and len(kind) == 2 and "null" in kind:
        kind = kind[1 - kind.index("null")]
    return _SENTINELS.get(kind) if isinstance(kind, str) else None


def _read_with_fastavro(blocks: Blocks, decompressed: list[bytes]) -> RecordList:
    import fastavro

    _register_logical_types()
    with _reporting_damage(blocks.source):
        schema, data = fastavro.parse_schema(_for_reading(blocks.schema)), io.BytesIO(b"".join(decompressed))
        values = [fastavro.schemaless_reader(data, schema) for _ in blocks.numbers]
        if data.read(1):
            raise ValueError("a block holds more than its records")
    records = [one if isinstance(one, dict) else {"value": one} for one in values]
    return RecordList(blocks.source, blocks.numbers, records, size=data.tell())


def _for_reading(schema: Any) -> Any:
    """Adapt a file's schema to `_register_logical_types`. Defaults are dropped: none is used, and some are invalid."""
    if schema == "float":
        schema = {"type": "float"}
    if isinstance(schema, list):
        return list(map(_for_reading, schema))
    if not isinstance(schema, dict):
        return schema
    adapted = {key: value for key, value in schema.items() if key != "default"}
    if schema.get("type") == "float":
        return adapted | {"logicalType": "shortest"}
    if "logicalType" in schema:
        adapted["logicalType"] = f"lenient-{schema['logicalType']}"
    if "fields" in schema:
        adapted["fields"] = [{"name": field["name"], "type": _for_reading(field["type"])} for field in schema["fields"]]
    return adapted | {key: _for_reading(schema[key]) for key in ("items", "values") if key in schema}


@cache
def _register_logical_types() -> None:
    """Give fastavro a lenient twin of each logical type, so that one odd value does not fail its whole file."""
    from fastavro.read import LOGICAL_READERS

    readers = cast(dict[str, Callable[..., Any]], LOGICAL_READERS)
    for name, read in list(readers.items()):
        readers[name.replace("-", "-lenient-", 1)] = partial(_read_leniently, read, _FAR_TIMES.get(name, str))
    readers["float-shortest"] = lambda value, *_: shortest_float32(value)


def _read_leniently(read: Callable[..., Any], as_text: Callable[[Any], str], value: Any, *schemas: Any) -> Any:
    try:
        return read(value, *schemas)
    except (ValueError, OverflowError):
        return as_text(value)


@contextmanager
def _reporting_damage(source: str) -> Iterator[None]:
    try:
        yield
    except _TooLarge:
        limit = f"over the limit of {_MAX_BLOCK_BYTES >> 20} MB"
        raise DamagedFile(
            f"{source}: the Avro file is damaged, or one of its blocks decompresses to {limit}."
        ) from None
    except Exception as error:  # on damaged bytes, fastavro and the codecs raise nearly every kind there is
        if isinstance(error, TailraceError) or (isinstance(error, OSError) and error.errno is not None):
            raise
        cause = str(error) or "it ends too soon"
        raise DamagedFile(f"{source}: the Avro file is damaged or cut short ({cause})") from error
