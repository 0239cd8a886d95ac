"""JSON lines: a typed parse of just the wanted fields, and the general reader for whatever that declines."""

import io
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import BinaryIO

import msgspec

from tailrace.collect.readers.records import Run, Shape
from tailrace.records.batch import BATCH_BYTES, MAX_RECORD_BYTES, Batch, Chunk, Reject
from tailrace.records.reader import Reader, ReadOptions, decode

_DECLINED = (msgspec.DecodeError, UnicodeError, RecursionError)


def read_lines(file: BinaryIO, source: str, format: str, shape: Shape) -> Iterator[Run | Reject]:
    """While every line is a good record, the general reader has nothing to add but the cost of counting lines."""
    line, data = 1, b""
    while format == "json" and (data := file.read(BATCH_BYTES)):
        data += file.readline(MAX_RECORD_BYTES - BATCH_BYTES)
        if not (data.endswith(b"\n") and (run := _try_run(source, line, data, shape))):
            break
        yield run
        line += len(run.records)
    for piece in cut_lines(file, source, format, head=data):
        yield from _moved_down(read_piece(piece, shape), line - 1)


def cut_lines(file: BinaryIO, source: str, format: str, head: bytes = b"") -> Iterator[Batch | Chunk]:
    reader = Reader(source, ReadOptions("json" if format == "json" else "text"))
    while data := head or file.read(BATCH_BYTES):
        yield from reader.feed(data)
        head = b""
    yield from reader.finish()


def read_piece(piece: Batch | Chunk, shape: Shape) -> Iterator[Run | Reject]:
    if isinstance(piece, Chunk) and piece.format == "json":
        run = _try_run(piece.source, piece.first_line, piece.data, shape)
        if run:
            yield run
            return
    batch = decode(piece)
    yield from batch.rejects
    try:
        yield Run(batch.source, batch.lines, shape.decode(batch.data), batch.data)
    except _DECLINED:
        for line, text in zip(batch.lines, io.BytesIO(batch.data), strict=True):
            try:
                yield Run(batch.source, [line], shape.decode(text), text)
            except _DECLINED as error:
                yield Run(batch.source, [line], (), text).reject(0, f"a value cannot be read: {error}")


def _try_run(source: str, first_line: int, data: bytes, shape: Shape) -> Run | None:
    try:
        records = shape.decode(data)
    except _DECLINED:
        return None
    return Run(source, range(first_line, first_line + len(records)), records, data)


def _moved_down(items: Iterable[Run | Reject], offset: int) -> Iterator[Run | Reject]:
    for item in items:
        if isinstance(item, Reject):
            yield moved_down(item, offset)
        else:
            yield replace(item, lines=[line + offset for line in item.lines]) if offset else item


def moved_down(reject: Reject, lines: int) -> Reject:
    return msgspec.structs.replace(reject, line=(reject.line or 0) + lines)
