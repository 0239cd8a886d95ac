"""Avro container files. Their blocks are checked and unpacked here, since both decoders accept some kinds of damage."""

import bz2
import io
import json
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple

import polars as pl

from tailrace.collect.plan import Table
from tailrace.collect.reading.records import Frame, Run, spellings
from tailrace.errors import TailraceError
from tailrace.files import DamagedFile, zstd

MAGIC = b"Obj\x01"
_SYNC_BYTES = 16
_MAX_BLOCK_BYTES = 1 << 30
_PIECE_BYTES = 4 << 20
_PIECE_RECORDS = 8192
_WORTH_NATIVE_RECORDS = 100
_LAST_VALUES = {"string": "\0end", "long": -0x5EA1ED0FF5EA1ED, "int": -0x5EA1ED0F, "double": -5e-307, "boolean": True}


def _unsnap(body: bytes) -> bytes:
    import cramjam

    data = bytes(cramjam.snappy.decompress_raw(body[:-4]))
    if zlib.crc32(data) != int.from_bytes(body[-4:]):
        raise ValueError("a block's checksum is wrong")
    return data


_CODECS: dict[str, Callable[[bytes], bytes]] = {
    "null": bytes,
    "deflate": lambda body: zlib.decompress(body, -zlib.MAX_WBITS),
    "snappy": _unsnap,
    "zstandard": zstd.decompress,
    "bzip2": bz2.decompress,
    "xz": lzma.decompress,
}


class Blocks(NamedTuple):
    """Neighbouring blocks of a file, still packed."""

    source: str
    schema: Any
    codec: str
    bodies: list[bytes]
    numbers: range
    """The numbers of their records in the file, from 1."""


def cut_blocks(file: BinaryIO, source: str) -> Iterator[Blocks]:
    from fastavro import schemaless_reader as read

    with _naming_damage(source):
        if file.read(len(MAGIC)) != MAGIC:
            raise ValueError("it does not start as Avro does")
        metadata: Any = read(file, {"type": "map", "values": "bytes"})
        schema, codec = json.loads(metadata["avro.schema"]), metadata.get("avro.codec", b"null").decode()
        if len(sync := file.read(_SYNC_BYTES)) < _SYNC_BYTES:
            raise EOFError
        if codec not in _CODECS:
            raise TailraceError(f'{source}: the Avro codec "{codec}" is not one of {", ".join(_CODECS)}.')
        bodies, first, end, size = [], 1, 1, 0
        while start := file.read(1):
            count, length = _number(file, start), _number(file, file.read(1))
            bodies.append(file.read(length) if 0 <= length <= _MAX_BLOCK_BYTES else b"")
            if count < 0 or file.read(_SYNC_BYTES) != sync:
                raise ValueError(f"the block after record {end - 1} is broken")
            end, size = end + count, size + length
            if size >= _PIECE_BYTES or end - first >= _PIECE_RECORDS:
                yield Blocks(source, schema, codec, bodies, range(first, end))
                bodies, first, size = [], end, 0
        yield Blocks(source, schema, codec, bodies, range(first, end))


def _number(file: BinaryIO, byte: bytes) -> int:
    """A zigzag number whose first byte has been read."""
    value = 0
    for shift in range(0, 70, 7):
        if not byte:
            break
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return (value >> 1) ^ -(value & 1)
        byte = file.read(1)
    raise EOFError


def read_blocks(blocks: Blocks, table: Table) -> Frame | Run:
    with _naming_damage(blocks.source):
        unpacked = list(map(_CODECS[blocks.codec], blocks.bodies))
        frame = _read_natively(blocks, unpacked, table) if len(blocks.numbers) >= _WORTH_NATIVE_RECORDS else None
    if frame is None:
        return _read_generally(blocks, unpacked)
    return Frame(frame, lambda: _read_generally(blocks, unpacked))


def _read_natively(blocks: Blocks, unpacked: list[bytes], table: Table) -> pl.DataFrame | None:
    """Polars is ten times as fast as fastavro, but sound only on flat records of plain types.

    No checksum covers a block's count, and Polars would not notice one that is too low. So all the records go to it
    as one block with a known record after them, which must come out last.
    """
    import fastavro

    fields = blocks.schema.get("fields", []) if isinstance(blocks.schema, dict) else []
    last = {field["name"]: _last_value(field["type"]) for field in fields}
    wanted = {path[0] for field in table.fields for path in spellings(field.from_)}
    if None in last.values() or not (names := [name for name in last if name in wanted]):
        return None
    file, ending, sync = io.BytesIO(), io.BytesIO(), bytes(_SYNC_BYTES)
    fastavro.schemaless_writer(ending, blocks.schema, last)
    fastavro.writer(file, blocks.schema, [], sync_marker=sync)
    for number in (len(blocks.numbers) + 1, sum(map(len, unpacked)) + ending.tell()):
        fastavro.schemaless_writer(file, "long", number)
    whole = io.BytesIO(b"".join([file.getvalue(), *unpacked, ending.getvalue(), sync]))
    try:
        frame = pl.read_avro(whole, columns=names)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
        return None
    return frame.head(-1) if frame.tail(1).to_dicts() == [{name: last[name] for name in names}] else None


def _last_value(kind: Any) -> object:
    """`None` for a type that is not plain."""
    if isinstance(kind, list) and len(kind) == 2 and "null" in kind:
        kind = kind[1 - kind.index("null")]
    return _LAST_VALUES.get(kind) if isinstance(kind, str) else None


def _read_generally(blocks: Blocks, unpacked: list[bytes]) -> Run:
    import fastavro

    with _naming_damage(blocks.source):
        schema, data = fastavro.parse_schema(blocks.schema), io.BytesIO(b"".join(unpacked))
        values = [fastavro.schemaless_reader(data, schema) for _ in blocks.numbers]
        if data.read(1):
            raise ValueError("a block holds more than its records")
    return Run(blocks.source, blocks.numbers, [one if isinstance(one, dict) else {"value": one} for one in values])


@contextmanager
def _naming_damage(source: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # on damaged bytes, fastavro and the codecs raise nearly every kind there is
        if isinstance(error, TailraceError) or (isinstance(error, OSError) and error.errno is not None):
            raise
        cause = str(error) or "it ends too soon"
        raise DamagedFile(f"{source}: the Avro file is damaged or cut short ({cause})") from error
