"""Avro container files. Their blocks are checked here, since both decoders accept some kinds of damage."""

import io
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple

import polars as pl

from tailrace.collect.plan import Table
from tailrace.collect.reading.records import Columns, Run, spellings
from tailrace.files import DamagedFile

MAGIC = b"Obj\x01"
_SYNC_BYTES = 16
_MAX_BLOCK_BYTES = 1 << 30
_WORTH_NATIVE_RECORDS = 100
_NATIVE_TYPES = ("string", "long", "int", "double", "boolean")
_NATIVE_CODECS = (b"null", b"deflate", b"snappy")


class Blocks(NamedTuple):
    """Some of a file's blocks under its header: a small Avro file of its own."""

    source: str
    metadata: dict[bytes, bytes]
    data: bytes
    bodies: list[slice]
    first_record: int
    records: int


def cut_blocks(file: BinaryIO, source: str, size: int) -> Iterator[Blocks]:
    with _naming_damage(source):
        framing = _Framing(file)
        metadata, sync = framing.header()
        header, first, records, bodies = len(framing.data), 1, 0, []
        while not framing.is_at_end():
            count, length = framing.number(), framing.length()
            bodies.append(slice(len(framing.data), len(framing.data) + length))
            framing.take(length)
            if count < 0 or framing.take(_SYNC_BYTES) != sync:
                raise ValueError(f"the block after record {first + records - 1} is broken")
            records += count
            if len(framing.data) >= size:
                yield Blocks(source, metadata, bytes(framing.data), bodies, first, records)
                del framing.data[header:]
                first, records, bodies = first + records, 0, []
        yield Blocks(source, metadata, bytes(framing.data), bodies, first, records)


def read_blocks(blocks: Blocks, table: Table) -> Columns | Run:
    with _naming_damage(blocks.source):
        frame = _read_natively(blocks, table) if blocks.records >= _WORTH_NATIVE_RECORDS else None
    return _read_generally(blocks) if frame is None else Columns(frame, lambda: _read_generally(blocks))


def _read_natively(blocks: Blocks, table: Table) -> pl.DataFrame | None:
    """Polars is ten times as fast as fastavro, but sound only on flat records of plain types."""
    schema = json.loads(blocks.metadata[b"avro.schema"])
    fields = schema.get("fields", []) if isinstance(schema, dict) else []
    wanted = {path[0] for field in table.fields for path in spellings(field.from_)}
    names = [field["name"] for field in fields if field["name"] in wanted]
    is_plain = all(_is_plain(field["type"]) for field in fields)
    if not (names and is_plain and blocks.metadata.get(b"avro.codec", b"null") in _NATIVE_CODECS):
        return None
    try:
        frame = pl.read_avro(io.BytesIO(blocks.data), columns=names)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
        return None
    return frame if frame.height == blocks.records else None


def _is_plain(kind: Any) -> bool:
    if isinstance(kind, list):
        return len(kind) == 2 and "null" in kind and any(branch in _NATIVE_TYPES for branch in kind)
    return kind in _NATIVE_TYPES


def _read_generally(blocks: Blocks) -> Run:
    import cramjam
    import fastavro

    with _naming_damage(blocks.source):
        for body in blocks.bodies if blocks.metadata.get(b"avro.codec") == b"snappy" else []:
            packed, checksum = blocks.data[body][:-4], blocks.data[body][-4:]
            if zlib.crc32(cramjam.snappy.decompress_raw(packed)) != int.from_bytes(checksum):  # fastavro skips this
                raise ValueError("a block's checksum is wrong")
        records = []
        for block in fastavro.block_reader(io.BytesIO(blocks.data)):
            records += [record if isinstance(record, dict) else {"value": record} for record in block]
            if block.bytes_.read(1):  # type: ignore[attr-defined]
                raise ValueError("a block holds more than its records")
    return Run(blocks.source, range(blocks.first_record, blocks.first_record + len(records)), records)


@contextmanager
def _naming_damage(source: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # on damaged bytes, fastavro and its codecs raise nearly every kind there is
        if isinstance(error, OSError) and error.errno is not None:
            raise
        raise DamagedFile(f"{source}: the Avro file is damaged or cut short ({error})") from error


class _Framing:
    """Reads Avro's numbers and strings, and keeps the bytes that it has read."""

    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        self.data = bytearray()
        self.ahead = b""

    def header(self) -> tuple[dict[bytes, bytes], bytes]:
        if self.take(len(MAGIC)) != MAGIC:
            raise ValueError("it does not start as Avro does")
        metadata = {}
        while count := self.number():
            if count < 0:
                self.length()
            for _ in range(abs(count)):
                key = self.take(self.length())
                metadata[key] = self.take(self.length())
        return metadata, self.take(_SYNC_BYTES)

    def is_at_end(self) -> bool:
        self.ahead = self.file.read(1)
        return not self.ahead

    def take(self, size: int) -> bytes:
        taken, self.ahead = self.ahead or self.file.read(size), b""
        if len(taken) < size:
            raise EOFError("it ends too soon")
        self.data += taken
        return taken

    def length(self) -> int:
        length = self.number()
        if not 0 <= length <= _MAX_BLOCK_BYTES:
            raise ValueError(f"a block claims {length} bytes")
        return length

    def number(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            (byte,) = self.take(1)
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return (value >> 1) ^ -(value & 1)
        raise ValueError("a number has no end")
